//! Promise 13: once davit has undone its work, a server-side apply goes as if it had never been there.

use anyhow::{Result, ensure};
use davit_lab::{Call, Fault, Workload, eventually, object::is_fenced};
use serde_json::{Value, json};

use crate::{
    commands::await_answer,
    world::{World, linger},
};

async fn await_untouched(world: &World, path: &str) -> Result<Value> {
    let is_untouched = |object: &Value| {
        let metadata = &object["metadata"];
        let mut managers = metadata["managedFields"].as_array().into_iter().flatten();
        !json!([metadata["labels"], metadata["annotations"]])
            .to_string()
            .replace("davit.dev/surge\"", "")
            .contains("davit.dev/")
            && managers.all(|it| it["manager"] != "davit" || it["subresource"] == "status")
    };
    world.await_object(path, "to bear no trace of davit", is_untouched).await
}

/// A Deployment that cannot start its extra pod, on a node that is being drained. Returns it and its path.
async fn surge(world: &World) -> Result<(Value, String)> {
    world.ignore_room().await?;
    let mut deployment = Workload::new(world.name, "web").in_pool(world.name).deployment(1);
    deployment["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
    world.apply("helm", &deployment).await?;
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/web", world.name);
    world.await_object(&path, "to run", |it| it["status"]["readyReplicas"] == 1).await?;
    world.drain_by_hand(0).await?;
    world.await_object(&path, "to surge", |it| it["spec"]["replicas"] == 2).await?;
    Ok((deployment, path))
}

async fn rescale(world: &World, (mut deployment, path): (Value, String)) -> Result<()> {
    assert_eq!(await_untouched(world, &path).await?["spec"]["replicas"], 1);
    let sets = world.api.list(&format!("/apis/apps/v1/namespaces/{}/replicasets", world.name)).await?;
    let [set] = &sets[..] else { panic!("{sets:?}") };
    let copied: Vec<_> = set["metadata"]["annotations"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|key| key.starts_with("davit"))
        .collect();
    assert_eq!(copied, ["davit.dev/surge"], "that one is the user's");
    deployment["spec"]["replicas"] = json!(3);
    world.apply("helm", &deployment).await
}

#[tokio::test]
async fn a_count_and_a_list_of_taints_go_back_to_their_applier_after_a_cancelled_drain() -> Result<()> {
    let world = World::new("reapplied", 1).await?;
    let tainted = |value: &str| {
        let spec = json!({"taints": [{"key": "team", "value": value, "effect": "PreferNoSchedule"}]});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": world.nodes[0].name}, "spec": spec})
    };
    world.apply("helm", &tainted("a")).await?;
    let _davit = world.start(&["--surge"]).await?;
    let surged = surge(&world).await?;
    assert!(world.apply("helm", &tainted("b")).await.unwrap_err().to_string().contains("conflict"));
    world.api.delete(&format!("{}/{}", davit_lab::RECORDS, world.nodes[0].name)).await?;
    rescale(&world, surged).await?;
    world
        .await_node(0, "to lose every other taint", |node| {
            node["spec"]["taints"] == tainted("a")["spec"]["taints"]
        })
        .await?;
    await_untouched(&world, &world.nodes[0].node_path()).await?;
    eventually("the taints to be the applier's", || async { world.apply("helm", &tainted("b")).await }).await
}

#[tokio::test]
async fn a_count_is_put_back_when_surge_is_turned_off() -> Result<()> {
    let world = World::new("unsurged", 1).await?;
    let first = world.start(&["--surge", "--leader-elect=false"]).await?;
    let surged = surge(&world).await?;
    drop(first);
    let second = world.start(&["--leader-elect=false"]).await?;
    rescale(&world, surged).await?;

    // The next upgrade takes the right away, and restarts nothing.
    let is_for_counts =
        |call: &Call| call.path.ends_with("/deployments") || call.path.ends_with("/horizontalpodautoscalers");
    world.proxy.inject(move |call| is_for_counts(call).then_some(Fault::Refuse(403)));
    let before = world.proxy.calls(is_for_counts).len();
    eventually("both watches to be refused", || async {
        ensure!(world.proxy.calls(is_for_counts).len() >= before + 2);
        Ok(())
    })
    .await?;
    linger().await;
    second.await_ready().await
}

#[tokio::test]
async fn davit_release_gives_every_field_back() -> Result<()> {
    let world = World::apart("released", 1).await?;
    let davit = world.start(&["--surge", "--leader-elect=false"]).await?;
    let surged = surge(&world).await?;
    drop(davit);
    await_answer(&world, "release", 0, &[]).await?;
    assert!(!is_fenced(&await_untouched(&world, &world.nodes[0].node_path()).await?));
    rescale(&world, surged).await
}
