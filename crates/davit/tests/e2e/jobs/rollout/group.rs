//! NodeRollouts, against the lab's Auto Scaling group.

use davit_lab::{ROLLOUTS, fleet::GROUP, group::Group};

use super::*;
use crate::world::in_seconds;

pub fn edit<T>(world: &World, edit: impl FnOnce(&mut Group) -> T) -> T {
    edit(world.cloud.fleet().group.as_mut().unwrap())
}

pub async fn create(world: &World, name: &str, spec: Value) -> Result<String> {
    let rollout = json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": name}, "spec": spec});
    world.api.create(&rollout).await?;
    Ok(format!("{ROLLOUTS}/{name}"))
}

pub async fn await_status(world: &World, path: &str, phase: &str, words: &str) -> Result<Value> {
    let is_so = |rollout: &Value| {
        let status = &rollout["status"];
        status["observedGeneration"] == rollout["metadata"]["generation"]
            && status["phase"] == phase
            && status["message"].to_string().contains(words)
    };
    world.await_object(path, &format!("to be {phase} with {words:?}"), is_so).await
}

#[tokio::test]
async fn a_group_is_rolled_through_lost_replies_a_restart_and_a_resize_and_each_pod_moves_once() -> Result<()>
{
    let world = World::rolling("drift", 3).await?;
    // With several zones, evening them out may take one more replacement.
    let machines: Vec<_> = world.nodes.iter().map(|it| it.clone().in_zone(&world.nodes[0].zone)).collect();
    world.cloud.start_group(&machines, &world.api, &world.kubelets);
    let availability = deploy(&world).await?;
    edit(&world, |group| {
        group.version = 2;
        group.launch_error = Some("No capacity in eu-west-1a.");
    });
    world.cloud.fleet().lost_replies.extend(["SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"]);
    let first = world.start(&["--rollouts"]).await?;
    let path = create(&world, "workers", json!({"groups": [format!(" {GROUP}")], "maxSurge": "10%"})).await?;

    await_status(&world, &path, "Blocked", "No capacity in eu-west-1a.").await?;
    await_answer(&world, "status", 3, &["NodeRollout workers: Blocked, 0 of 3 updated.", "No capacity"])
        .await?;
    assert_eq!(first.metric("davit_rollouts", "Blocked").await?, 1.0);
    assert_eq!(taint(&world.node(0).await?, OUTDATED).unwrap()["effect"], "PreferNoSchedule");
    assert!(rollout_records(&world).await?.is_empty());
    assert_eq!(edit(&world, |group| (group.desired, group.suspended.len())), (4, 1));
    first.process.signal("TERM")?;
    first.await_exit().await?;

    edit(&world, |group| {
        group.desired = 5;
        group.launch_error = None;
    });
    let _second = world.start(&["--rollouts"]).await?;
    let is_shielded = |node: &Value| {
        node["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    };
    world.await_object("/api/v1/nodes/drift-101", "to be kept from the autoscaler", is_shielded).await?;
    assert_eq!(await_status(&world, &path, "UpToDate", "").await?["status"]["updated"], 4);
    let group = edit(&world, |group| group.clone());
    assert_eq!((group.desired, group.peak, group.suspended.len()), (4, 5, 0));
    assert!(group.instances.iter().all(|instance| instance.version == 2 || instance.state == "Terminating"));
    assert_eq!(world.cloud.calls()["TerminateInstanceInAutoScalingGroup"], 3);
    assert_eq!((world.kubelets.terminations().len(), availability.downtime().is_zero()), (2, true));
    await_no_marks(&world).await
}

#[tokio::test]
async fn a_spot_storm_pauses_a_groups_rollout_and_it_resumes_by_itself() -> Result<()> {
    let world = World::rolling("squall", 3).await?;
    world.cloud.start_group(&world.nodes, &world.api, &world.kubelets);
    edit(&world, |group| {
        group.version = 2;
        group.launch_error = Some("Not yet.");
        group.suspended.insert("AZRebalance".into());
    });
    let _davit = world.start(&["--rollouts"]).await?;
    let path = create(&world, "workers", json!({"groups": [GROUP]})).await?;
    await_status(&world, &path, "Blocked", "Not yet.").await?;
    storm(&world).await?;
    edit(&world, |group| group.launch_error = None);
    world.await_object(&path, "to see its new machine", |it| it["status"]["updated"] == 1).await?;
    outlast_storm(&world).await?;
    await_status(&world, &path, "UpToDate", "").await?;
    assert_eq!(edit(&world, |group| (group.desired, group.suspended.len())), (3, 1));
    assert_eq!(rollout_records(&world).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_rolled_is_named_and_a_deleted_rollout_gives_its_surge_back() -> Result<()> {
    let world = World::rolling("hazards", 2).await?;
    world.cloud.start_group(&world.nodes, &world.api, &world.kubelets);
    edit(&world, |group| {
        group.max = 2;
        group.is_refreshing = true;
    });
    let _davit = world.start(&["--rollouts"]).await?;
    for (field, value) in [
        ("maxSurge", json!(-1)),
        ("maxUnavailable", json!("half")),
        ("maxAge", json!("old")),
        ("groups", json!([])),
    ] {
        let mut spec = json!({"groups": [GROUP]});
        spec[field] = value;
        assert!(create(&world, "bad", spec).await.unwrap_err().to_string().contains(field));
    }
    let path = create(&world, "first", json!({"groups": [GROUP], "after": in_seconds(1)})).await?;
    await_status(&world, &path, "Refused", "instance refresh").await?;
    let second = create(&world, "second", json!({"groups": [GROUP]})).await?;
    await_status(&world, &second, "Refused", "NodeRollout first has it already").await?;
    world.api.merge(&second, &json!({"spec": {"groups": ["<typo>"]}})).await?;
    await_status(&world, &second, "Refused", "no such Auto Scaling group").await?;
    edit(&world, |group| group.is_refreshing = false);
    await_status(&world, &path, "Blocked", "MaxSize").await?;
    edit(&world, |group| {
        for instance in &mut group.instances {
            instance.is_protected = true;
        }
    });
    await_status(&world, &path, "Blocked", "protected from scale-in").await?;

    let window = json!({"nodes": 0, "causes": ["Rollout"], "schedule": "* * * * *", "duration": "1h"});
    world.govern(json!({"budgets": [window]})).await?;
    edit(&world, |group| {
        group.max = 9;
        group.instances[0].is_protected = false;
    });
    // davit otherwise reads an idle group only once a minute.
    world.api.merge(&path, &json!({"spec": {"maxSurge": 1}})).await?;
    await_status(&world, &path, "Rolling", "allows no node").await?;
    await_answer(&world, "release --dry-run", 0, &["Group workers is 1 above its size", "AZRebalance"])
        .await?;
    world.api.delete(&path).await?;
    eventually("the rollout to go", || async {
        ensure!(world.api.get(&path).await.is_err());
        Ok(())
    })
    .await?;
    assert_eq!(edit(&world, |group| (group.desired, group.suspended.len())), (2, 0));
    await_no_marks(&world).await
}

#[tokio::test]
async fn a_new_image_behind_an_alias_is_rolled_out_and_the_group_is_left_no_victim_to_pick() -> Result<()> {
    let world = World::rolling("zones", 4).await?;
    world.cloud.start_group(&world.nodes, &world.api, &world.kubelets);
    edit(&world, |group| {
        group.image = Some("ami-2");
        group.is_autoscaled = true;
        group.launch_error = Some("Not yet.");
        group.retained.push("i-0retained".into());
    });
    let _davit = world.start(&["--rollouts"]).await?;
    let path = create(&world, "workers", json!({"groups": [GROUP], "maxSurge": 3})).await?;
    await_status(&world, &path, "Blocked", "Not yet").await?;
    linger().await;
    // cluster-autoscaler, which last saw 4, would now write 5 or more.
    assert_eq!(edit(&world, |group| group.desired), 5);
    edit(&world, |group| group.launch_error = None);
    world.await_object(&path, "to be rolled", |it| it["status"]["updated"] == 2).await?;
    world.await_object(&path, "to be rolled", |it| it["status"]["updated"] == 4).await?;
    let metadata = json!({"name": "retained", "labels": world.nodes[0].labels});
    let spec = json!({"providerID": "aws:///zone-a/i-0retained"});
    world
        .api
        .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}))
        .await?;
    await_status(&world, &path, "Blocked", "i-0retained").await?;
    world.api.delete("/api/v1/nodes/retained").await?;
    await_status(&world, &path, "UpToDate", "").await?;
    linger().await;
    let group = edit(&world, |group| group.clone());
    assert_eq!((group.desired, group.victims, group.suspended.len()), (4, 0, 0));
    assert!(group.instances.iter().all(|it| it.image.is_some() || it.state == "Terminating"));
    Ok(())
}
