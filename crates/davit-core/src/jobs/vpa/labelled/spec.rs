//! The spec that a workload's VPA should have.

use serde_json::{Value, json};

use super::model::{Marks, kind_of};
use crate::{
    cluster::Resource,
    jobs::vpa::model::UpdateMode,
    kernel::{Reference, digest},
};

/// A VPA's whole spec.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Spec {
    pub mode: UpdateMode,
    pub json: Value,
    /// It equals the `spec_digest` of a VPA that has this very spec.
    pub digest: String,
}

/// The mode that the marks ask for. A workload's goes before its namespace's, and any flaw gives `Off`.
pub(super) fn mode(namespace: &Marks, own: &Marks) -> UpdateMode {
    if namespace.flaw.is_some() || own.flaw.is_some() {
        return UpdateMode::Off;
    }
    own.mode.or(namespace.mode).unwrap_or(UpdateMode::Off)
}

impl Spec {
    /// A spec that changes no pod, and that every version of the CRD admits.
    pub fn idle(workload: &Reference) -> Self {
        Self::of(workload, &Marks::default(), &Marks::default(), &[])
    }

    /// The spec that the marks ask for. `scaled` are the resources that a HorizontalPodAutoscaler goes by.
    pub fn of(workload: &Reference, namespace: &Marks, own: &Marks, scaled: &[Resource]) -> Self {
        let mode = mode(namespace, own);
        let api_version = kind_of(workload).map(|(version, _)| version);
        let mut json = json!({
            "targetRef": {"apiVersion": api_version, "kind": workload.kind, "name": workload.name},
            "updatePolicy": {"updateMode": mode},
        });
        if let Some(count) = namespace.min_replicas {
            json["updatePolicy"]["minReplicas"] = count.into();
        }
        let mut policies = own.policies.as_ref().or(namespace.policies.as_ref()).cloned().unwrap_or_default();
        // A VPA that is Off fights nobody, and its advice on both resources is worth having.
        if mode != UpdateMode::Off && !scaled.is_empty() {
            leave_out(scaled, &mut policies);
        }
        for name in &own.excluded {
            policies.retain(|policy| policy["containerName"] != **name);
            policies.push(json!({"containerName": name, "mode": "Off"}));
        }
        if !policies.is_empty() {
            json["resourcePolicy"] = json!({"containerPolicies": policies});
        }
        Self { mode, digest: digest(&json.to_string()), json }
    }
}

/// Policies are never merged, so each must leave the resources out, and one must stand for the other containers.
fn leave_out(scaled: &[Resource], policies: &mut Vec<Value>) {
    if policies.iter().all(|policy| policy["containerName"] != "*") {
        policies.push(json!({"containerName": "*"}));
    }
    for policy in policies.iter_mut().filter_map(Value::as_object_mut) {
        let listed = policy.get("controlledResources").and_then(Value::as_array);
        let is_kept = |it: &Resource| {
            !scaled.contains(it) && listed.is_none_or(|all| all.iter().any(|name| name == it.as_str()))
        };
        let kept: Value = Resource::ALL.into_iter().filter(is_kept).map(|it| it.as_str()).collect();
        policy.insert("controlledResources".into(), kept);
    }
}
