//! The request for each action of the shared steps.

use std::collections::BTreeMap;

use davit_core::{
    cluster::{Autoscaler, ConditionType, Deployment, LifecycleCondition, Node, NodeClaim, Pod},
    disruption::{
        Borrowed, DisruptionAction, Grace, NodeChange, Policy, Record, RecordStatus, Revision, Scaled,
    },
    kernel::{Key, Meta, time::whole_seconds},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{ledger::write_ledger, placeholder::create_placeholder, record::record_metadata, remediation};
use crate::{
    cluster::{owner::read_owner, pod::pods_on},
    kernel::{
        event::create_event,
        keys::{
            CAUSE_ANNOTATION, CONDITION_PREFIX, DEADLINE_ANNOTATION, DELETION_REASON, FENCE_ANNOTATION,
            SURGE_ANNOTATION, SURGED_LABEL,
        },
        ownership::note_owners,
        request::{MERGE_PATCH, Request, STRATEGIC_PATCH, collection, path, read},
    },
};

/// `None` for an action that goes to the cloud, or to a Machine that may be in another cluster.
pub(crate) fn of_action(
    action: &DisruptionAction,
    now: Timestamp,
    borrowed_path: fn(Borrowed, &Key) -> String,
) -> Option<Request> {
    let subresource = |object: String, name| format!("{object}/{name}");
    Some(match action {
        DisruptionAction::CreateRecord { name, spec, .. } => Request::post(
            collection::<Record>(""),
            json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "metadata": record_metadata(name, spec.node_name.as_deref()), "spec": spec}),
        ),
        DisruptionAction::SetStatus { record, status, .. } => {
            // These are left out of the patch, and so stay as they are.
            let (workloads, workloads_omitted, workloads_observed_at) = Default::default();
            let status =
                RecordStatus { workloads, workloads_omitted, workloads_observed_at, ..(**status).clone() };
            patch_status(record, json!(status))
        }
        DisruptionAction::SetImpact { record, workloads, omitted, observed_at } => patch_status(
            record,
            json!({"workloads": workloads, "workloadsOmitted": omitted, "workloadsObservedAt": observed_at}),
        ),
        DisruptionAction::DeleteRecord { record } => {
            // A later version may say that the machine is terminating, and deleting that would open its node.
            let preconditions = json!({"uid": record.uid, "resourceVersion": record.version.to_string()});
            Request::delete(path::<Record>(&record.key), json!({"preconditions": preconditions}))
        }
        DisruptionAction::ReviseRecord { record, revision, .. } => {
            let spec = match revision {
                Revision::Asked(origin) => json!({"eviction": origin}),
                Revision::Cancel => json!({"cancelled": true}),
                Revision::Limit { deadline, give_up_at, ignores_room, ignores_do_not_disrupt } => json!({
                    "deadline": deadline,
                    "force": deadline.map(|_| true),
                    "giveUpAt": give_up_at,
                    "ignoreRoom": ignores_room.then_some(true),
                    "ignoreDoNotDisrupt": ignores_do_not_disrupt.then_some(true),
                }),
                Revision::Move { deadline, window_end, as_of } => {
                    json!({"deadline": deadline, "windowEnd": window_end, "revisedAt": as_of})
                }
            };
            Request::patch(path::<Record>(&record.key), MERGE_PATCH, record, json!({"spec": spec}))
        }
        DisruptionAction::DeleteNodeClaim { claim } => {
            Request::delete(path::<NodeClaim>(&claim.key), json!({"preconditions": {"uid": claim.uid}}))
        }
        DisruptionAction::WriteLedger { ledger, slots, losses } => write_ledger(
            ledger,
            json!({"slots": json!(slots).to_string(), "losses": json!(losses).to_string()}),
        ),
        DisruptionAction::CreatePlaceholder(placeholder) => create_placeholder(placeholder),
        DisruptionAction::DeletePlaceholder { pod, .. } => {
            Request::delete(path::<Pod>(&pod.key), json!({"preconditions": {"uid": pod.uid}}))
        }
        DisruptionAction::SetPolicyStatus { policy, status } => Request::patch(
            subresource(path::<Policy>(&policy.key), "status"),
            MERGE_PATCH,
            policy,
            json!({"status": status}),
        ),
        DisruptionAction::Disown { kind, object } => Request::get(borrowed_path(*kind, &object.key)),
        DisruptionAction::Scale { kind, object, value, note, owners, label, .. } => {
            let (path, field) = match kind {
                Scaled::Deployment => (path::<Deployment>(&object.key), "replicas"),
                Scaled::Autoscaler => (path::<Autoscaler>(&object.key), "minReplicas"),
            };
            // The label stays until the field is given back, so that a davit which watches only that finds it.
            let note = note.as_ref().map(|note| json!(note).to_string());
            let mut patch = json!({"metadata": {"labels": {SURGED_LABEL: label}, "annotations": {SURGE_ANNOTATION: note}}});
            note_owners(&mut patch, owners);
            if let Some(value) = value {
                patch["spec"][field] = json!(value);
            }
            Request::patch(path, MERGE_PATCH, object, patch)
        }
        DisruptionAction::Remediation { template, .. } => remediation::discovery(template),
        DisruptionAction::Hook { .. }
        | DisruptionAction::Remediate { .. }
        | DisruptionAction::ReadPool { .. }
        | DisruptionAction::QueryGate { .. }
        | DisruptionAction::ReplaceMachine { .. } => return None,
        DisruptionAction::Fence { node, change, .. } | DisruptionAction::Unfence { node, change } => {
            Request::patch(path::<Node>(&node.key), MERGE_PATCH, node, node_patch(change))
        }
        DisruptionAction::Maintain { node, maintenance, .. } => {
            let annotations = BTreeMap::from(maintenance.annotations());
            Request::patch(
                path::<Node>(&node.key),
                MERGE_PATCH,
                node,
                json!({"metadata": {"annotations": annotations}}),
            )
        }
        DisruptionAction::SetConditions { node, set, remove } => Request::patch(
            subresource(path::<Node>(&node.key), "status"),
            STRATEGIC_PATCH,
            node,
            conditions_patch(set, remove),
        ),
        DisruptionAction::Annotate { pod, warning, .. } => {
            let annotations = json!({CAUSE_ANNOTATION: warning.cause, DEADLINE_ANNOTATION: warning.deadline});
            Request::patch(
                path::<Pod>(&pod.key),
                MERGE_PATCH,
                pod,
                json!({"metadata": {"annotations": annotations}}),
            )
        }
        DisruptionAction::Evict { pod, grace, is_pinned, .. } => {
            let mut options = delete_options(pod, *grace, now);
            if *is_pinned {
                options["preconditions"]["resourceVersion"] = pod.version.to_string().into();
            }
            Request::post(
                subresource(path::<Pod>(&pod.key), "eviction"),
                json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": pod.key.name, "namespace": pod.key.namespace},
                    "deleteOptions": options,
                }),
            )
        }
        DisruptionAction::MarkTarget { pod, cause, deadline } => {
            let condition = json!({
                "type": "DisruptionTarget",
                "status": "True",
                "reason": DELETION_REASON,
                "message": format!("{cause}: the node goes at {}", whole_seconds(*deadline)),
                "lastTransitionTime": whole_seconds(now),
            });
            Request::patch(
                subresource(path::<Pod>(&pod.key), "status"),
                STRATEGIC_PATCH,
                pod,
                json!({"status": {"conditions": [condition]}}),
            )
        }
        DisruptionAction::DeletePod { pod, grace } => {
            Request::delete(path::<Pod>(&pod.key), delete_options(pod, *grace, now))
        }
        DisruptionAction::ReadNode { name, .. } => read::<Node>(&Key::cluster(name.clone())),
        DisruptionAction::ReadCause { record, .. } => read::<Record>(&record.key),
        DisruptionAction::ListPods { node, .. } => pods_on(node),
        DisruptionAction::ReadOwner { owner, .. } => read_owner(owner),
        DisruptionAction::Announce(event) => create_event(event),
    })
}

fn patch_status(record: &Meta, status: Value) -> Request {
    Request::patch(
        format!("{}/status", path::<Record>(&record.key)),
        MERGE_PATCH,
        record,
        json!({"status": status}),
    )
}

fn delete_options(pod: &Meta, grace: Grace, now: Timestamp) -> Value {
    json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace.seconds_at(now)})
}

fn node_patch(change: &NodeChange) -> Value {
    let note = change.note.as_ref().map(|note| json!(note).to_string());
    let mut patch = json!({"metadata": {"annotations": {FENCE_ANNOTATION: note}}});
    for (key, value) in &change.annotations {
        patch["metadata"]["annotations"][key] = json!(value);
    }
    for (key, value) in change.maintenance.iter().flat_map(|it| it.annotations()) {
        patch["metadata"]["annotations"][key] = json!(value);
    }
    if !change.labels.is_empty() {
        patch["metadata"]["labels"] = json!(change.labels);
    }
    if let Some(taints) = &change.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    if let Some(cordoned) = change.cordoned {
        patch["spec"]["unschedulable"] = json!(cordoned.then_some(true));
    }
    patch
}

fn conditions_patch(set: &[LifecycleCondition], remove: &[ConditionType]) -> Value {
    let set = set.iter().map(|condition| {
        json!({
            "type": condition.kind.as_str(),
            "status": if condition.holds { "True" } else { "False" },
            "reason": condition.cause,
            "message": format!("{CONDITION_PREFIX}{}", condition.message),
            "lastHeartbeatTime": condition.since,
            "lastTransitionTime": condition.since,
        })
    });
    let remove = remove.iter().map(|kind| json!({"type": kind.as_str(), "$patch": "delete"}));
    json!({"status": {"conditions": set.chain(remove).collect::<Vec<_>>()}})
}
