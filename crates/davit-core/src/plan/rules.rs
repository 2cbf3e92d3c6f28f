//! What the policies that select a node, and davit's flags behind them, say about it.

use crate::timer::Timer;
use std::cmp::Reverse;

use jiff::SignedDuration;

use super::{Plan, Situation, repair, rollout};
use crate::{
    model::{
        AfterDrain, Cause, CauseRule, DrainRules, Losses, Name, Node, Policy, PolicySpec, QueueReason,
        Record, Response,
    },
    time::seconds,
};

const SETTLE_TIMEOUT: SignedDuration = seconds(300);
const GIVE_BACK_AFTER: SignedDuration = seconds(3600);

pub(super) struct Rules<'a> {
    situation: Situation<'a>,
    node: Option<&'a Node>,
    /// The one whose settings win comes first.
    pub policies: Vec<&'a Policy>,
}

impl<'a> Rules<'a> {
    pub fn of(situation: Situation<'a>, node: Option<&'a Node>) -> Self {
        let selects = |policy: &&Policy| {
            situation.settings.heeds_policies
                && node.is_some_and(|node| policy.selector.matches(&node.labels))
        };
        // Voluntary work asks for itself whether the policies are known, and urgent work never waits for them.
        Self::ranked(situation, node, situation.view.policies().last_seen().iter().filter(selects).collect())
    }

    /// For a node that may be gone, by the names of the policies that selected it.
    pub fn of_pools(situation: Situation<'a>, pools: &[Name]) -> Self {
        let is_named =
            |policy: &&Policy| pools.contains(&policy.meta.key.name) || Losses::is_pool_unknown(pools);
        Self::ranked(situation, None, situation.view.policies().last_seen().iter().filter(is_named).collect())
    }

    fn ranked(situation: Situation<'a>, node: Option<&'a Node>, mut policies: Vec<&'a Policy>) -> Self {
        policies.sort_by_key(|policy| Reverse(policy.spec.priority.unwrap_or(0)));
        Self { situation, node, policies }
    }

    fn pick<T>(&self, setting: impl Fn(&PolicySpec) -> Option<T>) -> Option<T> {
        self.policies.iter().find_map(|policy| setting(&policy.spec))
    }

    pub(crate) fn for_cause<T>(&self, cause: Cause, setting: impl Fn(&CauseRule) -> Option<T>) -> Option<T> {
        self.pick(|spec| spec.causes.iter().flatten().filter(|rule| rule.cause == cause).find_map(&setting))
    }

    pub(crate) fn for_drain<T>(&self, setting: impl Fn(&DrainRules) -> Option<T>) -> Option<T> {
        self.pick(|spec| setting(spec.drain.as_ref()?))
    }

    pub fn response(&self, record: &Record) -> Response {
        let (Situation { view, settings, .. }, cause) = (self.situation, record.spec.cause);
        // What was begun under a policy must not be undone for want of that policy. An agent reads none.
        let was_begun =
            self.situation.heeds_policies() && record.has_started() && view.policies().known().is_err();
        self.for_cause(cause, |rule| rule.action).unwrap_or(match cause {
            Cause::Rebalance if !settings.drain_on_rebalance && settings.cordon_on_rebalance => {
                Response::Cordon
            }
            Cause::Rebalance if !settings.drain_on_rebalance && !was_begun => Response::Record,
            // Whoever writes a record by hand expects a drain.
            _ if settings.cordon_only && record.spec.notice.is_some() => Response::Cordon,
            _ => Response::Drain,
        })
    }

    pub(crate) fn lead_time(&self, cause: Cause) -> Option<SignedDuration> {
        let by_flag =
            (cause == Cause::ScheduledMaintenance).then_some(self.situation.settings.maintenance_lead_time);
        self.for_cause(cause, |rule| rule.lead_time.as_ref()?.get()).or(by_flag)
    }

    pub(crate) fn then_for(&self, record: &Record) -> AfterDrain {
        // A rollout removes its machines itself.
        (record.spec.rollout.as_ref().map(|_| AfterDrain::KeepFenced))
            .or_else(|| repair::rule_of(self, record)?.then)
            .unwrap_or_else(|| self.then(record.spec.cause))
    }

    pub fn then(&self, cause: Cause) -> AfterDrain {
        let gives_back = cause == Cause::Rebalance && self.situation.heeds_policies();
        let default = if gives_back { AfterDrain::GiveBack } else { AfterDrain::KeepFenced };
        self.for_cause(cause, |rule| rule.then).unwrap_or(default)
    }

    pub(crate) fn give_back_after(&self, cause: Cause) -> SignedDuration {
        self.for_cause(cause, |rule| rule.give_back_after.as_ref()?.get()).unwrap_or(GIVE_BACK_AFTER)
    }

    pub(crate) fn settle_timeout(&self) -> SignedDuration {
        self.pick(|spec| spec.settle_timeout.as_ref()?.get()).unwrap_or(SETTLE_TIMEOUT)
    }

    /// What stops a voluntary record, in words that follow "Waiting for".
    pub(crate) fn halt_for(&self, record: &Record, timer: &mut Timer) -> Option<(QueueReason, String)> {
        let unknown = rollout::unknown_to(self.situation, record, timer);
        let by_rollout = unknown.map(|unknown| (QueueReason::Ledger, unknown.to_string()));
        let by_repair =
            || Some((QueueReason::RepairHalted, repair::halt(self.situation, self, record, timer)?));
        self.halt().or(by_rollout).or_else(by_repair)
    }

    pub(crate) fn halt(&self) -> Option<(QueueReason, String)> {
        let by_policy = self.policies.iter().find_map(|policy| {
            let name = &policy.meta.key;
            match &policy.error {
                Some(error) => Some((
                    QueueReason::InvalidPolicy,
                    format!("DisruptionPolicy {name} to be put right: {error}"),
                )),
                None => (policy.spec.paused == Some(true))
                    .then(|| (QueueReason::Paused, format!("DisruptionPolicy {name}, which is paused"))),
            }
        });
        let marker = self.node.and_then(|node| node.do_not_disrupt);
        by_policy
            .or(marker
                .map(|key| (QueueReason::DoNotDisrupt, format!("the node to lose its annotation {key}"))))
    }
}
