//! Fencing a node, keeping it fenced, and lifting the fence again.

use anyhow::{Result, ensure};
use davit_lab::{
    Call, Fault, eventually,
    object::{TAINT, condition, is_cordoned, is_fenced, items, taint},
};
use serde_json::{Value, json};

use crate::world::{World, linger};

const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

fn is_node_write(call: &Call) -> bool {
    call.is_write() && call.path.starts_with("/api/v1/nodes/") && !call.path.ends_with("/status")
}

fn is_excluded(node: &Value) -> bool {
    node["metadata"]["labels"][EXCLUSION].is_string()
}

fn bears_no_mark(node: &Value) -> bool {
    let conditions = ["MaintenancePlanned", "DrainInProgress", "Drained"];
    taint(node, TAINT).is_none()
        && node["metadata"]["annotations"]["davit.dev/fence"].is_null()
        && conditions.iter().all(|kind| condition(node, kind).is_none())
}

#[tokio::test]
async fn the_fence_is_one_conditional_write_and_is_put_back_when_overwritten() -> Result<()> {
    let world = World::new("whole", 1).await?;
    let _davit = world.start(&[]).await?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    let writes = world.proxy.calls(|call| is_node_write(call) && call.succeeded());
    let [Call { body: patch, .. }] = writes.as_slice() else { panic!("{writes:?}") };
    assert!(is_fenced(patch) && is_excluded(patch), "{patch}");
    assert!(patch["metadata"]["resourceVersion"].is_string());

    let foreign = json!([{"key": "example.com/other", "effect": "NoSchedule"}]);
    let overwrite = json!({"metadata": {"labels": {EXCLUSION: null}}, "spec": {"unschedulable": null, "taints": foreign}});
    world.api.merge(&world.nodes[0].node_path(), &overwrite).await?;
    let node = world.await_node(0, "to be fenced again", |node| is_fenced(node) && is_excluded(node)).await?;
    assert!(taint(&node, "example.com/other").is_some());
    Ok(())
}

#[tokio::test]
async fn the_fence_is_retried_until_it_holds_and_no_pod_leaves_before() -> Result<()> {
    let world = World::new("retried", 1).await?;
    world.run(world.app("web", 0)).await?;
    let _davit = world.start(&[]).await?;
    let mut faults = vec![Fault::Refuse(500), Fault::Refuse(409), Fault::Refuse(429), Fault::Hang];
    world.proxy.inject(move |call| if is_node_write(call) { faults.pop() } else { None });
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;

    let calls = world.proxy.calls(|call| call.is_eviction() || (is_node_write(call) && call.succeeded()));
    assert!(is_node_write(&calls[0]) && calls[1].is_eviction(), "{calls:?}");
    assert_eq!(world.proxy.calls(|call| call.fault.is_some()).len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_taint_that_admission_refuses_is_reported_and_the_node_still_drains() -> Result<()> {
    let world = World::new("admission", 1).await?;
    world.run(world.app("web", 0)).await?;
    forbid_the_taint(&world).await?;
    let _davit = world.start(&[]).await?;
    world.reclaim(0);

    world.await_phase(0, "Drained").await?;
    let says_so = |text: &Value| text.as_str().is_some_and(|text| text.contains("no new taints"));
    world.await_record(0, "to give the reason", |record| says_so(&record["status"]["message"])).await?;
    assert_eq!(world.await_event(0, "FenceIncomplete").await?["type"], "Warning");
    let node = world.await_node(0, "to be excluded", is_excluded).await?;
    assert!(is_cordoned(&node) && taint(&node, TAINT).is_none());
    assert!(!world.is_spared("web").await);
    Ok(())
}

async fn forbid_the_taint(world: &World) -> Result<()> {
    let rule = json!({
        "expression": format!("!has(object.spec.taints) || object.spec.taints.all(t, t.key != '{TAINT}')"),
        "message": "no new taints",
    });
    let patch = json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}});
    let pool = json!({"objectSelector": {"matchLabels": {"pool": world.name}}});
    world.forbid("nodes", pool, rule, (&world.nodes[0].node_path(), patch)).await
}

#[tokio::test]
async fn undo_lifts_exactly_what_davit_changed() -> Result<()> {
    let world = World::new("undo", 2).await?;
    let foreign = json!({"key": "example.com/other", "value": "x", "effect": "NoSchedule"});
    let marks = json!({"metadata": {"labels": {EXCLUSION: "admin"}}, "spec": {"unschedulable": true, "taints": [foreign]}});
    world.api.merge(&world.nodes[1].node_path(), &marks).await?;
    let _davit = world.start(&[]).await?;
    for node in 0..2 {
        let record = world.drain_by_hand(node).await?;
        world.await_phase(node, "Drained").await?;
        assert!(is_fenced(&world.node(node).await?));
        world.api.delete(&record).await?;
    }

    let plain = world.await_node(0, "to lose its marks", bears_no_mark).await?;
    assert!(!is_cordoned(&plain) && !is_excluded(&plain), "{plain}");
    let marked = world.await_node(1, "to lose its marks", bears_no_mark).await?;
    assert!(is_cordoned(&marked));
    assert_eq!(marked["metadata"]["labels"][EXCLUSION], "admin");
    assert!(items(&marked["spec"]["taints"]).contains(&foreign));
    Ok(())
}

#[tokio::test]
async fn the_load_balancer_exclusion_can_be_turned_off() -> Result<()> {
    let world = World::new("no-exclusion", 1).await?;
    let _davit = world.start(&["--exclude-from-load-balancers=false"]).await?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    let node = world.node(0).await?;
    assert!(is_fenced(&node) && !is_excluded(&node), "{node}");
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_about_a_node_outside_the_selector() -> Result<()> {
    let world = World::new("selector", 2).await?;
    let outsider = &world.nodes[1];
    world.api.merge(&outsider.node_path(), &json!({"metadata": {"labels": {"pool": "unselected"}}})).await?;
    world.run(world.app("outsider", 1)).await?;
    let _davit = world.start(&[]).await?;
    world.drain_by_hand(1).await?;
    world.reclaim(1);
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    linger().await;

    let names_it = |call: &Call| format!("{} {}", call.path, call.body).contains(&outsider.name);
    let writes = world.proxy.calls(|call| call.is_write() && names_it(call));
    assert!(writes.is_empty(), "{writes:?}");
    assert!(world.is_spared("outsider").await);
    Ok(())
}

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_changes_nothing() -> Result<()> {
    let world = World::new("dry-run", 2).await?;
    world.run(world.app("web", 0)).await?;
    let davit = world.start(&["--dry-run"]).await?;
    world.drain_by_hand(0).await?;
    world.reclaim(1);
    eventually("the log to name the pod", || async {
        ensure!(davit.process.log().contains("dry-run/web"), "it does not");
        Ok(())
    })
    .await?;
    linger().await;

    let writes = world.proxy.calls(Call::is_write);
    assert!(writes.is_empty(), "{writes:?}");
    assert!(!world.cloud.queue().is_empty());
    Ok(())
}
