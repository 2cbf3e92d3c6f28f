//! What people read: a record's status, a Node's conditions and its Events.

use jiff::Timestamp;

use super::{
    action::DisruptionAction,
    budget::gate,
    completion,
    drain::DrainProgress,
    events::node_event,
    inputs::PodRules,
    record::{
        BlockerReason, Deadline, Disruption, LISTED_PODS_MAX, Phase, Record, RecordStatus, progress, status,
    },
    situation::{Plan, Situation},
};
use crate::{
    cluster::{ConditionType, LifecycleCondition, Node},
    kernel::{
        EventReason, Step,
        time::{after, whole_millis, whole_seconds},
    },
};

/// One drain, as each of its records and its node emit it.
pub(super) struct DrainReport<'a> {
    pub situation: Situation<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
    pub progress: &'a DrainProgress,
    pub pod_rules: &'a PodRules,
    /// Why the fence is not whole, if that has lasted.
    pub fence_trouble: Option<String>,
}

impl DrainReport<'_> {
    /// Plans the Events, the Node's conditions and the status of each of these records.
    pub fn plan(&self, records: &[&Record], plan: &mut Plan) {
        plan.summary.blocked_pods = self.progress.blockers.len();
        self.announce(plan);
        // Until the fence is up, a status would only say so, and a write to the conditions would conflict with it.
        if self.node.fence().is_none() && self.fence_trouble.is_none() {
            plan.summary
                .live_records
                .extend(records.iter().map(|record| (record.spec.cause, Phase::Draining)));
            return;
        }
        self.set_conditions(plan);
        for record in records {
            progress::set_status(self.situation, record, self.status(record), plan);
        }
    }

    /// Plans the Events. Each is planned only until the lead record's status shows it, so that a new leader does
    /// not repeat it.
    fn announce(&self, plan: &mut Plan) {
        let (lead, cause) = (self.disruption.lead, self.disruption.cause());
        let Situation { settings, .. } = self.situation;
        let is_overdue = match (self.node.fence(), settings.drain.node_grace) {
            (Some(note), Some(limit)) if !self.progress.is_drained => {
                plan.timer.set(after(note.since, limit)).is_due() && self.progress.pods_left > 0
            }
            _ => false,
        };
        let mut emit = |reason, message: String| {
            plan.events.push(node_event(
                self.situation,
                self.node,
                reason,
                Some(cause),
                format!("{cause}: {message}"),
                lead.meta.uid.to_string(),
            ));
        };
        if let Some(trouble) = &self.fence_trouble
            && !lead.status.message.as_ref().is_some_and(|told| told.contains(trouble))
        {
            emit(EventReason::FenceIncomplete, trouble.to_owned());
        }
        let Some(note) = self.node.fence() else { return };
        if lead.status.fenced_at.is_none() {
            emit(
                EventReason::Fenced { noticed_at: lead.noticed_at() },
                format!("fenced for {}.", self.source()),
            );
        }
        if let (Some(pods), None) = (first_few(&self.progress.tolerating), &lead.status.tolerating_pods) {
            let named = pods[..pods.len().min(5)].join(", ");
            emit(
                EventReason::PodsTolerateFence,
                format!("not evicting pods that tolerate the fence and were bound after it: {named}."),
            );
        }
        if is_overdue {
            let message =
                format!("not drained within --node-termination-grace-period. {}", self.message(lead));
            emit(EventReason::DrainOverdue, message);
        }
        let replacing =
            completion::replacement(self.situation, self.node).is_some_and(|attempt| attempt.was_applied());
        if replacing && lead.status.replaced_at.is_none() {
            emit(EventReason::Replacing, "the machine is being replaced.".to_owned());
        }
        if self.progress.is_drained && lead.status.drained_at.is_none() {
            if self.progress.is_fence_only {
                emit(EventReason::Cordoned, "fenced, with its pods left running.".to_owned());
            } else {
                emit(EventReason::Drained { fenced_at: note.since }, "drained.".to_owned());
            }
        }
    }

    fn set_conditions(&self, plan: &mut Plan) {
        let (cause, is_drained) = (self.disruption.cause(), self.progress.is_drained);
        let wanted = ConditionType::ALL
            .into_iter()
            .filter(|kind| !self.node.foreign_conditions.contains(kind))
            .filter_map(|kind| {
                let holds = match kind {
                    ConditionType::MaintenancePlanned => true,
                    ConditionType::DrainInProgress => !is_drained,
                    ConditionType::Drained => {
                        is_drained && !self.progress.is_fence_only && !self.is_withheld()
                    }
                    ConditionType::MaintenanceInProgress => self.node.maintenance.order.is_some(),
                };
                // Most drains lead to no maintenance, and their nodes go without that condition.
                let is_absent = self.node.lifecycle_conditions.iter().all(|stored| stored.kind != kind);
                if kind == ConditionType::MaintenanceInProgress && !holds && is_absent {
                    return None;
                }
                let stored = self
                    .node
                    .lifecycle_conditions
                    .iter()
                    .find(|stored| stored.kind == kind && stored.holds == holds);
                let since = stored.map_or(whole_seconds(self.situation.now), |stored| stored.since);
                let condition = LifecycleCondition { kind, holds, cause, message: self.source(), since };
                (stored != Some(&condition)).then_some(condition)
            });
        let set: Vec<_> = wanted.collect();
        if !set.is_empty() {
            plan.actions.push(DisruptionAction::SetConditions {
                node: self.node.meta.clone(),
                set,
                remove: Vec::new(),
            });
        }
    }

    /// Whether another tool would take the Drained condition for an order that has not been given, or has been served.
    fn is_withheld(&self) -> bool {
        let (lead, node) = (self.disruption.lead, self.node);
        let order = node.maintenance.order_for(&lead.meta.key.name);
        lead.spec.rollout.as_ref().is_some_and(|origin| origin.hands_over)
            && order.is_none_or(|order| order.is_past(node.boot_id.as_deref()))
    }

    fn source(&self) -> String {
        let lead = self.disruption.lead;
        match lead.spec.deadline {
            Some(deadline) => {
                format!("NodeDisruption {}, deadline {}", lead.meta.key, whole_seconds(deadline))
            }
            None => format!("NodeDisruption {}", lead.meta.key),
        }
    }

    fn status(&self, record: &Record) -> RecordStatus {
        let progress = self.progress;
        let phase = if progress.is_drained { Phase::Drained } else { Phase::Draining };
        let mut status = status(self.situation, record, Some(self.node), phase, self.message(record));
        status.exemption = gate::exemption_in_use(self.situation, record, self.node);
        status.pods_left = Some(progress.pods_left);
        status.pods_total = status.pods_total.max(Some(self.pods_seen()));
        status.blockers = first_few(&progress.blockers);
        status.stuck_since = self.stuck_since(record);
        if progress.blockers.iter().any(|blocker| blocker.reason == BlockerReason::Deferred) {
            status.deferred_since.get_or_insert(whole_seconds(self.situation.now));
        }
        status.tolerating_pods = first_few(&progress.tolerating);
        status.late_pods.clone_from(&progress.late_pods);
        status.fenced_at = self.node.note.as_ref().map(|note| note.since).or(status.fenced_at);
        let now = whole_millis(self.situation.now);
        let emptied_at = self.node.note.as_ref().and_then(|note| self.disruption.emptied_at(note));
        status.emptied_at = emptied_at.or(progress.is_emptied.then_some(now));
        status.drained_at = progress.is_drained.then(|| status.drained_at.unwrap_or(now));
        completion::report(self.situation, self.node, self.disruption, record, self.pod_rules, &mut status);
        status
    }

    /// Since when the pods that are left have held a voluntary drain up. Each pod that goes starts the count again.
    fn stuck_since(&self, record: &Record) -> Option<Timestamp> {
        if !self.disruption.is_voluntary || self.progress.blockers.is_empty() {
            return None;
        }
        let has_moved = record.status.pods_left > Some(self.progress.pods_left);
        let stored = if has_moved { None } else { record.status.stuck_since };
        Some(stored.unwrap_or(whole_seconds(self.situation.now)))
    }

    /// How many pods the drain has had to remove. Under load the first status is written after pods have left, so
    /// those that this leader removed are counted in.
    fn pods_seen(&self) -> u32 {
        let Situation { view, history, .. } = self.situation;
        let since = self.node.note.as_ref().map(|note| note.since);
        let removed = history.iter().filter(|(key, attempt)| {
            matches!(key.step, Step::Evict | Step::DeletePod)
                && attempt.was_applied()
                && Some(attempt.at) >= since
        });
        let gone =
            removed.filter(|(key, _)| view.pods_on(&self.node.name()).all(|pod| pod.meta.uid != key.object));
        self.progress.pods_left.saturating_add(u32::try_from(gone.count()).unwrap_or(u32::MAX))
    }

    fn message(&self, record: &Record) -> String {
        let progress = self.progress;
        let mut message = match (&progress.waiting_for, progress.blockers.first()) {
            _ if progress.is_drained && progress.is_fence_only => {
                "The node is fenced, and davit is set to leave its pods running.".to_owned()
            }
            _ if progress.is_drained && record.status.released_at.is_some() => {
                "The node is drained, and its lifecycle hook is over.".to_owned()
            }
            _ if progress.is_drained
                && record.spec.rollout.is_some()
                && self.node.maintenance.order_for(&record.meta.key.name).is_some() =>
            {
                "The node is drained, and its maintenance is not done. See `davit status`.".to_owned()
            }
            _ if progress.is_drained => "The node is drained, and stays fenced.".to_owned(),
            (Some(what), _) => format!("Waiting for {what}."),
            (None, Some(first)) => format!("Blocked by pod {}: {}", first.pod, first.message),
            (None, None) => "Pods are leaving.".to_owned(),
        };
        if record.spec.deadline.is_some()
            && Deadline::of(record, self.situation.now).is_none()
            && !progress.is_drained
        {
            message.push_str(" The deadline had passed on arrival, so it overrides nothing.");
        }
        match &self.fence_trouble {
            Some(trouble) => format!("{message} {trouble}"),
            None => message,
        }
    }
}

/// The write that removes davit's conditions from the node, if it has any.
pub(super) fn clear_conditions(node: &Node) -> Option<DisruptionAction> {
    let remove: Vec<_> = node.lifecycle_conditions.iter().map(|condition| condition.kind).collect();
    (!remove.is_empty()).then(|| DisruptionAction::SetConditions {
        node: node.meta.clone(),
        set: Vec::new(),
        remove,
    })
}

fn first_few<T: Clone>(items: &[T]) -> Option<Vec<T>> {
    (!items.is_empty()).then(|| items.iter().take(LISTED_PODS_MAX).cloned().collect())
}
