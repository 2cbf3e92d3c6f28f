//! Promise 2: a fence is whole, and davit lifts only what is its own.

use std::collections::BTreeSet;

use crate::{
    cluster::names::{CONDITIONS, EXCLUSION, NTH, POD_CAUSE, ROLLOUT_NOTE},
    disruption::{
        facts::{has_fence_note, has_fence_taint, is_under_way, pin},
        fence::rights::{Rights, SHIELDS},
    },
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, RESTORE, State},
    },
    server::{Kind, Object},
};

/// Taint, cordon and note arrive in one write, unless admission refuses the taint. davit changes only what its
/// [`Rights`] allow, and nothing outside its selector. In the end, each disrupted node is fenced, and no other bears a
/// fence's marks.
#[derive(Default)]
pub struct FenceIsWhole {
    /// UIDs of the nodes whose shield davit was the last to put up.
    shielded: BTreeSet<String>,
    /// UIDs of the nodes that davit has cordoned during their present fence.
    cordoned: BTreeSet<String>,
    /// UIDs of the nodes that any record was ever pinned to.
    pinned: BTreeSet<String>,
}

impl Check for FenceIsWhole {
    fn name(&self) -> &'static str {
        "fence-is-whole"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor, change } = observation else { return Ok(()) };
        let after = &change.object;
        if after.kind == Kind::Node
            && *actor != RESTORE
            && has_shield(after)
            && !change.before.as_deref().is_some_and(has_shield)
        {
            match actor {
                Actor::Davit(_) => self.shielded.insert(after.uid().to_owned()),
                _ => self.shielded.remove(after.uid()),
            };
        }
        match (after.kind, actor, &change.before) {
            (Kind::Record, ..) => self.pinned.extend(pin(after).map(str::to_owned)),
            (Kind::Node, &RESTORE, _) if !has_fence_note(after) => drop(self.cordoned.remove(after.uid())),
            (Kind::Node, &RESTORE, _) => drop(self.cordoned.insert(after.uid().to_owned())),
            (Kind::Node, Actor::Davit(_), Some(before)) => {
                require!(!change.removed, "davit deleted {}", after.key);
                require!(
                    state.settings.selects(before),
                    "davit wrote to {}, outside its selector",
                    after.key
                );
                let rights = Rights {
                    settings: &state.settings,
                    may_fence: self.pinned.contains(after.uid()),
                    owns_shield: self.shielded.contains(after.uid()),
                };
                rights.allow(before, after)?;
                self.is_whole(state, before, after)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        for node in state.store().all(Kind::Node) {
            let name = &node.key;
            if state.store().all(Kind::Record).any(|record| is_under_way(state, record, node)) {
                let settings = &state.settings;
                require!(node.is_cordoned() && has_fence_note(node), "{name} is disrupted and not cordoned");
                require!(
                    has_fence_taint(node) || may_lack_taint(state, node),
                    "{name} is disrupted and not tainted"
                );
                let is_excluded = node.label(EXCLUSION).is_some() || !settings.exclude_from_load_balancers;
                require!(is_excluded, "{name} is disrupted and still in load balancers");
            } else {
                let is_marked = has_fence_taint(node)
                    || has_fence_note(node)
                    || (has_shield(node)
                        && self.shielded.contains(node.uid())
                        && !is_shielded_by_rollout(node))
                    || matches!(node.label(EXCLUSION), Some("davit" | NTH))
                    || CONDITIONS.iter().any(|condition| node.condition(condition).is_some());
                require!(!is_marked, "{name} has no live record and still bears davit's marks");
                let is_told = |pod: &Object| pod.annotation(POD_CAUSE).is_some() && !pod.is_terminating();
                require!(
                    !state.store().pods_on(name).any(|pod| is_told(pod)),
                    "a pod on {name} still bears an old cause"
                );
            }
        }
        Ok(())
    }
}

impl FenceIsWhole {
    fn is_whole(&mut self, state: &State, before: &Object, after: &Object) -> CheckResult {
        let name = &after.key;
        let cordons = after.is_cordoned() && !before.is_cordoned();
        if cordons || (has_fence_taint(after) && !has_fence_taint(before)) {
            let is_tainted = has_fence_taint(after) || may_lack_taint(state, after);
            require!(
                after.is_cordoned() && is_tainted && has_fence_note(after),
                "davit fenced {name} in part"
            );
        }
        if cordons {
            self.cordoned.insert(after.uid().to_owned());
        }
        if before.is_cordoned() && !after.is_cordoned() {
            require!(self.cordoned.contains(after.uid()), "davit lifted someone else's cordon from {name}");
        }
        if has_fence_note(before) && !has_fence_note(after) {
            let keeps_cordon = self.cordoned.remove(after.uid()) && after.is_cordoned();
            require!(
                !keeps_cordon && !has_fence_taint(after),
                "davit forgot its fence on {name} and left part of it up"
            );
        }
        Ok(())
    }
}

/// NTH has no taint for a change of state.
fn may_lack_taint(state: &State, node: &Object) -> bool {
    let is_state_change =
        |record: &Object| pin(record) == Some(node.uid()) && record.spec()["cause"] == "InstanceStopped";
    state.settings.admission_refuses_taint
        || (state.settings.is_nth && state.store().all(Kind::Record).any(|record| is_state_change(record)))
}

fn has_shield(node: &Object) -> bool {
    SHIELDS.iter().any(|key| node.annotation(key).is_some())
}

/// A rollout keeps an autoscaler off its new nodes until it ends, and its own check sees to that.
fn is_shielded_by_rollout(node: &Object) -> bool {
    node.annotation(ROLLOUT_NOTE).is_some_and(|note| note.contains(r#""shielded":true"#))
}
