//! Promises 9 and 10: a voluntary drain evicts no pod that has nowhere to go, and keeps no drain waiting that could go.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{
        capacity::{free_nodes, is_large, is_placeholder},
        controllers::can_host,
        facts::{apps, is_drainable, is_serving, ready_pods, skew, stops_serving, versions_since},
        names::{AUTOSCALED, PLACEHOLDER},
    },
    disruption::{
        budget::{losses::perhaps_owed, slots::would_have_slot, voluntary::can_wait},
        facts::{could_wait, drains, has_ended, has_fence_note, is_voluntary, pinned_node},
    },
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    scenario::Scenario,
    server::{Kind, Object, Verb, list, text},
};

/// No voluntary drain evicts a large pod unless some node was free for it within the time that davit may be behind.
///
/// In the end, a record waits for room only if it truly lacks it and no autoscaler could add it, a placeholder exists
/// only for such a record, and a record that has never had a slot does not wait behind a drain that is stuck.
pub struct RoomIsLookedFor {
    window: Duration,
    /// When a node was last free for a large pod, and whether one is now.
    free_at: Option<Timestamp>,
    is_free: bool,
    has_large_apps: bool,
    /// The nodes that the autoscaler has added.
    added: BTreeSet<String>,
}

impl RoomIsLookedFor {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            window: if scenario.is_undisturbed() { Duration::from_secs(2) } else { WINDOW },
            free_at: None,
            is_free: false,
            has_large_apps: scenario.apps.iter().any(|app| app.is_large),
            added: BTreeSet::new(),
        }
    }

    fn evicted(&self, state: &State, pod: &Object) -> CheckResult {
        let Some(node) = state.store().get(Kind::Node, pod.node_name()) else { return Ok(()) };
        let since = state.now() - self.window - skew(state);
        let is_voluntary = could_wait(state, node, state.now() - WINDOW)
            && versions_since(state, node, since).all(|it| it.is("Ready"));
        // A surge has started the pod's replacement already.
        let is_replaced = pod.label("app").is_some_and(|app| {
            let deployments = state.store().held_since(Kind::Deployment, since);
            deployments.into_iter().any(|it| it.name() == app && it.label("davit.dev/surged").is_some())
        });
        require!(
            !is_voluntary || is_replaced || self.free_at.is_some_and(|at| at >= since),
            "davit evicted {}, though no node had room for it",
            pod.key
        );
        Ok(())
    }
}

impl Check for RoomIsLookedFor {
    fn name(&self) -> &'static str {
        "room-is-looked-for"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match *observation {
            Observation::Changed { change, .. }
                if self.has_large_apps && matches!(change.object.kind, Kind::Pod | Kind::Node) =>
            {
                if change.object.kind == Kind::Node && change.object.key.starts_with(AUTOSCALED) {
                    self.added.insert(change.object.key.clone());
                }
                let is_free = free_nodes(state, takes_room).next().is_some();
                if std::mem::replace(&mut self.is_free, is_free) || is_free {
                    self.free_at = Some(state.now());
                }
            }
            Observation::Arrived { actor: Actor::Davit(_), call, changes, .. }
                if call.verb == Verb::Evict =>
            {
                for change in changes.iter().filter(|it| it.object.kind == Kind::Pod && stops_serving(it)) {
                    if is_large(&change.object) && !is_placeholder(&change.object) {
                        self.evicted(state, &change.object)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let live = || state.store().all(Kind::Record).filter(|it| !has_ended(it));
        for record in live().filter(|it| says_no_room(it)) {
            let Some(node) = pinned_node(state, record) else { continue };
            require!(lacks_room(state, record, node), "{} waits for room, and there is some", record.key);
            let could_be_added = self.added.len() < state.settings.autoscaled_nodes
                && state.store().pods_on(&node.key).any(|pod| is_large(pod));
            require!(!could_be_added, "{} waits for room that the autoscaler could add", record.key);
        }
        for pod in state.store().all(Kind::Pod).filter(|pod| is_placeholder(pod)) {
            let is_wanted =
                live().any(|it| Some(it.uid()) == pod.label(PLACEHOLDER) && it.phase() != "Drained");
            require!(is_wanted, "the placeholder {} has outlived its purpose", pod.key);
        }
        match waits_behind_stuck_drain(state) {
            Some((record, stuck)) => {
                Err(format!("{record} could go, and the stuck drain of {stuck} keeps its slot"))
            }
            None => Ok(()),
        }
    }
}

fn takes_room(pod: &Object) -> bool {
    !pod.is_terminating() && !is_placeholder(pod)
}

fn says_no_room(record: &Object) -> bool {
    record.status()["queue"]["reason"] == "NoRoom"
        || list(&record.status()["blockers"]).iter().any(|it| it["reason"] == "NoRoom")
}

/// Whether the record says that it waits for room, and a Ready pod of its node has nowhere to go. Large pods that are
/// Pending, or that another drain has yet to move, compete for the nodes that are free.
pub fn lacks_room(state: &State, record: &Object, node: &Object) -> bool {
    let store = state.store();
    let is_fenced = |name: &str| store.get(Kind::Node, name).is_some_and(|it| has_fence_note(it));
    let competes = |pod: &&Arc<Object>| {
        is_large(pod) && takes_room(pod) && {
            let host = pod.node_name();
            host.is_empty() || host == node.key || is_fenced(host)
        }
    };
    let has_nowhere = |pod: &Arc<Object>| {
        if is_large(pod) {
            free_nodes(state, takes_room).count() < store.all(Kind::Pod).filter(competes).count()
        } else {
            !store.all(Kind::Node).any(|other| other.key != node.key && can_host(other, pod))
        }
    };
    says_no_room(record)
        && store.pods_on(&node.key).any(|pod| is_drainable(pod) && is_serving(pod) && has_nowhere(pod))
}

/// A record that nothing but a stuck drain keeps from its first try, and the node of that drain. It judges only a
/// cluster in which nothing is missing and no other drain is under way.
fn waits_behind_stuck_drain(state: &State) -> Option<(&str, &str)> {
    let store = state.store();
    let is_whole = perhaps_owed(state).1.is_empty()
        && !state.settings.has_claims
        && apps(state).all(|(app, wanted)| ready_pods(state, app, true) == wanted);
    let mut under_way = store.all(Kind::Record).filter(|it| it.phase() == "Draining");
    let stuck = pinned_node(state, under_way.next()?)?;
    let is_patient = |it: &Arc<Object>| {
        is_voluntary(state, it) && it.spec()["deadline"].is_null() && it.spec()["cause"] != "Unhealthy"
    };
    let could_reopen = stuck.is("Ready")
        && stuck.taints().iter().all(|it| text(&it["key"]).starts_with("davit.dev/"))
        && stuck.annotation("davit.dev/fence").is_some_and(|note| note.contains(r#""cordoned":true"#))
        && store.all(Kind::Record).filter(|it| drains(state, it, stuck)).all(is_patient)
        && under_way.all(|it| drains(state, it, stuck));
    if !is_whole || !could_reopen {
        return None;
    }
    let could_go = |record: &&Arc<Object>| {
        let is_behind = ["Budget", "Pace"].contains(&text(&record.status()["queue"]["reason"]));
        let has_slot = |node: &Arc<Object>| {
            can_wait(state, node, state.now())
                && !store.pods_on(&node.key).any(|pod| is_large(pod))
                && would_have_slot(state, record, node, stuck)
        };
        is_behind && record.status()["retry"].is_null() && pinned_node(state, record).is_some_and(has_slot)
    };
    Some((&store.all(Kind::Record).find(could_go)?.key, &stuck.key))
}
