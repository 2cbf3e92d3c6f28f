//! LimitRanges and ResourceQuotas.

use std::collections::BTreeMap;

use davit_core::{
    model::{Counted, LimitRange, Quantity, QuotaEntry, RangeLimit, Resource, ResourceQuota},
    selector::{Requirement, Selector},
};
use serde::{Deserialize, de::IgnoredAny};

use super::{Kind, Wire, affinity::Expression, lenient, or_default};

/// A quota with any other scope is taken to cover the pod.
const SCOPES: [&str; 7] = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
];

impl Kind for LimitRange {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "limitranges";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        struct Spec {
            limits: Option<Vec<RangeLimit>>,
        }
        let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        Ok(Self { meta: metadata.meta(), limits: spec.limits.unwrap_or_default() })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    scopes: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression>,
}

/// Admission goes by this, and not by the spec.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    hard: BTreeMap<String, Quantity>,
    used: BTreeMap<String, Quantity>,
}

fn counted(name: &str) -> Option<Counted> {
    Some(match name {
        "pods" | "count/pods" => Counted::Pods,
        "cpu" | "requests.cpu" => Counted::Requests(Resource::Cpu),
        "memory" | "requests.memory" => Counted::Requests(Resource::Memory),
        "limits.cpu" => Counted::Limits(Resource::Cpu),
        "limits.memory" => Counted::Limits(Resource::Memory),
        _ => return None,
    })
}

impl Kind for ResourceQuota {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "resourcequotas";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = lenient::read(json)?;
        let is_known = |scope: &String| SCOPES.contains(&scope.as_str());
        let plain = spec.scopes.into_iter().filter(is_known).map(Requirement::Exists);
        let selected = spec.scope_selector.match_expressions.into_iter().filter(|it| is_known(&it.key));
        // Admission refuses every pod until the use has been counted.
        let entry = |(name, hard): (&String, &Quantity)| {
            let left = hard.millis() - status.used.get(name).unwrap_or(hard).millis();
            Some(QuotaEntry { counts: counted(name)?, left })
        };
        Ok(Self {
            meta: metadata.meta(),
            scopes: Selector(plain.chain(selected.map(Requirement::from)).collect()),
            entries: status.hard.iter().filter_map(entry).collect(),
        })
    }
}
