//! The requests of `--node-health`. Reasons and messages are those that Kubernetes' own controllers write.

use davit_core::{
    cluster::{HealthNote, Machine, NODE_LEASE_NAMESPACE, Node, NodeLease, Pod},
    jobs::health::{HealthAction, HealthChange},
    kernel::{Key, Meta, time::whole_seconds},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kernel::{
    keys::{HEALTH_ANNOTATION, POWERED_OFF_ANNOTATION},
    kind::Kind,
    ownership::note_owners,
    request::{MERGE_PATCH, Request, STRATEGIC_PATCH, collection, path, read},
};

/// The kubelets' Leases, as a collection.
pub fn node_leases() -> Request {
    Request::get(collection::<NodeLease>(NODE_LEASE_NAMESPACE))
}

/// Annotates the Machine so that a MachineHealthCheck which selects it takes it for unhealthy.
pub fn remediate(machine: &Meta) -> Request {
    let patch = json!({"metadata": {"annotations": {"cluster.x-k8s.io/remediate-machine": ""}}});
    Request::patch(path::<Machine>(&machine.key), MERGE_PATCH, machine, patch)
}

/// `None` for an action that goes to the cloud. The conditions are worded as in
/// <https://github.com/kubernetes/kubernetes/blob/master/pkg/controller/nodelifecycle/node_lifecycle_controller.go>.
pub(crate) fn of_action(action: &HealthAction, now: Timestamp) -> Option<Request> {
    let now = whole_seconds(now);
    Some(match action {
        HealthAction::ReadLease { node } => {
            read::<NodeLease>(&Key::new(NODE_LEASE_NAMESPACE, node.key.name.clone()))
        }
        HealthAction::MarkSilent { node, conditions } => {
            let unknown = |&(kind, was_posted): &(&str, bool)| {
                let (reason, message) = match was_posted {
                    true => ("NodeStatusUnknown", "Kubelet stopped posting node status."),
                    false => ("NodeStatusNeverUpdated", "Kubelet never posted node status."),
                };
                let mut condition = json!({"type": kind, "status": "Unknown", "reason": reason, "message": message, "lastTransitionTime": now});
                if !was_posted {
                    condition["lastHeartbeatTime"] = json!(node.created);
                }
                condition
            };
            set_conditions::<Node>(node, conditions.iter().map(unknown).collect())
        }
        HealthAction::Update { node, change } => {
            Request::patch(path::<Node>(&node.key), MERGE_PATCH, node, update(change))
        }
        HealthAction::Retaint { node, taints, .. } => {
            Request::patch(path::<Node>(&node.key), MERGE_PATCH, node, json!({"spec": {"taints": taints}}))
        }
        HealthAction::MarkUnready { pod, .. } => set_conditions::<Pod>(
            pod,
            json!([{"type": "Ready", "status": "False", "lastTransitionTime": now}]),
        ),
        HealthAction::MarkTarget { pod, .. } => {
            let condition = json!({
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "DeletionByTaintManager",
                "message": "davit: deleting the pod for a NoExecute taint",
                "lastTransitionTime": now,
            });
            set_conditions::<Pod>(pod, json!([condition]))
        }
        HealthAction::Delete { pod, grace_seconds, .. } => Request::delete(
            path::<Pod>(&pod.key),
            json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds}),
        ),
        HealthAction::ReadPower { .. } => return None,
    })
}

fn set_conditions<T: Kind>(object: &Meta, conditions: Value) -> Request {
    Request::patch(
        path::<T>(&object.key) + "/status",
        STRATEGIC_PATCH,
        object,
        json!({"status": {"conditions": conditions}}),
    )
}

fn update(change: &HealthChange) -> Value {
    let mut patch = json!({});
    if let Some(taints) = &change.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    if !change.labels.is_empty() {
        patch["metadata"]["labels"] = json!(change.labels);
    }
    if let Some(note) = &change.note {
        let text = (*note != HealthNote::default()).then(|| json!(note).to_string());
        patch["metadata"]["annotations"][HEALTH_ANNOTATION] = json!(text);
    }
    note_owners(&mut patch, &change.owners);
    if change.clears_powered_off {
        patch["metadata"]["annotations"][POWERED_OFF_ANNOTATION] = Value::Null;
    }
    patch
}
