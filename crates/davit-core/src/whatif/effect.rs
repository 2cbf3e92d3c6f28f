//! What an action would do to the view, for the forecast, the preview and the planners' tests.

use jiff::Timestamp;

use crate::{
    cluster::{
        Autoscaler, ConditionStatus, Deployment, KARPENTER_MARKER, Node, NodeCondition, PLACEHOLDER_LABEL,
        Pod, PodPhase, Readiness, SCALE_DOWN_DISABLED, Scale,
    },
    disruption::{DisruptionAction, Ledger, NodeChange, Record, Revision, Scaled},
    jobs::{Action, Observation, View, health::HealthAction},
    kernel::{
        Key, Meta, Update,
        time::{after, seconds},
    },
};

/// What a watch would report after the action, had it worked and had its pod stopped at once.
pub(crate) fn effect(view: &View, action: &Action, now: Timestamp) -> Option<Observation> {
    match action {
        Action::Disruption(action) => shared_effect(view, action, now),
        Action::Health(action) => health_effect(view, action, now),
        Action::Notice(_) | Action::Rollout(_) | Action::Resize(_) => None,
    }
}

fn shared_effect(view: &View, action: &DisruptionAction, now: Timestamp) -> Option<Observation> {
    let change_node = |meta: &Meta, edit: &dyn Fn(&mut Node)| {
        let mut node = view.nodes().get(&meta.key)?.clone();
        node.meta.version += 1;
        edit(&mut node);
        Some(Observation::Node(Update::Changed(node)))
    };
    let record = |update| Some(Observation::Record(update));
    match action {
        DisruptionAction::CreateRecord { name, spec, .. } => {
            let meta =
                Meta { key: Key::cluster(name.clone()), uid: name.clone().into(), version: 1, created: now };
            record(Update::Changed(Record {
                meta,
                generation: 1,
                spec: (**spec).clone(),
                ..Record::default()
            }))
        }
        DisruptionAction::SetStatus { record: meta, status, .. } => {
            let mut changed = Record { status: (**status).clone(), ..view.records().get(&meta.key)?.clone() };
            changed.meta.version += 1;
            record(Update::Changed(changed))
        }
        DisruptionAction::SetImpact { record: meta, workloads, omitted, observed_at } => {
            let mut changed = view.records().get(&meta.key)?.clone();
            changed.meta.version += 1;
            changed.status.workloads.clone_from(workloads);
            changed.status.workloads_omitted = *omitted;
            changed.status.workloads_observed_at = Some(*observed_at);
            record(Update::Changed(changed))
        }
        DisruptionAction::ReviseRecord { record: meta, revision, .. } => {
            let mut changed = view.records().get(&meta.key)?.clone();
            changed.meta.version += 1;
            changed.generation += 1;
            let spec = &mut changed.spec;
            match revision.clone() {
                Revision::Asked(origin) => spec.eviction = Some(origin),
                Revision::Cancel => spec.cancelled = true,
                Revision::Limit { deadline, give_up_at, ignores_room, ignores_do_not_disrupt } => {
                    spec.ignore_room = ignores_room;
                    spec.ignore_do_not_disrupt = ignores_do_not_disrupt;
                    spec.deadline = deadline;
                    spec.force = deadline.is_some();
                    spec.give_up_at = give_up_at;
                }
                Revision::Move { deadline, window_end, as_of } => {
                    spec.deadline = deadline;
                    spec.window_end = window_end;
                    spec.revised_at = Some(as_of);
                }
            }
            record(Update::Changed(changed))
        }
        DisruptionAction::WriteLedger { ledger, slots, losses } => {
            let meta = Meta { uid: "ledger".into(), version: ledger.version + 1, ..ledger.clone() };
            Some(Observation::Ledger(Update::Changed(Ledger {
                meta,
                slots: slots.clone(),
                losses: losses.clone(),
                ..view.ledger().cloned().unwrap_or_default()
            })))
        }
        DisruptionAction::SetPolicyStatus { policy, status } => {
            let mut policy = view.policies().last_seen().get(&policy.key)?.clone();
            policy.meta.version += 1;
            policy.status = (**status).clone();
            Some(Observation::Policy(Update::Changed(policy)))
        }
        DisruptionAction::Scale { kind, object, value, note, .. } => {
            let meta = Meta { version: object.version + 1, ..object.clone() };
            let scale = |old: &Scale| Scale {
                value: value.unwrap_or(old.value),
                note: note.clone(),
                lost_note: None,
                ..old.clone()
            };
            Some(match kind {
                Scaled::Deployment => {
                    let old = view.deployments().last_seen().get(&object.key)?;
                    Observation::Deployment(Update::Changed(Deployment {
                        meta,
                        scale: scale(&old.scale),
                        ..old.clone()
                    }))
                }
                Scaled::Autoscaler => {
                    let old = view.autoscalers().last_seen().get(&object.key)?;
                    Observation::Autoscaler(Update::Changed(Autoscaler {
                        meta,
                        scale: scale(&old.scale),
                        ..old.clone()
                    }))
                }
            })
        }
        DisruptionAction::DeleteNodeClaim { claim } => {
            let mut node_claim = view.node_claims().last_seen().get(&claim.key)?.clone();
            node_claim.meta.version += 1;
            node_claim.is_deleting = true;
            Some(Observation::NodeClaim(Update::Changed(node_claim)))
        }
        DisruptionAction::Hook { .. }
        | DisruptionAction::ReadPool { .. }
        | DisruptionAction::QueryGate { .. }
        | DisruptionAction::Disown { .. }
        | DisruptionAction::Remediate { .. }
        | DisruptionAction::Remediation { .. }
        | DisruptionAction::ReadOwner { .. }
        | DisruptionAction::ReplaceMachine { .. } => None,
        DisruptionAction::DeleteRecord { record: meta } => record(Update::Missing(meta.clone())),
        DisruptionAction::Fence { node, change, .. } | DisruptionAction::Unfence { node, change } => {
            change_node(node, &|node| apply_change(node, change))
        }
        DisruptionAction::Maintain { node, maintenance, .. } => {
            change_node(node, &|node| node.maintenance.clone_from(maintenance))
        }
        DisruptionAction::SetConditions { node, set, remove } => change_node(node, &|node| {
            node.lifecycle_conditions
                .retain(|old| !remove.contains(&old.kind) && set.iter().all(|new| new.kind != old.kind));
            node.lifecycle_conditions.extend(set.iter().cloned());
        }),
        DisruptionAction::Annotate { pod, .. } | DisruptionAction::MarkTarget { pod, .. } => {
            let mut pod = view.pods().last_seen().get(&pod.key)?.clone();
            pod.meta.version += 1;
            match action {
                DisruptionAction::Annotate { warning, .. } => {
                    pod.warning = warning.cause.is_some().then(|| Box::new(warning.clone()))
                }
                _ => pod.is_disruption_target = true,
            }
            Some(Observation::Pod(Update::Changed(pod)))
        }
        DisruptionAction::CreatePlaceholder(placeholder) => {
            let key = placeholder.key.clone();
            let version = view.pods().last_seen().iter().map(|pod| pod.meta.version).max().unwrap_or(0) + 1;
            Some(Observation::Pod(Update::Changed(Pod {
                meta: Meta { uid: format!("{}@{now}", key.name).into(), key, version, created: now },
                labels: [(PLACEHOLDER_LABEL, &*placeholder.record.uid)].into_iter().collect(),
                phase: PodPhase::Pending,
                ..Pod::default()
            })))
        }
        DisruptionAction::DeletePlaceholder { pod, .. }
        | DisruptionAction::Evict { pod, .. }
        | DisruptionAction::DeletePod { pod, .. } => Some(Observation::Pod(Update::Missing(pod.clone()))),
        DisruptionAction::ReadNode { .. }
        | DisruptionAction::ReadCause { .. }
        | DisruptionAction::ListPods { .. }
        | DisruptionAction::Announce(_) => None,
    }
}

fn health_effect(view: &View, action: &HealthAction, now: Timestamp) -> Option<Observation> {
    let (_, meta) = action.target();
    let mut node = view.nodes().get(&meta.key).cloned();
    let mut pod = view.pods().last_seen().get(&meta.key).cloned();
    match (action, &mut node, &mut pod) {
        (HealthAction::MarkSilent { conditions, .. }, Some(node), _) => {
            node.conditions.retain(|old| conditions.iter().all(|(kind, _)| **kind != *old.kind));
            let unknown = |(kind, _): &(&str, _)| NodeCondition {
                kind: (*kind).into(),
                status: ConditionStatus::Unknown,
                since: Some(now),
            };
            node.conditions.extend(conditions.iter().map(unknown));
            (node.readiness, node.readiness_since) = (Readiness::Unreachable, Some(now));
        }
        (HealthAction::Update { change, .. }, Some(node), _) => {
            let labels = change.labels.iter().map(|(key, value)| (*key, value.as_str()));
            node.labels = node.labels.iter().chain(labels).collect();
            if let Some(taints) = &change.taints {
                node.taints.clone_from(taints);
            }
            if let Some(note) = &change.note {
                node.health_note.clone_from(note);
            }
            if change.clears_powered_off {
                node.powered_off = None;
            }
        }
        (HealthAction::Retaint { taints, .. }, Some(node), _) => node.taints.clone_from(taints),
        (HealthAction::MarkUnready { .. }, _, Some(pod)) => pod.ready = false,
        (HealthAction::MarkTarget { .. }, _, Some(pod)) => pod.is_disruption_target = true,
        (HealthAction::Delete { grace_seconds: 0, .. }, ..) => {
            return Some(Observation::Pod(Update::Missing(meta.clone())));
        }
        (HealthAction::Delete { grace_seconds, .. }, _, Some(pod)) => {
            pod.grace_ends = Some(after(now, seconds(*grace_seconds)))
        }
        _ => return None,
    }
    let next = |meta: &Meta| Meta { version: meta.version + 1, ..meta.clone() };
    let node = node.map(|node| Observation::Node(Update::Changed(Node { meta: next(&node.meta), ..node })));
    node.or(pod.map(|pod| Observation::Pod(Update::Changed(Pod { meta: next(&pod.meta), ..pod }))))
}

fn apply_change(node: &mut Node, change: &NodeChange) {
    if let Some(taints) = &change.taints {
        node.taints.clone_from(taints);
    }
    node.cordoned = change.cordoned.unwrap_or(node.cordoned);
    node.note = change.note.clone();
    node.lost_note = None;
    if let Some(maintenance) = &change.maintenance {
        node.maintenance.clone_from(maintenance);
    }
    node.has_scale_down_setting =
        change.annotations.get(SCALE_DOWN_DISABLED).map_or(node.has_scale_down_setting, Option::is_some);
    node.has_karpenter_setting =
        change.annotations.get(KARPENTER_MARKER).map_or(node.has_karpenter_setting, Option::is_some);
    let kept = node.labels.iter().filter(|(key, _)| !change.labels.contains_key(*key));
    let set = change.labels.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)));
    node.labels = kept.chain(set).collect();
}
