//! One pod tries less memory first.

use jiff::Timestamp;

use super::*;

/// Waits until the app's pods run with these amounts of memory, in rising order. Returns the pods in that order.
async fn await_memory(app: &App<'_>, mebibytes: [u64; 3]) -> Result<Vec<Value>> {
    eventually(&format!("the pods to have {mebibytes:?} MiB"), || async {
        let mut pods = app.await_pods("to be settled", is_settled).await?;
        pods.sort_by_key(resize::actual_mebibytes);
        let found: Vec<_> = pods.iter().map(resize::actual_mebibytes).collect();
        ensure!(found == mebibytes, "{found:?}");
        Ok(pods)
    })
    .await
}

#[tokio::test]
async fn a_pod_that_is_killed_after_it_shrinks_gets_its_size_back_and_the_rest_wait_for_a_person()
-> Result<()> {
    // `davit status` and `davit resume` take in the whole cluster.
    let world = World::resizing_alone("shrinks", 1).await?;
    install_definitions(&world.cluster).await?;
    let app = App::deploy(&world, world.app("web", 0).with_memory(1000), 3, "InPlaceOrRecreate").await?;
    let first = start(&world, &[]).await?;
    let vpa = resize::vpa_path(world.name, "web");
    world.api.merge(&format!("{vpa}/status"), &json!({"status": resize::memory_recommendation(400)})).await?;
    let mut pods = await_memory(&app, [400, 1000, 1000]).await?;
    let explain = format!("explain pod/{} -n shrinks", name(&pods[1]));
    await_answer(&world, &explain, 0, &["Wait: It keeps its memory while pod", name(&pods[0])]).await?;

    let (path, mut status) = (world.pod_path(name(&pods[0])), pods[0]["status"].take());
    status["containerStatuses"][0]["lastState"] =
        resize::killed_for_memory(format!("{:.0}", Timestamp::now()));
    world.api.merge(&format!("{path}/status"), &json!({"status": status})).await?;
    let restored = await_memory(&app, [1000; 3]).await?;
    let resources = |pod: &Value| pod["spec"]["containers"][0]["resources"].clone();
    assert!(restored.iter().all(|pod| resources(pod) == resources(&pods[1])));
    let evidence = format!("pod {} was killed for memory", name(&pods[0]));
    await_event(&world, "ShrinkHalted", &evidence).await?;
    first.process.signal("TERM")?;
    first.await_exit().await?;

    let second = start(&world, &["--shrink-soak-time=1s"]).await?;
    await_answer(&world, "status", 3, &["Halted: The memory of Deployment shrinks/web", &evidence]).await?;
    await_answer(&world, &explain, 3, &["Blocked: ", &evidence]).await?;
    await_answer(&world, "resume --dry-run", 0, &[&evidence, "would let one pod try"]).await?;
    let await_gauge = async |halts: f64| {
        eventually(&format!("{halts} halts to be counted"), || async {
            ensure!(second.metric("davit_halted_shrinks", "").await? == halts, "not yet");
            Ok(())
        })
        .await
    };
    await_gauge(1.0).await?;
    linger().await;
    assert_eq!(world.proxy.calls(|call| is_resize(call) && call.succeeded()).len(), 2);

    await_answer(&world, "resume", 0, &["Resumed: one pod tries less memory again"]).await?;
    await_memory(&app, [400; 3]).await?;
    await_gauge(0.0).await?;
    assert_eq!(evictions(&world), 0);
    Ok(())
}
