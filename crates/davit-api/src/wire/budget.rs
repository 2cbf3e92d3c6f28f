use davit_core::{
    model::{Amount, PodBudget},
    selector::{LabelSelector, Selector},
};
use serde::Deserialize;

use super::{Kind, Wire, WireCondition, or_default};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: Option<Amount>,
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
            is_relative: !matches!(spec.min_available, Some(Amount::Count(_))),
            sync_error: status
                .conditions
                .into_iter()
                .find(|condition| condition.reason == "SyncFailed")
                .map(|condition| condition.message),
        })
    }
}
