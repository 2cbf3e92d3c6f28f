//! Translates a node's plan into aws-node-termination-handler's Events.
//!
//! Upstream has the reasons and annotations in
//! <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/observability/k8s-events.go>, and emits most of
//! them in
//! <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/interruptionevent/draincordon/handler.go>.

use std::collections::BTreeMap;

use super::event::{NthEvent, QUEUE_MONITOR};
use crate::{
    cluster::Node,
    disruption::{DisruptionAction, Plan, Record, Situation, node_event},
    kernel::{Cause, Event, EventOptions, EventReason, HookCall, NthReason, Step},
};

/// Adds NTH's Events to the plan, and withholds davit's own for the same things.
pub(crate) fn translate_events(situation: Situation<'_>, node: &Node, records: &[&Record], plan: &mut Plan) {
    let translator = Translator { situation, node, records };
    let translated: Vec<_> = plan.events.iter_mut().filter_map(|event| translator.translate(event)).collect();
    plan.events.extend(translated);
    plan.events.extend(plan.actions.iter().flat_map(|action| translator.steps(action)));
    plan.events.extend(plan.actions.iter().filter_map(|action| translator.eviction(action)));
    plan.events.extend(records.iter().filter_map(|record| translator.release(record)));
}

struct Translator<'a> {
    situation: Situation<'a>,
    node: &'a Node,
    records: &'a [&'a Record],
}

impl Translator<'_> {
    /// NTH's Event for the same thing. davit's own is then only logged and counted.
    fn translate(&self, event: &mut Event) -> Option<Event> {
        let reason = match event.reason {
            EventReason::Noted => Some(notice_reason(event.cause)),
            EventReason::FenceIncomplete if self.node.cordoned => Some(NthReason::PreDrainError),
            EventReason::FenceIncomplete => Some(NthReason::CordonError),
            EventReason::DrainOverdue => Some(NthReason::CordonAndDrainError),
            EventReason::FenceLifted => Some(NthReason::Uncordon),
            EventReason::Fenced { .. } | EventReason::Cordoned | EventReason::Drained { .. } => None,
            _ => return None,
        };
        event.options.is_withheld = true;
        let record = self.records.iter().copied().find(|record| *record.meta.uid == event.dedup_key);
        Some(Event { reason: EventReason::Nth(reason?), options: self.options(record), ..event.clone() })
    }

    /// davit tells of each drain and NTH of each notice, so these follow the records' statuses.
    fn steps(&self, action: &DisruptionAction) -> Vec<Event> {
        let DisruptionAction::SetStatus { record: meta, status, .. } = action else { return Vec::new() };
        let Some(record) = self.records.iter().find(|record| record.meta.uid == meta.uid) else {
            return Vec::new();
        };
        let nth_event = NthEvent::of(record);
        let mut steps = Vec::new();
        if status.fenced_at.is_some() && record.status.fenced_at.is_none() {
            steps.push((notice_reason(Some(record.spec.cause)), nth_event.description.trim()));
            if record.spec.cause != Cause::InstanceStopped {
                steps.push((NthReason::PreDrain, "The node is closed to new pods."));
            }
        }
        if status.drained_at.is_some() && record.status.drained_at.is_none() {
            steps.push(match self.situation.evicts_for(record) {
                true => (NthReason::CordonAndDrain, "The node is drained."),
                false => (NthReason::Cordon, "The node is cordoned."),
            });
            // Where there is a hook, the last step is its completion.
            if nth_event.monitor == QUEUE_MONITOR && record.spec.hook.is_none() {
                steps.push((NthReason::PostDrain, "Nothing is left to do for the notice."));
            }
        }
        steps.into_iter().map(|(reason, message)| self.event(record, reason, message.to_owned())).collect()
    }

    fn event(&self, record: &Record, reason: NthReason, message: String) -> Event {
        let (cause, dedup_key) = (Some(record.spec.cause), record.meta.uid.to_string());
        let event =
            node_event(self.situation, self.node, EventReason::Nth(reason), cause, message, dedup_key);
        Event { options: self.options(Some(record)), ..event }
    }

    /// The Event for the completion of the record's lifecycle hook.
    fn release(&self, record: &Record) -> Option<Event> {
        let attempt = self.situation.history.last(Step::Hook(HookCall::Complete), &record.meta.uid)?;
        let (reason, message) = match attempt.lasting_error() {
            Some(error) => {
                (NthReason::PostDrainError, format!("Could not complete the lifecycle hook: {error}"))
            }
            None if attempt.was_applied() => {
                (NthReason::PostDrain, "The lifecycle hook is completed.".to_owned())
            }
            None => return None,
        };
        Some(self.event(record, reason, message))
    }

    fn eviction(&self, action: &DisruptionAction) -> Option<Event> {
        let DisruptionAction::Evict { pod, .. } = action else { return None };
        let labels = self.situation.view.pods().last_seen().get(&pod.key)?.labels.iter();
        let annotations = owned([("node", &*self.node.meta.key.name)].into_iter().chain(labels));
        let message = format!("Evicting the pod from node {}.", self.node.name());
        let since = self.node.note.as_ref().map_or(0, |note| note.since.as_millisecond());
        let reason = EventReason::Nth(NthReason::PodEviction);
        let event = node_event(self.situation, self.node, reason, None, message, since.to_string());
        Some(Event {
            about: pod.clone(),
            options: EventOptions { annotations, ..EventOptions::default() },
            ..event
        })
    }

    /// The annotations that NTH puts on each Event, as far as the Node tells them.
    fn options(&self, record: Option<&Record>) -> EventOptions {
        let (node, instance) = (self.node, self.node.instance().unwrap_or_default());
        let label = |key| node.labels.get(key).unwrap_or_default();
        let address = |(name, kind): (&'static str, &str)| Some((name, node.addresses.get(kind)?));
        let addresses =
            [("local-ipv4", "InternalIP"), ("public-hostname", "ExternalDNS"), ("public-ipv4", "ExternalIP")];
        let known = [
            ("account-id", ""),
            ("availability-zone", label("topology.kubernetes.io/zone")),
            ("instance-id", &instance),
            ("instance-type", label("node.kubernetes.io/instance-type")),
            ("local-hostname", &node.meta.key.name),
            ("region", label("topology.kubernetes.io/region")),
        ];
        EventOptions {
            vpa: None,
            is_withheld: false,
            annotations: owned(known.into_iter().chain(addresses.into_iter().filter_map(address))),
            nth_event_id: record.map(|record| NthEvent::of(record).id).unwrap_or_default(),
        }
    }
}

fn owned<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn notice_reason(cause: Option<Cause>) -> NthReason {
    match cause {
        Some(Cause::SpotInterruption) => NthReason::SpotInterruption,
        Some(Cause::Rebalance) => NthReason::RebalanceRecommendation,
        Some(Cause::ScheduledMaintenance) => NthReason::ScheduledEvent,
        Some(Cause::ScaleIn) => NthReason::ASGLifecycle,
        Some(Cause::InstanceStopped) => NthReason::StateChange,
        _ => NthReason::UnknownInterruption,
    }
}
