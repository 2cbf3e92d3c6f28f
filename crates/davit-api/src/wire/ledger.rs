use davit_core::model::Ledger;
use serde::Deserialize;

use super::{Kind, Metadata};

#[derive(Deserialize)]
struct ConfigMap {
    metadata: Metadata,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    slots: Option<String>,
}

impl Kind for Ledger {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "configmaps";

    /// A mangled ledger reads as empty and is written afresh. Drains under way still count, by their records.
    fn decode(json: &str) -> serde_json::Result<Self> {
        let ConfigMap { metadata, data } = serde_json::from_str(json)?;
        let slots = data.and_then(|data| serde_json::from_str(&data.slots?).ok());
        Ok(Self { meta: metadata.meta(), slots: slots.unwrap_or_default() })
    }
}
