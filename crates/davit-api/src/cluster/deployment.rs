//! Deployments and HorizontalPodAutoscalers, with what a surge has noted on them.

use davit_core::{
    cluster::{Autoscaler, Deployment, PerResource, Scale},
    disruption::Borrowed,
    kernel::{Amount, Name},
};
use serde::{Deserialize, de::IgnoredAny};

use crate::kernel::{
    keys::SURGED_LABEL,
    kind::Kind,
    lenient,
    metadata::{Metadata, Wire, WireCondition, holds, or_default, switch},
    ownership,
    reply::one_line,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    replicas: Option<u32>,
    paused: bool,
    strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<Amount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: u32,
    updated_replicas: u32,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
}

fn scale(kind: Borrowed, json: &str, metadata: &Metadata, value: Option<u32>) -> Scale {
    // `kubectl rollout undo` can bring back an old copy of the note, so the note counts only beside the label.
    let annotations =
        if metadata.labels.get(SURGED_LABEL).is_some() { metadata.annotations.as_ref() } else { None };
    let reading = annotations.and_then(|it| lenient::read_without(it.surge_state.as_ref()?, &[]).ok());
    // With a count left out, the note would have davit scale the Deployment to 0.
    let note = reading.filter(|reading| reading.flaws.is_empty()).map(|reading| reading.value);
    let is_marked = metadata.annotations.as_ref().is_some_and(|it| it.field_owners.is_some());
    Scale {
        value: value.unwrap_or(1),
        is_raised: annotations.is_some_and(|it| it.surge_state.is_some()),
        label: metadata.labels.get(SURGED_LABEL).map(Name::from),
        note,
        lost_note: None,
        ownership: ownership::read(kind, json, is_marked),
    }
}

impl Kind for Deployment {
    const API: &'static str = "/apis/apps/v1";
    const PLURAL: &'static str = "deployments";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = lenient::read(json)?;
        let (meta, scale) = (metadata.meta(), scale(Borrowed::Replicas, json, &metadata, spec.replicas));
        let annotations = metadata.annotations.unwrap_or_default();
        let max_surge = spec.strategy.rolling_update.max_surge;
        let objections = [
            (spec.strategy.r#type == "Recreate", "has the strategy Recreate"),
            (max_surge.is_some_and(|amount| amount.of(1) == Some(0)), "has maxSurge: 0"),
            (spec.paused, "is paused"),
            (status.updated_replicas < status.replicas, "is in the middle of a rollout"),
            (metadata.deletion_timestamp.is_some(), "is being deleted"),
            (annotations.foreign_surge.is_some(), "is surged by eviction-autoscaler"),
        ];
        Ok(Self {
            meta,
            scale,
            opts_in: switch(&annotations.surge),
            objection: objections.into_iter().find_map(|(holds, why)| holds.then_some(why)),
            is_observed: status.observed_generation >= metadata.generation,
            failure: holds(&status.conditions, "ReplicaFailure")
                .map(|condition| one_line(&condition.message)),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AutoscalerSpec {
    scale_target_ref: Target,
    min_replicas: Option<u32>,
    max_replicas: u32,
    metrics: Option<Vec<serde_json::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    kind: String,
    name: Name,
}

impl Kind for Autoscaler {
    const API: &'static str = "/apis/autoscaling/v2";
    const PLURAL: &'static str = "horizontalpodautoscalers";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<AutoscalerSpec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        let Target { kind, name } = spec.scale_target_ref;
        Ok(Self {
            meta: metadata.meta(),
            measures: PerResource::of(|it| {
                let mut metrics = spec.metrics.iter().flatten();
                metrics.any(|metric| {
                    ["resource", "containerResource"]
                        .iter()
                        .any(|source| metric[source]["name"] == it.as_str())
                })
            }),
            target: (kind == "Deployment").then(|| name.clone()),
            scales: (kind.into(), name),
            scale: scale(Borrowed::MinReplicas, json, &metadata, spec.min_replicas),
            max: spec.max_replicas,
            is_generated: metadata.owner_references.iter().flatten().any(|owner| owner.controller),
        })
    }
}
