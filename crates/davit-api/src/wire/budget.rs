use std::collections::BTreeMap;

use davit_core::{
    model::PodBudget,
    selector::{Requirement, Selector},
};
use serde::Deserialize;

use super::{Kind, Wire, WireCondition, or_default};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LabelSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
struct Expression {
    key: String,
    operator: Operator,
    values: Option<Vec<String>>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let equalities =
            selector.match_labels.into_iter().flatten().map(|(key, value)| Requirement::In(key, vec![value]));
        let expressions =
            selector.match_expressions.into_iter().flatten().map(|Expression { key, operator, values }| {
                match operator {
                    Operator::In => Requirement::In(key, values.unwrap_or_default()),
                    Operator::NotIn => Requirement::NotIn(key, values.unwrap_or_default()),
                    Operator::Exists => Requirement::Exists(key),
                    Operator::DoesNotExist => Requirement::Absent(key),
                }
            });
        Self(equalities.chain(expressions).collect())
    }
}

impl Kind for PodBudget {
    const API: &'static str = "/apis/policy/v1";
    const PLURAL: &'static str = "poddisruptionbudgets";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            selector: spec.selector.map(Selector::from),
            allowed: status.disruptions_allowed,
            healthy: status.current_healthy,
            required: status.desired_healthy,
            expected: status.expected_pods,
            outdated: status.observed_generation < metadata.generation,
            always_allows_unready: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            sync_error: status
                .conditions
                .into_iter()
                .find(|condition| condition.reason == "SyncFailed")
                .map(|condition| condition.message),
        })
    }
}
