//! davit's CustomResourceDefinitions, made from the Rust types.

use serde_json::Value;

use crate::{
    disruption::{policy_crd, record_crd},
    jobs::rollout,
};

/// The CRDs of NodeDisruption, DisruptionPolicy and NodeRollout, as the chart installs them.
pub fn definitions() -> Vec<Value> {
    vec![record_crd::definition(), policy_crd::definition(), rollout::crd::definition()]
}
