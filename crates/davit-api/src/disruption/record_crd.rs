//! The CRD of NodeDisruption, with the rules by which the API server refuses a mistaken one.

use davit_core::disruption::{RecordSpec, RecordStatus};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kernel::schema::{rule, spec_schema};

/// Which node is disrupted, why, and by when.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "davit.dev",
    version = "v1alpha1",
    kind = "NodeDisruption",
    shortname = "nd",
    category = "davit",
    status = "RecordStatus",
    selectable = ".spec.nodeName",
    doc = "One reason to take the pods off one node. Create it to drain the node; cancel or delete it to undo that.",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#,
    printcolumn = r#"{"name": "Cause", "type": "string", "jsonPath": ".spec.cause"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Pods left", "type": "integer", "jsonPath": ".status.podsLeft"}"#,
    printcolumn = r#"{"name": "Deadline", "type": "string", "jsonPath": ".spec.deadline"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Provider ID", "type": "string", "jsonPath": ".spec.providerID", "priority": 1}"#,
    printcolumn = r#"{"name": "Asked by", "type": "string", "jsonPath": ".spec.eviction.users[0]", "priority": 1}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#
)]
struct NodeDisruptionSpec {
    #[serde(flatten)]
    spec: RecordSpec,
}

pub(crate) fn definition() -> Value {
    let mut crd = json!(NodeDisruption::crd());
    spec_schema(&mut crd)["x-kubernetes-validations"] = spec_rules();
    crd
}

fn spec_rules() -> Value {
    let mut rules = vec![
        rule(
            "has(self.nodeName) || has(self.providerID)",
            "name the node in nodeName, or its machine in providerID",
        ),
        rule(
            "!has(self.nodeName) || self.nodeName.matches('^[a-z0-9][-a-z0-9.]*$')",
            "nodeName must be a node's name as kubectl get nodes shows it: lower case, with no spaces",
        ),
        rule("!has(self.hook) || has(self.providerID)", "hook needs providerID"),
        rule("!has(self.nodeUID) || has(self.nodeName)", "nodeUID needs nodeName"),
        rule(
            "self.cause != 'Manual' || !has(self.deadline) || (has(self.force) && self.force)",
            "a deadline overrides PodDisruptionBudgets, so a Manual record may have one only with force: true",
        ),
        rule(
            "!(has(oldSelf.cancelled) && oldSelf.cancelled) || (has(self.cancelled) && self.cancelled)",
            "a cancelled record stays cancelled; create a new one",
        ),
        rule("self.cause == 'Manual' || !has(self.giveUpAt)", "only a Manual record may have giveUpAt"),
        rule(
            "has(self.eviction) ? self.cause == 'Eviction' && has(self.nodeUID) && !has(self.deadline) && !has(self.hook) && !has(self.rollout) : self.cause != 'Eviction'",
            "the cause Eviction is for the records that the guard writes; to drain a node, use Manual",
        ),
        rule("self.cause == oldSelf.cause", "cause cannot change; create a new record"),
    ];
    rules.extend(["nodeName", "providerID", "nodeUID", "notice", "hook", "repair", "rollout"].map(|field| {
        rule(
            &format!("has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"),
            &format!("{field} cannot change; create a new record"),
        )
    }));
    rules.extend(["deadline", "windowEnd", "giveUpAt"].map(|field| {
        rule(
            &format!("!has(self.{field}) || self.{field} < timestamp('9000-01-01T00:00:00Z')"),
            &format!("{field} must be before the year 9000; leave it out to have none"),
        )
    }));
    Value::Array(rules)
}
