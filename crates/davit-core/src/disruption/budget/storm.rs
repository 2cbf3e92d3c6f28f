//! How repair starts again after it has halted: first a cool-down, and then one node at a time.
//!
//! Nodes come back from a shared fault unevenly, so the last ones look broken just as the halt ends. Each node's turn
//! is stored in the policy's status before it is used, which keeps the pace across a restart and with two leaders.

use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::Node,
    disruption::{
        Situation,
        policy::{Policy, Repair, StormStatus},
        record::{Record, matching_since},
    },
    kernel::{
        Span, Subject, Timer,
        time::{after, is_future, seconds, whole_seconds},
    },
};

/// The default of `repair.stormCooldown`. A kubelet that cannot post its status otherwise does so within this time.
/// With less, nodes that were about to recover are repaired. With more, those that are dead wait for longer.
const COOLDOWN: SignedDuration = seconds(300);
/// The default of `repair.stormInterval`. It gives a repair that makes things worse the time to halt repair again.
const INTERVAL: SignedDuration = seconds(60);
/// The reason of the condition RepairHalted during a storm.
pub(super) const HALTED: &str = "TooManyUnhealthy";

fn cooldown(repair: &Repair) -> SignedDuration {
    repair.storm_cooldown.as_ref().and_then(Span::get).unwrap_or(COOLDOWN)
}

fn interval(repair: &Repair) -> SignedDuration {
    repair.storm_interval.as_ref().and_then(Span::get).unwrap_or(INTERVAL)
}

/// The storm that the policy's status tells of, for a policy that is not halted now.
fn stored(situation: Situation<'_>, policy: &Policy) -> Option<StormStatus> {
    let repair = policy.spec.repair.as_ref()?;
    if !situation.jobs.repairs_nodes || (cooldown(repair).is_zero() && interval(repair).is_zero()) {
        return None;
    }
    let was_halted = policy.status.conditions.iter().flatten().any(|it| it.reason == HALTED);
    let fresh = StormStatus { ended_at: whole_seconds(situation.now), ..StormStatus::default() };
    // A time from the future comes from a backup, and a wait that counted from it might never end.
    let is_sound =
        |storm: &StormStatus| !is_future(storm.last_turn_at.unwrap_or(storm.ended_at), situation.now);
    match &policy.status.storm {
        Some(storm) if !was_halted && is_sound(storm) => Some(storm.clone()),
        storm => (was_halted || storm.is_some()).then_some(fresh),
    }
}

/// What the node's repair waits for after a storm, in words that follow "Waiting for".
pub(crate) fn storm_hold(
    situation: Situation<'_>,
    policy: &Policy,
    node: &Node,
    timer: &mut Timer,
) -> Option<String> {
    let (storm, repair) = (stored(situation, policy)?, policy.spec.repair.as_ref()?);
    let (name, cool_at) = (&policy.meta.key, after(storm.ended_at, cooldown(repair)));
    if storm.turns.contains(&node.name()) {
        None
    } else if timer.set(cool_at).is_pending() {
        Some(format!("DisruptionPolicy {name} to cool down after a storm, until {cool_at}"))
    } else {
        Some(format!(
            "its turn, as DisruptionPolicy {name} starts one repair every {:#} after a storm",
            interval(repair)
        ))
    }
}

/// The next `status.storm` of a policy that is not halted. It is `None` once no node waits for a turn.
pub(super) fn review(situation: Situation<'_>, policy: &Policy, timer: &mut Timer) -> Option<StormStatus> {
    let Some(repair) = &policy.spec.repair else {
        // A mistake in the spec must not cut the cool-down short.
        return policy.error.as_ref().and(policy.status.storm.clone());
    };
    let mut storm = stored(situation, policy)?;
    let pool = situation.view.nodes().iter().filter(|node| policy.selector.matches(&node.labels));
    let unhealthy: Vec<_> =
        pool.filter_map(|node| Some((due_at(situation, repair, node)?, node.name()))).collect();
    storm.turns.retain(|name| unhealthy.iter().any(|(_, other)| other == name));
    let next_turn_at = match storm.last_turn_at {
        Some(time) => after(time, interval(repair)),
        None => after(storm.ended_at, cooldown(repair)),
    };
    if timer.set(next_turn_at).is_pending() {
        return Some(storm);
    }
    if interval(repair).is_zero() {
        return None;
    }
    let (due_at, name) = unhealthy.into_iter().filter(|(_, name)| !storm.turns.contains(name)).min()?;
    // Nodes that failed together come due together, so none takes its turn ahead of time.
    if timer.set(due_at).is_due() {
        storm.turns.push(name);
        storm.last_turn_at = Some(whole_seconds(situation.now));
    }
    Some(storm)
}

/// The reason and the message of the condition RepairHalted, while it is False after a storm.
pub(super) fn describe(
    situation: Situation<'_>,
    repair: &Repair,
    storm: &StormStatus,
) -> (&'static str, String) {
    let cool_at = after(storm.ended_at, cooldown(repair));
    if situation.now < cool_at && storm.last_turn_at.is_none() {
        ("CoolingDown", format!("A storm has ended, and no repair starts before {cool_at}."))
    } else {
        ("Resuming", format!("A storm has ended, and one repair starts every {:#}.", interval(repair)))
    }
}

/// When the node's repair was or will be due, if it is being repaired or matches a rule.
fn due_at(situation: Situation<'_>, repair: &Repair, node: &Node) -> Option<Timestamp> {
    let is_live = |record: &&Record| record.spec.repair.is_some() && !record.has_ended();
    let records = situation.view.records_of(&Subject::Node(node.name())).filter(is_live);
    let by_rules = repair.rules.iter().filter_map(|rule| {
        let since = matching_since(node, &rule.condition, rule.status)?;
        Some(after(
            since.filter(|time| !is_future(*time, situation.now)).unwrap_or_default(),
            rule.after.get()?,
        ))
    });
    records.map(|record| record.meta.created.min(situation.now)).chain(by_rules).min()
}
