//! Readings of other tools' evictions that several checks share.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    cluster::{
        facts::{skew, stops_serving, versions_since},
        names::OWN_APP,
    },
    disruption::facts::{causes_since, has_fence_note, pin},
    engine::{
        check::{Observation, WINDOW},
        state::{Actor, State},
    },
    server::{Call, Kind, Object, Verb, list, time},
};

/// The author of an eviction that the guard has let through as it should be.
pub const GUARDED: Actor = Actor::Other("evictor");
/// The author of one that passed with no answer, or with a warning that davit did not protect it.
pub const UNGUARDED: Actor = Actor::Other("unguarded-evictor");

/// The policy's `evictions.maxHold`, two thirds of which are for the node's turn.
pub const HOLD_MAX: Duration = Duration::from_secs(180);
/// The policy's `evictions.undoAfter`.
pub const UNDO_AFTER: Duration = Duration::from_secs(40);

/// Whether the record is of another tool's evictions.
pub fn is_eviction(record: &Object) -> bool {
    record.kind == Kind::Record && record.spec()["cause"] == "Eviction"
}

/// Whether the write only stores what a replica was asked.
pub fn stores_asks(call: &Call) -> bool {
    let spec = &call.body["spec"];
    let is_alone = spec.as_object().is_some_and(|fields| fields.len() == 1);
    let is_new = call.verb == Verb::Create && spec["cause"] == "Eviction";
    call.kind == Kind::Record && spec["eviction"].is_object() && (is_new || is_alone)
}

/// Every version of the node's eviction records that was current within the last [`WINDOW`].
pub fn recent_records<'a>(state: &'a State, node: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    let records = state.store().held_since(Kind::Record, state.now() - WINDOW);
    records.filter(|record| is_eviction(record) && pin(record) == Some(node.uid()))
}

/// The node of a pod that the guard had to protect: one that is known to be Ready and is not davit's, on a selected node that is Ready and
/// that davit itself has no work on.
pub fn guarded_node<'a>(state: &'a State, pod: &Object) -> Option<&'a Arc<Object>> {
    let (node, since) = (state.store().get(Kind::Node, pod.node_name())?, state.now() - WINDOW);
    // A pod that has only just become Ready may not be so in the replica's view. Its time is in whole seconds.
    let lag = if state.faults_end_at > since { WINDOW } else { Duration::from_secs(2) };
    let is_known =
        |ready: &Value| time(&ready["lastTransitionTime"]).is_some_and(|at| at + lag < state.now());
    let is_guarded = pod.condition("Ready").is_some_and(is_known)
        && pod.label("app") != Some(OWN_APP)
        && state.settings.selects(node)
        && versions_since(state, node, since).all(|it| it.is("Ready") && !has_fence_note(it))
        && causes_since(state, node, since).is_empty();
    is_guarded.then_some(node)
}

/// The node, if the guard has just let a pod go that served there.
pub fn guarded_loss<'a>(state: &'a State, observation: &Observation) -> Option<&'a Arc<Object>> {
    let Observation::Changed { actor: GUARDED, change } = *observation else { return None };
    guarded_node(state, &change.object).filter(|_| change.object.kind == Kind::Pod && stops_serving(change))
}

/// The node, if it has just been given its turn. Its first eviction may come before its record says so.
pub fn newly_admitted<'a>(state: &'a State, observation: &Observation) -> Option<&'a Arc<Object>> {
    let is_draining = |record: &Object| record.phase() == "Draining";
    let node = match *observation {
        Observation::Changed { actor: Actor::Davit(_), change } if is_eviction(&change.object) => {
            let is_new = is_draining(&change.object) && !change.before.as_deref().is_some_and(is_draining);
            let node = state.store().all(Kind::Node).find(|node| pin(&change.object) == Some(node.uid()));
            node.filter(|_| is_new && change.object.status()["exemption"].is_null())?
        }
        _ => guarded_loss(state, observation)
            .filter(|node| !recent_records(state, node).any(|record| is_draining(record)))?,
    };
    let turn_ends = |held: &Value| time(held).map(|since| since + HOLD_MAX * 2 / 3);
    let has_no_time = |record: &Arc<Object>| {
        let mut pods = list(&record.spec()["eviction"]["pods"]).iter();
        pods.any(|pod| turn_ends(&pod["since"]).is_some_and(|end| end <= state.now() + skew(state) * 2))
    };
    // `evictions-are-guarded` judges whether it was right to fail open, which leaves the node under way.
    let has_failed_open = state.unguarded_at.get(&node.key).is_some_and(|at| *at + WINDOW > state.now());
    (!has_failed_open && !recent_records(state, node).any(has_no_time)).then_some(node)
}

/// Whether the node has its turn under a budget, and its caller is known to be still at work. With no budget, it may
/// overtake a drain whose fence is on the way.
pub fn is_being_evicted(state: &State, node: &Object) -> bool {
    let is_recent = |at| state.now() + skew(state) * 2 < at + UNDO_AFTER / 2;
    let is_at_work = |record: &Arc<Object>| {
        is_eviction(record)
            && pin(record) == Some(node.uid())
            && record.phase() == "Draining"
            && record.status()["exemption"].is_null()
            && time(&record.spec()["eviction"]["askedAt"]).is_some_and(is_recent)
            && list(&record.spec()["eviction"]["pods"]).iter().any(|held| {
                state.store().pods_on(&node.key).any(|pod| held["uid"] == pod.uid() && !pod.is_terminating())
            })
    };
    state.settings.policy.is_some() && state.store().all(Kind::Record).any(is_at_work)
}
