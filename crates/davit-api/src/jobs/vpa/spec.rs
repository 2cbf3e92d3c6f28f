//! VerticalPodAutoscalers. Upstream acts on whatever is stored, so a value that makes no sense gets a safe reading and voids nothing else.

use std::cell::RefCell;

use davit_core::{
    cluster::{Amounts, PerResource, Resource},
    jobs::vpa::{
        Boost, ContainerPolicy, EvictionRequirement, MANAGED_LABEL, Recommendation, UpdateMode, Vpa, is_own,
    },
    kernel::{Name, Quantity, Reference, clean, digest, switch, time::seconds},
};
use serde::Deserialize;
use serde_json::Value;

use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Wire, annotations_under},
    reply::one_line,
};

const POLICIES_MAX: usize = 256;
/// A bound of less than a kilobyte that is no whole number of bytes is a slip, as `512m` is for `512M`.
const SLIP_MILLIS_MAX: i128 = 1_000_000;

impl Kind for Vpa {
    const API: &'static str = "/apis/autoscaling.k8s.io/v1";
    const PLURAL: &'static str = "verticalpodautoscalers";
    const IS_OPTIONAL: bool = true;
    const ABSENCE: Option<&'static str> = Some(
        "The CRD verticalpodautoscalers.autoscaling.k8s.io is not installed; davit waits for it, and sizes no pod.",
    );

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Value, Value> { metadata, spec, status } = lenient::read(json)?;
        let (meta, verdict) = (metadata.meta(), RefCell::default());
        let read = read_spec(&meta.key.namespace, &Field::of_spec(&spec, &verdict));
        let vpa = read.unwrap_or_else(|error| Self { error: Some(one_line(&error)), ..Self::default() });
        let whole_cores = annotations_under("vpa-post-processor.kubernetes.io/", json).into_iter();
        let whole_cores = whole_cores
            .filter(|(_, value)| switch(clean(value)) == Some(true))
            .filter_map(|(key, _)| key.strip_suffix("_integerCPU").map(Into::into));
        let rows = status["recommendation"]["containerRecommendations"].as_array().into_iter().flatten();
        let seal = metadata.labels.get(MANAGED_LABEL).filter(|seal| is_own(&meta.key, &vpa.target, seal));
        let written = || lenient::note(metadata.annotations.as_ref()?.managed_spec.as_ref()?);
        Ok(Self {
            meta,
            written: seal.map(|_| Box::new(written().unwrap_or_default())),
            spec_digest: digest(&spec.to_string()),
            generation: metadata.generation,
            flaw: verdict.into_inner().flaw,
            whole_cores: whole_cores.collect(),
            recommendations: rows
                .filter_map(|row| lenient::note::<Recommendation>(&row.to_string()))
                .collect(),
            conditions: lenient::note(&status["conditions"].to_string()).unwrap_or_default(),
            observed_generation: status["observedGeneration"].as_i64().unwrap_or(0),
            note: metadata.annotations.and_then(|it| lenient::note(&it.resize_state?)).unwrap_or_default(),
            ..vpa
        })
    }
}

/// What is wrong with a spec.
#[derive(Default)]
pub(super) struct Verdict {
    /// The first thing that upstream's webhook refuses too.
    pub refusal: Option<String>,
    /// The first thing that changes what davit does, with how.
    pub flaw: Option<String>,
    pub mode: UpdateMode,
}

/// Finds what is wrong with a spec. What is refused follows
/// <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/admission-controller/resource/vpa/validation.go>.
pub(super) fn judge_vpa(spec: &Value) -> Verdict {
    let verdict = RefCell::default();
    let read = read_spec(&Default::default(), &Field::of_spec(spec, &verdict));
    let verdict = verdict.into_inner();
    match read {
        Ok(vpa) => Verdict { mode: vpa.mode, ..verdict },
        Err(error) => Verdict { flaw: Some(one_line(&format!("{error}, so it is ignored"))), ..verdict },
    }
}

/// A value that knows where it is, so that a message can say.
struct Field<'a> {
    path: String,
    value: &'a Value,
    verdict: &'a RefCell<Verdict>,
}

impl<'a> Field<'a> {
    fn of_spec(value: &'a Value, verdict: &'a RefCell<Verdict>) -> Self {
        Self { path: "spec".into(), value, verdict }
    }

    fn get(&self, name: &str) -> Self {
        Self { path: format!("{}.{name}", self.path), value: &self.value[name], ..*self }
    }

    fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items.map(|(index, value)| Self { path: format!("{}[{index}]", self.path), value, ..*self })
    }

    fn text(&self) -> &'a str {
        clean(self.value.as_str().unwrap_or_default())
    }

    /// Notes a reason for the webhook to refuse the VPA. `what` follows the field's path in the sentence.
    fn refuse(&self, what: &str) {
        self.verdict.borrow_mut().refusal.get_or_insert_with(|| one_line(&format!("{} {what}", self.path)));
    }

    /// Notes a flaw that changes what davit does. `reading` says how davit takes the field.
    fn warn(&self, what: &str, reading: &str) {
        let sentence = || one_line(&format!("{} {what}. {reading}", self.path));
        self.verdict.borrow_mut().flaw.get_or_insert_with(sentence);
    }

    /// Notes something that is both a reason to refuse and a flaw.
    fn fault(&self, what: &str, reading: &str) {
        self.refuse(what);
        self.warn(what, reading);
    }

    fn required(&self) -> Result<&'a str, String> {
        Some(self.text()).filter(|text| !text.is_empty()).ok_or_else(|| format!("{} is missing", self.path))
    }

    /// The quantity, if there is one. The error is for one that cannot be read. A negative one is only warned of,
    /// because upstream admits it.
    fn quantity(&self, reading: &str) -> Result<Option<Quantity>, ()> {
        Option::deserialize(self.value).map_err(|error| {
            let what = format!("cannot be read: {error}");
            let is_negative = self.text().starts_with('-') || self.value.as_i64().is_some();
            if is_negative { self.warn(&what, reading) } else { self.fault(&what, reading) }
        })
    }

    fn positive(&self) -> Option<u32> {
        let number = u32::deserialize(self.value).ok().filter(|number| *number > 0);
        if number.is_none() && !self.value.is_null() {
            self.fault(&format!("is {}; write a whole number from 1", self.value), "It is left out");
        }
        number
    }

    /// The value's place among `choices`. No value is the first choice, and an unknown one is `safe`.
    fn choice(&self, choices: &[&str], safe: &str) -> usize {
        let place =
            |text: &str| choices.iter().position(|it| text.is_empty() || it.eq_ignore_ascii_case(text));
        place(self.text()).unwrap_or_else(|| {
            let what = format!("is {}; write one of {}", self.value, choices.join(", "));
            self.fault(&what, &format!("It is read as {safe}"));
            place(safe).unwrap_or(0)
        })
    }

    /// The resources in this list that davit sizes. Any other is for another tool to act on.
    fn resources(&self) -> Vec<Resource> {
        let is_listed =
            |it: &Resource| self.items().any(|item| item.text().eq_ignore_ascii_case(it.as_str()));
        Resource::ALL.into_iter().filter(is_listed).collect()
    }
}

fn read_spec(namespace: &Name, spec: &Field<'_>) -> Result<Vpa, String> {
    let (target, update, recommenders) =
        (spec.get("targetRef"), spec.get("updatePolicy"), spec.get("recommenders"));
    if target.value.is_null() {
        target.refuse("is missing");
    }
    if update.value.is_object() && update.get("updateMode").value.is_null() {
        update.refuse("has no updateMode");
    }
    if recommenders.items().count() > 1 {
        recommenders.refuse("names more than one");
    }
    let policies = spec.get("resourcePolicy").get("containerPolicies");
    if policies.items().nth(POLICIES_MAX).is_some() {
        return Err(format!("{} has more than {POLICIES_MAX} entries", policies.path));
    }
    let (kind, name) = (target.get("kind").required()?, target.get("name").required()?);
    let modes: Vec<_> = UpdateMode::ALL.iter().map(|mode| mode.as_str()).collect();
    let requirement = |field: Field<'_>| {
        let changes = ["TargetHigherThanRequests", "TargetLowerThanRequests"];
        let wants_higher = field.get("changeRequirement").choice(&changes, changes[0]) == 0;
        EvictionRequirement { resources: field.get("resources").resources(), wants_higher }
    };
    Ok(Vpa {
        target: Reference::new(namespace, target.get("apiVersion").text(), kind, name),
        mode: UpdateMode::ALL[update.get("updateMode").choice(&modes, "Initial")],
        min_replicas: update.get("minReplicas").positive(),
        oom_threshold: update.get("evictAfterOOMSeconds").positive().map(|count| seconds(count.into())),
        requirements: update.get("evictionRequirements").items().map(requirement).collect(),
        policies: policies.items().map(|field| policy(&field)).collect(),
        boost: boost(spec),
        recommenders: recommenders.items().map(|it| it.get("name").text().into()).collect(),
        ..Vpa::default()
    })
}

/// Reads a minimum or a maximum. The error is for one that was meant, and cannot be told.
fn bound(field: &Field<'_>, resource: Resource) -> Result<Quantity, ()> {
    let reading = "That resource is left as it is";
    let millis = field.quantity(reading)?.unwrap_or_default().millis();
    let fraction = millis % resource.unit();
    if fraction > 0 && millis < SLIP_MILLIS_MAX {
        field.fault("is a fraction of a byte; megabytes are M or Mi", reading);
        return Err(());
    }
    if fraction > 0 || Quantity::is_too_fine(field.text()) {
        field.refuse("is finer than a millicore or a byte");
    }
    Ok(Quantity::from_millis(millis))
}

fn policy(field: &Field<'_>) -> ContainerPolicy {
    let (least, most, listed) =
        (field.get("minAllowed"), field.get("maxAllowed"), field.get("controlledResources"));
    for (name, min) in least.value.as_object().into_iter().flatten() {
        if let [Ok(min), Ok(Some(max))] = [min, &most.value[name]].map(Option::<Quantity>::deserialize)
            && min > Some(max)
        {
            most.fault(&format!("has less {name} than minAllowed"), "The maximum holds, unless it is 0");
        }
    }
    if field.get("containerName").text().is_empty() {
        field.get("containerName").fault("is missing", "That policy is left out");
    }
    let is_off = field.get("mode").choice(&["Auto", "Off"], "Off") == 1;
    let values = field.get("controlledValues");
    let controls_limits = values.choice(&["RequestsAndLimits", "RequestsOnly"], "RequestsOnly") == 0;
    if is_off && controls_limits && !values.value.is_null() {
        field.refuse("has controlledValues, but its mode is Off");
    }
    let [min, max] = [least, most].map(|all| PerResource::of(|it| bound(&all.get(it.as_str()), it)));
    let is_listed = |it: Resource| listed.value.is_null() || listed.resources().contains(&it);
    let optional = |name: &str| field.get(name).quantity("It is left out").unwrap_or_default();
    let mut oom_ratio = optional("oomBumpUpRatio");
    if oom_ratio.take_if(|ratio| ratio.millis() < 1000).is_some() {
        field.get("oomBumpUpRatio").fault("is below 1", "It is left out");
    }
    ContainerPolicy {
        name: field.get("containerName").text().into(),
        min: Amounts::of(|it| min[it].unwrap_or_default()),
        max: Amounts::of(|it| max[it].unwrap_or_default()),
        controls: PerResource::of(|it| !is_off && is_listed(it) && min[it].is_ok() && max[it].is_ok()),
        controls_limits,
        boost: boost(field),
        is_off,
        oom_ratio,
        oom_least: optional("oomMinBumpUp"),
        memory_interval: field
            .get("memoryAggregationIntervalSeconds")
            .positive()
            .map(|count| seconds(count.into())),
        memory_intervals: field.get("memoryAggregationIntervalCount").positive(),
    }
}

fn boost(parent: &Field<'_>) -> Option<Boost> {
    let field = Some(parent.get("startupBoost").get("cpu")).filter(|it| !it.value.is_null())?;
    let is_factor = field.get("type").choice(&["Factor", "Quantity"], "Factor") == 0;
    let amount = field.get(if is_factor { "factor" } else { "quantity" });
    if amount.value.is_null() {
        amount.fault("is missing", "There is no boost");
    }
    let (factor, extra) = if is_factor {
        (amount.positive()?, Quantity::ZERO)
    } else {
        (1, bound(&amount, Resource::Cpu).ok()?.if_set()?)
    };
    let duration =
        seconds(field.get("durationSeconds").value.as_i64().unwrap_or(0).clamp(0, i32::MAX.into()));
    Some(Boost { factor, extra, duration })
}
