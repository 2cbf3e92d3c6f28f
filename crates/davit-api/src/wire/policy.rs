use davit_core::model::Policy;
use serde_json::Value;

use super::{Kind, Wire};
use crate::reply::one_line;

impl Kind for Policy {
    const API: &'static str = "/apis/davit.dev/v1alpha1";
    const PLURAL: &'static str = "disruptionpolicies";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Option<Value>, Value> { metadata, spec, status } = serde_json::from_str(json)?;
        let spec = spec.map_or(Ok(Default::default()), serde_json::from_value);
        let spec = spec.map_err(|error| format!("spec cannot be read: {}", one_line(&error.to_string())));
        Ok(Self::new(
            metadata.meta(),
            metadata.generation,
            spec,
            serde_json::from_value(status).unwrap_or_default(),
        ))
    }
}
