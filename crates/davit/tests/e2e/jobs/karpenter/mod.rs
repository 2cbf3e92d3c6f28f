//! Nodes that have a NodeClaim. No Karpenter runs here: the test plays its part.

use anyhow::Result;
use davit_lab::{
    CLAIMS, Chart, eventually, install_account, install_crds, minimal_claim_definition,
    object::{condition, is_terminating},
};
use serde_json::{Value, json};

use crate::world::{World, binary, linger};

/// Karpenter's own definition where a copy lies beside the checkout, and otherwise a small one.
fn definition() -> String {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../shared/data/crds/karpenter/karpenter.sh_nodeclaims.yaml"
    );
    std::fs::read_to_string(path).unwrap_or_else(|_| {
        eprintln!("Karpenter's CRD is not at hand, so a minimal NodeClaim definition stands in for it.");
        minimal_claim_definition().to_string()
    })
}

async fn create_node_claim(world: &World, node: usize) -> Result<String> {
    let machine = &world.nodes[node];
    let node_claim = json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": machine.name, "finalizers": ["karpenter.sh/termination"]},
        "spec": {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}, "requirements": []},
    });
    eventually("NodeClaims to be served", || async { Ok(world.api.post(CLAIMS, &node_claim).await?) })
        .await?;
    let (path, status) = (
        format!("{CLAIMS}/{}", machine.name),
        json!({"nodeName": machine.name, "providerID": machine.provider_id()}),
    );
    world.api.merge(&format!("{path}/status"), &json!({"status": status})).await?;
    Ok(path)
}

fn is_told(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["davit.dev/cause"] == "SpotInterruption"
}

#[tokio::test]
async fn karpenter_evicts_and_davit_tells_the_pods_keeps_the_deadline_and_can_delete_the_node_claim()
-> Result<()> {
    let world = World::alone("karpenter", 4).await?;
    install_crds(&world.cluster, binary()).await?;
    world.cluster.apply(&definition()).await?;
    let mut node_claims = Vec::new();
    for node in 0..4 {
        node_claims.push(create_node_claim(&world, node).await?);
        world.run(world.app(&format!("app-{node}"), node).reading_annotations().grace(5)).await?;
    }

    let assistant = world.start(&["--leader-elect=false"]).await?;
    world.drain_by_hand(2).await?;
    world.await_phase(2, "Drained").await?;
    world.reclaim_in(0, 3600);
    world.await_object(&world.pod_path("app-0"), "to be told", is_told).await?;
    world
        .await_node(0, "to say why", |node| {
            condition(node, "DrainInProgress").is_some_and(|found| found["reason"] == "SpotInterruption")
        })
        .await?;
    world.reclaim_in(1, 16);
    world.await_phase(1, "Drained").await?;
    assert!(world.is_spared("app-0").await, "evicting it is Karpenter's job");
    assert!(
        world
            .proxy
            .calls(|call| call.path.starts_with(CLAIMS) && call.method != http::Method::GET)
            .is_empty()
    );
    drop(assistant);

    install_account(
        &world.cluster,
        &Chart::new(world.name)
            .set("queueURL", "https://lab.invalid/q")
            .set("karpenter", "replace")
            .set("fullnameOverride", "replace")
            .set("serviceAccount.name", "davit"),
    )
    .await?;
    let _replacement = world.start(&["--leader-elect=false", "--karpenter=replace"]).await?;
    world.reclaim_in(3, 3600);
    world.await_object(&node_claims[3], "to be deleted", is_terminating).await?;
    let told_at = world.calls_about("app-3")[0].at;
    assert!(is_told(&world.api.get(&world.pod_path("app-3")).await?));
    assert!(world.proxy.calls(|call| call.path == node_claims[3]).iter().all(|call| call.at > told_at));
    linger().await;
    assert!(world.is_spared("app-3").await && !is_terminating(&world.api.get(&node_claims[2]).await?));
    Ok(())
}
