//! The writes of `--node-health`.

use anyhow::Result;
use davit_core::{
    cluster::{HealthNote, Node, Pod, Taint},
    jobs::{
        Action,
        health::{HealthAction, HealthChange},
    },
    kernel::{Key, Meta},
};
use davit_lab::Workload;
use serde_json::json;

use crate::session::{NAMESPACE, NOW, Session};

const NODE: &str = "silent";

pub async fn play(s: &mut Session) -> Result<()> {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    s.api
        .create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "status": ready}))
        .await?;
    // Admission gives a real Node a taint of its own.
    s.api.merge(&format!("/api/v1/nodes/{NODE}"), &json!({"spec": {"taints": null}})).await?;
    let key = Key::cluster(NODE);
    let node = s.read::<Node>(&key).await?.meta;
    s.act("read an absent Lease", 404, &Action::Health(HealthAction::ReadLease { node: node.clone() }))
        .await?;
    let conditions = vec![("Ready", true), ("PIDPressure", false)];
    let silence = Action::Health(HealthAction::MarkSilent { node, conditions });
    s.act("call a node silent", 200, &silence).await?;
    s.act("call it silent from a stale version", 409, &silence).await?;
    let change = HealthChange {
        owners: None,
        taints: Some(vec![Taint {
            effect: "NoExecute".into(),
            time_added: Some(NOW.to_string()),
            ..Taint::no_schedule("out", "")
        }]),
        labels: [("beta.kubernetes.io/os", "linux".into())].into(),
        note: Some(HealthNote { out_of_service: Some("proof".into()), ..HealthNote::default() }),
        clears_powered_off: true,
    };
    let node = s.read::<Node>(&key).await?.meta;
    s.act("update a node's health", 200, &Action::Health(HealthAction::Update { node, change })).await?;

    s.api.create(&Workload::new(NAMESPACE, "stranded").on(NODE).grace(30).pod()).await?;
    let key = Key::new(NAMESPACE, "stranded");
    let pod = s.read::<Pod>(&key).await?.meta;
    s.act("mark a pod not Ready", 200, &Action::Health(HealthAction::MarkUnready { pod, since: NOW }))
        .await?;
    let pod = s.read::<Pod>(&key).await?.meta;
    s.act("mark it a target", 200, &Action::Health(HealthAction::MarkTarget { pod: pod.clone(), due: NOW }))
        .await?;
    let delete = |pod, grace_seconds| Action::Health(HealthAction::Delete { pod, grace_seconds, due: NOW });
    s.act("force-delete its predecessor", 409, &delete(Meta { uid: "old".into(), ..pod.clone() }, 0)).await?;
    s.act("delete it", 200, &delete(pod.clone(), 30)).await?;
    s.act("force-delete it", 200, &delete(pod.clone(), 0)).await?;
    s.act("force-delete it again", 404, &delete(pod, 0)).await.map(drop)
}
