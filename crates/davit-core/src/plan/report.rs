//! What people read: a record's status, a Node's conditions and its Events.

use jiff::SignedDuration;

use super::{
    Deadline, Disruption, Plan, Situation, completion, deadline::known_since, drain::Progress, hook::Held,
    turn,
};
use crate::{
    action::{Action, Step},
    event::{Event, EventOptions, EventReason},
    model::{Cause, Condition, ConditionType, Node, Phase, Record, RecordStatus},
    time::{after, seconds, whole_millis, whole_seconds},
};

/// Keeps a status far below etcd's limit on an object's size.
pub(super) const LISTED_PODS_MAX: usize = 250;
/// A storm would otherwise spend a status write on every pod that goes.
const COUNT_INTERVAL: SignedDuration = seconds(5);
const DETAIL_INTERVAL: SignedDuration = seconds(1);

/// The stored status in a new phase, pinned to `node` if it was not yet.
pub(super) fn status(
    situation: Situation<'_>,
    record: &Record,
    node: Option<&Node>,
    phase: Phase,
    message: String,
) -> RecordStatus {
    let mut status = RecordStatus {
        phase: Some(phase),
        message: Some(message),
        blockers: None,
        tolerating_pods: None,
        queue: None,
        exemption: None,
        ..record.status.clone()
    };
    if let Some(node) = node {
        status.node_name = Some(node.name().clone());
        status.node_uid = Some(node.meta.uid.clone());
        // A reboot in the weeks before the drain is not the one that the record is waiting for.
        let is_early = status.fenced_at.is_none()
            && record.spec.deadline.is_some_and(|deadline| situation.now < deadline);
        status.boot_id = status.boot_id.filter(|_| !is_early).or_else(|| node.boot_id.clone());
    }
    status.observed_deadline = record.spec.deadline;
    status.deadline_since = known_since(record, situation.now);
    if let Some(held) = Held::by(situation, record) {
        held.report(&mut status);
    }
    if matches!(phase, Phase::Finished | Phase::Cancelled) {
        status.ended_at = Some(whole_millis(situation.now));
    }
    status
}

pub(super) fn set_status(situation: Situation<'_>, record: &Record, status: RecordStatus, plan: &mut Plan) {
    let stored = &record.status;
    if status.ended_at.is_none() {
        plan.summary.live_records.push((record.spec.cause, status.phase.unwrap_or_default()));
    }
    if status == *stored {
        return;
    }
    let is_pin = record.node_uid().is_none() && status.node_uid.is_some();
    // A hook is completed only once the drain is on record.
    let frees_hook = record.spec.hook.is_some() && status.drained_at.is_some() && stored.drained_at.is_none();
    let is_urgent = is_pin
        || frees_hook
        || (record.generation > 1 && status.observed_deadline != stored.observed_deadline);
    let only_counts =
        RecordStatus { pods_left: stored.pods_left, pods_total: stored.pods_total, ..status.clone() }
            == *stored;
    let interval = if only_counts { COUNT_INTERVAL } else { DETAIL_INTERVAL };
    let last_write =
        situation.history.last(Step::SetStatus, &record.meta.uid).filter(|attempt| attempt.was_applied());
    if is_urgent
        || status.phase != stored.phase
        || last_write.is_none_or(|write| plan.timer.set(after(write.at, interval)).is_due())
    {
        plan.actions.push(Action::SetStatus {
            record: record.meta.clone(),
            status: Box::new(status),
            is_urgent,
        });
    }
}

/// One drain, as each of its records and its node tell it.
pub(super) struct DrainReport<'a> {
    pub situation: Situation<'a>,
    pub node: &'a Node,
    pub disruption: &'a Disruption<'a>,
    pub progress: &'a Progress,
    pub fence_trouble: Option<&'a str>,
}

impl DrainReport<'_> {
    pub fn status(&self, record: &Record) -> RecordStatus {
        let progress = self.progress;
        let phase = if progress.is_drained { Phase::Drained } else { Phase::Draining };
        let mut status = status(self.situation, record, Some(self.node), phase, self.message(record));
        status.exemption = turn::exemption_in_use(self.situation, record, self.node);
        status.pods_left = Some(progress.pods_left);
        status.pods_total = status.pods_total.max(Some(self.pods_seen()));
        status.blockers = first_few(&progress.blockers);
        status.tolerating_pods = first_few(&progress.tolerating);
        status.late_pods.clone_from(&progress.late_pods);
        status.fenced_at = self.node.note.as_ref().map(|note| note.since).or(status.fenced_at);
        let now = whole_millis(self.situation.now);
        let emptied_at = self.node.note.as_ref().and_then(|note| self.disruption.emptied_at(note));
        status.emptied_at = emptied_at.or(progress.is_emptied.then_some(now));
        status.drained_at = progress.is_drained.then(|| status.drained_at.unwrap_or(now));
        completion::report(self.situation, self.node, self.disruption, record, &mut status);
        status
    }

    /// Under load the first status is written after pods have left, so those that this leader removed are counted in.
    fn pods_seen(&self) -> u32 {
        let Situation { view, history, .. } = self.situation;
        let since = self.node.note.as_ref().map(|note| note.since);
        let removed = history.iter().filter(|(key, attempt)| {
            matches!(key.step, Step::Evict | Step::DeletePod)
                && attempt.was_applied()
                && Some(attempt.at) >= since
        });
        let gone =
            removed.filter(|(key, _)| view.pods_on(self.node.name()).all(|pod| pod.meta.uid != key.object));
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
        match self.fence_trouble {
            Some(trouble) => format!("{message} {trouble}"),
            None => message,
        }
    }

    pub fn set_conditions(&self, plan: &mut Plan) {
        let (cause, is_drained) = (self.disruption.cause(), self.progress.is_drained);
        let wanted = ConditionType::ALL
            .into_iter()
            .filter(|kind| !self.node.foreign_conditions.contains(kind))
            .filter_map(|kind| {
                let holds = match kind {
                    ConditionType::MaintenancePlanned => true,
                    ConditionType::DrainInProgress => !is_drained,
                    ConditionType::Drained => is_drained && !self.progress.is_fence_only,
                };
                let stored =
                    self.node.conditions.iter().find(|stored| stored.kind == kind && stored.holds == holds);
                let since = stored.map_or(whole_seconds(self.situation.now), |stored| stored.since);
                let condition = Condition { kind, holds, cause, message: self.source(), since };
                (stored != Some(&condition)).then_some(condition)
            });
        let set: Vec<_> = wanted.collect();
        if !set.is_empty() {
            plan.actions.push(Action::SetConditions {
                node: self.node.meta.clone(),
                set,
                remove: Vec::new(),
            });
        }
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

    /// Each is planned only until the lead record's status shows it, so a successor does not repeat old news.
    pub fn announce(&self, plan: &mut Plan) {
        let (lead, cause) = (self.disruption.lead, self.disruption.cause());
        let Situation { settings, .. } = self.situation;
        let limit = settings.node_grace.filter(|_| !self.progress.is_drained);
        let due = self.node.fence().zip(limit).map(|(note, limit)| after(note.since, limit));
        let is_overdue = due.is_some_and(|due| plan.timer.set(due).is_due()) && self.progress.pods_left > 0;
        let mut tell = |reason, message: String| {
            plan.events.push(node_event(
                self.situation,
                self.node,
                reason,
                Some(cause),
                format!("{cause}: {message}"),
                lead.meta.uid.to_string(),
            ));
        };
        if let Some(trouble) = self
            .fence_trouble
            .filter(|trouble| !lead.status.message.as_ref().is_some_and(|told| told.contains(trouble)))
        {
            tell(EventReason::FenceIncomplete, trouble.to_owned());
        }
        let Some(note) = self.node.fence() else { return };
        if lead.status.fenced_at.is_none() {
            tell(
                EventReason::Fenced { noticed_at: lead.noticed_at() },
                format!("fenced for {}.", self.source()),
            );
        }
        if let (Some(pods), None) = (first_few(&self.progress.tolerating), &lead.status.tolerating_pods) {
            let named = pods[..pods.len().min(5)].join(", ");
            tell(
                EventReason::PodsTolerateFence,
                format!("not evicting pods that tolerate the fence and were bound after it: {named}."),
            );
        }
        if is_overdue {
            let message =
                format!("not drained within --node-termination-grace-period. {}", self.message(lead));
            tell(EventReason::DrainOverdue, message);
        }
        let replacing =
            completion::replacement(self.situation, self.node).is_some_and(|attempt| attempt.was_applied());
        if replacing && lead.status.replaced_at.is_none() {
            tell(EventReason::Replacing, "the machine is being replaced.".to_owned());
        }
        match self.progress.is_drained && lead.status.drained_at.is_none() {
            true if self.progress.is_fence_only => {
                tell(EventReason::Cordoned, "fenced, with its pods left running.".to_owned())
            }
            true => tell(EventReason::Drained { fenced_at: note.since }, "drained.".to_owned()),
            false => {}
        }
    }
}

pub(super) fn node_event(
    situation: Situation<'_>,
    node: &Node,
    reason: EventReason,
    cause: Option<Cause>,
    message: String,
    dedup_key: String,
) -> Event {
    Event {
        reason,
        about: node.meta.clone(),
        node: node.name().clone(),
        cause,
        message,
        dedup_key,
        at: situation.now,
        options: EventOptions::default(),
    }
}

pub(super) fn clear_conditions(node: &Node) -> Option<Action> {
    let remove: Vec<_> = node.conditions.iter().map(|condition| condition.kind).collect();
    (!remove.is_empty()).then(|| Action::SetConditions { node: node.meta.clone(), set: Vec::new(), remove })
}

fn first_few<T: Clone>(items: &[T]) -> Option<Vec<T>> {
    (!items.is_empty()).then(|| items.iter().take(LISTED_PODS_MAX).cloned().collect())
}
