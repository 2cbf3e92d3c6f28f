//! Promise 4: no voluntary disruption starts that would exceed a budget, even with two leaders.
//!
//! It goes by fences and records, and never reads the ledger to decide what was allowed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::facts::{
    causes_since, created, drains, grace, has_ended, has_note, is_voluntary, pinned_node, skew,
};
use super::{Check, Happening, Verdict, WINDOW, require};
use crate::names::{AUTOSCALER_TAINT, ZONE};
use crate::scenario::Scenario;
use crate::server::{Kind, Object, list, text, time};
use crate::state::{Actor, State};

/// How long a slot may wait for its fence to be sent.
const SLOT_FRESH: Duration = Duration::from_secs(15);
/// A drain starts this long before the last moment that leaves its slowest pod its grace.
const START_MARGIN: Duration = Duration::from_secs(10);

pub struct BudgetsHold {
    /// What others did may be news to davit for this long. What davit admitted never is.
    window: Duration,
    /// UIDs of the records whose drain has begun.
    started: BTreeSet<String>,
    /// By node, the UIDs of the records that needed a slot to fence it.
    admitted: BTreeMap<String, BTreeSet<String>>,
    most_nodes: usize,
}

impl BudgetsHold {
    pub fn new(scenario: &Scenario) -> Self {
        let window = if scenario.is_undisturbed() { Duration::from_secs(1) } else { WINDOW + SLOT_FRESH };
        Self { window, started: BTreeSet::new(), admitted: BTreeMap::new(), most_nodes: 0 }
    }

    fn fenced(&mut self, state: &State, node: &Object) -> Verdict {
        let (store, since) = (state.store(), state.now() - self.window - skew(state) * 2);
        let causes = causes_since(state, node, since);
        let before: Vec<_> = store
            .held_since(Kind::Node, since)
            .filter(|it| it.uid() == node.uid() && it.revision < node.revision)
            .collect();
        // A fence that lands after its record was undone was sent within the budget, and is lifted at once.
        let needed_slot = store.all(Kind::Record).any(|record| drains(state, record, node))
            && before.iter().all(|version| version.is("Ready") && !has_note(version))
            && causes.iter().all(|record| {
                is_limited(state, record)
                    && !self.started.contains(record.uid())
                    && !is_pressed(state, record, node, since)
            });
        let uids: BTreeSet<_> = causes.iter().map(|record| record.uid().to_owned()).collect();
        if !needed_slot {
            return Ok(());
        }
        let mut policies = store.held_since(Kind::Policy, since).peekable();
        let was_paused = policies.peek().is_some() && policies.all(|policy| policy.spec()["paused"] == true);
        require!(!was_paused, "davit fenced {} while voluntary work was paused", node.key);

        let counts_cordons = before.iter().all(|version| !version.is_cordoned());
        let was_down = |other: &Object| {
            let mut versions = store.held_since(Kind::Node, since).filter(|it| it.uid() == other.uid());
            created(other) < since && versions.all(|version| is_down(version, counts_cordons))
        };
        let down: Vec<_> =
            others(state, node).filter(|other| was_down(other) || self.holds_slot(state, other)).collect();
        let names: Vec<_> = down.iter().map(|other| &other.key).collect();
        require!(
            has_room(state, node, &down, self.most_nodes),
            "davit fenced {} past its budget, with {names:?} down",
            node.key
        );
        self.admitted.insert(node.uid().to_owned(), uids);
        Ok(())
    }

    fn holds_slot(&self, state: &State, node: &Object) -> bool {
        let live = state.store().all(Kind::Record).filter(|record| drains(state, record, node));
        let live: BTreeSet<_> = live.map(|record| record.uid().to_owned()).collect();
        has_note(node) && self.admitted.get(node.uid()).is_some_and(|records| records.is_subset(&live))
    }
}

fn has_room(state: &State, node: &Object, down: &[&Arc<Object>], pool_size: usize) -> bool {
    let Some(policy) = &state.settings.policy else { return down.len() < pool_size.div_ceil(10) };
    down.len() < policy.nodes
        && !(policy.one_per_zone && down.iter().any(|it| it.label(ZONE) == node.label(ZONE)))
}

fn others<'a>(state: &'a State, node: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    state.store().all(Kind::Node).filter(|other| other.uid() != node.uid() && state.settings.selects(other))
}

fn is_down(node: &Object, counts_cordons: bool) -> bool {
    has_note(node)
        || !node.is("Ready")
        || (counts_cordons && node.is_cordoned())
        || node.taints().iter().any(|taint| taint["key"] == AUTOSCALER_TAINT)
}

fn is_limited(state: &State, record: &Object) -> bool {
    is_voluntary(state, record) && (state.settings.policy.is_some() || record.spec()["cause"] != "Manual")
}

/// Whether the record's last safe moment may have come.
fn is_pressed(state: &State, record: &Object, node: &Object, since: Timestamp) -> bool {
    let Some(deadline) = time(&record.spec()["deadline"]) else { return false };
    let pods = state.store().held_since(Kind::Pod, since).filter(|pod| pod.node_name() == node.key);
    let lead = pods.map(|pod| grace(pod)).max().unwrap_or_default() + START_MARGIN;
    let halfway = created(record) + created(record).duration_until(deadline) / 2;
    state.now() + skew(state) * 2 >= halfway.min(deadline - lead)
}

impl Check for BudgetsHold {
    fn name(&self) -> &'static str {
        "budgets-hold"
    }

    fn observe(&mut self, state: &State, happening: &Happening) -> Verdict {
        let Happening::Changed { actor, change } = happening else { return Ok(()) };
        let object = &change.object;
        match object.kind {
            Kind::Record if matches!(object.phase(), "Draining" | "Drained") => {
                self.started.insert(object.uid().to_owned());
            }
            Kind::Node if change.before.is_none() => {
                self.most_nodes = self.most_nodes.max(others(state, object).count() + 1);
            }
            Kind::Node
                if matches!(actor, Actor::Davit(_))
                    && has_note(object)
                    && !change.before.as_deref().is_some_and(has_note) =>
            {
                return self.fenced(state, object);
            }
            _ => {}
        }
        Ok(())
    }

    /// Nothing waits that could go, no slot outlives its record, and the policy names every holder.
    fn at_rest(&self, state: &State) -> Verdict {
        let store = state.store();
        for record in store.all(Kind::Record).filter(|record| record.phase() == "Queued") {
            let Some(node) = pinned_node(state, record) else { continue };
            let is_waiting =
                |other: &Object| store.all(Kind::Record).any(|record| drains(state, record, other));
            let down: Vec<_> = others(state, node)
                .filter(|other| is_down(other, !(node.is_cordoned() && is_waiting(other))))
                .collect();
            let must_wait = is_limited(state, record)
                && node.is("Ready")
                && !has_room(state, node, &down, others(state, node).count() + 1);
            require!(must_wait, "{} is Queued, and its budget has room", record.key);
            let is_overdue = time(&record.spec()["deadline"]).is_some_and(|deadline| {
                record.metadata()["generation"] == 1
                    && created(record) + Duration::from_secs(1) < deadline
                    && deadline < state.now()
            });
            require!(!is_overdue, "{} is Queued past its deadline", record.key);
        }
        for ledger in store.all(Kind::ConfigMap) {
            for slot in list(&text(&ledger.value["data"]["slots"]).parse::<Value>().unwrap_or_default()) {
                let is_live = store
                    .all(Kind::Record)
                    .any(|record| slot["record"] == record.uid() && !has_ended(record));
                require!(
                    is_live || !slot["endedAt"].is_null(),
                    "the slot of {} has outlived its record",
                    slot["node"]
                );
            }
        }
        for policy in store.all(Kind::Policy) {
            let down =
                store.all(Kind::Node).filter(|node| state.settings.selects(node) && is_down(node, true));
            let named = list(&policy.status()["holders"]).iter().map(|holder| text(&holder["node"]));
            require!(
                down.map(|node| node.key.as_str()).eq(named),
                "the policy's status does not name the holders"
            );
        }
        Ok(())
    }
}
