//! LimitRanges and ResourceQuotas.

use std::collections::BTreeMap;

use davit_core::{
    cluster::{Bounds, Counted, LimitRange, QuotaEntry, ResourceQuota},
    kernel::{Name, Quantity, Requirement, Selector},
};
use serde::{Deserialize, de::IgnoredAny};

use super::affinity::Expression;
use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Wire, or_default},
};

/// The scopes that davit knows. A quota with any other is taken to cover the pod.
///
/// <https://github.com/kubernetes/kubernetes/blob/master/pkg/quota/v1/evaluator/core/pods.go>
const SCOPES: [&str; 7] = [
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RangeItem {
    r#type: String,
    min: BTreeMap<Name, Quantity>,
    max: BTreeMap<Name, Quantity>,
    default: BTreeMap<Name, Quantity>,
    default_request: BTreeMap<Name, Quantity>,
    max_limit_request_ratio: BTreeMap<Name, Quantity>,
}

impl Kind for LimitRange {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "limitranges";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        struct Spec {
            limits: Option<Vec<RangeItem>>,
        }
        let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        let mut range = Self { meta: metadata.meta(), ..Self::default() };
        for item in spec.limits.into_iter().flatten() {
            let all = match item.r#type.as_str() {
                "Pod" => &mut range.pod,
                "Container" => &mut range.container,
                _ => continue,
            };
            let fields =
                [item.min, item.max, item.default, item.default_request, item.max_limit_request_ratio];
            for resource in fields.iter().flat_map(BTreeMap::keys) {
                let [min, max, default, default_request, max_limit_request_ratio] =
                    fields.each_ref().map(|it| it.get(resource).copied().unwrap_or_default());
                let bounds = all.entry(resource.clone()).or_default();
                *bounds = bounds.and(Bounds { min, max, default, default_request, max_limit_request_ratio });
            }
        }
        Ok(range)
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

/// A ResourceQuota's status, which admission goes by in place of the spec.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    hard: BTreeMap<String, Quantity>,
    used: BTreeMap<String, Quantity>,
}

/// What a quota's entry of this name adds up. A count of other objects reads as a resource that no pod asks for.
fn counted(name: &str) -> Counted {
    match (name, name.strip_prefix("limits.")) {
        ("pods" | "count/pods", _) => Counted::Pods,
        (_, Some(resource)) => Counted::Limits(resource.into()),
        _ => Counted::Requests(name.strip_prefix("requests.").unwrap_or(name).into()),
    }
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
            QuotaEntry { counts: counted(name), left }
        };
        Ok(Self {
            meta: metadata.meta(),
            scopes: Selector(plain.chain(selected.map(|it| it.read(&mut false))).collect()),
            entries: status.hard.iter().map(entry).collect(),
        })
    }
}
