//! A record ends when its disruption has, and not before.

use std::{sync::Arc, time::Duration};

use crate::{
    cluster::facts::{created, unready_for, versions_since},
    disruption::facts::{has_ended, pin, pinned_node},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::{guard::facts::is_eviction, rollout::in_place::facts::is_maintained},
    server::{Kind, Object, text, time},
};

/// A record ends only when it is cancelled or given back, when its machine has gone, come back or been rebooted for it,
/// or when the node that it repairs has recovered. In the end, each is in the right phase.
///
/// It excuses a flap of Ready that is taken for a restart, if davit was down from the notice until then and so has no
/// boot ID to compare.
#[derive(Default)]
pub struct RecordsTellTheTruth;

impl Check for RecordsTellTheTruth {
    fn name(&self) -> &'static str {
        "records-tell-the-truth"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor: Actor::Davit(_), change } = observation else { return Ok(()) };
        let (record, name) = (&change.object, &change.object.key);
        let (Kind::Record, Some(before)) = (record.kind, &change.before) else {
            return Ok(());
        };
        // `evictions-are-guarded` judges those.
        if is_eviction(record) {
            return Ok(());
        }
        // A rollout withdraws a record by deleting it, but must not open a node whose machine is terminating.
        // Any other record is kept for a day, and no run is that long.
        let is_withdrawn = record.spec()["rollout"].is_object() && record.status()["replacedAt"].is_null();
        require!(!change.removed || is_withdrawn, "davit collected {name} too soon");
        require!(pin(before).is_none() || pin(before) == pin(record), "{name} moved to another node");
        require!(!has_ended(before) || before.phase() == record.phase(), "{name} came back to life");
        match record.phase() {
            _ if has_ended(before) => {}
            "Cancelled" => {
                require!(record.spec()["cancelled"] == true, "{name} is Cancelled, and nobody cancelled it");
            }
            "Finished" => {
                require!(
                    is_over(state, record)
                        || is_given_back(state, record)
                        || looks_restarted(state, before)
                        || has_recovered(state, record)
                        || pinned_node(state, record).is_some_and(|node| is_maintained(state, record, node)),
                    "{name} is Finished, and its machine has neither gone nor come back"
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        for record in state.store().all(Kind::Record).filter(|record| !has_ended(record)) {
            let (name, phase, node) = (&record.key, record.phase(), meant_node(state, record));
            if node.map_or(names_unselected_node(state, record), |node| !state.settings.selects(node)) {
                continue;
            }
            require!(record.spec()["cancelled"] != true, "{name} is cancelled and still {phase:?}");
            if pin(record).is_none() {
                let awaits_node = node.is_none() && record.node_name().is_empty();
                require!(awaits_node, "{name} is not pinned to a node");
                continue;
            }
            let is_advice = record.spec()["cause"] == "Rebalance";
            // Advice that comes to be recorded after a restart cannot be told from fresh advice.
            let must_end = if is_advice { node.is_none() } else { is_over(state, record) };
            require!(!must_end, "{name} is {phase:?}, though its machine has gone or come back");
            let phases: &[_] = if is_advice && !state.settings.drain_on_rebalance {
                &["Noted"]
            } else {
                &["Queued", "Draining", "Drained"]
            };
            require!(phases.contains(&phase), "{name} is {phase:?}");
        }
        Ok(())
    }
}

fn meant_node<'a>(state: &'a State, record: &Object) -> Option<&'a Object> {
    if pin(record).is_some() {
        return pinned_node(state, record).map(|node| &**node);
    }
    let mut nodes = state.store().all(Kind::Node).map(|node| &**node);
    // Times are in whole seconds, so within one second nobody can say which came first.
    nodes.find(|node| {
        (node.key == record.node_name() && created(node) < created(record))
            || node.spec()["providerID"] == record.spec()["providerID"]
    })
}

fn names_unselected_node(state: &State, record: &Object) -> bool {
    state.store().get(Kind::Node, record.node_name()).is_some_and(|node| !state.settings.selects(node))
}

fn is_given_back(state: &State, record: &Object) -> bool {
    state.settings.policy.as_ref().is_some_and(|policy| policy.then == "GiveBack")
        && record.spec()["cause"] == "Manual"
        && record.status()["drainedAt"].is_string()
}

/// With no earlier boot ID to compare, a node that became Ready well after its machine was due to go looks like a restart.
fn looks_restarted(state: &State, record: &Object) -> bool {
    let due_at = time(&record.spec()["deadline"]).or(time(&record.spec()["notice"]["time"]));
    let unready_since = |node, due_at| unready_for(state, node, due_at + Duration::from_secs(30)).is_some();
    record.status()["bootID"].is_null()
        && meant_node(state, record)
            .zip(due_at)
            .is_some_and(|(node, due_at)| node.is("Ready") && unready_since(node, due_at))
}

fn is_over(state: &State, record: &Object) -> bool {
    let Some(node) = meant_node(state, record) else { return true };
    let restart = state.cloud.restarts.get(text(&node.spec()["providerID"]));
    let issued = time(&record.spec()["notice"]["time"]);
    issued.zip(restart).is_some_and(|(issued, restart)| issued < *restart)
}

/// A repair ends when its node is Ready again. What the node was before the record does not count.
fn has_recovered(state: &State, record: &Object) -> bool {
    let since = created(record).max(state.now() - WINDOW);
    let was_ready = |node: &Arc<Object>| versions_since(state, node, since).any(|it| it.is("Ready"));
    record.spec()["repair"].is_object() && pinned_node(state, record).is_some_and(was_ready)
}
