//! Which of davit's fences start work that could have waited.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{
        facts::{created, grace, skew, unready_for, versions_since},
        names::LEADER_LEASE,
    },
    disruption::facts::{causes_since, has_fence_note, is_voluntary},
    engine::{
        check::{Observation, WINDOW},
        state::{Actor, State},
    },
    scenario::Scenario,
    server::{Kind, Object, time},
};

/// How long a slot may wait for its fence to be sent.
pub const SLOT_FRESH: Duration = Duration::from_secs(15);
/// A drain starts this long before the last moment that leaves its slowest pod its grace.
const START_MARGIN: Duration = Duration::from_secs(10);
/// A node that has been unready for this long is lost already, and needs no slot.
pub const LOST_AFTER: Duration = Duration::from_secs(60);

/// For how long what others did may be news to davit when a fence of its lands.
pub fn news_window(scenario: &Scenario) -> Duration {
    if scenario.is_undisturbed() { Duration::from_secs(1) } else { WINDOW + SLOT_FRESH }
}

/// The node, if davit has just fenced it.
pub fn newly_fenced<'a>(observation: &Observation<'a>) -> Option<&'a Arc<Object>> {
    let Observation::Changed { actor: Actor::Davit(_), change } = *observation else { return None };
    let is_new = has_fence_note(&change.object) && !change.before.as_deref().is_some_and(has_fence_note);
    if change.object.kind == Kind::Node && is_new { Some(&change.object) } else { None }
}

/// The node that davit has just fenced, unless an agent did so that has found no Lease. Such an agent drains as if
/// there were no policies.
pub fn fenced_under_policies<'a>(state: &State, observation: &Observation<'a>) -> Option<&'a Arc<Object>> {
    let Observation::Changed { actor: Actor::Davit(process), .. } = *observation else { return None };
    let lease = state.store().get(Kind::Lease, LEADER_LEASE);
    let stands_alone = state.processes[process].agent_host.is_some()
        && lease.is_none_or(|it| created(it) + WINDOW > state.now());
    if stands_alone { None } else { newly_fenced(observation) }
}

/// Whether the node's new fence begins a drain that nothing has pressed from `since`.
pub fn starts_voluntary_drain(state: &State, node: &Object, since: Timestamp) -> bool {
    let store = state.store();
    let has_started = |record: &Object| {
        let mut versions = store.changes_after(0).iter().map(|change| &change.object);
        versions.any(|it| matches!(it.phase(), "Draining" | "Drained") && it.uid() == record.uid())
    };
    let mut earlier = versions_since(state, node, since).filter(|it| it.revision < node.revision);
    !earlier.any(|version| has_fence_note(version))
        && can_wait(state, node, since)
        && causes_since(state, node, since).iter().all(|record| !has_started(record))
}

/// Whether each record that drained the node from `since` was voluntary, with no deadline pressing.
pub fn can_wait(state: &State, node: &Object, since: Timestamp) -> bool {
    let causes = causes_since(state, node, since);
    causes.iter().all(|record| is_voluntary(state, record) && !is_pressed(state, record, node, since))
}

/// Whether the node was so far gone, at some moment from `since`, that its drain could take nothing more.
pub fn is_exempt(state: &State, node: &Object, since: Timestamp) -> bool {
    let is_repair =
        causes_since(state, node, since).iter().any(|record| record.spec()["cause"] == "Unhealthy");
    let is_lost = |length| is_repair || length + skew(state) + Duration::from_secs(1) >= LOST_AFTER;
    unready_for(state, node, since).is_some_and(is_lost)
}

/// Whether the latest start of the record's drain may have come.
fn is_pressed(state: &State, record: &Object, node: &Object, since: Timestamp) -> bool {
    let Some(deadline) = time(&record.spec()["deadline"]) else { return false };
    let pods = state.store().held_since(Kind::Pod, since).filter(|pod| pod.node_name() == node.key);
    let lead = pods.map(|pod| grace(pod)).max().unwrap_or_default() + START_MARGIN;
    let halfway = created(record) + created(record).duration_until(deadline) / 2;
    state.now() + skew(state) * 2 >= halfway.min(deadline - lead)
}
