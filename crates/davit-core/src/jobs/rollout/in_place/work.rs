//! One node's way from its drain, through a Job or a reboot, to the receipt that gives it back.

use jiff::{SignedDuration, Timestamp};

use super::{
    Maintainer,
    model::{JobCall, JobOnNode, JobState, NodeInHand},
};
use crate::{
    cluster::{Maintenance, Node, Readiness, Receipt, Work, WorkOrder},
    disruption::{Record, work_order},
    jobs::{
        Action, Plan,
        rollout::{
            RolloutAction,
            brake::{FailedNode, NodeFault},
            check_release, pod_rules,
        },
    },
    kernel::{
        Key, Name, Timer, digest,
        time::{after, is_future, seconds, whole_millis, whole_seconds},
    },
};

const JOB_POLL_INTERVAL: SignedDuration = seconds(2);

/// How long a new leader waits before it calls work overdue. The API server may have been away, as when its own node
/// was rebooted, and a kubelet reports again within this time.
const LISTENING_TIME: SignedDuration = seconds(30);

/// A node in hand, with its live record.
pub(super) struct Visit<'a, 'v> {
    pub maintainer: &'v Maintainer<'a>,
    pub entry: &'v NodeInHand,
    pub node: &'a Node,
    pub record: &'a Record,
}

impl Visit<'_, '_> {
    pub fn order(&self) -> Option<&WorkOrder> {
        self.node.maintenance.order_for(&self.entry.disruption)
    }

    /// Whether the node has had the reboot that ends its work, whoever caused that. A Job must come before it.
    pub fn has_rebooted(&self) -> bool {
        let boot_id = self.node.boot_id.as_deref();
        match self.order() {
            Some(order) => order.work != Work::Job && order.is_past(boot_id),
            None => {
                self.maintainer.spec.method != Work::Job && boot_id.is_some_and(|id| id != self.entry.boot_id)
            }
        }
    }

    /// Whether it is too late to give the node back untouched.
    pub fn is_committed(&self) -> bool {
        self.order().is_some() || self.has_rebooted()
    }

    /// Whether ordering the work again could not reboot the node twice: the node runs, and still in the same boot.
    /// A Job that is only slow is not started a second time.
    pub fn may_retry(&self) -> bool {
        let has_job = self.order().is_some_and(|order| order.work == Work::Job && order.error.is_none());
        !has_job && !self.has_rebooted() && self.node.readiness == Readiness::Ready
    }

    /// Why the work has failed, if it has.
    pub fn failure(&self, timer: &mut Timer) -> Option<FailedNode> {
        let situation = self.maintainer.situation;
        let order = self.order().filter(|order| order.attempt >= self.entry.attempt)?;
        let failed = |reason, message| {
            Some(FailedNode { node: self.node.name(), reason, message, since: order.since })
        };
        if let Some(error) = order.error.as_ref().filter(|_| self.may_retry()) {
            let what = if order.work == Work::Job { "has a failed Job" } else { "could not be rebooted" };
            return failed(NodeFault::WorkFailed, format!("{what} ({error})"));
        }
        let is_overdue = order.is_overdue(situation.now, timer)
            && timer.set(after(situation.history.began, LISTENING_TIME)).is_due();
        if !is_overdue || self.entry.accepted {
            return None;
        }
        let has_ended = self.has_rebooted() || self.job_state() == Some(JobState::Complete);
        match (self.maintainer.pace.fault_of(self.node), order.work) {
            (None, _) if has_ended => None,
            (Some((reason, message, _)), _) if has_ended => failed(reason, message),
            (_, Work::Job) => {
                failed(NodeFault::WorkFailed, format!("has not finished its Job {}", self.job_name()))
            }
            (Some((NodeFault::NotReady, ..)), _) => failed(NodeFault::NotBack, "has not come back".into()),
            (_, Work::Reboot) if order.claimed_by.is_none() => {
                failed(NodeFault::NotBack, "has an order to reboot that its agent has not taken".into())
            }
            _ => failed(NodeFault::NotBack, "has not rebooted".into()),
        }
    }

    /// Plans the node's next step, and returns what it waits for once it is drained.
    pub fn plan(&self, may_begin: bool, plan: &mut Plan) -> Option<String> {
        let spec = self.maintainer.spec;
        if self.has_rebooted() {
            return self.finish(plan);
        }
        let Some(order) = self.order() else {
            return if may_begin { self.give_order(spec.method, plan) } else { None };
        };
        if order.attempt < self.entry.attempt && self.may_retry() {
            // A new try that is ordered and not stored would be taken for the old one, and not count for its revision.
            return if may_begin && self.is_stored() { self.give_order(order.work, plan) } else { None };
        }
        Some(match order.work {
            _ if order.error.is_some() => "a person, as its work has failed".into(),
            Work::Job => return self.follow_job(order, plan),
            Work::Reboot if order.claimed_by.is_none() => "its agent to reboot it".into(),
            Work::External if self.node.readiness == Readiness::Ready => "another tool to reboot it".into(),
            Work::Reboot | Work::External => "it to come back".into(),
        })
    }

    fn is_stored(&self) -> bool {
        self.maintainer.rollout.status.in_place.iter().any(|state| state.nodes.contains(self.entry))
    }

    fn give_order(&self, work: Work, plan: &mut Plan) -> Option<String> {
        let (Maintainer { situation, pace, .. }, node) = (self.maintainer, self.node);
        self.record.status.drained_at?;
        let (rules, timeout) = (pod_rules(*situation, node), pace.timeout_of(*situation, node));
        if let Some(lapses_at) = self.withdrawn_order_lapses_at(timeout)
            && plan.timer.set(lapses_at).is_pending()
        {
            return Some(format!(
                "the reboot that it was handed over for earlier, until {}",
                whole_seconds(lapses_at)
            ));
        }
        let prepared = work_order::prepare(
            situation.shared(),
            node,
            self.record,
            &rules,
            (work, timeout),
            &mut plan.timer,
        );
        let order = match prepared {
            Ok(order) => order,
            Err(hold) => return hold.what().map(str::to_owned),
        };
        let order = WorkOrder {
            attempt: self.entry.attempt,
            // A Job cannot be called back either, so it keeps the fence as a claimed reboot does.
            claimed_by: (work == Work::Job).then(|| "davit".into()),
            receipt: (work != Work::Job).then(|| self.receipt()),
            ..order
        };
        let what = match work {
            Work::Reboot => "order the reboot of",
            Work::Job => "order a Job on",
            Work::External => "hand over",
        };
        self.write(node.maintenance.with_order(Some(order)), what, plan);
        Some("its work to begin".into())
    }

    /// A tool may still be acting on an order whose fence has been lifted, and would take a second for another reboot.
    fn withdrawn_order_lapses_at(&self, timeout: SignedDuration) -> Option<Timestamp> {
        let (node, now) = (self.node, self.maintainer.situation.now);
        let is_open = |it: &&Receipt| it.awaits_reboot(node.boot_id.as_deref());
        let given_at = node.maintenance.receipts.iter().filter(is_open).map(|it| it.at);
        given_at.filter(|time| !is_future(*time, now)).max().map(|time| after(time, timeout))
    }

    fn receipt(&self) -> Receipt {
        let maintainer = self.maintainer;
        Receipt {
            rollout: maintainer.rollout.meta.key.name.clone(),
            record: self.entry.disruption.clone(),
            after: self.entry.after,
            at: whole_millis(maintainer.situation.now),
            streak: if self.entry.sentinel { maintainer.streak_of(self.node).saturating_add(1) } else { 0 },
            awaits_end_of: None,
        }
    }

    /// Writes the receipt once the node is well, which ends its record.
    fn finish(&self, plan: &mut Plan) -> Option<String> {
        match self.maintainer.pace.fault_of(self.node) {
            Some((reason, what, _)) if reason == NodeFault::NotReady || !self.entry.accepted => {
                Some(format!("it to be well, as it {what}"))
            }
            _ => {
                let order = self.node.maintenance.order.as_deref().filter(|_| self.order().is_none());
                let done = self.node.maintenance.with_order(order.cloned()).with_receipt(self.receipt());
                self.write(done, "note the end of the work on", plan);
                Some("it to be given back".into())
            }
        }
    }

    fn write(&self, maintenance: Maintenance, what: &str, plan: &mut Plan) {
        let what = format!("{what} node {}", self.node.name());
        plan.actions.push(work_order::write(self.node, maintenance, what).into());
    }

    fn job_name(&self) -> Name {
        let attempt = self.order().map_or(0, |order| order.attempt);
        format!("davit-{}", digest(&format!("{}/{attempt}", self.entry.disruption))).into()
    }

    fn job_answer(&self) -> Option<(JobState, Timestamp)> {
        let situation = self.maintainer.situation;
        situation.view.job_state(&self.job_name(), situation.now)
    }

    fn job_state(&self) -> Option<JobState> {
        self.job_answer()
            .filter(|_| self.order().is_some_and(|it| it.work == Work::Job))
            .map(|(state, _)| state)
    }

    fn follow_job(&self, order: &WorkOrder, plan: &mut Plan) -> Option<String> {
        let (maintainer, name) = (self.maintainer, self.job_name());
        let Some(template) = maintainer.template() else {
            return Some("spec.inPlace.job to be put back".into());
        };
        let job = Key::new(template.namespace.clone(), name.clone());
        match self.job_answer() {
            Some((JobState::Complete, _))
                if maintainer.spec.needs_agent() && !maintainer.rollout.is_deleting =>
            {
                return self.give_order(Work::Reboot, plan);
            }
            Some((JobState::Complete, _)) => return self.finish(plan),
            Some((JobState::Failed(why), _)) => {
                let failed = WorkOrder { error: Some(format!("{job}: {why}")), ..order.clone() };
                self.write(self.node.maintenance.with_order(Some(failed)), "note the failed Job of", plan);
            }
            Some((JobState::Running, at)) if plan.timer.set(after(at, JOB_POLL_INTERVAL)).is_pending() => {}
            _ => {
                let may_create =
                    check_release(maintainer.situation, self.node, self.record, &mut plan.timer).is_ok();
                let (node, owner) = (self.node.name(), self.record.meta.clone());
                let call = JobCall { template, job: Some(JobOnNode { name, node, owner, may_create }) };
                plan.actions.push(Action::Rollout(RolloutAction::Job(Box::new(call))));
            }
        }
        Some(format!("its Job {job}"))
    }
}
