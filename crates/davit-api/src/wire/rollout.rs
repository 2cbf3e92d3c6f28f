use davit_core::model::{NodeRollout, RolloutSpec, RolloutStatus};
use serde::Deserialize;

use super::{Kind, Wire};

#[derive(Deserialize)]
struct Finalized {
    metadata: Finalizers,
}

#[derive(Deserialize)]
struct Finalizers {
    finalizers: Option<Vec<String>>,
}

impl Kind for NodeRollout {
    const API: &'static str = "/apis/davit.dev/v1alpha1";
    const PLURAL: &'static str = "noderollouts";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<RolloutSpec, RolloutStatus> { metadata, spec, status } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            generation: metadata.generation,
            is_deleting: metadata.deletion_timestamp.is_some(),
            finalizers: serde_json::from_str::<Finalized>(json)?.metadata.finalizers.unwrap_or_default(),
            spec,
            status,
        })
    }
}
