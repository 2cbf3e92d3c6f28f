//! An API server that gives davit a few seats, and refuses whatever does not fit.

use anyhow::{Result, ensure};
use davit_lab::{
    Call, Chart, RECORDS, eventually, install_crds,
    object::{name, phase},
};
use futures::future::try_join_all;
use serde_json::json;

use crate::world::{World, binary};

const NODES: usize = 30;
const PODS: usize = NODES * 5;

async fn tighten(world: &World) -> Result<()> {
    let (version, metadata) = ("flowcontrol.apiserver.k8s.io/v1", json!({"name": "tight"}));
    let limited = json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"type": "Limited", "limited": limited});
    let subject = json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": world.name, "name": "*"}});
    let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"], "namespaces": ["*"], "clusterScope": true});
    let rules = json!([{"subjects": [subject], "resourceRules": [everything]}]);
    let schema = json!({"priorityLevelConfiguration": metadata, "matchingPrecedence": 500, "rules": rules});
    for (kind, spec) in [("PriorityLevelConfiguration", level), ("FlowSchema", schema)] {
        world
            .api
            .create(&json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))
            .await?;
    }
    for schema in Chart::new(world.name).objects().await?.iter().filter(|it| it["kind"] == "FlowSchema") {
        world.api.create(schema).await?;
        let path = format!("/apis/{version}/flowschemas/{}", name(schema));
        world
            .await_object(&path, "to be in force", |it| it["status"]["conditions"][0]["status"] == "False")
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn under_tight_flow_control_davit_slows_down_keeps_its_lease_and_fences_first() -> Result<()> {
    let world = World::alone("tight", NODES).await?;
    install_crds(&world.cluster, binary()).await?;
    try_join_all((0..PODS).map(|pod| world.run(world.app(&format!("pod-{pod}"), pod % NODES)))).await?;
    tighten(&world).await?;
    let davit = world.start(&[]).await?;
    for node in 0..NODES {
        world.reclaim(node);
    }
    eventually("every node to be drained", || async {
        ensure!(world.api.list(RECORDS).await?.iter().filter(|it| phase(it) == "Drained").count() == NODES);
        Ok(())
    })
    .await?;

    let is_fence = |call: &Call| call.body["spec"]["unschedulable"] == true;
    let done = world.proxy.calls(|call| call.succeeded() && (is_fence(call) || call.is_eviction()));
    let early = done.iter().rposition(is_fence).unwrap() + 1 - NODES;
    let refused = world.proxy.calls(|call| call.status == Some(429));
    eprintln!("{early} evictions came before the last fence, and {} calls were refused", refused.len());
    assert!(early < PODS / 2);
    assert!(refused.len() > 10 && !refused.iter().any(Call::is_for_lease));
    assert!(davit.metric("davit_api_concurrency_limit", "").await? < 32.0);
    assert_eq!(davit.process.log().matches("Leading.").count(), 1);
    Ok(())
}
