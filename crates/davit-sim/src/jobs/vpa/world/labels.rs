//! Two namespaces that ask for VPAs: one that never changes, and one in which a person keeps changing everything.

use std::time::Duration;

use davit_lab::resize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{cluster::node::SimNode, engine::state::State, server::Kind};

/// The namespace that never changes.
pub const STEADY: &str = "steady";
/// The namespace that does.
pub const FICKLE: &str = "fickle";
/// The kinds of their workloads, which are all named `work` and have no pods.
pub const WORKLOADS: [Kind; 2] = [Kind::DaemonSet, Kind::CronJob];
/// The key of the label that asks for VPAs.
pub const LABEL: &str = "davit.dev/vpa";
/// The key of the annotation that bounds them.
pub const POLICY: &str = "goldilocks.fairwinds.com/vpa-resource-policy";
/// The one policy that makes sense.
pub const BOUNDS: &str =
    r#"{"containerPolicies": [{"containerName": "*", "maxAllowed": {"memory": "1Gi"}}]}"#;

fn workload(kind: Kind, namespace: &str) -> Value {
    json!({
        "apiVersion": kind.shape().api_version,
        "kind": kind.shape().name,
        "metadata": {"name": "work", "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": "work"}}},
    })
}

impl SimNode {
    pub(super) async fn label_namespaces(&self, calm_after: Duration) {
        for name in [STEADY, FICKLE] {
            let state = &mut *self.world.lock();
            let metadata =
                json!({"name": name, "labels": {LABEL: "Initial"}, "annotations": {POLICY: BOUNDS}});
            state.insert("setup", Kind::Namespace, name, json!({"metadata": metadata}));
            for kind in WORKLOADS {
                state.insert("setup", kind, &format!("{name}/work"), workload(kind, name));
            }
        }
        let calm_at = Instant::now() + calm_after;
        while Instant::now() < calm_at {
            let pause = self.world.lock().millis(1..=8_000);
            sleep(pause).await;
            change_something(&mut self.world.lock());
        }
    }
}

fn change_something(state: &mut State) {
    let (kind, key) = (state.pick(&WORKLOADS), format!("{FICKLE}/work"));
    match state.rng.u8(..5) {
        0 | 1 => {
            let value = state.pick(&[None, Some("true"), Some("InPlace"), Some("Recreate"), Some("often")]);
            let labels = value.map_or(json!({}), |value| json!({LABEL: value}));
            state.edit("person", Kind::Namespace, FICKLE, |it| it["metadata"]["labels"] = labels);
        }
        2 => {
            let policy = state.pick(&[BOUNDS, BOUNDS, r#"{"containerPolicies": [{"maxAllowed"#]);
            state.edit("person", Kind::Namespace, FICKLE, |it| {
                it["metadata"]["annotations"][POLICY] = policy.into()
            });
        }
        3 if state.store().get(kind, &key).is_some() => state.remove("person", kind, &key),
        3 => state.insert("person", kind, &key, workload(kind, FICKLE)),
        _ => save_or_drop_a_copy(state, kind),
    }
}

/// A person's own VPA, which has the labels of the one that davit keeps for the same workload, if there is one.
fn save_or_drop_a_copy(state: &mut State, kind: Kind) {
    let key = format!("{FICKLE}/mine");
    if state.store().get(Kind::Vpa, &key).is_some() {
        return state.remove("person", Kind::Vpa, &key);
    }
    let mut copy = resize::vpa(&workload(kind, FICKLE), "Off");
    copy["metadata"]["name"] = "mine".into();
    let target = copy["spec"]["targetRef"].clone();
    if let Some(original) =
        state.store().all(Kind::Vpa).find(|it| it.namespace() == FICKLE && it.spec()["targetRef"] == target)
    {
        copy["metadata"]["labels"] = original.metadata()["labels"].clone();
    }
    state.insert("person", Kind::Vpa, &key, copy);
}
