//! Reading NodeDisruptions, and finding those of one node.

use davit_core::{
    disruption::{Hook, NoticeOrigin, Phase, Record, RecordSpec, RecordStatus},
    kernel::{NodeName, Share, Uid, digest},
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::kernel::{
    keys::NODE_LABEL,
    kind::Kind,
    lenient,
    metadata::Wire,
    request::{Request, all},
};

/// The longest value that Kubernetes allows a label.
const LABEL_BYTES_MAX: usize = 63;

impl Kind for Record {
    const API: &'static str = "/apis/davit.dev/v1alpha1";
    const PLURAL: &'static str = "nodedisruptions";

    /// A record is always read leniently, because its times are written back and each must be one that the server
    /// takes.
    fn decode(json: &str) -> serde_json::Result<Self> {
        let reading = lenient::read_without::<Wire<RecordSpec, RecordStatus>>(json, &[])?;
        let (Wire { metadata, mut spec, mut status }, flaws) = (reading.value, reading.flaws);
        if flaws.contains_key("spec") {
            spec = lenient::read::<Wire<UnknownCause, IgnoredAny>>(json)?.spec.into();
        }
        // A drain that has begun must not go back to the queue, which would lift its fence.
        if flaws.contains_key("status.phase") && status.fenced_at.is_some() {
            status.phase = Some(Phase::Draining);
        }
        // A finalizer, such as that of a foreground deletion, must not keep a deleted record's drain going.
        spec.cancelled |= metadata.deletion_timestamp.is_some();
        if let Some((notice, created)) = spec.notice.as_mut().zip(metadata.creation_timestamp) {
            notice.correct_stored_time(created);
        }
        // A storm's records name tens of thousands of workloads.
        status.workloads.shrink_to_fit();
        for impact in &mut status.workloads {
            for name in [&mut impact.kind, &mut impact.namespace, &mut impact.name] {
                *name = name.clone().share();
            }
            impact.degraded.shrink_to_fit();
            impact.down.shrink_to_fit();
        }
        Ok(Self { meta: metadata.meta(), generation: metadata.generation, spec, status })
    }
}

/// The spec of a record whose cause this version does not know.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UnknownCause {
    node_name: Option<NodeName>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "nodeUID")]
    node_uid: Option<Uid>,
    deadline: Option<Timestamp>,
    hook: Option<Hook>,
    notice: Option<NoticeOrigin>,
    cancelled: bool,
}

/// A record of an unknown cause is drained as a Manual one, which keeps to every budget and releases no machine. Its
/// deadline still counts.
impl From<UnknownCause> for RecordSpec {
    fn from(spec: UnknownCause) -> Self {
        let UnknownCause { node_name, provider_id, node_uid, deadline, hook, notice, cancelled } = spec;
        let force = deadline.is_some();
        Self { node_name, provider_id, node_uid, deadline, force, hook, notice, cancelled, ..Self::default() }
    }
}

/// The NodeDisruptions of one node, as a collection. Kubernetes 1.30 cannot select on that field.
pub fn records_naming(node: &str) -> Request {
    all::<Record>().with("fieldSelector", &format!("spec.nodeName={node}"))
}

/// The NodeDisruptions that davit has labelled with this node. This misses hand-written ones, but works where
/// [`records_naming`] does not.
pub fn records_labelled(node: &str) -> Request {
    all::<Record>().with("labelSelector", &format!("{NODE_LABEL}={}", node_label(node)))
}

fn node_label(node: &str) -> String {
    let fits = node.len() <= LABEL_BYTES_MAX && node.ends_with(|last: char| last.is_ascii_alphanumeric());
    if fits { node.to_owned() } else { digest(node) }
}

pub(super) fn record_metadata(name: &str, node: Option<&str>) -> Value {
    node.map_or(json!({"name": name}), |node| json!({"name": name, "labels": {NODE_LABEL: node_label(node)}}))
}
