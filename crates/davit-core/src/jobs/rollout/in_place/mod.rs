//! A NodeRollout with `spec.inPlace`: each node that is due is drained, worked on and given back. It needs no cloud.
//!
//! [`Maintainer::plan`] moves the stored state on by one step. `due.rs` says which nodes are due, `choice.rs` which of
//! those are in hand, and `work.rs` takes each from its drain to its receipt. What has been ordered and done is stored
//! on the Node itself, as [`Maintenance`](crate::cluster::Maintenance), so the status does not grow with the pool.

mod choice;
mod due;
mod model;
#[cfg(test)]
mod tests;
mod work;

use std::collections::BTreeSet;

pub(super) use due::collect_receipts;
pub use model::{InPlaceSpec, InPlaceState, JobCall, JobOnNode, JobSpec, JobState};
use serde_json::json;
use work::Visit;

use super::{
    RolloutAction, Situation,
    brake::{self, Pace, Pool, Signal},
    marks::{Mark, Marks},
    model::{NodeRollout, Progress, RolloutPhase},
    verdict::{Verdict, drain_verdict, failure},
};
use crate::{
    cluster::{Node, Receipt, Work},
    jobs::{Action, Plan},
    kernel::{Key, Selector, Timer, WeeklyWindow, digest},
};

const NONE_DUE: &str = "No node is due.";

/// Plans the work in place of one NodeRollout.
pub(super) struct Maintainer<'a> {
    situation: Situation<'a>,
    rollout: &'a NodeRollout,
    spec: &'a InPlaceSpec,
    selector: Selector,
    pace: Pace,
    window: WeeklyWindow,
    blockers: Vec<Selector>,
}

/// A node that a rollout in place selects, for `davit reboot` to show before anything is written.
pub struct Prospect<'a> {
    /// The node.
    pub node: &'a Node,
    /// Why it could not start now, in words that follow its name.
    pub obstacle: Option<String>,
}

/// The nodes that the rollout would take, in their order, or a sentence that says why it would be refused.
pub fn prospects<'a>(
    situation: crate::jobs::Situation<'a>,
    rollout: &'a NodeRollout,
) -> Result<Vec<Prospect<'a>>, String> {
    let spec = rollout.spec.in_place.as_deref().ok_or("It has no spec.inPlace.")?;
    let maintainer = Maintainer::new(situation.for_job(&situation.settings.rollout), rollout, spec)?;
    let mut nodes: Vec<_> = maintainer.members().collect();
    nodes.sort_by_key(|node| node.is_control_plane());
    Ok(nodes.into_iter().map(|node| Prospect { node, obstacle: maintainer.obstacle(node) }).collect())
}

/// Whether a rollout that has nothing to do says why that may be a surprise, as with a sentinel that it ignores.
pub fn has_remark(progress: &Progress) -> bool {
    progress.message.strip_prefix(NONE_DUE).is_some_and(|rest| !rest.is_empty())
}

impl<'a> Maintainer<'a> {
    /// Fails with a sentence if the spec cannot be used.
    pub fn new(
        situation: Situation<'a>,
        rollout: &'a NodeRollout,
        spec: &'a InPlaceSpec,
    ) -> Result<Self, String> {
        let selector = Selector::from(
            rollout.spec.node_selector.clone().ok_or("spec.inPlace needs spec.nodeSelector.")?,
        );
        if let Some(text) = selector.flaw() {
            return Err(format!("nodeSelector has {text:?}, which no label can hold."));
        }
        if spec.method == Work::Job && spec.job.is_none() {
            return Err("The method Job needs spec.inPlace.job.".into());
        }
        if spec.method == Work::Job && situation.settings.job_namespace.is_none() {
            return Err(
                "The method Job needs davit's --job-namespace, which the chart's rollouts.jobNamespace sets."
                    .into(),
            );
        }
        if rollout.spec.max_unavailable.as_ref().is_some_and(|amount| amount.of(100) == Some(0)) {
            return Err("maxUnavailable must be at least 1 with inPlace. To stop, set spec.paused.".into());
        }
        let (pace, window, blockers) = (rollout.spec.brake.check()?, spec.window()?, spec.blockers()?);
        let maintainer = Self { situation, rollout, spec, selector, pace, window, blockers };
        maintainer.limit(1).ok_or("maxUnavailable is neither a count from 0 nor a percentage.")?;
        Ok(maintainer)
    }

    fn members(&self) -> impl Iterator<Item = &'a Node> {
        let is_selected =
            |node: &&Node| self.selector.matches(&node.labels) && self.situation.disruption.selects(node);
        self.situation.view.nodes().iter().filter(is_selected)
    }

    fn template(&self) -> Option<Key> {
        Some(Key::new(
            self.situation.settings.job_namespace.clone()?,
            self.spec.job.as_ref()?.cron_job.trim(),
        ))
    }

    /// Moves `state` on by one step. Returns its progress, and the marks that its nodes should have.
    pub fn plan(&self, state: &mut InPlaceState, plan: &mut Plan) -> (Progress, Marks<'a>) {
        let (situation, first_action) = (self.situation, plan.actions.len());
        let stored = state.clone();
        self.follow_after(state, &mut plan.timer);
        let members: Vec<_> = self.members().collect();
        let due: Vec<_> = members.iter().copied().filter(|node| self.is_due(node, state)).collect();

        let pool = self.pool(&members, &due, state);
        let was_halted = state.brake.as_ref().is_some_and(|brake| brake.halt.is_some());
        let is_same = state.brake.as_ref().is_some_and(|brake| brake.revision == pool.revision);
        if !(was_halted && is_same) {
            self.retry_failures(state);
        }
        let visits = state.nodes.iter().filter_map(|entry| self.visit(entry));
        let pool = Pool { failures: visits.filter_map(|it| it.failure(&mut plan.timer)).collect(), ..pool };
        let mut signal = if self.rollout.is_deleting {
            state.brake = None;
            Signal::default()
        } else {
            brake::review(situation, &pool, &self.rollout.spec.brake, &mut state.brake, plan)
        };
        for entry in state.nodes.iter_mut().filter(|_| signal.is_halted) {
            entry.failed |= pool.failures.iter().any(|it| it.node == entry.node);
        }
        let is_waiting = !due.is_empty() && signal.hold.is_none();
        let closed = self.closed(&mut plan.timer);
        let is_marking = closed.is_none();
        if is_waiting {
            signal.hold = closed.or_else(|| self.check_template(plan));
        }

        let waits = self.follow(&due, &signal, state, plan);
        self.choose(&members, &due, &signal, state);
        let is_over = due.is_empty() && state.nodes.is_empty() && state.brake.is_none();
        state.answered |= is_over && self.open_request(state).is_some() && !self.rollout.is_deleting;
        // Only what is stored says that a receipt has served, or a status write that is lost would cost a second reboot.
        let is_needed = |receipt: &Receipt| {
            stored.brake.is_some()
                || !stored.nodes.is_empty()
                || (receipt.after.is_some() && !stored.answered)
        };
        collect_receipts(situation, &self.rollout.meta.key, Some(&is_needed), plan);

        let of_nodes = self.verdict(&members, &due, &signal, state, waits, &mut plan.timer);
        let (phase, message) = failure(situation, &plan.actions[first_action..])
            .filter(|_| !signal.is_halted)
            .unwrap_or(of_nodes);
        let is_leaving = self.rollout.is_deleting && !state.nodes.is_empty();
        let message =
            if is_leaving { format!("It is deleted once its work has ended. {message}") } else { message };
        let pending: BTreeSet<_> = due.iter().map(|node| node.name()).collect();
        let is_pending = |name| pending.contains(&name) || state.nodes.iter().any(|it| it.node == name);
        let updated = members.iter().filter(|node| !is_pending(node.name())).count();
        let progress = Progress { phase, message, replicas: members.len() as u32, updated: updated as u32 };
        let mark = |node: &&'a Node| {
            let usual = (is_marking && pending.contains(&node.name())).then_some(Mark::Outdated);
            (*node, brake::mark_of(state.brake.as_deref(), node, self.is_updated(node, state), usual))
        };
        (progress, members.iter().map(mark).collect())
    }

    fn is_updated(&self, node: &'a Node, state: &InPlaceState) -> bool {
        self.receipt_of(node)
            .zip(state.brake.as_ref())
            .is_some_and(|(receipt, brake)| receipt.at >= brake.since)
    }

    fn pool(&self, members: &[&'a Node], due: &[&'a Node], state: &InPlaceState) -> Pool<'a> {
        let (view, spec) = (self.situation.view, self.spec);
        let is_undrained = |name| view.records().named(name).is_none_or(|it| it.status.emptied_at.is_none());
        let leaving = state.nodes.iter().filter(|entry| is_undrained(&entry.disruption));
        let revision = digest(&json!([state.after, spec.method, spec.job]).to_string());
        let is_same = state.brake.as_ref().is_some_and(|brake| brake.revision == revision);
        Pool {
            rollout: &self.rollout.meta.key,
            revision,
            updated: members.iter().copied().filter(|node| is_same && self.is_updated(node, state)).collect(),
            outdated: due.to_vec(),
            leaving: leaving.filter_map(|entry| view.nodes().named(&entry.node)).collect(),
            size: members.len(),
            has_work: !due.is_empty() || !state.nodes.is_empty(),
            failures: Vec::new(),
        }
    }

    /// Once a halt has ended, the work that failed is tried again where that is safe, and otherwise waited for.
    fn retry_failures(&self, state: &mut InPlaceState) {
        for entry in state.nodes.iter_mut().filter(|entry| entry.failed) {
            let may_retry = self.visit(entry).is_some_and(|visit| visit.may_retry());
            entry.attempt = entry.attempt.saturating_add(may_retry.into());
            (entry.failed, entry.accepted) = (false, !may_retry);
            // The new try answers what is asked now, or the node would be worked on once more for that.
            if may_retry {
                entry.after = state.after;
            }
        }
    }

    /// The entry with its node, while its record is live and its work is not done.
    fn visit<'v>(&'v self, entry: &'v model::NodeInHand) -> Option<Visit<'a, 'v>> {
        let view = self.situation.view;
        let node = view.nodes().named(&entry.node).filter(|node| node.meta.uid == entry.uid)?;
        let record = view.records().named(&entry.disruption).filter(|record| !record.has_ended())?;
        (!node.maintenance.is_done_for(&entry.disruption)).then_some(Visit {
            maintainer: self,
            entry,
            node,
            record,
        })
    }

    /// Why the user has nothing start now.
    fn closed(&self, timer: &mut Timer) -> Option<Verdict> {
        if self.rollout.spec.paused == Some(true) {
            return Some((RolloutPhase::Paused, "The NodeRollout has spec.paused.".into()));
        }
        let stretch = WeeklyWindow::next_of(std::slice::from_ref(&self.window), self.situation.now)?;
        timer.set(stretch.end);
        let why = || format!("Waiting for its window, which opens next at {}.", stretch.start);
        timer.set(stretch.start).is_pending().then(|| (RolloutPhase::Paused, why()))
    }

    /// No node is drained for a Job whose template cannot be used.
    fn check_template(&self, plan: &mut Plan) -> Option<Verdict> {
        let template = self.template().filter(|_| self.spec.method == Work::Job)?;
        let action = Action::Rollout(RolloutAction::Job(Box::new(JobCall { template, job: None })));
        if self.situation.history.was_applied(action.key().step, &action.key().object) {
            return None;
        }
        plan.actions.push(action);
        Some((RolloutPhase::Rolling, "Reading the Job's template.".into()))
    }

    /// `waits` has what each node that is past its drain waits for.
    fn verdict(
        &self,
        members: &[&'a Node],
        due: &[&'a Node],
        signal: &Signal,
        state: &InPlaceState,
        waits: Vec<Verdict>,
        timer: &mut Timer,
    ) -> Verdict {
        let view = self.situation.view;
        let records = state.nodes.iter().filter_map(|entry| view.records().named(&entry.disruption));
        let of_drains =
            drain_verdict(self.situation, records.filter(|it| it.status.drained_at.is_none()), timer);
        let of_nodes = waits.into_iter().rev().chain(of_drains).max_by_key(|(phase, _)| *phase);
        let stuck = || due.iter().find_map(|node| Some((node.name(), self.obstacle_to_start(node)?)));
        match (signal.hold.clone(), of_nodes) {
            (Some(hold), _) if signal.keeps_drained => hold,
            (_, Some(verdict)) | (Some(verdict), None) => verdict,
            _ if !state.nodes.is_empty() => (RolloutPhase::Rolling, "A node is about to start.".into()),
            _ if let Some((name, why)) = stuck() => {
                timer.awaits_view = true;
                (RolloutPhase::Blocked, format!("Node {name} is due, but {why}."))
            }
            _ if !due.is_empty() => {
                (RolloutPhase::Rolling, "Waiting for a rollout's fence to be lifted.".into())
            }
            _ => {
                let unmatched = members.is_empty().then(|| "Its nodeSelector matches no node.".into());
                let remark = unmatched.or_else(|| members.iter().find_map(|it| self.ignored_sentinel(it)));
                (RolloutPhase::UpToDate, remark.map_or(NONE_DUE.into(), |it| format!("{NONE_DUE} {it}")))
            }
        }
    }
}
