//! Decodes a NodeRollout, and refuses one whose limits or stored state cannot be read in full.

use davit_core::jobs::rollout::{NodeRollout, RolloutSpec, RolloutStatus};
use serde::{Deserialize, de::Error as _};

use crate::kernel::{kind::Kind, lenient, metadata::Wire};

#[derive(Deserialize)]
struct Finalized {
    metadata: Finalizers,
}

#[derive(Deserialize)]
struct Finalizers {
    finalizers: Option<Vec<String>>,
}

/// The paths of the progress, which can be left out because each plan works that out afresh.
///
/// The progress is flattened, so a flaw in it would otherwise be blamed on all that is beside it.
fn progress_paths() -> Vec<String> {
    let under = |parent| ["phase", "message", "replicas", "updated"].map(|field| format!("{parent}.{field}"));
    [under("status"), under("status.groups[]")].concat()
}

impl Kind for NodeRollout {
    const API: &'static str = "/apis/davit.dev/v1alpha1";
    const PLURAL: &'static str = "noderollouts";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let mut reading = lenient::read_without::<Wire<RolloutSpec, RolloutStatus>>(json, &[])?;
        if !reading.flaws.is_empty() {
            reading = lenient::read_without(json, &progress_paths())?;
        }
        // Without its limits a rollout could take too much, and without its groups' state it would never give a surge back.
        let is_vital = |path: &&String| {
            *path == "status"
                || ["spec", "status.groups", "status.inPlace"].iter().any(|it| path.starts_with(it))
        };
        if let Some(flaw) = reading.flaws.keys().find(is_vital).and_then(|path| reading.flaw_under(path)) {
            return Err(serde_json::Error::custom(flaw));
        }
        let Wire { metadata, spec, status } = reading.value;
        Ok(Self {
            meta: metadata.meta(),
            generation: metadata.generation,
            is_deleting: metadata.deletion_timestamp.is_some(),
            finalizers: lenient::read::<Finalized>(json)?.metadata.finalizers.unwrap_or_default(),
            spec,
            status,
        })
    }
}
