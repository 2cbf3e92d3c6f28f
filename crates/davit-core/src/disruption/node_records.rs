//! A node's records, and the status of each one that is neither draining nor queued.

use super::{
    action::DisruptionAction,
    budget::gate,
    completion::ladder::removal::plan_removal,
    events::node_event,
    record::{LifecycleHook, Phase, Record, RecordStatus, Standing, lifecycle, progress},
    situation::{Plan, Situation},
    undo::{is_unexplained, plan_undo},
};
use crate::{
    cluster::Node,
    kernel::{EventReason, InstanceId, NodeName, Subject, Timer, time::whole_seconds},
};

/// A node's records, and where each stands.
pub(super) struct NodeRecords<'a> {
    situation: Situation<'a>,
    node: Option<&'a Node>,
    all: Vec<(&'a Record, Standing)>,
    /// A record is about to be pinned or to get a slot, so it keeps the fence of a record that it replaces.
    is_undecided: bool,
}

impl<'a> NodeRecords<'a> {
    /// Finds where each record stands by itself. One that is due counts as draining until the budgets are applied.
    pub fn review(
        situation: Situation<'a>,
        name: &NodeName,
        node: Option<&'a Node>,
        timer: &mut Timer,
    ) -> Self {
        let records = situation.view.records_of(&Subject::Node(name.clone()));
        let all = records
            .map(|record| (record, lifecycle::standing_before_budget(situation, record, node, timer)))
            .collect();
        Self { situation, node, all, is_undecided: false }
    }

    /// Queues each record that is due and may not start yet.
    pub fn apply_budgets(&mut self, timer: &mut Timer) {
        let Self { situation, node, .. } = *self;
        for (record, standing) in &mut self.all {
            *standing = gate::apply(situation, record, node, *standing, timer);
        }
        self.is_undecided = self.all.iter().any(|(record, standing)| match standing {
            Standing::Queued => node.is_some_and(|node| gate::keeps_fence(situation, record, node, timer)),
            _ => matches!(standing, Standing::Unpinned | Standing::Unconfirmed | Standing::HookInDoubt),
        });
    }

    /// The records that the node is fenced and drained for.
    pub fn draining(&self) -> Vec<&'a Record> {
        self.all
            .iter()
            .filter(|(_, standing)| *standing == Standing::Draining)
            .map(|(record, _)| *record)
            .collect()
    }

    /// Gives the node back, unless a record may still need its fence, and plans the statuses.
    pub fn plan_without_drain(mut self, plan: &mut Plan) {
        if let Some(node) = self.node
            && !self.is_undecided
            && !is_unexplained(self.situation, node, &mut plan.timer)
        {
            let is_lifting = plan_undo(self.situation, node, plan);
            if is_lifting {
                // Whoever waits for Cancelled expects to find the node open, so a record ends only after the fence.
                self.all.retain(|(_, standing)| !matches!(standing, Standing::Ending(..)));
            }
        }
        self.plan_statuses(plan);
    }

    /// The drain's report writes the status of a record that is draining, and the queue that of one that waits.
    /// This writes all others.
    pub fn plan_statuses(&self, plan: &mut Plan) {
        for &(record, standing) in &self.all {
            plan_record(self.situation, record, standing, self.node, plan);
        }
    }
}

/// The plan for records that name only a machine. They wait until it has a Node, and are then pinned to that.
pub(crate) fn plan_instance(
    situation: Situation<'_>,
    subject: &Subject,
    instance: &InstanceId,
    plan: &mut Plan,
) {
    let node = situation.view.node_of(instance);
    if node.is_some_and(|node| !situation.settings.selects(node)) {
        return;
    }
    for record in situation.view.records_of(subject) {
        match gate::standing(situation, record, node, &mut plan.timer) {
            standing @ (Standing::Ended | Standing::Ending(..)) => {
                plan_record(situation, record, standing, None, plan)
            }
            Standing::Unconfirmed => {
                let status = progress::status(
                    situation,
                    record,
                    None,
                    Phase::Noted,
                    "No Node has this providerID yet.".into(),
                );
                progress::set_status(situation, record, status, plan);
            }
            _ => plan_record(situation, record, Standing::Unpinned, node, plan),
        }
    }
}

/// Plans what a record that is neither draining nor queued needs: a live read, its status, or its collection.
pub(crate) fn plan_record(
    situation: Situation<'_>,
    record: &Record,
    standing: Standing,
    node: Option<&Node>,
    plan: &mut Plan,
) {
    let (node, phase, message) = match standing {
        Standing::Draining | Standing::Queued => return,
        Standing::Ended => {
            plan_removal(situation, record, plan);
            lifecycle::collect(situation, record, plan);
            return;
        }
        Standing::Unconfirmed => {
            if let Some(name) = record.node_name() {
                plan.actions
                    .push(DisruptionAction::ReadNode { name: name.clone(), record: record.meta.uid.clone() });
            }
            return;
        }
        Standing::HookInDoubt => {
            if let Some(hook) = LifecycleHook::of(situation, record) {
                plan.actions.push(hook.heartbeat());
            }
            return;
        }
        Standing::Unpinned => (node, Phase::Noted, "Pinned to the node."),
        Standing::Noted(message) => (node, Phase::Noted, message),
        Standing::Scheduled(start) => {
            (node, Phase::Scheduled, &*format!("The drain starts at {}.", whole_seconds(start)))
        }
        Standing::Ending(Phase::Finished, _)
            if node.is_none()
                && LifecycleHook::of(situation, record).is_some_and(|hook| hook.plan_without_node(plan)) =>
        {
            return;
        }
        Standing::Ending(phase, message) => (None, phase, message),
    };
    if matches!(standing, Standing::Noted(_) | Standing::Scheduled(_))
        && record.status.phase.is_none()
        && let Some(node) = node
    {
        let cause = record.spec.cause;
        let message = format!("{cause}: NodeDisruption {}. {message}", record.meta.key);
        plan.events.push(node_event(
            situation,
            node,
            EventReason::Noted,
            Some(cause),
            message,
            record.meta.uid.to_string(),
        ));
    }
    let mut status = progress::status(situation, record, node, phase, message.into());
    if let Standing::Scheduled(start) = standing {
        // A PDB's half of the notice counts from the start of the drain. A postponed drain starts afresh.
        status = RecordStatus {
            deadline_since: Some(start),
            fenced_at: None,
            emptied_at: None,
            drained_at: None,
            pods_left: None,
            pods_total: None,
            late_pods: None,
            ..status
        };
    }
    progress::set_status(situation, record, status, plan);
}
