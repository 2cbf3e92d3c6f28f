//! The requests of `--rollouts`, and the JSON of what they write to Cluster API's objects.

use davit_core::{
    cluster::{Machine, Node},
    disruption::Record,
    jobs::rollout::{
        BRAKE_ANNOTATION, CLUSTER_API_VERSION, DeploymentMetadata, DeploymentStatus, Edit, HOOK_ANNOTATION,
        MachineChange, MachineDeployment, MachineSet, NAMED_ANNOTATION, NodeRollout, OWN_VALUE, Opaque,
        PAUSED_ANNOTATION, PausedBy, REVISION_ANNOTATION, REVISION_HISTORY_ANNOTATION,
        ROLLOUT_CLUSTER_ANNOTATION, ROLLOUT_PROGRESS_ANNOTATION, ROLLOUT_STATE_ANNOTATION, RolloutAction,
        RolloutPatch, RolloutSpec, SKIP_DRAIN_ANNOTATION, StatusCondition, Stored, TemplateRef, VersionCount,
    },
    kernel::{Meta, Patched},
};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::kernel::request::{MERGE_PATCH, RESERVED, Request, collection, path};

/// `None` for a call to AWS.
pub(crate) fn of_action(action: &RolloutAction) -> Option<Request> {
    Some(match action {
        RolloutAction::Patch { kind, object, patch, .. } => {
            let key = &object.key;
            let path = match kind {
                Patched::Node => path::<Node>(key),
                Patched::RecordStatus => path::<Record>(key) + "/status",
                Patched::Rollout => path::<NodeRollout>(key),
                Patched::RolloutStatus => path::<NodeRollout>(key) + "/status",
                Patched::Deployment => path::<MachineDeployment>(key),
                Patched::DeploymentStatus => path::<MachineDeployment>(key) + "/status",
                Patched::Set => path::<MachineSet>(key),
                Patched::Machine => path::<Machine>(key),
            };
            Request::patch(path, MERGE_PATCH, object, merge_patch(patch))
        }
        RolloutAction::CreateSet { key, set, .. } => {
            let mut body = set_json(set);
            body["apiVersion"] = CLUSTER_API_VERSION.into();
            body["kind"] = "MachineSet".into();
            body["metadata"]["name"] = json!(key.name);
            Request::post(collection::<MachineSet>(&key.namespace), body)
        }
        RolloutAction::DeleteSet { set } => {
            let preconditions = json!({"uid": set.uid, "resourceVersion": set.version.to_string()});
            Request::delete(path::<MachineSet>(&set.key), json!({"preconditions": preconditions}))
        }
        RolloutAction::Job(call) => super::job::read_job_template(&call.template),
        RolloutAction::Group { .. } => return None,
    })
}

/// A NodeRollout as a person would write it.
pub fn node_rollout(name: &str, spec: &RolloutSpec) -> Value {
    let manifest = json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": name}, "spec": spec});
    without_nulls(manifest)
}

/// Creates the NodeRollout, or gives the one that is `stored` this spec and no other field.
pub fn write_node_rollout(name: &str, stored: Option<&NodeRollout>, spec: &RolloutSpec) -> Request {
    let Some(stored) = stored else {
        return Request::post(collection::<NodeRollout>(""), node_rollout(name, spec));
    };
    let patch = difference(&node_rollout(name, &stored.spec), &node_rollout(name, spec)).unwrap_or_default();
    Request::patch(path::<NodeRollout>(&stored.meta.key), MERGE_PATCH, &stored.meta, patch)
}

fn without_nulls(value: Value) -> Value {
    match present(value) {
        Value::Object(fields) => {
            Value::Object(fields.into_iter().map(|(key, it)| (key, without_nulls(it))).collect())
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Reads the template's API group, to learn which versions that serves.
pub fn api_group(template: &TemplateRef) -> Request {
    Request::get(format!("/apis/{}", utf8_percent_encode(&template.group, RESERVED)))
}

/// Reads the template. Cluster API's contract has every such kind end in Template, and its plural follow from that.
pub fn template(namespace: &str, version: &str, template: &TemplateRef) -> Request {
    let plural = template.kind.to_ascii_lowercase() + "s";
    let parts = [&template.group, version, "namespaces", namespace, &plural, &template.name];
    Request::get(
        parts
            .iter()
            .fold("/apis".into(), |path, part| format!("{path}/{}", utf8_percent_encode(part, RESERVED))),
    )
}

/// Sets the owners of a template. `read` is the request that found the template at `version`.
pub fn adopt_template(read: Request, version: u64, owners: Vec<Value>) -> Request {
    let object = Meta { version, ..Meta::default() };
    Request::patch(read.path, MERGE_PATCH, &object, json!({"metadata": {"ownerReferences": owners}}))
}

fn merge_patch(patch: &RolloutPatch) -> Value {
    match patch {
        RolloutPatch::Merge(patch) => patch.clone(),
        RolloutPatch::DeploymentMetadata(edit) => json!({"metadata": deployment_metadata(edit)}),
        RolloutPatch::DeploymentStatus(edit) => {
            let [from, to] = [&edit.from, &edit.to].map(|it| json!({"status": it.as_ref().map(status_json)}));
            difference(&from, &to).unwrap_or_default()
        }
        RolloutPatch::Set(edit) => {
            let mut patch = difference(&set_json(&edit.from), &set_json(&edit.to)).unwrap_or_default();
            // A set's first revision comes with no history.
            if edit.from.annotations.is_empty() && edit.to.annotations.contains_key(REVISION_ANNOTATION) {
                patch["metadata"]["annotations"][REVISION_HISTORY_ANNOTATION] = Value::Null;
            }
            patch
        }
        RolloutPatch::Machine(change) => json!({"metadata": {"annotations": machine_annotations(*change)}}),
    }
}

/// The merge patch that makes `old` into `new`. `None` if they are the same. A null field is the same as an absent one.
fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let keys = old_fields.keys().chain(new_fields.keys());
    let changes: Map<_, _> =
        keys.filter_map(|key| Some((key.clone(), difference(&old[key], &new[key])?))).collect();
    (!changes.is_empty()).then_some(Value::Object(changes))
}

fn machine_annotations(change: MachineChange) -> Value {
    match change {
        MachineChange::Hook => json!({HOOK_ANNOTATION: OWN_VALUE}),
        MachineChange::Release { spares: false } | MachineChange::EndOverdueDrain { skips_drain: false } => {
            json!({HOOK_ANNOTATION: null})
        }
        MachineChange::Release { spares: true } => json!({HOOK_ANNOTATION: null, NAMED_ANNOTATION: null}),
        MachineChange::EndOverdueDrain { skips_drain: true } => {
            json!({HOOK_ANNOTATION: null, SKIP_DRAIN_ANNOTATION: OWN_VALUE})
        }
        MachineChange::NameFirstToGo => json!({NAMED_ANNOTATION: OWN_VALUE}),
        MachineChange::Spare => json!({NAMED_ANNOTATION: null}),
    }
}

/// The annotations that have changed, and the owners if they have.
fn deployment_metadata(Edit { from, to }: &Edit<DeploymentMetadata>) -> Value {
    fn text<T: Serialize>(stored: &Stored<T>) -> Option<String> {
        stored.value.as_ref().map(|value| json!(value).to_string())
    }
    let pause = (to.paused_by == Some(PausedBy::Davit)).then(|| OWN_VALUE.to_owned());
    let mut metadata = json!({});
    for (key, has_changed, value) in [
        (PAUSED_ANNOTATION, from.paused_by != to.paused_by, pause),
        (ROLLOUT_STATE_ANNOTATION, from.state != to.state, text(&to.state)),
        (BRAKE_ANNOTATION, from.brake != to.brake, text(&to.brake)),
        (ROLLOUT_PROGRESS_ANNOTATION, from.progress != to.progress, text(&to.progress)),
        (ROLLOUT_CLUSTER_ANNOTATION, from.cluster_id != to.cluster_id, to.cluster_id.clone()),
        (REVISION_ANNOTATION, from.revision != to.revision, to.revision.clone()),
    ] {
        if has_changed {
            metadata["annotations"][key] = json!(value);
        }
    }
    if from.owners != to.owners {
        metadata["ownerReferences"] = json!(to.owners);
    }
    metadata
}

fn status_json(status: &DeploymentStatus) -> Value {
    let conditions = |all: &[StatusCondition]| all.iter().map(condition_json).collect::<Value>();
    let version = |it: &VersionCount| json!({"version": it.version, "replicas": it.replicas});
    let (counts, old) = (status.counts, &status.v1beta1);
    json!({
        "observedGeneration": status.observed_generation,
        "replicas": counts.replicas,
        "readyReplicas": counts.ready,
        "availableReplicas": counts.available,
        "upToDateReplicas": counts.up_to_date,
        "phase": status.phase,
        "selector": status.selector,
        "versions": status.versions.as_ref().map(|all| all.iter().map(version).collect::<Value>()),
        "conditions": conditions(&status.conditions),
        "deprecated": {"v1beta1": {
            "updatedReplicas": old.updated,
            "readyReplicas": old.ready,
            "availableReplicas": old.available,
            "unavailableReplicas": old.unavailable,
            "conditions": conditions(&old.conditions),
        }},
    })
}

fn condition_json(condition: &StatusCondition) -> Value {
    let status = match condition.holds {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    present(json!({
        "type": condition.kind,
        "status": status,
        "reason": condition.reason,
        "message": condition.message,
        "severity": condition.severity,
        "observedGeneration": condition.observed_generation,
        "lastTransitionTime": condition.last_transition_time,
    }))
}

/// All that davit may write of a set.
fn set_json(set: &MachineSet) -> Value {
    let (selector, template) = (&set.selector, &set.template);
    let machine = with_fields(with_fields(json!({}), &template.fixed_spec), &template.in_place_spec);
    let spec = json!({
        "clusterName": set.cluster,
        "replicas": set.replicas,
        "selector": present(json!({"matchLabels": selector.labels, "matchExpressions": selector.expressions})),
        "template": {
            "metadata": present(json!({"labels": template.labels, "annotations": template.annotations})),
            "spec": machine,
        },
    });
    json!({
        "metadata": {"labels": set.labels, "annotations": set.annotations, "ownerReferences": set.owners},
        "spec": with_fields(spec, &set.options),
    })
}

/// The object without its null fields.
fn present(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The object, with the fields of `copied` added to it.
fn with_fields(mut object: Value, copied: &Opaque) -> Value {
    if let (Value::Object(fields), Value::Object(copied)) = (&mut object, json!(copied)) {
        fields.extend(copied);
    }
    object
}
