//! Promise 7: a machine is released only when it is drained. And a hook is not left to run out, nor a NodeClaim
//! deleted without a cause.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::{
        facts::{is_drainable, tolerates_fence},
        names::{FENCE_NOTE, MACHINE_HOOK},
    },
    disruption::{
        budget::voluntary::newly_fenced,
        facts::{drains, has_fence_note, is_written_off, pin},
    },
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    server::{Kind, Object, list, text, time},
};

/// A machine is replaced or rebooted, or its hook completed, only when its node is fenced and empty. A hook does not
/// run out without faults, and a NodeClaim is deleted only for an interruption.
///
/// It excuses these:
///
/// - A pod that tolerates the fence and was bound after it, or unseen in the 2 s before it. No drain can keep that off.
/// - Any other pod that was bound past the fence within the window.
/// - A fence that a second leader has lifted within the window, because it had yet to see the record.
/// - A Node that was deleted while it was drained, as `deleted_while_drained` explains.
#[derive(Default)]
pub struct ReleaseIsSafe {
    /// By UID, when each pod was bound past a fence.
    late: BTreeMap<String, Timestamp>,
    /// By UID, when each pod that tolerates a fence was bound.
    tolerating: BTreeMap<String, Timestamp>,
}

impl ReleaseIsSafe {
    /// A binding's time is in whole seconds, so nobody can tell one from just before a fence from one just after it.
    fn note_doubtful_bindings(&mut self, state: &State, node: &Object) {
        let note: Value = node.annotation(FENCE_NOTE).and_then(|it| it.parse().ok()).unwrap_or_default();
        let doubtful_from = time(&note["since"]).map(|since| since - Duration::from_secs(2));
        for pod in state.store().pods_on(&node.key) {
            let is_resident = list(&note["residents"]).iter().any(|uid| uid == pod.uid());
            let bound =
                self.tolerating.get(pod.uid()).filter(|at| doubtful_from.is_some_and(|from| from <= **at));
            if !is_resident && let Some(at) = bound {
                self.late.insert(pod.uid().to_owned(), *at);
            }
        }
    }
}

impl Check for ReleaseIsSafe {
    fn name(&self) -> &'static str {
        "release-is-safe"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        if let Some(node) = newly_fenced(observation) {
            self.note_doubtful_bindings(state, node);
        }
        match observation {
            Observation::MachineReleased { instance } => is_drained(state, instance, &self.late),
            Observation::RebootCommanded { node } => {
                let node = state.store().get(Kind::Node, node);
                node.map_or(Ok(()), |node| is_drained(state, text(&node.spec()["providerID"]), &self.late))
            }
            Observation::Changed { change, .. } if change.object.kind == Kind::Pod => {
                let pod = &change.object;
                let is_binding = change.before.as_ref().is_none_or(|before| before.node_name().is_empty());
                if is_binding
                    && state.store().get(Kind::Node, pod.node_name()).is_some_and(|node| has_fence_note(node))
                {
                    self.late.insert(pod.uid().to_owned(), state.now());
                }
                if is_binding && tolerates_fence(pod) {
                    self.tolerating.insert(pod.uid().to_owned(), state.now());
                }
                Ok(())
            }
            Observation::HookTimedOut { instance } => {
                // A successor may need a Lease's length before it can send the beat that is due.
                let was_calm = state.faults_end_at + state.cloud.fleet.hook_timeout + Duration::from_secs(15)
                    < state.now();
                let is_ours = node_of(state, instance).is_some_and(|node| state.settings.selects(node));
                require!(
                    !was_calm || !is_ours || state.settings.has_small_iam_policy,
                    "the hook of {instance} ran out for want of a heartbeat"
                );
                Ok(())
            }
            Observation::Changed { actor: Actor::Davit(_), change }
                if change.object.kind == Kind::NodeClaim =>
            {
                has_cause(state, &change.object)
            }
            Observation::Changed { actor: Actor::Davit(_), change }
                if change.object.kind == Kind::Machine =>
            {
                let machine = &change.object;
                let was_hooked =
                    change.before.as_ref().is_some_and(|before| before.annotation(MACHINE_HOOK).is_some());
                let instance = text(&machine.spec()["providerID"]);
                let is_released = was_hooked
                    && machine.annotation(MACHINE_HOOK).is_none()
                    && node_of(state, instance).is_some();
                if is_released { is_drained(state, instance, &self.late) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}

fn node_of<'a>(state: &'a State, instance: &str) -> Option<&'a Object> {
    state
        .store()
        .all(Kind::Node)
        .map(|node| &**node)
        .find(|node| text(&node.spec()["providerID"]).ends_with(instance))
}

fn is_drained(state: &State, instance: &str, late: &BTreeMap<String, Timestamp>) -> CheckResult {
    let Some(node) = node_of(state, instance).or_else(|| deleted_while_drained(state, instance)) else {
        return Err(format!("davit released {instance}, which has no Node"));
    };
    // A second leader lifts a fence whose record it has yet to see, until it does.
    let has_rival = !state.settings.leader_elect && state.settings.replicas > 1;
    let mut lately = state.store().held_since(Kind::Node, state.now() - WINDOW);
    let is_fenced =
        has_fence_note(node) || (has_rival && lately.any(|it| it.key == node.key && has_fence_note(it)));
    require!(is_fenced, "davit released {}, which is not fenced", node.key);
    // A pod that was bound past the fence just now may be news to davit.
    let is_known = |pod: &Object| late.get(pod.uid()).is_none_or(|bound| *bound + WINDOW < state.now());
    // No drain can keep off a pod that tolerates the fence.
    let has_come_back = |pod: &Object| tolerates_fence(pod) && late.contains_key(pod.uid());
    let mut pods = state.store().pods_on(&node.key).filter(|pod| {
        is_drainable(pod) && !has_come_back(pod) && is_known(pod) && !is_written_off(state, node, pod)
    });
    pods.next().map_or(Ok(()), |pod| Err(format!("davit released {} with {} still on it", node.key, pod.key)))
}

fn has_cause(state: &State, claim: &Object) -> CheckResult {
    let (store, since) = (state.store(), state.now() - WINDOW);
    require!(state.settings.deletes_claims, "davit deleted NodeClaim {} unasked", claim.key);
    let nodes: Vec<_> = store
        .held_since(Kind::Node, since)
        .filter(|node| node.spec()["providerID"] == claim.status()["providerID"])
        .collect();
    let mut records =
        store.held_since(Kind::Record, since).filter(|record| record.spec()["cause"] != "Manual");
    require!(
        records.any(|record| nodes.iter().any(|node| drains(state, record, node))),
        "davit deleted NodeClaim {} with no interruption at hand",
        claim.key
    );
    Ok(())
}

/// The instance's Node, if that was deleted within the window, fenced to the last, and its record says that it was drained.
///
/// davit may see the pods of a deleted Node collected before it sees the Node go. Nothing then tells it from a node
/// that it has emptied itself.
fn deleted_while_drained<'a>(state: &'a State, instance: &str) -> Option<&'a Object> {
    let recent = state.store().changes_after(0).iter().rev().take_while(|it| it.at >= state.now() - WINDOW);
    let mut deleted = recent.filter(|it| it.removed && it.object.kind == Kind::Node).map(|it| &*it.object);
    let was_drained = |node: &Object| {
        let mut records = state.store().held_since(Kind::Record, state.now() - WINDOW);
        records.any(|record| pin(record) == Some(node.uid()) && record.phase() == "Drained")
    };
    deleted.find(|node| {
        text(&node.spec()["providerID"]).ends_with(instance) && has_fence_note(node) && was_drained(node)
    })
}
