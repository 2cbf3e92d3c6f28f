//! Promise 4: no voluntary disruption starts that would exceed a budget, even with two leaders.
//!
//! It goes by fences and records, and never reads the ledger to decide what was allowed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::{
        facts::{created, is_autoscalers, is_drainable, skew, tolerates_fence, unready_for, versions_since},
        names::ZONE,
    },
    disruption::{
        budget::{
            losses::{names_a_loss, names_a_repair_halt, perhaps_owed, surely_owed},
            voluntary::{
                LOST_AFTER, can_wait, fenced_under_policies, is_exempt, news_window, starts_voluntary_drain,
            },
        },
        facts::{causes_since, drains, has_ended, has_fence_note, is_voluntary, pinned_node},
        room::checks::lacks_room,
    },
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, RESTORE, State},
    },
    jobs::guard::facts::{is_being_evicted, newly_admitted, recent_records},
    scenario::Scenario,
    server::{Kind, Object, Verb, list, text, time},
};

/// No voluntary fence goes up in a pause or past a budget, which counts the machines that have gone and are still owed.
/// That includes a late fence for a record that was undone. No pod is evicted from a node that has recovered and has no
/// slot. Nor does another tool get its turn on a node past a pause or a budget, and that node then counts.
///
/// What others did, and a manual drain under no policy, may be news to davit for the [`news_window`]. A slot that davit
/// gave never is. Work that an agent starts where there is no Lease is excused, since that agent reads no policy.
pub struct BudgetsHold {
    /// What others did may be news to davit for this long. A slot that davit gave never is.
    window: Duration,
    /// By the node's UID, the drains that needed a slot.
    slots: BTreeMap<String, Slot>,
    /// UIDs of the nodes that were fenced for being lost, and that the budget has had no room for since.
    exempted: BTreeSet<String>,
    /// Those of them that the budget had room for when they were fenced, and so may have a slot.
    had_room: BTreeSet<String>,
    most_nodes: usize,
}

/// The UIDs of a drain's records, and of the pods that it had to move.
struct Slot {
    records: BTreeSet<String>,
    pods: BTreeSet<String>,
    /// No budget binds it, so it may overtake a drain whose fence is on the way.
    is_only_paced: bool,
}

impl BudgetsHold {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        let (slots, exempted, had_room) = Default::default();
        Self { window: news_window(scenario), slots, exempted, had_room, most_nodes: 0 }
    }

    fn since(&self, state: &State) -> Timestamp {
        state.now() - self.window - skew(state) * 2
    }

    fn fenced(&mut self, state: &State, node: &Object) -> CheckResult {
        let since = self.since(state);
        if !starts_voluntary_drain(state, node, since) {
            return Ok(());
        }
        if is_exempt(state, node, since) {
            self.exempted.insert(node.uid().to_owned());
            self.had_room.remove(node.uid());
            if self.overspent(state, node).is_none() {
                self.had_room.insert(node.uid().to_owned());
            }
            return Ok(());
        }
        require!(!was_paused(state, since), "davit fenced {} while voluntary work was paused", node.key);
        if let Some(down) = self.overspent(state, node) {
            return Err(format!("davit fenced {} past its budget, with {down:?} down", node.key));
        }
        let records = causes_since(state, node, since).iter().map(|record| record.uid().to_owned()).collect();
        let pods = to_move(state, node).map(|pod| pod.uid().to_owned()).collect();
        let is_only_paced =
            causes_since(state, node, since).iter().any(|record| is_only_paced(state, record));
        self.slots.insert(node.uid().to_owned(), Slot { records, pods, is_only_paced });
        Ok(())
    }

    /// Another tool has a pace of its own, so only a budget that is written binds it. A node that is merely closed may
    /// be waiting for its own turn, and is not counted.
    fn admitted(&self, state: &State, node: &Object) -> CheckResult {
        let since = self.since(state);
        require!(!was_paused(state, since), "{} got its turn while voluntary work was paused", node.key);
        let counts = |other: &&Object| {
            self.slot(state, other).is_some()
                || is_being_evicted(state, other)
                || (created(other) < since && versions_since(state, other, since).all(|it| !it.is("Ready")))
        };
        let down: Vec<_> = others(state, node).filter(counts).chain(surely_owed(state, since)).collect();
        let names: Vec<_> = down.iter().map(|it| &it.key).collect();
        require!(
            state.settings.policy.is_none()
                || has_room(state, node, &down, 0, 0)
                || !causes_since(state, node, since).is_empty(),
            "{} got its turn past its budget, with {names:?} down",
            node.key
        );
        Ok(())
    }

    /// The nodes that davit must know to be down, if they leave no room for this one.
    fn overspent<'a>(&self, state: &'a State, node: &'a Object) -> Option<Vec<&'a str>> {
        let since = self.since(state);
        let mut earlier = versions_since(state, node, since).filter(|it| !has_fence_note(it));
        let counts_cordons = !is_fenced_throughout(state, node, since) && earlier.all(|it| !it.is_cordoned());
        let is_closed = !counts_cordons || node.taints().iter().any(is_autoscalers);
        let was_down = |other: &Object| {
            // Two closed nodes that each wait for a turn would otherwise wait for each other.
            let is_held = is_closed
                && other.is("Ready")
                && (recent_records(state, other).any(|it| matches!(it.phase(), "" | "Queued" | "Noted"))
                    || (other.taints().is_empty() && !causes_since(state, other, since).is_empty()));
            created(other) < since
                && versions_since(state, other, since)
                    .all(|it| is_down(it, counts_cordons) && (!is_held || has_fence_note(it)))
        };
        let is_only_paced =
            causes_since(state, node, since).iter().any(|record| is_only_paced(state, record));
        let counts = |other: &&Object| match (self.slot(state, other), is_only_paced) {
            (slot, false) => {
                slot.is_some_and(|it| !it.is_only_paced) || was_down(other) || is_being_evicted(state, other)
            }
            (slot, true) => {
                slot.is_some_and(|it| to_move(state, other).any(|pod| it.pods.contains(pod.uid())))
            }
        };
        let down: Vec<_> = others(state, node).filter(counts).chain(surely_owed(state, since)).collect();
        let size = self.most_nodes.max(others(state, node).count() + 1 + perhaps_owed(state).0);
        if has_room(state, node, &down, 0, size) {
            None
        } else {
            Some(down.iter().map(|it| it.key.as_str()).collect())
        }
    }

    fn slot(&self, state: &State, node: &Object) -> Option<&Slot> {
        let live = state.store().all(Kind::Record).filter(|record| drains(state, record, node));
        let live: BTreeSet<_> = live.map(|record| record.uid().to_owned()).collect();
        self.slots.get(node.uid()).filter(|drain| has_fence_note(node) && drain.records.is_subset(&live))
    }

    /// A node that has recovered goes on being drained only if it could have been given a slot.
    fn review_exemptions(&mut self, state: &State) {
        let mut exempted = std::mem::take(&mut self.exempted);
        exempted.retain(|uid| {
            let node = state.store().all(Kind::Node).find(|node| node.uid() == uid && has_fence_note(node));
            let claims_slot = |node: &Object| {
                state.store().all(Kind::Record).any(|record| {
                    drains(state, record, node)
                        && record.phase() == "Draining"
                        && record.status()["exemption"].is_null()
                })
            };
            node.filter(|node| !(self.had_room.contains(uid) && claims_slot(node)))
                .is_some_and(|node| !node.is("Ready") || self.overspent(state, node).is_some())
        });
        self.exempted = exempted;
    }

    fn evicted(&self, state: &State, pod: &Object) -> CheckResult {
        let (node, since) = (state.store().get(Kind::Node, pod.node_name()), self.since(state));
        let Some(node) = node.filter(|node| self.exempted.contains(node.uid())) else { return Ok(()) };
        require!(
            is_exempt(state, node, since) || !can_wait(state, node, since),
            "davit evicted {} from {}, which has recovered and has no slot",
            pod.key,
            node.key
        );
        Ok(())
    }

    fn waits_with_cause(&self, state: &State, record: &Object, node: &Object) -> bool {
        let is_waiting = |other: &Object| state.store().all(Kind::Record).any(|it| drains(state, it, other));
        let counts = |other: &&Object| {
            if is_only_paced(state, record) {
                has_fence_note(other) && state.store().pods_on(&other.key).any(|pod| is_drainable(pod))
            } else {
                is_down(other, !(node.is_cordoned() && is_waiting(other)))
            }
        };
        let down: Vec<_> = others(state, node).filter(counts).collect();
        let (size, owed) = (others(state, node).count() + 1, perhaps_owed(state).0);
        let is_lost = !node.is("Ready") && unready_for(state, node, state.now()) > Some(LOST_AFTER);
        if names_a_repair_halt(state, record) {
            return true;
        }
        is_voluntary(state, record)
            && !is_lost
            && (!has_room(state, node, &down, owed, size)
                || lacks_room(state, record, node)
                || names_a_loss(state, record)
                || names_an_overlap(state, record, node))
    }
}

fn was_paused(state: &State, since: Timestamp) -> bool {
    let mut policies = state.store().held_since(Kind::Policy, since).peekable();
    policies.peek().is_some() && policies.all(|policy| policy.spec()["paused"] == true)
}

/// Whether the record says that it waits for another drain, which truly has yet to take a pod of an app on this node.
fn names_an_overlap(state: &State, record: &Object, node: &Object) -> bool {
    let (store, message) = (state.store(), text(&record.status()["message"]));
    let is_shared = |pod: &Object| store.pods_on(&node.key).any(|own| own.label("app") == pod.label("app"));
    others(state, node).any(|other| {
        has_fence_note(other)
            && message.contains(&format!("the drain of {},", other.key))
            && store.pods_on(&other.key).any(|pod| is_drainable(pod) && is_shared(pod))
    })
}

/// `owed` counts more machines that are down, and may be in any zone.
fn has_room(state: &State, node: &Object, down: &[&Object], owed: usize, pool_size: usize) -> bool {
    let Some(policy) = &state.settings.policy else { return down.len() + owed < pool_size.div_ceil(10) };
    let is_zone_hit = owed > 0 || down.iter().any(|it| it.label(ZONE) == node.label(ZONE));
    down.len() + owed < policy.nodes && !(policy.one_per_zone && is_zone_hit)
}

/// Whether the record's budget would have room if the fenced node `freed` were given back.
pub fn would_have_slot(state: &State, record: &Object, node: &Object, freed: &Object) -> bool {
    let counts = |other: &&Object| other.uid() != freed.uid() && is_down(other, true);
    let down: Vec<_> = others(state, node).filter(counts).collect();
    is_only_paced(state, record) || has_room(state, node, &down, 0, others(state, node).count() + 1)
}

fn others<'a>(state: &'a State, node: &'a Object) -> impl Iterator<Item = &'a Object> {
    let nodes = state.store().all(Kind::Node).map(|other| &**other);
    nodes.filter(|other| other.uid() != node.uid() && state.settings.selects(other))
}

fn to_move<'a>(state: &'a State, node: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    state.store().pods_on(&node.key).filter(|pod| is_drainable(pod) && !tolerates_fence(pod))
}

fn is_fenced_throughout(state: &State, node: &Object, since: Timestamp) -> bool {
    versions_since(state, node, since).all(|version| has_fence_note(version))
}

fn is_down(node: &Object, counts_cordons: bool) -> bool {
    has_fence_note(node)
        || !node.is("Ready")
        || (counts_cordons && node.is_cordoned())
        || node.taints().iter().any(is_autoscalers)
}

/// With no policy, a manual drain waits only for the drains that are under way and the machines that are owed.
fn is_only_paced(state: &State, record: &Object) -> bool {
    state.settings.policy.is_none() && record.spec()["cause"] == "Manual"
}

impl Check for BudgetsHold {
    fn name(&self) -> &'static str {
        "budgets-hold"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match *observation {
            Observation::Changed { actor: RESTORE, .. } => self.slots.clear(),
            Observation::Changed { change, .. } => {
                if change.object.kind == Kind::Node && change.before.is_none() {
                    self.most_nodes = self.most_nodes.max(others(state, &change.object).count() + 1);
                }
                self.review_exemptions(state);
            }
            Observation::Arrived { actor: Actor::Davit(_), call, changes, .. }
                if call.verb == Verb::Evict =>
            {
                let pod = changes.iter().map(|change| &change.object).find(|it| it.kind == Kind::Pod);
                return pod.map_or(Ok(()), |pod| self.evicted(state, pod));
            }
            _ => {}
        }
        if let Some(node) = newly_admitted(state, observation) {
            return self.admitted(state, node);
        }
        fenced_under_policies(state, observation).map_or(Ok(()), |node| self.fenced(state, node))
    }

    /// Nothing waits that could go, no slot outlives its record, and the policy names every holder.
    fn at_rest(&self, state: &State) -> CheckResult {
        let store = state.store();
        for record in store.all(Kind::Record).filter(|record| record.phase() == "Queued") {
            let Some(node) = pinned_node(state, record) else { continue };
            require!(
                self.waits_with_cause(state, record, node),
                "{} is Queued with no cause: {}",
                record.key,
                text(&record.status()["message"])
            );
            let is_overdue = time(&record.spec()["deadline"]).is_some_and(|deadline| {
                record.metadata()["generation"] == 1
                    && created(record) + Duration::from_secs(1) < deadline
                    && deadline < state.now()
            });
            require!(!is_overdue, "{} is Queued past its deadline", record.key);
        }
        for node in store.all(Kind::Node).filter(|node| self.exempted.contains(node.uid())) {
            let is_draining = |record: &Object| drains(state, record, node) && record.phase() == "Draining";
            require!(
                !(node.is("Ready")
                    && can_wait(state, node, state.now())
                    && store.all(Kind::Record).any(|it| is_draining(it))),
                "{} has recovered, and is still being drained with no slot",
                node.key
            );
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
            let gone = perhaps_owed(state).1;
            let is_truly_gone =
                |holder: &Value| holder["reason"] == "Gone" && gone.iter().any(|it| holder["node"] == it.key);
            let named = list(&policy.status()["holders"]).iter().filter(|holder| !is_truly_gone(holder));
            let named = named.map(|holder| text(&holder["node"]));
            require!(
                down.map(|node| node.key.as_str()).eq(named),
                "the policy's status does not name the holders"
            );
        }
        Ok(())
    }
}
