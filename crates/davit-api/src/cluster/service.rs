//! Services, of which davit needs only those that a node serves from its own pods.

use std::collections::BTreeMap;

use davit_core::{
    cluster::Service,
    kernel::{Requirement, Selector},
};
use serde::{Deserialize, de::IgnoredAny};

use crate::kernel::{kind::Kind, lenient, metadata::Wire};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    external_traffic_policy: String,
    selector: Option<BTreeMap<String, String>>,
}

impl Kind for Service {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "services";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        let labels =
            spec.selector.filter(|labels| !labels.is_empty() && spec.external_traffic_policy == "Local");
        let requirement = |(key, value)| Requirement::In(key, vec![value]);
        let local_pods = labels.map(|labels| Selector(labels.into_iter().map(requirement).collect()));
        Ok(Self { meta: metadata.meta(), local_pods })
    }
}
