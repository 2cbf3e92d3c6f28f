//! Only a silent node is called so, taints keep to their rate and their brake, and a pod goes only when its time is up.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{
        facts::{created, readiness, versions_since},
        names::ZONE,
        taints::{BUILT_IN, is_evicting, no_execute_taints, toleration_time, was_turned_out},
    },
    disruption::facts::drains,
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        network::FLIGHT_MAX,
        state::{Actor, State},
    },
    jobs::health::draws::{NODE_GRACE, TAINT_INTERVAL},
    scenario::{Scenario, settings::HealthMode},
    server::{Call, Kind, Object, Verb},
};

/// Only a silent node is called so, and only its pods are marked not Ready. Without faults, NoExecute taints keep to
/// their zone's rate, and stop when every node is down. In the end, conditions, taints and pods fit each node's state,
/// and repair has replaced the dead nodes.
pub struct NodeHealthIsTrue {
    is_undisturbed: bool,
    /// By node, when its Lease was renewed.
    renewals: BTreeMap<String, Vec<Timestamp>>,
    /// By zone.
    last_taint: BTreeMap<String, Timestamp>,
}

impl NodeHealthIsTrue {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        let (renewals, last_taint) = Default::default();
        Self { is_undisturbed: scenario.is_undisturbed(), renewals, last_taint }
    }

    fn quiet_for(&self, node: &Object, now: Timestamp) -> Duration {
        let mut renewals = self.renewals.get(&node.key).into_iter().flatten();
        now.duration_since(renewals.rfind(|at| **at <= now).copied().unwrap_or(created(node))).unsigned_abs()
    }

    fn node_written(&mut self, state: &State, before: &Object, after: &Object) -> CheckResult {
        let (name, now, replaces) = (&after.key, state.now(), state.settings.health == HealthMode::Replace);
        if readiness(before) != readiness(after) {
            // The live read may be 5 s old when the write leaves, and its reply slow before that.
            let moments = (0..=FLIGHT_MAX.as_secs() + 15).map(|ago| now - Duration::from_secs(ago));
            let was_silent = moments
                .into_iter()
                .any(|at| self.quiet_for(after, at) + Duration::from_secs(1) >= NODE_GRACE);
            require!(
                replaces && was_silent && readiness(after) == "Unknown",
                "davit called {name} silent, and it was not"
            );
        }
        if is_evicting(after) && !is_evicting(before) {
            require!(readiness(after) != "True", "davit tainted {name}, which is Ready");
            let last = self.last_taint.insert(after.label(ZONE).unwrap_or_default().to_owned(), now);
            let is_early = last.is_some_and(|last| now < last + TAINT_INTERVAL);
            // A kubelet that is back posts its status before it renews its Lease.
            let has_rebooted = |node: &Object| {
                let mut lately = versions_since(state, node, now - NODE_GRACE * 2 / 3);
                lately.any(|it| it.status()["nodeInfo"]["bootID"] != node.status()["nodeInfo"]["bootID"])
            };
            let is_alive =
                |node: &Object| self.quiet_for(node, now) < NODE_GRACE * 2 / 3 || has_rebooted(node);
            let is_all_down = !state.store().all(Kind::Node).any(|node| is_alive(node));
            require!(!(self.is_undisturbed && is_early), "davit tainted {name} ahead of its zone's rate");
            require!(!(self.is_undisturbed && is_all_down), "{name} slipped past the brake");
        }
        Ok(())
    }

    /// `removal-has-cause` judges whether its time had come. A Job's failure policy needs the condition too.
    fn pod_deleted(&self, state: &State, call: &Call, pod: &Object) -> CheckResult {
        let is_first_delete = call.verb == Verb::Delete && !pod.is_terminating() && !pod.has_finished();
        if self.is_undisturbed && is_first_delete && was_turned_out(state, pod) {
            require!(pod.is("DisruptionTarget"), "{} was deleted with no DisruptionTarget", pod.key);
        }
        Ok(())
    }

    fn settled_under_replace(&self, state: &State, node: &Object) -> CheckResult {
        let (store, name, now) = (state.store(), &node.key, state.now());
        let is_silent = self.quiet_for(node, now) > NODE_GRACE / 2;
        require!(!is_silent || readiness(node) == "Unknown", "{name} is silent, and not Unknown");
        for (key, status) in [("not-ready", "False"), ("unreachable", "Unknown")] {
            let has = node
                .taints()
                .iter()
                .any(|it| it["key"] == format!("{BUILT_IN}{key}") && it["effect"] == "NoSchedule");
            require!(has == (readiness(node) == status), "the {key} taint of {name} is wrong");
        }
        let zone: Vec<_> =
            store.all(Kind::Node).filter(|other| other.label(ZONE) == node.label(ZONE)).collect();
        let unready = zone.iter().filter(|other| !other.is("Ready")).count();
        let is_all_down = store.all(Kind::Node).all(|other| !other.is("Ready"));
        let is_partly_down = unready >= 3 && unready < zone.len();
        let is_right = if node.is("Ready") || is_all_down {
            !is_evicting(node)
        } else {
            is_evicting(node) || is_partly_down
        };
        require!(is_right, "the NoExecute taint of {name} is wrong");
        for pod in store.pods_on(name) {
            require!(!is_silent || !pod.is("Ready"), "{} is Ready on {name}, which is silent", pod.key);
            let must_go = no_execute_taints(node).any(|taint| toleration_time(pod, taint).is_some());
            require!(!must_go || pod.is_terminating(), "{} outlasts its toleration on {name}", pod.key);
        }
        Ok(())
    }
}

impl Check for NodeHealthIsTrue {
    fn name(&self) -> &'static str {
        "node-health-is-true"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let (actor, change) = match observation {
            Observation::Arrived { actor: Actor::Davit(_), call, changes, .. } if call.removes_pod() => {
                let pod = changes
                    .iter()
                    .filter_map(|change| change.before.as_ref())
                    .find(|it| it.kind == Kind::Pod);
                return pod.map_or(Ok(()), |pod| self.pod_deleted(state, call, pod));
            }
            Observation::Changed { actor, change } => (actor, change),
            _ => return Ok(()),
        };
        let object = &change.object;
        match (object.kind, actor, &change.before) {
            (Kind::Lease, Actor::Other(_), _) => {
                self.renewals.entry(object.name().to_owned()).or_default().push(change.at)
            }
            (Kind::Node, Actor::Davit(_), Some(before)) => self.node_written(state, before, object)?,
            (Kind::Pod, Actor::Davit(_), Some(before)) if before.is("Ready") && !object.is("Ready") => {
                let mut nodes = state.store().held_since(Kind::Node, state.now() - WINDOW);
                let was_silent =
                    nodes.any(|node| node.key == object.node_name() && readiness(node) == "Unknown");
                require!(
                    was_silent && state.settings.health == HealthMode::Replace,
                    "davit marked {} not Ready",
                    object.key
                );
            }
            _ => {}
        }

        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let store = state.store();
        let unready = store.all(Kind::Node).filter(|node| !node.is("Ready")).count();
        for node in store.all(Kind::Node) {
            if state.settings.health == HealthMode::Replace {
                self.settled_under_replace(state, node)?;
            }
            let is_repair =
                |record: &&Arc<Object>| record.spec()["repair"].is_object() && drains(state, record, node);
            let repair = store.all(Kind::Record).find(is_repair);
            let is_replaced = repair.is_some_and(|record| record.status()["replacedAt"].is_string());
            require!(
                !node.is("Ready") || repair.is_none() || is_replaced,
                "{} has recovered, and is still being repaired",
                node.key
            );
            let is_due = state.settings.repairs && readiness(node) == "Unknown" && unready <= 2;
            require!(!is_due || is_replaced, "{} is silent, and has not been replaced", node.key);
        }
        Ok(())
    }
}
