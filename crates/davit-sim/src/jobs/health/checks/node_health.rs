//! Only a silent node is called so, taints keep to their rate and their brake, and a pod goes only when its time is up.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::facts::{created, skew, versions_since, was_turned_out};
use crate::cluster::names::ZONE;
use crate::disruption::facts::{has_ended, has_fence_note};
use crate::engine::check::{Check, CheckResult, Observation, WINDOW, require};
use crate::engine::network::FLIGHT_MAX;
use crate::engine::state::{Actor, State};
use crate::jobs::health::draws::{HealthMode, NODE_GRACE, TAINT_INTERVAL};
use crate::scenario::Scenario;
use crate::server::{Call, Change, Kind, Object, Verb, list, text, time};

const BUILT_IN: &str = "node.kubernetes.io/";

pub struct NodeHealthIsTrue {
    is_undisturbed: bool,
    /// By node, when its Lease was renewed.
    renewals: BTreeMap<String, Vec<Timestamp>>,
    /// By zone.
    last_taint: BTreeMap<String, Timestamp>,
    /// By node and key, when a NoExecute taint last appeared. The two built-in ones count as one.
    tainted_at: BTreeMap<(String, String), Vec<Timestamp>>,
}

fn readiness(object: &Object) -> &str {
    object.condition("Ready").map_or("", |ready| text(&ready["status"]))
}

fn no_execute(node: &Object) -> impl Iterator<Item = &Value> {
    node.taints().iter().filter(|taint| taint["effect"] == "NoExecute")
}

fn is_for_readiness(taint: &Value) -> bool {
    matches!(text(&taint["key"]).strip_prefix(BUILT_IN), Some("not-ready" | "unreachable"))
}

fn family(taint: &Value) -> String {
    if is_for_readiness(taint) { "readiness" } else { text(&taint["key"]) }.to_owned()
}

fn is_evicting(node: &Object) -> bool {
    no_execute(node).any(is_for_readiness)
}

/// `None` for ever.
fn patience(pod: &Object, taint: &Value) -> Option<Duration> {
    let matches = |it: &&Value| it["key"].is_null() || it["key"] == taint["key"];
    let toleration = list(&pod.spec()["tolerations"]).iter().find(matches);
    toleration.map_or(Some(0), |it| it["tolerationSeconds"].as_u64()).map(Duration::from_secs)
}

impl NodeHealthIsTrue {
    pub fn new(scenario: &Scenario) -> Self {
        let (renewals, last_taint, tainted_at) = Default::default();
        Self { is_undisturbed: scenario.is_undisturbed(), renewals, last_taint, tainted_at }
    }

    fn quiet_for(&self, node: &Object, now: Timestamp) -> Duration {
        let mut renewals = self.renewals.get(&node.key).into_iter().flatten();
        now.duration_since(renewals.rfind(|at| **at <= now).copied().unwrap_or(created(node))).unsigned_abs()
    }

    fn node_written(&mut self, state: &State, before: &Object, after: &Object) -> CheckResult {
        let (name, now, replaces) = (&after.key, state.now(), state.settings.health == HealthMode::Replace);
        let is_davits = |taint: &&Value| {
            let key = text(&taint["key"]);
            key.starts_with("davit.dev/")
                || key.ends_with("/out-of-service")
                || (replaces && key.starts_with(BUILT_IN))
        };
        let [had, has] =
            [before, after].map(|node| node.taints().iter().filter(|it| !is_davits(it)).collect::<Vec<_>>());
        require!(had == has, "davit changed another's taints on {name}");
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

    fn note_taints(&mut self, change: &Change) {
        for taint in no_execute(&change.object) {
            if change
                .before
                .as_ref()
                .is_none_or(|before| no_execute(before).all(|old| family(old) != family(taint)))
            {
                let since = time(&taint["timeAdded"]).unwrap_or(change.at);
                self.tainted_at.entry((change.object.key.clone(), family(taint))).or_default().push(since);
            }
        }
    }

    fn pod_deleted(&self, state: &State, call: &Call, pod: &Object) -> CheckResult {
        let (key, now) = (&pod.key, state.now() + skew(state));
        require!(
            call.delete_options()["preconditions"]["uid"] == pod.uid(),
            "davit removed {key} with no UID"
        );
        let nodes: Vec<_> = state
            .store()
            .held_since(Kind::Node, state.now() - WINDOW)
            .filter(|it| it.key == pod.node_name())
            .collect();
        // `removal-has-cause` and `resizes-are-not-evictions` judge the rest.
        if state.settings.is_worst_day && (call.verb == Verb::Evict || !was_turned_out(state, pod)) {
            return Ok(());
        }
        if call.verb == Verb::Evict {
            require!(
                nodes.iter().any(|node| has_fence_note(node)),
                "davit evicted {key} from a node that it had not fenced"
            );
            return Ok(());
        }
        if pod.is_terminating() {
            return Ok(());
        }
        let has_outlasted = |node: &Object, taint: &Value| {
            let mut times = self.tainted_at.get(&(node.key.clone(), family(taint))).into_iter().flatten();
            patience(pod, taint).is_some_and(|wait| {
                wait.is_zero() || times.any(|since| created(pod).max(*since) + wait <= now + skew(state))
            })
        };
        require!(
            nodes.iter().any(|node| no_execute(node).any(|it| has_outlasted(node, it))),
            "davit deleted {key} before its time"
        );
        require!(
            pod.has_finished() || pod.is("DisruptionTarget") || !self.is_undisturbed,
            "{key} was deleted with no DisruptionTarget"
        );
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
        let is_right = match node.is("Ready") || is_all_down {
            true => !is_evicting(node),
            false => is_evicting(node) || is_partly_down,
        };
        require!(is_right, "the NoExecute taint of {name} is wrong");
        for pod in store.pods_on(name) {
            require!(!is_silent || !pod.is("Ready"), "{} is Ready on {name}, which is silent", pod.key);
            let must_go = no_execute(node).any(|taint| patience(pod, taint).is_some());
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
        if object.kind == Kind::Node {
            self.note_taints(change);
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
            let repair =
                store.all(Kind::Record).find(|record| record.node_name() == node.key && !has_ended(record));
            let is_replaced = repair.is_some_and(|record| record.status()["replacedAt"].is_string());
            require!(
                !node.is("Ready") || is_replaced || !has_fence_note(node),
                "{} has recovered, and is still fenced",
                node.key
            );
            let is_due = state.settings.repairs && readiness(node) == "Unknown" && unready <= 2;
            require!(!is_due || is_replaced, "{} is silent, and has not been replaced", node.key);
        }
        Ok(())
    }
}
