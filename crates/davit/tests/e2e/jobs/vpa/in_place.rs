//! Resizes that leave the pod where it is.

use davit_lab::{Availability, Fault, object::condition, resize::PENDING};

use super::*;

#[tokio::test]
async fn no_write_of_a_resize_that_fails_before_or_after_it_is_applied_leads_to_an_eviction() -> Result<()> {
    let world = world("faulty", 1).await?;
    vouch_for_webhook(&world).await?;
    let app = App::deploy(&world, world.app("web", 0).sized(100), 1, "InPlaceOrRecreate").await?;
    let davit = start(&world, &["--min-replicas=1"]).await?;
    let pod = app.await_size(100).await?.remove(0);
    let (path, mut target) = (world.pod_path(name(&pod)), 100);
    for write in [format!("{path}/resize"), path.clone(), "/api/v1/namespaces/faulty/events".into()] {
        for fault in [Fault::Refuse(500), Fault::Refuse(429), Fault::Refuse(422), Fault::LoseReply] {
            // An Event that is refused outright is not sent again.
            if fault == Fault::Refuse(422) && write.ends_with("events") {
                continue;
            }
            let (struck, mut left) = (write.clone(), 2);
            let before = world.proxy.calls(|call| call.fault.is_some()).len();
            world.proxy.inject(move |call| {
                let strikes = call.is_write() && call.path == struck && left > 0;
                left -= i32::from(strikes);
                strikes.then_some(fault)
            });
            target = target * 3 / 2 + 1;
            app.recommend(target).await?;
            app.await_size(target).await?;
            world
                .await_object(&path, "to be marked", |pod| {
                    pod["metadata"]["annotations"]["vpaInPlaceUpdated"] == "true"
                })
                .await?;
            await_event(&world, "InPlaceResizedByVPA", &format!("cpu {target}m")).await?;
            assert!(
                world.proxy.calls(|call| call.fault.is_some()).len() > before,
                "{fault:?} did not strike {write}"
            );
            world
                .api
                .merge(&path, &json!({"metadata": {"annotations": {"vpaInPlaceUpdated": null}}}))
                .await?;
        }
    }
    assert_eq!(
        (evictions(&world), &app.await_size(target).await?[0]["metadata"]["uid"]),
        (0, &pod["metadata"]["uid"])
    );
    assert_eq!(davit.metric("vpa_updater_in_place_updated_pods_total", r#"vpa_name="web""#).await?, 11.0);
    assert_eq!(davit.metric("vpa_updater_controlled_pods_total", "InPlaceOrRecreate").await?, 1.0);
    Ok(())
}

#[tokio::test]
async fn one_replica_and_its_sidecar_are_resized_within_their_policies_and_limit_range() -> Result<()> {
    let world = world("policed", 1).await?;
    let container =
        |name| json!({"name": name, "image": "lab.invalid/app", "resources": resize::resources(100)});
    let mut sidecar = container("proxy");
    sidecar["restartPolicy"] = "Always".into();
    let workload = world.app("web", 0).with("initContainers", json!([sidecar]));
    let app = App::deploy(
        &world,
        workload.with("containers", json!(["off", "main", "log"].map(container))),
        1,
        "InPlaceOrRecreate",
    )
    .await?;
    let range = json!({"limits": [{"type": "Container", "max": {"cpu": "1"}}]});
    world.api.create(&json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r", "namespace": world.name}, "spec": range})).await?;
    let policies = json!([
        {"containerName": "off", "mode": "Off"},
        {"containerName": "log", "controlledResources": ["memory"]},
        {"containerName": "proxy", "maxAllowed": {"cpu": "0.25"}},
    ]);
    let lower = json!([{"resources": ["cpu"], "changeRequirement": "TargetLowerThanRequests"}]);
    app.edit_vpa(json!({"spec": {"resourcePolicy": {"containerPolicies": policies}, "updatePolicy": {"evictionRequirements": lower}}})).await?;
    app.recommend_for(&["proxy", "off", "main", "log"], 900).await?;
    app.await_explanation(0, &["Resize: The cpu request of", "cpu 100m  cpu 200m  cpu 500m", "cpu 1\n"])
        .await?;

    let dry = start(&world, &["--dry-run"]).await?;
    dry.await_log("would resize pod policed/web-").await?;
    assert!(world.proxy.calls(Call::is_write).is_empty());
    let _davit = start(&world, &[]).await?;
    let pod = app.await_size(950).await?.remove(0);
    let cpu = |list: &str, index: usize| pod["spec"][list][index]["resources"]["requests"]["cpu"].clone();
    assert_eq!(
        [cpu("initContainers", 0), cpu("containers", 0), cpu("containers", 1), cpu("containers", 2)],
        ["250m", "100m", "500m", "100m"]
    );
    app.await_explanation(0, &["Keep: It is as near to its recommendation as its limits"]).await
}

#[tokio::test]
async fn a_deferred_resize_is_withdrawn_on_time_across_a_restart_and_what_fails_is_put_back() -> Result<()> {
    let world = world("cramped", 1).await?;
    vouch_for_webhook(&world).await?;
    world.run(world.app("neighbour", 0).sized(40_000)).await?;
    let app = App::deploy(&world, world.app("web", 0).in_pool(world.name).sized(100), 1, "InPlaceOrRecreate")
        .await?;
    let first = start(&world, &["--min-replicas=1"]).await?;
    app.recommend(30_000).await?;
    let is_noted = |pod: &Value| pod["metadata"]["annotations"][NOTE].is_string();
    let deferred = app
        .await_pods("to be deferred", |pod| condition(pod, PENDING).is_some() && is_noted(pod))
        .await?
        .remove(0);
    first.process.signal("TERM")?;
    first.await_exit().await?;

    let flags = ["--min-replicas=1", "--in-place-deferred-timeout=3s", "--in-place-in-progress-timeout=1s"];
    let second = start(&world, &flags).await?;
    await_event(&world, "InPlaceResizeSkipped", "deferred for too long").await?;
    assert_eq!(app.await_size(100).await?[0]["spec"]["containers"][0]["resources"], resize::resources(100));
    // There is one note for the wait, which the second leader did not write again, and one for giving up.
    assert_eq!(
        world
            .proxy
            .calls(|call| call.succeeded() && call.body["metadata"]["annotations"][NOTE].is_string())
            .len(),
        2
    );

    app.edit_vpa(json!({"spec": {"updatePolicy": {"updateMode": "InPlace"}}})).await?;
    app.await_explanation(3, &["Blocked: Its resize was deferred for too long"]).await?;
    let path = world.pod_path(name(&deferred));
    world
        .api
        .merge(&path, &json!({"metadata": {"annotations": {resize::ERROR: "the cgroup is busy"}}}))
        .await?;
    app.recommend(2000).await?;
    await_event(&world, "InPlaceResizeSkipped", "the cgroup is busy").await?;
    app.await_size(100).await?;

    let namespace =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.name}}});
    let rule = json!({"expression": "false", "message": "sizes are frozen"});
    world.forbid("pods/resize", namespace, rule, (&format!("{path}/resize"), json!({}))).await?;
    app.edit_vpa(json!({"spec": {"updatePolicy": {"updateMode": "InPlaceOrRecreate"}}})).await?;
    app.recommend(500).await?;
    app.await_explanation(3, &["Its resize was refused", "sizes are frozen"]).await?;
    assert_eq!((evictions(&world), second.metric("davit_resizes", "Blocked").await?), (0, 1.0));
    Ok(())
}

#[tokio::test]
async fn a_resize_that_restarts_keeps_to_the_pdb_and_a_draining_node_is_left_alone() -> Result<()> {
    let world = world("restarts", 2).await?;
    let workload = world.app("web", 0).sized(100).restarting_to_resize();
    let app = App::deploy(&world, workload.clone(), 4, "InPlace").await?;
    world.api.create(&workload.budget(4)).await?;
    let kept = world.app("kept", 1).sized(100).annotated("davit.dev/do-not-disrupt", "true");
    let kept = App::deploy(&world, kept, 1, "InPlace").await?;
    let _davit = start(&world, &["--eviction-rate-limit=-1"]).await?;
    world.drain_by_hand(1).await?;
    world.await_blocked(1, 1).await?;
    let availability = Availability::start(&world.api, "/api/v1/namespaces/restarts/pods").await;
    tokio::try_join!(app.recommend(300), kept.recommend(300))?;
    app.await_explanation(0, &["PodDisruptionBudget web has no room."]).await?;
    linger().await;
    assert!(world.proxy.calls(is_resize).is_empty());

    world
        .api
        .merge(
            "/apis/policy/v1/namespaces/restarts/poddisruptionbudgets/web",
            &json!({"spec": {"minAvailable": 3}}),
        )
        .await?;
    let pods = app.await_size(300).await?;
    assert!(pods.iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 1));
    assert_eq!((availability.fewest()["web"], evictions(&world)), (3, 0));
    kept.await_explanation(0, &["Its node is being drained"]).await?;
    kept.await_size(100).await.map(drop)
}
