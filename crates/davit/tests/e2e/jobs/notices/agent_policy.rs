//! The chart's admission policy, met with the token of a pod on one node.

use anyhow::{Result, ensure};
use davit_lab::{Chart, RECORDS, eventually, install_agent, install_crds};
use serde_json::{Value, json};

use crate::world::{World, binary};

fn assert_denied(result: Result<Value, kube::Error>, reason: &str) {
    let error = format!("{:?}", result.expect_err(reason));
    assert!(error.contains("ValidatingAdmissionPolicy") && error.contains(reason), "{reason}: {error}");
}

#[tokio::test]
async fn an_agent_can_write_to_its_own_node_and_to_no_other() -> Result<()> {
    let world = World::alone("policy", 2).await?;
    install_crds(&world.cluster, binary()).await?;
    let chart = Chart::new(world.name).set("agent.drain", true);
    let token = install_agent(&world.cluster, &chart, "policy-0").await?;
    let agent = world.cluster.api_as(Some(&token))?;

    let evict = async |pod: &str, labels: Value| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod, "labels": labels}});
        agent.post(&format!("{}/eviction?dryRun=All", world.pod_path(pod)), &eviction).await
    };
    let marked = || json!({"davit.dev/agent": "true"});
    for (node, pod) in ["own", "other"].into_iter().enumerate() {
        world.run(world.app(pod, node)).await?;
        world.drain_by_hand(node).await?;
    }
    // The API server learns of policies, and of the pods that they are given, through watches.
    eventually("the policies to be in force", || async {
        ensure!(evict("other", marked()).await.is_err() && evict("own", json!({})).await.is_err());
        Ok(evict("own", marked()).await.map(drop)?)
    })
    .await?;

    let annotation = json!({"metadata": {"annotations": {"davit.dev/cause": "Manual"}}});
    for (node, pod) in ["own", "other"].into_iter().enumerate() {
        let (node_path, pod_path) = (world.nodes[node].node_path(), world.pod_path(pod));
        let record_path = format!("{RECORDS}/policy-{node}");
        let mut record = world.manual_record(node);
        record["metadata"]["name"] = pod.into();
        let about = json!({"kind": "Node", "name": world.nodes[node].name});
        let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": pod, "namespace": "default"}, "involvedObject": about});
        for result in [
            agent.merge(&node_path, &json!({"spec": {"unschedulable": true}})).await,
            agent.merge(&format!("{node_path}/status"), &annotation).await,
            agent.merge(&pod_path, &annotation).await,
            agent.merge(&format!("{pod_path}/status"), &json!({"status": {"message": "m"}})).await,
            evict(pod, marked()).await,
            agent.delete_with(&pod_path, &json!({"dryRun": ["All"]})).await,
            agent.create(&record).await,
            agent.merge(&record_path, &json!({"spec": {"cancelled": true}})).await,
            agent.merge(&format!("{record_path}/status"), &json!({"status": {"phase": "Drained"}})).await,
            agent.delete(&record_path).await,
            agent.create(&event).await,
        ] {
            if pod == "own" {
                result?;
            } else {
                assert_denied(result, "its own node");
            }
        }
    }

    let own_node = world.nodes[0].node_path();
    assert_denied(evict("other", json!({})).await, "must have the label");
    assert_denied(
        agent.merge(&own_node, &json!({"metadata": {"labels": {"pool": null}}})).await,
        "davit's labels",
    );
    let image = json!({"spec": {"containers": [{"name": "main", "image": "lab.invalid/other"}]}});
    assert_denied(agent.merge_by_key(&world.pod_path("own"), &image).await, "a pod's spec");
    let mut record = world.manual_record(0);
    record["spec"] = json!({"providerID": world.nodes[1].provider_id(), "cause": "Manual"});
    assert_denied(agent.create(&record).await, "its own node");
    record["spec"]["nodeName"] = json!("policy-0");
    record["spec"]["hook"] = json!({"group": "g", "name": "h"});
    assert_denied(agent.create(&record).await, "lifecycle hook");

    let unbound = world.cluster.service_account(world.name, "davit-agent").await?;
    assert_denied(
        world.cluster.api_as(Some(&unbound))?.merge(&own_node, &annotation).await,
        "bound to a node",
    );
    Ok(())
}
