//! What holds voluntary work, whatever room its budgets have: a paused or invalid policy, a marker on the node, a
//! requester that cannot be read, or too many unhealthy nodes.

use super::{census, storm::storm_hold};
use crate::{
    cluster::{Node, OWN_MARKER, Readiness},
    disruption::{
        DisruptionView, Handed, Situation,
        policy::{Policy, RepairRule},
        record::{Disruption, QueueReason, Record, Rules, matching_since},
    },
    kernel::{
        Key, Timer, Unknown,
        time::{SKEW_MAX, after},
    },
};

/// The default of a policy's `repair.maxUnhealthy`. A higher value lets a fault that nodes share drain more of
/// them, and a lower one stops repair after a few unrelated failures.
const MAX_UNHEALTHY_PERCENT: usize = 20;

impl Rules<'_> {
    /// What stops a voluntary record, in words that follow "Waiting for".
    pub(crate) fn hold_for(&self, record: &Record, timer: &mut Timer) -> Option<(QueueReason, String)> {
        if record.spec.eviction.is_some() {
            return self.hold_for_others();
        }
        let unknown = unknown_requester(self.situation, record, timer);
        let by_rollout = unknown.map(|unknown| (QueueReason::Ledger, unknown.to_string()));
        let by_repair =
            || Some((QueueReason::RepairHalted, repair_hold(self.situation, self, record, timer)?));
        let by_marker = if record.spec.ignore_do_not_disrupt { None } else { self.hold_by_marker() };
        self.hold_by_policy().or(by_marker).or(by_rollout).or_else(by_repair)
    }

    /// What stops all voluntary work on the node: a policy that is invalid or paused, or else the node's marker.
    pub(crate) fn hold(&self) -> Option<(QueueReason, String)> {
        self.hold_by_policy().or_else(|| self.hold_by_marker())
    }

    /// What stops another tool's evictions. An autoscaler's marker is that autoscaler's own to heed.
    pub(crate) fn hold_for_others(&self) -> Option<(QueueReason, String)> {
        if self.node?.do_not_disrupt == Some(OWN_MARKER) { self.hold() } else { self.hold_by_policy() }
    }

    fn hold_by_marker(&self) -> Option<(QueueReason, String)> {
        let key = self.node?.do_not_disrupt?;
        Some((QueueReason::DoNotDisrupt, format!("the node to lose its annotation {key}")))
    }

    fn hold_by_policy(&self) -> Option<(QueueReason, String)> {
        self.policies.iter().find_map(|policy| {
            let name = &policy.meta.key;
            match &policy.error {
                Some(error) => Some((
                    QueueReason::InvalidPolicy,
                    format!("DisruptionPolicy {name} to be put right: {error}"),
                )),
                None => (policy.spec.paused == Some(true))
                    .then(|| (QueueReason::Paused, format!("DisruptionPolicy {name}, which is paused"))),
            }
        })
    }
}

/// Why davit cannot tell whether the rollout that made the record still wants its node.
fn unknown_requester(situation: Situation<'_>, record: &Record, timer: &mut Timer) -> Option<Unknown> {
    let names_version = record.spec.rollout.as_ref().is_some_and(|origin| origin.version.is_some());
    if !names_version || !situation.jobs.watches_machines {
        return None;
    }
    let unknown = situation.view.inputs.leavers.availability.unknown.clone();
    timer.awaits_view |= unknown.is_some();
    unknown
}

/// What halts a record that repair made, in words that follow "Waiting for".
fn repair_hold(
    situation: Situation<'_>,
    rules: &Rules<'_>,
    record: &Record,
    timer: &mut Timer,
) -> Option<String> {
    record.spec.repair.as_ref()?;
    // Other nodes' changes outdate no plan of this one.
    timer.awaits_view = true;
    if let Err(unknown) = timer.require_current(situation.view.ledgers()) {
        return Some(unknown.to_string());
    }
    if let Some(why) = rules.policies.iter().find_map(|policy| repair_halt(situation, policy, timer)) {
        return Some(format!("the pool to recover, as repair has halted: {why}"));
    }
    rules.policies.iter().find_map(|policy| storm_hold(situation, policy, rules.node?, timer))
}

/// Why the policy's repairs are halted, if too much of its pool is unhealthy. So many nodes rarely fail by
/// themselves, and replacing them would not mend whatever they share.
pub(crate) fn repair_halt(situation: Situation<'_>, policy: &Policy, timer: &mut Timer) -> Option<String> {
    let repair = policy.spec.repair.as_ref()?;
    // Machines that have gone count as unhealthy. Otherwise a pool whose machines are never replaced would look
    // well again each time that one was taken.
    let machines = situation.view.ledger().into_iter().flat_map(|ledger| &ledger.losses.machines);
    let gone =
        machines.filter(|lost| lost.is_missing() && lost.pools.contains(&policy.meta.key.name)).count();
    let (mut size, mut unhealthy) = (gone, gone);
    for node in situation.view.nodes().iter().filter(|node| policy.selector.matches(&node.labels)) {
        if !census::is_joining(node, timer) {
            let matches = |rule: &RepairRule| matching_since(node, &rule.condition, rule.status).is_some();
            size += 1;
            unhealthy += usize::from(node.readiness != Readiness::Ready || repair.rules.iter().any(matches));
        }
    }
    let by_default = (size * MAX_UNHEALTHY_PERCENT).div_ceil(100);
    let allowed = repair.max_unhealthy.as_ref().and_then(|amount| amount.of(size)).unwrap_or(by_default);
    (unhealthy > allowed).then(|| {
        let or_gone = if gone > 0 { format!(" or gone with no replacement ({gone})") } else { String::new() };
        format!(
            "{unhealthy} of the {size} nodes of DisruptionPolicy {} are unhealthy{or_gone}, and it allows {allowed}",
            policy.meta.key
        )
    })
}

impl Disruption<'_> {
    /// Why a voluntary drain must do no more for now, in words that follow "Waiting for".
    pub(crate) fn hold(&self, situation: Situation<'_>, node: &Node, timer: &mut Timer) -> Option<String> {
        if !self.can_wait(situation, node, timer) {
            None
        } else if situation.view.is_partial() {
            Some("a controller, as an agent reads no policy".into())
        } else if let Err(unknown) = timer.require_current(situation.view.policies()) {
            Some(unknown.to_string())
        } else {
            let rules = Rules::of(situation, Some(node));
            let halts: Option<Vec<_>> =
                self.records.iter().map(|record| rules.hold_for(record, timer)).collect();
            halts?.pop().map(|(_, what)| what)
        }
    }
}

/// Whether the rollout that made the record no longer lists its node among those that are to leave.
pub(crate) fn is_withdrawn(view: &DisruptionView, record: &Record) -> bool {
    let Some(origin) = &record.spec.rollout else { return false };
    let Some(version) = origin.version.as_ref().and_then(|text| text.parse::<u64>().ok()) else {
        return false;
    };
    if record.has_ended() || record.status.replaced_at.is_some() {
        return false;
    }
    let Handed { availability, items } = &view.inputs.leavers;
    // A version from a backup may never be reached. A watch that has outlasted the record's creation needs no version.
    let is_caught_up = version > record.meta.version
        || availability.current_as_of > Some(after(record.meta.created, SKEW_MAX));
    match items.get(&Key::parse(&origin.name)) {
        None => availability.unknown.is_none() && (is_caught_up || availability.reach.has_seen(version)),
        Some(leavers) => {
            (is_caught_up || leavers.version >= version) && !leavers.records.contains(&record.meta.key.name)
        }
    }
}
