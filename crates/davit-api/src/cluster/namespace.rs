//! Namespaces.

use davit_core::cluster::Namespace;
use serde::de::IgnoredAny;

use crate::kernel::{kind::Kind, lenient, metadata::Wire};

impl Kind for Namespace {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "namespaces";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = lenient::read(json)?;
        Ok(Self { meta: metadata.meta(), labels: metadata.labels })
    }
}
