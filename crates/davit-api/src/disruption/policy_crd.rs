//! The CRD of DisruptionPolicy, with the rules by which the API server refuses a mistaken one.

use davit_core::disruption::{PolicySpec, PolicyStatus};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kernel::schema::{rule, span_rule, spec_schema};

const SCHEDULE: &str = r"^\s*(@[a-zA-Z]+|\S+(\s+\S+){4})\s*$";

/// How many of some nodes may be down at once, and how they are drained.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "davit.dev",
    version = "v1alpha1",
    kind = "DisruptionPolicy",
    plural = "disruptionpolicies",
    category = "davit",
    status = "PolicyStatus",
    doc = "Budgets for a pool of nodes, and how each cause of disruption is handled there. Every policy that selects a node binds it.",
    printcolumn = r#"{"name": "Valid", "type": "string", "jsonPath": ".status.conditions[0].status"}"#,
    printcolumn = r#"{"name": "Paused", "type": "boolean", "jsonPath": ".spec.paused"}"#,
    printcolumn = r#"{"name": "Nodes", "type": "integer", "jsonPath": ".status.nodes"}"#,
    printcolumn = r#"{"name": "Down", "type": "integer", "jsonPath": ".status.down"}"#,
    printcolumn = r#"{"name": "Queued", "type": "integer", "jsonPath": ".status.queued"}"#,
    printcolumn = r#"{"name": "Next window", "type": "string", "jsonPath": ".status.nextWindowAt"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.conditions[0].message", "priority": 1}"#
)]
struct DisruptionPolicySpec {
    #[serde(flatten)]
    spec: PolicySpec,
}

pub(crate) fn definition() -> Value {
    let mut crd = json!(DisruptionPolicy::crd());
    let spec = spec_schema(&mut crd);
    for (path, rule) in rules() {
        let schema = path.split('.').fold(&mut *spec, |schema, step| match step.strip_suffix("[]") {
            Some(list) => &mut schema["properties"][list]["items"],
            None => &mut schema["properties"][step],
        });
        match &mut schema["x-kubernetes-validations"] {
            Value::Array(rules) => rules.push(rule),
            empty => *empty = json!([rule]),
        }
    }
    crd
}

/// Every validation rule, with the path of the field that it is on.
fn rules() -> Vec<(&'static str, Value)> {
    let rules = [
        (
            "nodeSelector.matchExpressions[]",
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values, and Exists and DoesNotExist take none",
        ),
        (
            "budgets[].nodes",
            "type(self) == int ? self >= 0 : size(self) <= 3 || self == '100%'",
            "nodes must be a count from 0, or a whole percentage from 0% to 100%",
        ),
        ("budgets[]", "has(self.schedule) == has(self.duration)", "schedule and duration go together"),
        ("budgets[]", "!has(self.timeZone) || has(self.schedule)", "timeZone needs a schedule"),
        (
            "budgets[].schedule",
            &format!("self.matches(r'{SCHEDULE}')"),
            "schedule must be five cron fields, such as \"0 9 * * 1-5\", or a name such as @daily; a time zone goes in timeZone",
        ),
        ("gates", "self.all(a, self.exists_one(b, a.name == b.name))", "each gate needs a name of its own"),
        (
            "causes[].cause",
            "self != 'Eviction'",
            "another tool carries out an Eviction; limit it with budgets, windows and evictions",
        ),
        ("causes", "self.all(a, self.exists_one(b, a.cause == b.cause))", "each cause may be listed once"),
        (
            "causes[]",
            "!has(self.then) || self.then != 'KeepFenced' || self.cause != 'Rebalance'",
            "a Rebalance may lead to nothing, so it cannot keep its node fenced for ever; use GiveBack or Replace",
        ),
        (
            "causes[]",
            "!has(self.then) || self.then != 'GiveBack' || self.cause in ['Manual', 'Rebalance', 'Unhealthy', 'Rollout']",
            "a node that the cloud is about to take cannot be given back",
        ),
        (
            "causes[]",
            "!has(self.then) || !(self.then in ['Replace', 'Remediate']) || (self.cause != 'ScaleIn' && (!has(self.action) || self.action == 'Drain'))",
            "Replace or Remediate needs the action Drain, and a cause other than ScaleIn",
        ),
        (
            "causes[]",
            "!has(self.giveBackAfter) || (has(self.then) ? self.then == 'GiveBack' : self.cause == 'Rebalance')",
            "giveBackAfter needs then: GiveBack",
        ),
        (
            "repair.rules[]",
            "!(self.condition.matches('(?i)^ *ready *$') && self.status == 'True')",
            "a rule names the status that is unhealthy, and Ready=True would repair every healthy node",
        ),
        (
            "repair.rules[]",
            "!has(self.then) || self.then != 'GiveBack'",
            "a node is given back when it recovers, so a repair rule's then is KeepFenced, Replace or Remediate",
        ),
        (
            "repair.rules[]",
            "!has(self.then) || !has(self.steps)",
            "then and steps exclude each other; make it the last step",
        ),
        ("repair.maxReboots", "self >= 0", "maxReboots must be a count from 0"),
        (
            "repair.rules[].steps[]",
            "(self.action == 'Template') == has(self.template)",
            "the action Template needs a template, and no other action takes one",
        ),
        (
            "repair.rules[].steps[].template.kind",
            "self.endsWith('Template') && self != 'Template'",
            "name the template's own kind, which ends in Template",
        ),
    ];
    let spans = [
        "repair.rules[].after",
        "repair.rules[].steps[].timeout",
        "repair.healthyDelay",
        "repair.stormCooldown",
        "repair.stormInterval",
        "settleTimeout",
        "budgets[].duration",
        "causes[].leadTime",
        "causes[].giveBackAfter",
        "drain.waitForJobs",
        "drain.stuckTimeout",
        "drain.maxDeferral",
        "evictions.maxHold",
        "evictions.undoAfter",
        "drain.volumeDetachTimeout",
        "drain.loadBalancerDelay",
    ];
    let rules = rules.into_iter().map(|(path, test, message)| (path, rule(test, message)));
    rules.chain(spans.map(|path| (path, span_rule()))).collect()
}
