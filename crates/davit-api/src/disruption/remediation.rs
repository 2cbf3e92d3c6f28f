//! medik8s remediations: the requests for them, and what davit reads in them.
//!
//! The contract is that of Node Health Check:
//! <https://github.com/medik8s/node-healthcheck-operator/blob/04118caa651b9dda20c03ff53bf1d09b855a2444/controllers/resources/manager.go>

use davit_core::{
    disruption::{RemediationState, TemplateRef},
    kernel::{Meta, time::whole_seconds},
};
use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use crate::kernel::{
    keys::NAME_LABEL,
    plain::{read_plain, write_plain},
    reply::one_line,
    request::{RESERVED, Request},
};

const TIMED_OUT_ANNOTATION: &str = "remediation.medik8s.io/nhc-timed-out";
const NODE_ANNOTATION: &str = "remediation.medik8s.io/node-name";

/// Asks which kinds the template's group and version has. It needs no permission.
pub fn discovery(template: &TemplateRef) -> Request {
    Request::get(api(template))
}

fn api(template: &TemplateRef) -> String {
    let (group, version) = template.api_version.split_once('/').unwrap_or_default();
    format!("/apis/{}/{}", utf8_percent_encode(group, RESERVED), utf8_percent_encode(version, RESERVED))
}

/// The objects of one kind in a template's namespace.
pub struct Collection(String);

impl Collection {
    /// Finds the kind in the answer to [`discovery`]. It is `None` if that has no such kind with namespaces.
    pub fn of(template: &TemplateRef, kind: &str, discovered: &Value) -> Option<Self> {
        let mut resources = discovered["resources"].as_array()?.iter();
        let plural = resources.find_map(|it| {
            it["name"]
                .as_str()
                .filter(|name| it["kind"] == kind && it["namespaced"] == true && !name.contains('/'))
        })?;
        let [namespace, plural] =
            [&*template.namespace, plural].map(|part| utf8_percent_encode(part, RESERVED));
        Some(Self(format!("{}/namespaces/{namespace}/{plural}", api(template))))
    }

    /// Reads one object.
    pub fn read(&self, name: &str) -> Request {
        read_plain(&self.0, name)
    }

    /// Creates the node's remediation from the template as it was `found`. It is `None` if that has no `spec.template`.
    pub fn create(
        &self,
        template: &TemplateRef,
        found: &Value,
        node: &str,
        record: &Meta,
    ) -> Option<Request> {
        // A remediator that needs no settings has templates with an empty spec, which its schema may prune.
        let spec = found["spec"]["template"].as_object()?.get("spec").cloned().unwrap_or(json!({}));
        let owner = json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "name": record.key.name, "uid": record.uid});
        let metadata = json!({
            "name": node,
            "namespace": template.namespace,
            "labels": {NAME_LABEL: "davit"},
            "annotations": {NODE_ANNOTATION: node},
            "ownerReferences": [owner],
        });
        let object = json!({"apiVersion": template.api_version, "kind": template.made_kind(), "metadata": metadata, "spec": spec});
        Some(write_plain(&self.0, None, object))
    }

    /// Tells the remediator that its time is up, unless the object that was `seen` says so already.
    pub fn time_out(&self, seen: &Value, now: Timestamp) -> Option<Request> {
        let patch = json!({"metadata": {"annotations": {TIMED_OUT_ANNOTATION: whole_seconds(now)}}});
        seen["metadata"]["annotations"][TIMED_OUT_ANNOTATION]
            .is_null()
            .then(|| write_plain(&self.0, Some(seen), patch))
    }

    /// Deletes the object that was `seen`. The UID alone is the condition, since its remediator keeps writing to it.
    pub fn delete(&self, seen: &Value) -> Request {
        let path = self.read(seen["metadata"]["name"].as_str().unwrap_or_default()).path;
        Request::delete(path, json!({"preconditions": {"uid": seen["metadata"]["uid"]}}))
    }
}

/// Whether the remediation was made for this record.
pub fn is_owned_by(remediation: &Value, record: &Meta) -> bool {
    let mut owners = remediation["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|owner| owner["uid"] == *record.uid)
}

/// Whether another's remediation is about to free its name: it has been deleted, or is left from an earlier record.
pub fn is_leaving(remediation: &Value) -> bool {
    is_deleting(remediation) || remediation["metadata"]["labels"][NAME_LABEL] == "davit"
}

fn is_deleting(remediation: &Value) -> bool {
    remediation["metadata"]["deletionTimestamp"].is_string()
}

/// What the remediator says of its work.
pub fn state_of(remediation: &Value) -> RemediationState {
    let mut conditions = remediation["status"]["conditions"].as_array().into_iter().flatten();
    match conditions.find(|it| it["type"] == "Succeeded" && it["status"] == "False") {
        Some(failed) => {
            let words =
                ["message", "reason"].iter().find_map(|key| failed[key].as_str().filter(|it| !it.is_empty()));
            RemediationState::Failed(one_line(words.unwrap_or_default()))
        }
        None if is_deleting(remediation) => RemediationState::Gone,
        None => RemediationState::Open,
    }
}
