use davit_core::{
    model::{Name, Pod, PodPhase, Toleration, Warning},
    time::seconds,
};
use serde::{Deserialize, de::IgnoredAny};

use super::{Kind, Wire, WireCondition, holds, or_default};

/// The priority of `system-cluster-critical`; no user-defined class may reach it.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<Name>,
    priority: i64,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<Toleration>,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
}

/// A volume, or one source of a projected volume.
#[derive(Deserialize)]
struct Volume {
    #[serde(rename = "downwardAPI")]
    downward: Option<Downward>,
    projected: Option<Projected>,
    #[serde(rename = "emptyDir")]
    empty_dir: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Volume>>,
}

#[derive(Deserialize)]
struct Downward {
    items: Option<Vec<DownwardItem>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DownwardItem {
    field_ref: Option<FieldRef>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FieldRef {
    field_path: String,
}

impl Volume {
    fn shows_davits_annotations(&self) -> bool {
        let items = self.downward.iter().flat_map(|downward| downward.items.iter().flatten());
        let mut paths =
            items.filter_map(|item| item.field_ref.as_ref()).map(|field| field.field_path.as_str());
        let mut sources = self.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        paths.any(|path| {
            path == "metadata.annotations" || path.starts_with("metadata.annotations['davit.dev/")
        }) || sources.any(Self::shows_davits_annotations)
    }
}

impl Kind for Pod {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "pods";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, mut spec, status } = serde_json::from_str(json)?;
        let meta = metadata.meta();
        let annotations = metadata.annotations.unwrap_or_default();
        let warning = Warning { cause: annotations.cause, deadline: annotations.deadline };
        let mut owners = metadata.owner_references.iter().flatten();
        let is_daemon = owners.any(|owner| owner.controller && owner.kind == "DaemonSet");
        spec.tolerations.retain(|toleration| matches!(toleration.effect.as_str(), "" | "NoSchedule"));
        spec.tolerations.shrink_to_fit();
        Ok(Self {
            node: spec.node_name.filter(|name| !name.is_empty()),
            labels: metadata.labels,
            phase: match status.phase.as_str() {
                "Pending" => PodPhase::Pending,
                "Succeeded" | "Failed" => PodPhase::Finished,
                _ => PodPhase::Running,
            },
            ready: holds(&status.conditions, "Ready").is_some(),
            belongs_to_node: annotations.mirror.is_some() || is_daemon,
            is_daemon,
            has_local_data: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            critical: spec.priority >= CRITICAL_PRIORITY,
            grace: seconds(spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).max(0)),
            bound_at: holds(&status.conditions, "PodScheduled")
                .and_then(|bound| bound.last_transition_time)
                .unwrap_or(meta.created),
            grace_ends: metadata.deletion_timestamp,
            tolerations: spec.tolerations,
            reads_annotations: spec.volumes.iter().any(Volume::shows_davits_annotations),
            warning: (warning != Warning::default()).then(|| Box::new(warning)),
            is_disruption_target: holds(&status.conditions, "DisruptionTarget").is_some(),
            meta,
        })
    }
}
