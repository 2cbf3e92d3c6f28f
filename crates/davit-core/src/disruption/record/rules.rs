//! What the policies that select a node, and davit's flags behind them, say about it.

use std::cmp::Reverse;

use jiff::SignedDuration;

use super::{model::Record, recovery};
use crate::{
    cluster::Node,
    disruption::{
        Situation,
        policy::{AfterDrain, CauseRule, DrainRules, EvictionRules, Policy, PolicySpec, Repair, Response},
    },
    kernel::{Cause, time::seconds},
};

/// The default of a policy's `settleTimeout`.
const SETTLE_TIMEOUT: SignedDuration = seconds(300);
/// The default of a policy's `giveBackAfter`.
const GIVE_BACK_AFTER: SignedDuration = seconds(3600);

/// The settings for one node. Each comes from the first policy that has it, and otherwise from a flag or a default.
pub(crate) struct Rules<'a> {
    pub situation: Situation<'a>,
    pub node: Option<&'a Node>,
    /// The policies that select the node, with the one whose settings win first.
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

    pub fn ranked(situation: Situation<'a>, node: Option<&'a Node>, mut policies: Vec<&'a Policy>) -> Self {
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

    pub(crate) fn for_repair<T>(&self, setting: impl Fn(&Repair) -> Option<T>) -> Option<T> {
        self.pick(|spec| setting(spec.repair.as_ref()?))
    }

    pub(crate) fn for_evictions<T>(&self, setting: impl Fn(&EvictionRules) -> Option<T>) -> Option<T> {
        self.pick(|spec| setting(spec.evictions.as_ref()?))
    }

    /// Whether the record is ignored, only recorded, fenced for or drained for.
    pub fn response(&self, record: &Record) -> Response {
        let Situation { view, settings, .. } = self.situation;
        let cause = record.spec.cause;
        // What was begun under a policy must not be undone for want of that policy. An agent reads none.
        let was_begun =
            self.situation.heeds_policies() && record.has_started() && view.policies().known().is_err();
        self.for_cause(cause, |rule| rule.action).unwrap_or(match cause {
            Cause::Rebalance
                if !settings.causes.drain_on_rebalance && settings.causes.cordon_on_rebalance =>
            {
                Response::Cordon
            }
            Cause::Rebalance if !settings.causes.drain_on_rebalance && !was_begun => Response::Record,
            // Whoever writes a record by hand expects a drain.
            _ if settings.causes.cordon_only && record.spec.notice.is_some() => Response::Cordon,
            _ => Response::Drain,
        })
    }

    pub(crate) fn lead_time(&self, cause: Cause) -> Option<SignedDuration> {
        let by_flag = (cause == Cause::ScheduledMaintenance)
            .then_some(self.situation.settings.causes.maintenance_lead_time);
        self.for_cause(cause, |rule| rule.lead_time.as_ref()?.get()).or(by_flag)
    }

    /// What follows the record's drain.
    pub(crate) fn then_for(&self, record: &Record) -> AfterDrain {
        // A rollout removes its machines itself.
        if record.spec.rollout.is_some() {
            return AfterDrain::KeepFenced;
        }
        // A ladder ends a machine only once that step is stored.
        if let Some((_, step)) = record.status.repair.as_ref().and_then(|repair| repair.current()) {
            return step.action.as_then().unwrap_or(AfterDrain::KeepFenced);
        }
        recovery::rule_of(self, record)
            .and_then(|rule| if rule.steps.is_some() { Some(AfterDrain::KeepFenced) } else { rule.then })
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
        self.written_settle_timeout().unwrap_or(SETTLE_TIMEOUT)
    }

    pub(crate) fn written_settle_timeout(&self) -> Option<SignedDuration> {
        self.pick(|spec| spec.settle_timeout.as_ref()?.get())
    }
}

/// Whether someone has drained the node by hand, and expects to find it there.
pub(crate) fn is_kept(rules: &Rules<'_>, records: &[&Record]) -> bool {
    !matches!(rules.then(Cause::Manual), AfterDrain::Replace | AfterDrain::Remediate)
        && records.iter().any(|record| record.spec.cause == Cause::Manual)
}
