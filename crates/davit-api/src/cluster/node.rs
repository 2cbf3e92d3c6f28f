//! Nodes, with what davit and other tools have noted on them.

use std::sync::Arc;

use davit_core::{
    cluster::{
        BuiltInWrites, ConditionStatus, ConditionType, FenceNote, KARPENTER_MARKER, LifecycleCondition,
        Maintenance, Node, NodeCondition, Readiness, RolloutMark, SCALE_DOWN_DISABLED, Taint,
    },
    disruption::Borrowed,
    kernel::{
        Cause, Key, Name, Share, clean,
        time::{after, seconds},
    },
};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::sizing::ResourceList;
use crate::kernel::{
    keys::CONDITION_PREFIX,
    kind::Kind,
    lenient,
    metadata::{Wire, WireCondition, or_default, switch},
    ownership,
};

/// How long after a Node's creation a Ready condition can still be its first. A kubelet makes that report, which says
/// not Ready, before it registers, and this allows for its clock.
const FIRST_REPORT: SignedDuration = seconds(2);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(deserialize_with = "or_default")]
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
    node_info: NodeInfo,
    allocatable: ResourceList,
    #[serde(deserialize_with = "or_default")]
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl Kind for Node {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "nodes";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, Status> { metadata, spec, status } = lenient::read(json)?;
        let find = |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        let ready = find("Ready");
        let (mut conditions, mut foreign_conditions) = (Vec::new(), Vec::new());
        for kind in ConditionType::ALL {
            match find(kind.as_str()).map(|condition| own_condition(kind, condition)) {
                Some(Some(own)) => conditions.push(own),
                Some(None) => foreign_conditions.push(kind),
                None => {}
            }
        }
        let (meta, annotations) = (metadata.meta(), metadata.annotations.unwrap_or_default());
        // A note that someone has mangled proves nothing, so the cordon then counts as theirs.
        let note: Option<FenceNote> = annotations.fence.as_ref().and_then(|note| lenient::note(note));
        let is_own =
            |key: &str| note.as_ref().is_some_and(|note| note.annotations.iter().any(|own| own == key));
        let is_set = |value, key| (switch(value) == Some(true) && !is_own(key)).then_some(key);
        let rollout_mark =
            annotations.rollout_state.as_ref().and_then(|mark| lenient::note::<RolloutMark>(mark));
        let is_shielded = rollout_mark.as_ref().is_some_and(|mark| mark.shielded);
        // A rollout sets cluster-autoscaler's annotation itself, and that is nobody's wish to keep the node.
        let scale_down_marker =
            if is_shielded { None } else { is_set(&annotations.scale_down_disabled, SCALE_DOWN_DISABLED) };
        let first_report = Some(after(meta.created, FIRST_REPORT));
        Ok(Self {
            meta,
            was_ever_ready: ready
                .is_some_and(|ready| ready.status == "True" || ready.last_transition_time > first_report),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_rebooting: annotations.kured_reboot.is_some(),
            do_not_disrupt: annotations
                .own_marker()
                .or(is_set(&annotations.karpenter_do_not_disrupt, KARPENTER_MARKER))
                .or(scale_down_marker),
            is_unguarded: annotations.unguarded.is_some() && switch(&annotations.unguarded) != Some(false),
            has_scale_down_setting: annotations.scale_down_disabled.is_some(),
            has_karpenter_setting: annotations.karpenter_do_not_disrupt.is_some(),
            taint_ownership: ownership::read(Borrowed::Taints, json, annotations.field_owners.is_some()),
            rollout_mark,
            maintenance: Maintenance {
                order: annotations.work_order.and_then(|note| lenient::note(&note)),
                receipts: annotations.receipts.and_then(|note| lenient::note(&note)).unwrap_or_default(),
                agent: annotations.reboot_agent.and_then(|note| lenient::note(&note)).unwrap_or_default(),
            },
            conditions: status.conditions.iter().map(node_condition).collect(),
            reported_at: ready.and_then(|ready| ready.last_heartbeat_time),
            health_note: annotations.health.and_then(|note| lenient::note(&note)).unwrap_or_default(),
            powered_off: annotations.powered_off.as_deref().map(|proof| clean(proof).to_owned()),
            machine: annotations
                .machine_namespace
                .zip(annotations.machine)
                .map(|(namespace, name)| Key { namespace, name }),
            built_in_writes: built_in_writes(json).unwrap_or_default(),
            labels: metadata.labels.share(),
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()),
            boot_id: Some(status.node_info.boot_id).filter(|id| !id.is_empty()),
            addresses: status.addresses.iter().rev().map(|entry| (&*entry.r#type, &*entry.address)).collect(),
            taints: spec.taints,
            cordoned: spec.unschedulable,
            allocatable: status.allocatable.0,
            other_allocatable: status
                .allocatable
                .1
                .into_iter()
                .map(|(name, amount)| (name.share(), amount))
                .collect::<Arc<[_]>>()
                .share(),
            note,
            lost_note: None,
            readiness: match ready.map(|ready| ready.status.as_str()) {
                Some("True") => Readiness::Ready,
                Some("Unknown") => Readiness::Unreachable,
                _ => Readiness::NotReady,
            },
            readiness_since: ready.and_then(|ready| ready.last_transition_time),
            lifecycle_conditions: conditions,
            foreign_conditions,
        })
    }
}

fn own_condition(kind: ConditionType, condition: &WireCondition) -> Option<LifecycleCondition> {
    Some(LifecycleCondition {
        kind,
        holds: condition.status == "True",
        cause: Cause::named(&condition.reason)?,
        message: condition.message.strip_prefix(CONDITION_PREFIX)?.to_owned(),
        since: condition.last_transition_time.unwrap_or_default(),
    })
}

fn node_condition(condition: &WireCondition) -> NodeCondition {
    let status = ConditionStatus::named(&condition.status).unwrap_or_default();
    NodeCondition {
        kind: Name::from(condition.r#type.as_str()).share(),
        status,
        since: condition.last_transition_time,
    }
}

/// What kube-controller-manager was the last to write. A field belongs to whoever last changed it, and the taints are
/// one field.
fn built_in_writes(json: &str) -> Option<BuiltInWrites> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Managers<'a>,
    }
    #[derive(Deserialize)]
    struct Managers<'a> {
        #[serde(borrow, rename = "managedFields")]
        all: Vec<Manager<'a>>,
    }
    #[derive(Deserialize)]
    struct Manager<'a> {
        manager: String,
        #[serde(borrow, rename = "fieldsV1")]
        fields: Option<&'a RawValue>,
    }
    const NAME: &str = "kube-controller-manager";
    if !json.contains(NAME) {
        return None;
    }
    let object: Object<'_> = serde_json::from_str(json).ok()?;
    let own = object.metadata.all.iter().filter(|entry| entry.manager == NAME);
    let owns =
        |field: &str| own.clone().filter_map(|entry| entry.fields).any(|fields| fields.get().contains(field));
    Some(BuiltInWrites { taints: owns(r#""f:taints""#), readiness: owns(r#"\"Ready\""#) })
}
