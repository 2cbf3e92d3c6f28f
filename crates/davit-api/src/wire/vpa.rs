//! VerticalPodAutoscalers and LimitRanges. A VPA that makes no sense is kept, with the reason.

use davit_core::{
    model::{
        Amounts, Boost, ContainerPolicy, EvictionRequirement, LimitRange, PerResource, Quantity, RangeLimit,
        Recommendation, Reference, Resource, UpdateMode, Vpa, digest,
    },
    time::seconds,
};
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::Value;

use super::{Kind, Wire, annotations_under, lenient};
use crate::reply::one_line;

const POLICIES_MAX: usize = 256;

impl Kind for Vpa {
    const API: &'static str = "/apis/autoscaling.k8s.io/v1";
    const PLURAL: &'static str = "verticalpodautoscalers";
    const IS_OPTIONAL: bool = true;
    const ABSENCE: Option<&'static str> = Some(
        "The CRD verticalpodautoscalers.autoscaling.k8s.io is not installed; davit waits for it, and sizes no pod.",
    );

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Value, Value> { metadata, spec, status } = lenient::read(json)?;
        let blank = Self {
            meta: metadata.meta(),
            spec_digest: digest(&spec.to_string()),
            generation: metadata.generation,
            ..Self::default()
        };
        let whole_cores = annotations_under("vpa-post-processor.kubernetes.io/", json)
            .into_iter()
            .filter_map(|(key, value)| {
                key.strip_suffix("_integerCPU")
                    .filter(|_| davit_core::switch(&value) == Some(true))
                    .map(Into::into)
            });
        let whole_cores = whole_cores.collect();
        let note = metadata.annotations.and_then(|it| lenient::note(&it.resize_state?)).unwrap_or_default();
        Ok(
            match read(
                &blank,
                &Field { path: "spec".into(), value: &spec },
                &Field { path: "status".into(), value: &status },
            ) {
                Ok(vpa) => Self { note, whole_cores, ..vpa },
                Err(error) => Self { note, error: Some(one_line(&error)), ..blank },
            },
        )
    }
}

/// A value that knows where it is, so that an error can say.
struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    fn get(&self, name: &str) -> Self {
        Self { path: format!("{}.{name}", self.path), value: &self.value[name] }
    }

    fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Self { path: format!("{}[{index}]", self.path), value })
    }

    fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default().trim_start_matches('\u{feff}').trim()
    }

    fn required(&self) -> Result<&'a str, String> {
        Some(self.text()).filter(|text| !text.is_empty()).ok_or_else(|| format!("{} is missing", self.path))
    }

    fn read<T: DeserializeOwned>(&self) -> Result<Option<T>, String> {
        Option::deserialize(self.value).map_err(|error| format!("{}: {error}", self.path))
    }

    fn at_least(&self, least: u32) -> Result<Option<u32>, String> {
        let is_enough = |number: &Option<u32>| number.is_none_or(|number| number >= least);
        self.read()
            .ok()
            .filter(is_enough)
            .ok_or_else(|| format!("{} is {}; write a whole number from {least}", self.path, self.value))
    }

    /// Its place among `choices`. With no value, the first.
    fn choice(&self, choices: &[&str]) -> Result<usize, String> {
        let place = choices
            .iter()
            .position(|choice| self.text().is_empty() || choice.eq_ignore_ascii_case(self.text()));
        place.ok_or_else(|| format!("{} is {}; write one of {}", self.path, self.value, choices.join(", ")))
    }

    fn resources(&self) -> Result<Vec<Resource>, String> {
        self.items()
            .map(|item| Ok(Resource::ALL[item.choice(&Resource::ALL.map(Resource::as_str))?]))
            .collect()
    }
}

fn read(blank: &Vpa, spec: &Field<'_>, status: &Field<'_>) -> Result<Vpa, String> {
    let (target, update) = (spec.get("targetRef"), spec.get("updatePolicy"));
    let modes: Vec<_> = UpdateMode::ALL.iter().map(|mode| mode.as_str()).collect();
    let requirement = |field: Field<'_>| {
        let change = field
            .get("changeRequirement")
            .choice(&["TargetHigherThanRequests", "TargetLowerThanRequests"])?;
        Ok(EvictionRequirement { resources: field.get("resources").resources()?, wants_higher: change == 0 })
    };
    let policies = spec.get("resourcePolicy").get("containerPolicies");
    if policies.items().nth(POLICIES_MAX).is_some() {
        return Err(format!("{} has more than {POLICIES_MAX} entries", policies.path));
    }
    if spec.get("recommenders").items().count() > 1 {
        return Err("spec.recommenders names more than one".into());
    }
    let (kind, name) = (target.get("kind").required()?, target.get("name").required()?);
    let recommendations = status.get("recommendation").get("containerRecommendations");
    Ok(Vpa {
        target: Reference::new(&blank.meta.key.namespace, target.get("apiVersion").text(), kind, name),
        mode: UpdateMode::ALL[update.get("updateMode").choice(&modes)?],
        min_replicas: update.get("minReplicas").at_least(1)?,
        oom_threshold: update.get("evictAfterOOMSeconds").at_least(1)?.map(|count| seconds(count.into())),
        requirements: update
            .get("evictionRequirements")
            .items()
            .map(requirement)
            .collect::<Result<_, String>>()?,
        policies: policies.items().map(|field| policy(&field)).collect::<Result<_, _>>()?,
        boost: boost(spec)?,
        recommendations: recommendations.read::<Vec<Recommendation>>()?.unwrap_or_default(),
        recommender: spec
            .get("recommenders")
            .items()
            .next()
            .map(|it| it.get("name").required().map(Into::into))
            .transpose()?,
        conditions: lenient::note(&status.value["conditions"].to_string()).unwrap_or_default(),
        observed_generation: status.value["observedGeneration"].as_i64().unwrap_or(0),
        ..blank.clone()
    })
}

fn policy(field: &Field<'_>) -> Result<ContainerPolicy, String> {
    let amounts = |name| field.get(name).read::<Amounts>().map(Option::unwrap_or_default);
    let (min, max, listed) =
        (amounts("minAllowed")?, amounts("maxAllowed")?, field.get("controlledResources"));
    for it in Resource::ALL {
        if max[it].if_set().is_some_and(|max| max < min[it]) {
            return Err(format!("{}.maxAllowed has less {} than minAllowed", field.path, it.as_str()));
        }
    }
    if let Some(bound) = [min.memory, max.memory]
        .into_iter()
        .find(|it| it.if_set().is_some() && it.millis() < 1_000_000 && it.millis() % 1000 > 0)
    {
        return Err(format!(
            "{} bounds memory at {}, a fraction of a byte; megabytes are M or Mi",
            field.path,
            bound.decimal()
        ));
    }
    let (is_on, resources) = (field.get("mode").choice(&["Auto", "Off"])? == 0, listed.resources()?);
    let oom_ratio = field.get("oomBumpUpRatio").read::<Quantity>()?;
    if oom_ratio.is_some_and(|ratio| ratio.millis() < 1000) {
        return Err(format!("{}.oomBumpUpRatio is below 1", field.path));
    }
    Ok(ContainerPolicy {
        name: field.get("containerName").required()?.into(),
        min,
        max,
        controls: PerResource::of(|it| is_on && (listed.value.is_null() || resources.contains(&it))),
        controls_limits: field.get("controlledValues").choice(&["RequestsAndLimits", "RequestsOnly"])? == 0,
        boost: boost(field)?,
        is_off: !is_on,
        oom_ratio,
        oom_least: field.get("oomMinBumpUp").read()?,
        memory_interval: field
            .get("memoryAggregationIntervalSeconds")
            .at_least(1)?
            .map(|count| seconds(count.into())),
    })
}

fn boost(parent: &Field<'_>) -> Result<Option<Boost>, String> {
    let field = parent.get("startupBoost").get("cpu");
    if field.value.is_null() {
        return Ok(None);
    }
    let missing = |name: &str| format!("{}.{name} is missing", field.path);
    let (factor, extra) = match field.get("type").choice(&["Factor", "Quantity"])? {
        0 => (field.get("factor").at_least(1)?.ok_or_else(|| missing("factor"))?, Quantity::ZERO),
        _ => (1, field.get("quantity").read()?.ok_or_else(|| missing("quantity"))?),
    };
    let duration = seconds(field.get("durationSeconds").at_least(0)?.unwrap_or(0).into());
    Ok(Some(Boost { factor, extra, duration }))
}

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
