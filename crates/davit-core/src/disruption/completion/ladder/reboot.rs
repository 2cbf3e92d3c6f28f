//! The step Reboot: one order to the node's agent, within the node's bound for a day.
//!
//! The stored step names the boot that it is for, and an order is a conditional write to the Node that shows that boot.
//! So no lost reply, restart or second leader can order a second reboot for one step.

use jiff::SignedDuration;

use super::{Clock, Ladder};
use crate::{
    cluster::{Work, WorkOrder},
    disruption::{Plan, completion::work_order, policy::RepairAction, record::StepStatus},
    kernel::{
        Subject,
        time::{after, seconds},
    },
};

/// The default of `repair.maxReboots`. A node that needs a third reboot in a day has a fault that reboots do not mend,
/// and each one costs its pods a move.
const REBOOTS_MAX: u32 = 2;
/// The time over which reboots are counted. It must not exceed that for which `lifecycle.rs` keeps an ended record.
const DAY: SignedDuration = seconds(24 * 3600);

impl Ladder<'_> {
    /// Why the node cannot be rebooted. `earlier` are this record's steps so far.
    pub(super) fn reboot_obstacle(&self, earlier: &[StepStatus]) -> Option<String> {
        let Self { situation, node, record, .. } = *self;
        if !node.maintenance.agent.reboots {
            return Some("no agent on the node takes orders to reboot".into());
        }
        if node.boot_id.is_none() {
            return Some("the Node has no boot ID".into());
        }
        let others = situation.view.records_of(&Subject::Node(node.name()));
        let others =
            others.filter(|it| it.meta.uid != record.meta.uid && it.node_uid() == Some(&node.meta.uid));
        let steps = others.flat_map(|it| &it.status.repair).flat_map(|it| &it.steps).chain(earlier);
        // A step that its record's end cut short counts too, since davit may have missed its reboot.
        let counts = |step: &&StepStatus| {
            step.action == RepairAction::Reboot
                && !step.was_skipped()
                && situation.now < after(step.acted_at.unwrap_or(step.started_at), DAY)
        };
        let used = steps.filter(counts).count();
        let allowed = self.rules.for_repair(|repair| repair.max_reboots).unwrap_or(REBOOTS_MAX);
        (used >= allowed as usize).then(|| {
            format!("its reboots are used up, with {used} in a day and repair.maxReboots at {allowed}")
        })
    }

    pub(super) fn follow_reboot(
        &self,
        index: usize,
        step: &mut StepStatus,
        clock: Clock,
        plan: &mut Plan,
    ) -> Result<(), String> {
        let (node, attempt) = (self.node, u32::try_from(index).unwrap_or(u32::MAX));
        let any_order = self.own_order();
        let order = any_order.filter(|order| order.attempt == attempt);
        let has_rebooted = node.boot_id.is_some() && node.boot_id != step.boot_id;
        if step.acted_at.is_none() && (has_rebooted || order.is_some_and(|it| it.claimed_by.is_some())) {
            step.acted_at = Some(self.now());
            step.timeout_at = step.timeout_at.max(order.map(|it| it.expires_at));
        }
        if let Some(error) = order.and_then(|it| it.error.as_ref()).filter(|_| !has_rebooted) {
            return Err(error.clone());
        }
        match clock {
            Clock::Overdue if has_rebooted => {
                return Err("the node rebooted, and had not recovered by the time-out".into());
            }
            Clock::Overdue if step.acted_at.is_some() => {
                return Err("the agent took the order, and the node was not back by the time-out".into());
            }
            Clock::Overdue => return Err("no agent took the order before the time-out".into()),
            Clock::RunsUntil(expires_at) if any_order.is_none() && step.acted_at.is_none() => {
                let Self { situation, record, pod_rules, .. } = *self;
                let work = (Work::Reboot, SignedDuration::ZERO);
                if let Ok(order) =
                    work_order::prepare(situation, node, record, pod_rules, work, &mut plan.timer)
                {
                    let maintenance =
                        node.maintenance.with_order(Some(WorkOrder { attempt, expires_at, ..order }));
                    let what = format!("order a reboot of node {}", node.name());
                    plan.actions.push(work_order::write(node, maintenance, what));
                }
            }
            // An agent that waits, or has been away, must not act on an order from before a halt or a recovery.
            Clock::Stopped
                if !self.may_act() && !has_rebooted && order.is_some_and(|it| it.claimed_by.is_none()) =>
            {
                self.withdraw_order(plan);
            }
            Clock::RunsUntil(_) | Clock::Stopped => {}
        }
        Ok(())
    }

    /// Takes an order off the Node once the end of its step is stored.
    pub(super) fn clear_ended_order(&self, plan: &mut Plan) {
        let step = |order: &WorkOrder| self.record.status.repair.as_ref()?.steps.get(order.attempt as usize);
        if self.own_order().and_then(step).is_some_and(|step| step.ended_at.is_some()) {
            self.withdraw_order(plan);
        }
    }

    fn own_order(&self) -> Option<&WorkOrder> {
        self.node.maintenance.order_for(&self.record.meta.key.name)
    }

    fn withdraw_order(&self, plan: &mut Plan) {
        let what = format!("withdraw the order to reboot node {}", self.node.name());
        plan.actions.push(work_order::write(self.node, self.node.maintenance.with_order(None), what));
    }
}
