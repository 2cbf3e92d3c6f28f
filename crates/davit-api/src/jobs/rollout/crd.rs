//! The CRD of NodeRollout, with the rules by which the API server refuses a mistaken one.

use davit_core::jobs::rollout::{RolloutSpec, RolloutStatus};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kernel::schema::{rule, span_rule, spec_schema};

/// Which nodes are kept up to date, how, and how fast.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "davit.dev",
    version = "v1alpha1",
    kind = "NodeRollout",
    category = "davit",
    status = "RolloutStatus",
    doc = "Replaces the outdated instances of Auto Scaling groups, or works on nodes in place, for as long as it exists. Needs --rollouts.",
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Updated", "type": "integer", "jsonPath": ".status.updated"}"#,
    printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".status.replicas"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#
)]
struct NodeRolloutSpec {
    #[serde(flatten)]
    spec: RolloutSpec,
}

pub(crate) fn definition() -> Value {
    let mut crd = json!(NodeRollout::crd());
    spec_schema(&mut crd)["x-kubernetes-validations"] = json!([
        rule("has(self.groups) != has(self.inPlace)", "give either groups, to replace machines, or inPlace"),
        rule(
            "has(self.inPlace) == has(self.nodeSelector)",
            "inPlace and nodeSelector go together; nodeSelector: {} selects every node",
        ),
        rule(
            "has(self.inPlace) == has(oldSelf.inPlace)",
            "inPlace cannot be added or removed; create another NodeRollout"
        ),
        rule(
            "!has(self.inPlace) || (!has(self.maxSurge) && !has(self.maxAge))",
            "maxSurge and maxAge are for groups, and mean nothing with inPlace",
        ),
        rule(
            "!has(self.inPlace) || (self.inPlace.method == 'Job') == has(self.inPlace.job)",
            "the method Job and inPlace.job go together",
        ),
    ]);
    let fields = &mut spec_schema(&mut crd)["properties"];
    for name in ["maxSurge", "maxUnavailable", "canary"] {
        let message = format!("{name} must be a count or a whole percentage, from 0");
        fields[name]["x-kubernetes-validations"] = json!([rule("type(self) != int || self >= 0", &message)]);
    }
    for name in ["maxAge", "soak", "nodeInterval", "nodeTimeout", "podTimeout"] {
        fields[name]["x-kubernetes-validations"] = json!([span_rule()]);
    }
    crd
}
