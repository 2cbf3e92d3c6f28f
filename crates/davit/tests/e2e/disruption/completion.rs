//! A machine is released only on evidence that it is empty.

use anyhow::{Result, ensure};
use davit_lab::{RECORDS, eventually, fleet::GROUP};
use serde_json::json;

use crate::{
    jobs::rollout::group::{await_status, create, edit},
    world::{World, linger},
};

fn terminations(world: &World) -> usize {
    world.cloud.calls().get("TerminateInstanceInAutoScalingGroup").copied().unwrap_or(0)
}

#[tokio::test]
async fn a_rollout_terminates_a_node_that_was_only_fenced_once_its_pod_has_gone() -> Result<()> {
    let world = World::rolling("fenced", 1).await?;
    world.cloud.start_group(&world.nodes, &world.api, &world.kubelets);
    world.run_guarded(world.app("db", 0)).await?;
    world.govern(json!({"causes": [{"cause": "Rollout", "action": "Cordon"}]})).await?;
    edit(&world, |group| group.version = 2);
    let _davit = world.start(&["--rollouts"]).await?;
    let path = create(&world, "workers", json!({"groups": [GROUP]})).await?;

    await_status(&world, &path, "Blocked", "waits for pod fenced/db").await?;
    linger().await;
    assert_eq!(terminations(&world), 0);
    let pods = "/api/v1/namespaces/fenced/pods";
    for pod in world.api.list(pods).await? {
        world.api.delete(&format!("{pods}/{}", davit_lab::object::name(&pod))).await?;
    }
    await_status(&world, &path, "UpToDate", "").await?;
    assert_eq!(terminations(&world), 1);
    Ok(())
}

#[tokio::test]
async fn a_surge_that_keeps_being_taken_back_releases_no_machine_and_the_rollout_ends_at_its_size()
-> Result<()> {
    let world = World::rolling("taken", 2).await?;
    world.cloud.start_group(&world.nodes, &world.api, &world.kubelets);
    edit(&world, |group| {
        group.version = 2;
        group.launch_error = Some("No capacity.");
    });
    let _davit = world.start(&["--rollouts"]).await?;
    let path = create(&world, "workers", json!({"groups": [GROUP]})).await?;

    for _ in 0..2 {
        world.await_object(&path, "to surge", |it| it["status"]["groups"][0]["surge"] == 1).await?;
        edit(&world, |group| group.desired -= 1);
        world.await_object(&path, "to see that", |it| it["status"]["groups"][0]["surge"] == 0).await?;
    }
    await_status(&world, &path, "Blocked", "taken back").await?;
    assert!(world.api.list(RECORDS).await?.is_empty());
    edit(&world, |group| group.launch_error = None);
    eventually("the surge to be asked for again", || async {
        ensure!(edit(&world, |group| group.peak) == 3);
        Ok(())
    })
    .await?;
    await_status(&world, &path, "UpToDate", "").await?;
    // Both new machines were launched into one zone, so a third replacement evens the zones.
    assert_eq!((edit(&world, |group| (group.desired, group.victims)), terminations(&world)), ((2, 0), 3));
    Ok(())
}
