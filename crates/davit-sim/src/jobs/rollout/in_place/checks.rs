//! A node is rebooted once for each time that it is asked for, and maintenance ends with no trace.

use std::collections::BTreeMap;

use crate::{
    cluster::names::{ORDER_NOTE, RECEIPTS_NOTE, ROLLOUT_NOTE},
    disruption::facts::{awaits_tolerating_pod, has_fence_note},
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, State},
    },
    jobs::rollout::{
        brake::{
            facts::{blames_node, halt_of, stored_halt},
            images::version_of,
        },
        in_place::hosts::is_lost,
    },
    server::{Kind, Object},
};

/// A node's reboot command is run no more often than revisions have asked for it, and once more for each halt that
/// named the node and that a person resumed. A command that did nothing counts, since davit cannot know that. In the
/// end, every node runs the last revision, unless the rollout is rightly blocked.
///
/// `release-is-safe` requires that the node is fenced and drained at each command.
#[derive(Default)]
pub struct NodesRebootOnce {
    /// By node.
    commands: BTreeMap<String, usize>,
    /// By node.
    resumes: BTreeMap<String, usize>,
}

impl Check for NodesRebootOnce {
    fn name(&self) -> &'static str {
        "nodes-reboot-once"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match *observation {
            Observation::RebootCommanded { node } => {
                let count = self.commands.entry(node.to_owned()).or_default();
                *count += 1;
                let asked = state.images.shipped.len() + self.resumes.get(node).copied().unwrap_or(0);
                require!(*count <= asked, "{node} is rebooted {count} times, and {asked} were asked for");
            }
            Observation::Changed { actor: Actor::Other("person"), change } => {
                let ended = change.before.as_deref().and_then(halt_of);
                let Some(halt) = ended.filter(|_| halt_of(&change.object).is_none()) else { return Ok(()) };
                let members = state.settings.in_place.into_iter().flat_map(|setup| setup.members());
                for name in members.filter(|name| blames_node(&halt, name)) {
                    *self.resumes.entry(name).or_default() += 1;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        is_patched(state)
    }
}

/// Succeeds once the maintenance has ended as it should, or is rightly blocked.
pub fn is_patched(state: &State) -> CheckResult {
    let Some(setup) = state.settings.in_place else { return Ok(()) };
    let store = state.store();
    require!(stored_halt(state).is_none(), "the rollout has halted");
    let nodes: Vec<_> = setup.members().filter_map(|name| store.get(Kind::Node, &name)).collect();
    let (lost, nodes): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|node| is_lost(state, &node.key));
    for node in &lost {
        let is_named = |it: &Object| it.status()["message"].to_string().contains(&node.key);
        // A person who cancels its drain has taken the node out of davit's hands.
        require!(
            !has_fence_note(node) || store.all(Kind::Rollout).any(|it| is_named(it)) || is_blocked(state),
            "{} has not come back, and the rollout does not say so",
            node.key
        );
    }
    if is_blocked(state) {
        return Ok(());
    }
    for node in nodes {
        let name = &node.key;
        require!(version_of(state, name) == Some(state.images.wanted()), "{name} is not up to date");
        require!(!has_fence_note(node), "{name} has not been given back");
        // A receipt counts a sentinel's reboots for hours, and is needed while any node is due.
        let needs_receipt = setup.has_sentinels || !lost.is_empty();
        let marks = [ORDER_NOTE, ROLLOUT_NOTE].into_iter().chain((!needs_receipt).then_some(RECEIPTS_NOTE));
        for mark in marks {
            require!(node.annotation(mark).is_none(), "{name} is left with {mark}");
        }
    }
    Ok(())
}

/// `budgets-hold` and `nodes-are-drained` judge whether such a record has cause to wait.
fn is_blocked(state: &State) -> bool {
    state
        .store()
        .all(Kind::Record)
        .filter(|record| record.spec()["cause"] == "Rollout")
        .any(|record| matches!(record.phase(), "Queued" | "Draining") || awaits_tolerating_pod(state, record))
}
