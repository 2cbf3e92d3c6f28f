//! The ConfigMap that holds the ledger of slots, losses and turns.

use davit_core::{
    disruption::{Ledger, Losses},
    kernel::Meta,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kernel::{
    keys::NAME_LABEL,
    kind::Kind,
    lenient,
    metadata::Metadata,
    request::{MERGE_PATCH, Request, collection, path},
};

#[derive(Deserialize)]
struct ConfigMap {
    metadata: Metadata,
    data: Option<Data>,
}

#[derive(Default, Deserialize)]
struct Data {
    slots: Option<String>,
    losses: Option<String>,
    turns: Option<String>,
}

impl Kind for Ledger {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "configmaps";

    /// Mangled slots read as none, since drains under way still count by their records. Mangled losses cannot be made good.
    fn decode(json: &str) -> serde_json::Result<Self> {
        let ConfigMap { metadata, data } = serde_json::from_str(json)?;
        let Data { slots, losses, turns } = data.unwrap_or_default();
        let slots = slots.and_then(|text| serde_json::from_str(&text).ok());
        let losses = losses.map(|text| {
            serde_json::from_str(&text).unwrap_or(Losses { incomplete: true, ..Losses::default() })
        });
        Ok(Self {
            meta: metadata.meta(),
            slots: slots.unwrap_or_default(),
            losses: losses.unwrap_or_default(),
            turns: turns.and_then(|text| lenient::note(&text)).unwrap_or_default(),
        })
    }
}

/// Creates the ledger or patches it. Both are conditional: a create on the name, and a patch on the version.
pub(crate) fn write_ledger(ledger: &Meta, data: Value) -> Request {
    let key = &ledger.key;
    if !ledger.uid.is_empty() {
        return Request::patch(path::<Ledger>(key), MERGE_PATCH, ledger, json!({"data": data}));
    }
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": {NAME_LABEL: "davit"}});
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    Request::post(collection::<Ledger>(&key.namespace), body)
}
