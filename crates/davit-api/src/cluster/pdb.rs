//! PodDisruptionBudgets.

use davit_core::{
    cluster::Pdb,
    kernel::{Amount, LabelSelector, Selector},
};
use serde::Deserialize;

use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Wire, WireCondition, or_default},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: Option<Amount>,
    max_unavailable: Option<Amount>,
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

impl Kind for Pdb {
    const API: &'static str = "/apis/policy/v1";
    const PLURAL: &'static str = "poddisruptionbudgets";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let reading = lenient::read_without::<Wire<Spec, Status>>(json, &[])?;
        // What is left out of a selector widens it, and one that cannot be read at all covers its namespace.
        let unreadable = ["spec", "spec.selector"].iter().any(|path| reading.flaws.contains_key(*path));
        let Wire { metadata, spec, status } = reading.value;
        Ok(Self {
            meta: metadata.meta(),
            selector: spec.selector.map(Selector::from).or(unreadable.then(Selector::default)),
            allowed: status.disruptions_allowed.max(0),
            healthy: status.current_healthy.max(0),
            required: status.desired_healthy.max(0),
            expected: status.expected_pods.max(0),
            outdated: status.observed_generation < metadata.generation,
            always_allows_unready: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            is_relative: !matches!(spec.min_available, Some(Amount::Count(_))),
            min_available: spec.min_available,
            max_unavailable: spec.max_unavailable,
            accepts: metadata.annotations.and_then(|annotations| annotations.accept),
            sync_error: status
                .conditions
                .into_iter()
                .find(|condition| condition.reason == "SyncFailed")
                .map(|condition| condition.message),
        })
    }
}
