use davit_core::model::{Record, RecordSpec, RecordStatus};

use super::{Kind, Wire};

impl Kind for Record {
    const API: &'static str = "/apis/davit.dev/v1alpha1";
    const PLURAL: &'static str = "nodedisruptions";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<RecordSpec, RecordStatus> { metadata, mut spec, status } = serde_json::from_str(json)?;
        // A finalizer, such as that of a foreground deletion, must not keep a deleted record's drain going.
        spec.cancelled |= metadata.deletion_timestamp.is_some();
        Ok(Self { meta: metadata.meta(), generation: metadata.generation, spec, status })
    }
}
