//! `davit release`, which undoes davit's marks when it is uninstalled.

use anyhow::Result;
use davit_lab::{
    Fault, Proxy, Scratch, eventually, grant,
    object::{TAINT, condition, is_cordoned, is_fenced, phase, taint},
    rule,
};
use serde_json::json;

use super::{Answer, NEEDS_ATTENTION, ask, command, hold, own_cluster};
use crate::world::{Running, World};

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodedisruptions.davit.dev";

async fn kill(davit: Running) -> Result<()> {
    davit.process.signal("KILL")?;
    davit.await_exit().await.map(drop)
}

async fn assert_unmarked(world: &World, node: usize) -> Result<()> {
    let node = world.node(node).await?;
    let marks = format!("{} {}", node["metadata"]["annotations"], node["metadata"]["labels"]);
    assert!(taint(&node, TAINT).is_none() && !marks.contains("davit"), "{node}");
    assert!(condition(&node, "MaintenancePlanned").is_none(), "{node}");
    Ok(())
}

#[tokio::test]
async fn release_waits_for_no_leader_then_undoes_for_good_all_but_the_fence_of_a_dying_machine() -> Result<()>
{
    let world = own_cluster("uninstall", 3).await?;
    world.govern(json!({"budgets": [{"nodes": 3}]})).await?;
    hold(&world, "db", 0).await?;
    world.api.merge(&world.nodes[1].node_path(), &json!({"spec": {"unschedulable": true}})).await?;
    let davit = world.start(&[]).await?;
    world.drain_by_hand(0).await?;
    world.drain_by_hand(1).await?;
    world.reclaim(2);
    world.await_blocked(0, 1).await?;
    world
        .await_object(&world.pod_path("db"), "to be warned", |pod| {
            pod["metadata"]["annotations"]["davit.dev/cause"].is_string()
        })
        .await?;
    world.await_phase(1, "Drained").await?;
    world.await_phase(2, "Drained").await?;

    let (proxy, scratch) = (Proxy::start(&world.cluster)?, Scratch::new()?);
    let rules = json!([
        rule("", "nodes pods", "get list patch"),
        rule("", "nodes/status", "patch"),
        rule("davit.dev", "nodedisruptions", "get list"),
        rule("davit.dev", "nodedisruptions/status", "patch"),
        rule("coordination.k8s.io", "leases", "list"),
    ]);
    let token = grant(&world.cluster, "default", "person", rules).await?;
    let kubeconfig =
        scratch.write("kubeconfig", &world.cluster.kubeconfig_text(&proxy.url(), &token, "default"))?;
    let release = async |arguments| Answer::to(command(&kubeconfig, arguments)).await;

    let refused = release("release").await?;
    assert!(refused.code == NEEDS_ATTENTION && refused.err.contains("stop davit first"), "{refused:?}");
    kill(davit).await?;
    let preview = release("release --dry-run").await?;
    assert!(preview.out.contains("Would lift the fence from node uninstall-0."), "{preview:?}");
    assert!(proxy.calls(|call| call.is_write()).is_empty());

    // Each object's first write conflicts, and the reply to its second is lost.
    let mut tries = std::collections::BTreeMap::<String, usize>::new();
    proxy.inject(move |call| {
        if !call.is_write() {
            return None;
        }
        let count = tries.entry(call.path.clone()).or_default();
        *count += 1;
        [Fault::Refuse(409), Fault::LoseReply].get(*count - 1).copied()
    });
    let done = release("release").await?;
    assert!(done.code == 0 && done.out.contains("Node uninstall-2 stays fenced"), "{done:?}");
    assert!(!done.out.contains("nothing to undo"), "{done:?}");
    assert_unmarked(&world, 0).await?;
    assert_unmarked(&world, 1).await?;
    assert!(!is_cordoned(&world.node(0).await?));
    assert!(is_cordoned(&world.node(1).await?), "that cordon was the administrator's");
    assert!(is_fenced(&world.node(2).await?));
    assert!(
        world.api.get(&world.pod_path("db")).await?["metadata"]["annotations"]["davit.dev/cause"].is_null()
    );

    // A drain that the reinstalled davit finishes shows that it has looked at the released ones too.
    let _davit = world.start(&["--leader-elect=false"]).await?;
    let mut record = world.manual_record(2);
    record["metadata"]["name"] = "after-reinstall".into();
    world.api.create(&record).await?;
    world.await_phase(2, "Drained").await?;
    assert_unmarked(&world, 0).await?;
    assert_eq!(phase(&world.records(0).await?[0]), "Cancelled");
    Ok(())
}

#[tokio::test]
async fn release_reports_what_it_could_not_do_and_works_after_the_crd_is_gone() -> Result<()> {
    let world = own_cluster("leftovers", 1).await?;
    let davit = world.start(&["--leader-elect=false"]).await?;
    world.drain_by_hand(0).await?;
    world.await_phase(0, "Drained").await?;
    kill(davit).await?;

    let rules = json!([
        rule("", "nodes pods", "list"),
        rule("davit.dev", "nodedisruptions", "list"),
        rule("coordination.k8s.io", "leases", "list")
    ]);
    let (token, scratch) = (grant(&world.cluster, "default", "reader", rules).await?, Scratch::new()?);
    let reader = scratch
        .write("kubeconfig", &world.cluster.kubeconfig_text(&world.cluster.url(), &token, "default"))?;
    let denied = Answer::to(command(&reader, "release")).await?;
    assert!(denied.code == 1 && denied.err.contains("nodedisruptions/status"), "{denied:?}");
    assert!(is_fenced(&world.node(0).await?));

    world.api.delete(CRD).await?;
    eventually("the CRD to go", || async {
        anyhow::ensure!(world.records(0).await.is_err(), "it is served");
        Ok(())
    })
    .await?;
    assert_eq!(ask(&world, "release").await?.code, 0);
    assert_unmarked(&world, 0).await?;
    assert_eq!(ask(&world, "release").await?.out, "There was nothing to undo.\n");
    Ok(())
}
