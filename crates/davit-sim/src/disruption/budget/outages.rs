//! Promise 10: voluntary work goes on only when the pods and machines that earlier disruptions took are back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cluster::facts::{apps, ready_pods, skew, stops_serving},
    disruption::{
        budget::{
            losses::{left_before_ledger_write, surely_owed},
            voluntary::{fenced_under_policies, is_exempt, news_window, starts_voluntary_drain},
        },
        facts::has_fence_note,
    },
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, RESTORE, State},
    },
    jobs::{
        guard::facts::{guarded_loss, newly_admitted},
        rollout::brake::facts::is_suspect,
    },
    scenario::{Scenario, settings::SETTLE_TIMEOUT},
    server::{Change, Kind, Object, list, text},
};

/// davit's `settleTimeout` where no policy gives one.
const DEFAULT_SETTLE_TIMEOUT: Duration = Duration::from_secs(300);

/// No voluntary drain starts, and no other tool gets its turn, while an app has fewer Ready pods than before davit or
/// the guard let one go, or while a machine is still
/// owed after `settleTimeout`. It goes by pods and Nodes, and never by davit's ledger.
///
/// It excuses what a restore of etcd has lost, what a person has accepted with `davit resume`, what a node held that
/// [`left_before_ledger_write`], and a drain that [`frees_stuck_pods`].
pub struct OutagesAreNotDeepened {
    window: Duration,
    /// By app.
    shortfalls: BTreeMap<String, Shortfall>,
}

struct Shortfall {
    /// Its Ready pods before the loss.
    had: usize,
    since: Timestamp,
    node: String,
}

impl OutagesAreNotDeepened {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        Self { window: news_window(scenario), shortfalls: BTreeMap::new() }
    }

    fn note_loss(&mut self, state: &State, change: &Change) {
        let pod = &change.object;
        if stops_serving(change)
            && let Some(app) = pod.label("app")
        {
            let (had, node) = (ready_pods(state, app, true) + 1, pod.node_name().to_owned());
            self.shortfalls.entry(app.to_owned()).or_insert(Shortfall { had, since: change.at, node });
        }
    }

    fn forget_recovered(&mut self, state: &State) {
        self.shortfalls.retain(|app, Shortfall { had, .. }| {
            let wanted = apps(state).filter(|(name, _)| name == app).map(|(_, wanted)| wanted).min();
            ready_pods(state, app, false) < wanted.unwrap_or(0).min(*had)
        });
    }

    fn started(&self, state: &State, node: &Object, since: Timestamp) -> CheckResult {
        for (app, Shortfall { had, since: lost_at, node: lost_with }) in &self.shortfalls {
            require!(
                *lost_at >= since
                    || left_before_ledger_write(state, lost_with)
                    || frees_stuck_pods(state, node, app, since),
                "davit let {} start, while {app} has {} Ready pods of the {had} that it had {:.0} s ago",
                node.key,
                ready_pods(state, app, false),
                state.now().duration_since(*lost_at).as_secs_f64()
            );
        }
        // Until then a machine that is owed counts in budgets, which have their own check.
        let timeout = if state.settings.policy.is_some() { SETTLE_TIMEOUT } else { DEFAULT_SETTLE_TIMEOUT };
        match surely_owed(state, since - timeout).first() {
            Some(owed) => {
                Err(format!("davit let {} start, and no machine has replaced {}", node.key, owed.key))
            }
            None => Ok(()),
        }
    }
}

fn has_loss_of(ledger: &Object, app: &str) -> bool {
    let losses: Value = text(&ledger.value["data"]["losses"]).parse().unwrap_or_default();
    list(&losses["workloads"]).iter().any(|lost| lost["name"] == app)
}

/// Whether the node is suspect, and so is one on which the app is stuck. Only draining those brings the app back.
fn frees_stuck_pods(state: &State, node: &Object, app: &str, since: Timestamp) -> bool {
    let was_suspect =
        |name: &str| state.store().held_since(Kind::Node, since).any(|it| it.key == name && is_suspect(it));
    let is_stuck =
        |pod: &Object| pod.label("app") == Some(app) && !pod.is("Ready") && was_suspect(pod.node_name());
    was_suspect(&node.key) && state.store().held_since(Kind::Pod, since).any(|pod| is_stuck(pod))
}

impl Check for OutagesAreNotDeepened {
    fn name(&self) -> &'static str {
        "outages-are-not-deepened"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor, change } = observation else { return Ok(()) };
        match change.object.kind {
            // What davit had stored is gone, and the pods are as the backup has them.
            _ if *actor == RESTORE => self.shortfalls.clear(),
            // With `davit resume`, a person accepts the losses that they take out of the ledger.
            Kind::ConfigMap if *actor == Actor::Other("person") => {
                let was_lost = |app: &str| change.before.as_deref().is_some_and(|it| has_loss_of(it, app));
                self.shortfalls.retain(|app, _| !was_lost(app) || has_loss_of(&change.object, app));
            }
            Kind::Pod | Kind::ReplicaSet | Kind::StatefulSet => {
                let node = state.store().get(Kind::Node, change.object.node_name());
                let is_drained = node.is_some_and(|node| has_fence_note(node) && node.is("Ready"));
                if (is_drained && matches!(actor, Actor::Davit(_)))
                    || guarded_loss(state, observation).is_some()
                {
                    self.note_loss(state, change);
                }
                self.forget_recovered(state);
            }
            _ => {}
        }
        let since = state.now() - self.window - skew(state) * 2;
        let is_voluntary = |node: &&Arc<Object>| {
            starts_voluntary_drain(state, node, since) && !is_exempt(state, node, since)
        };
        let fenced = fenced_under_policies(state, observation).filter(is_voluntary);
        fenced.or(newly_admitted(state, observation)).map_or(Ok(()), |node| self.started(state, node, since))
    }
}
