//! One node's plan, step by step: its records, then the fence, the drain and the report.

use super::{
    action::DisruptionAction,
    budget::gate,
    completion, drain,
    events::node_event,
    fence,
    inputs::NodeInputs,
    record::{Disruption, LifecycleHook, Phase, Record, RecordStatus, Standing, lifecycle, progress},
    report::DrainReport,
    situation::{Plan, Situation},
    undo::{is_unexplained, plan_undo},
};
use crate::{
    cluster::Node,
    kernel::{EventReason, InstanceId, NodeName, Subject, Timer, time::whole_seconds},
};

/// Takes one node through every step, in order.
pub(crate) fn plan_node(situation: Situation<'_>, name: &NodeName, inputs: &NodeInputs, plan: &mut Plan) {
    let node = situation.view.nodes().named(name);
    // 1. Record, and 2. budget: which of the node's records are live, and which of those may drain now.
    let records = NodeRecords::review(situation, name, node, &mut plan.timer);
    let draining = records.draining();
    let mut is_lifting = false;
    match (node, Disruption::under(situation, &draining)) {
        (Some(node), Some(disruption)) => {
            // 3. Fence: close the node to new pods.
            let fence_trouble =
                fence::plan_fence(situation, node, &disruption, &draining, &inputs.marks, plan);
            // 4. Drain: take its pods off.
            let progress = drain::plan_drain(situation, node, &disruption, inputs, plan);
            // 5. Completion: release or replace its machine.
            let is_drained = progress.as_ref().is_some_and(|progress| progress.is_drained);
            completion::plan_completion(situation, node, &disruption, &draining, is_drained, inputs, plan);
            if let Some(progress) = &progress {
                let (disruption, pod_rules, fence_trouble) =
                    (&disruption, &inputs.pod_rules, fence_trouble.as_deref());
                DrainReport { situation, node, disruption, progress, pod_rules, fence_trouble }
                    .plan(&draining, plan);
            }
        }
        (Some(node), None) if !records.is_undecided && !is_unexplained(situation, node, &mut plan.timer) => {
            is_lifting = plan_undo(situation, node, plan);
        }
        _ => {}
    }
    records.plan_statuses(situation, node, is_lifting, plan);
}

/// A node's records, and where each stands.
struct NodeRecords<'a> {
    all: Vec<(&'a Record, Standing)>,
    /// One is about to be pinned or to get a slot, so it keeps the fence of a record that it replaces.
    is_undecided: bool,
}

impl<'a> NodeRecords<'a> {
    fn review(situation: Situation<'a>, name: &NodeName, node: Option<&Node>, timer: &mut Timer) -> Self {
        let records = situation.view.records_of(&Subject::Node(name.clone()));
        let all: Vec<_> =
            records.map(|record| (record, gate::standing(situation, record, node, timer))).collect();
        let is_undecided = all.iter().any(|(record, standing)| match standing {
            Standing::Queued => node.is_some_and(|node| gate::keeps_fence(situation, record, node, timer)),
            _ => matches!(standing, Standing::Unpinned | Standing::Unconfirmed | Standing::HookInDoubt),
        });
        Self { all, is_undecided }
    }

    fn draining(&self) -> Vec<&'a Record> {
        self.all
            .iter()
            .filter(|(_, standing)| *standing == Standing::Draining)
            .map(|(record, _)| *record)
            .collect()
    }

    /// The drain's report writes the status of a record that is draining, and the queue that of one that waits.
    fn plan_statuses(
        &self,
        situation: Situation<'_>,
        node: Option<&Node>,
        is_lifting: bool,
        plan: &mut Plan,
    ) {
        for &(record, standing) in &self.all {
            // Whoever waits for Cancelled expects to find the node open.
            if !(is_lifting && matches!(standing, Standing::Ending(..))) {
                plan_record(situation, record, standing, node, plan);
            }
        }
    }
}

/// Records that name only a machine wait here until it has a Node.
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

fn plan_record(
    situation: Situation<'_>,
    record: &Record,
    standing: Standing,
    node: Option<&Node>,
    plan: &mut Plan,
) {
    let (node, phase, message) = match standing {
        Standing::Draining | Standing::Queued => return,
        Standing::Ended => return lifecycle::collect(situation, record, plan),
        Standing::Unconfirmed => {
            let read = record.node_name().map(|name| DisruptionAction::ReadNode {
                name: name.clone(),
                record: record.meta.uid.clone(),
            });
            return plan.actions.extend(read);
        }
        Standing::HookInDoubt => {
            return plan.actions.extend(LifecycleHook::of(situation, record).map(|hook| hook.heartbeat()));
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
    if let (Standing::Noted(_) | Standing::Scheduled(_), Some(node), None) =
        (standing, node, record.status.phase)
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
        // A budget's half of the notice counts from the start of the drain. A postponed drain starts afresh.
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
