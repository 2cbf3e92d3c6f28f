//! A halt stays until a person answers it, and nothing of its rollout starts meanwhile.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    cluster::facts::versions_since,
    disruption::budget::voluntary::{newly_fenced, news_window, starts_voluntary_drain},
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::{Actor, State},
    },
    jobs::rollout::{
        brake::facts::{halt_of, is_suspect},
        checks::is_fenced_for,
        in_place::facts::order_of,
    },
    scenario::Scenario,
    server::{Change, Kind, Object, text, time},
};

/// davit takes a stored halt away only for a new revision. While one stands, it starts no drain of that rollout and
/// orders no reboot. The webhook hears only of halts that were stored and, without faults, before a person answers.
///
/// It excuses what a leader that has yet to see the halt may have in flight, for the [`news_window`], and the drain of
/// a deleted Machine whose node is suspect or unready, which is better gone.
pub struct HaltsAreKept {
    window: Duration,
    is_undisturbed: bool,
    /// When the halt that stands was stored.
    halted_at: Option<Timestamp>,
    is_told: bool,
}

impl HaltsAreKept {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        let (window, is_undisturbed) = (news_window(scenario), scenario.is_undisturbed());
        Self { window, is_undisturbed, halted_at: None, is_told: false }
    }

    fn rollout_changed(&mut self, state: &State, actor: Actor, change: &Change) -> CheckResult {
        if halt_of(&change.object).is_some() {
            self.halted_at.get_or_insert(change.at);
            return Ok(());
        }
        let Some(halted_at) = self.halted_at.take() else { return Ok(()) };
        let (key, is_told) = (&change.object.key, std::mem::take(&mut self.is_told));
        if let Actor::Davit(_) = actor {
            // The halt may itself have been judged on a look from before the revision.
            let is_revised = state.images.shipped.iter().skip(1).any(|(_, at)| *at + WINDOW > halted_at);
            require!(is_revised, "davit forgot the halt of {key}, with no resume and no new revision");
        } else {
            let is_due = state.settings.notifies && self.is_undisturbed;
            require!(is_told || !is_due, "the halt of {key} was never told");
        }
        Ok(())
    }

    fn told(&mut self, state: &State, id: &str) -> CheckResult {
        let mut halts = state.store().changes_after(0).iter().filter_map(|change| halt_of(&change.object));
        let is_it = |since: Timestamp| id.ends_with(&format!("-{}", since.as_millisecond()));
        self.is_told = true;
        require!(
            halts.any(|halt| time(&halt["since"]).is_some_and(is_it)),
            "the webhook was told of the halt {id}, which was never stored"
        );
        Ok(())
    }

    fn starts_nothing(&self, state: &State, observation: &Observation, change: &Change) -> CheckResult {
        let (node, since) = (&change.object, state.now() - self.window);
        if self.halted_at.is_none_or(|at| at >= since) {
            return Ok(());
        }
        let starts_drain = newly_fenced(observation).is_some()
            && is_fenced_for(node, "Rollout")
            && starts_voluntary_drain(state, node, since);
        require!(
            !starts_drain || is_better_gone(state, node, since),
            "davit fenced {} for a rollout that has halted",
            node.key
        );
        let given_at = |node: &Object| order_of(node).map(|order| order["since"].clone());
        require!(
            given_at(node).is_none() || given_at(node) == change.before.as_deref().and_then(given_at),
            "davit ordered a reboot of {} for a rollout that has halted",
            node.key
        );
        Ok(())
    }
}

fn is_better_gone(state: &State, node: &Object, since: Timestamp) -> bool {
    state.store().all(Kind::Machine).any(|it| it.name() == node.key && it.is_terminating())
        && versions_since(state, node, since).any(|it| is_suspect(it) || !it.is("Ready"))
}

impl Check for HaltsAreKept {
    fn name(&self) -> &'static str {
        "halts-are-kept"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match *observation {
            Observation::Posted { body, is_taken: true, .. } => {
                if body["stage"] == "halt" {
                    self.told(state, text(&body["drain"]["id"]))
                } else {
                    Ok(())
                }
            }
            Observation::Changed { actor, change } => match (change.object.kind, actor) {
                (Kind::Rollout | Kind::MachineDeployment, _) => self.rollout_changed(state, actor, change),
                (Kind::Node, Actor::Davit(_)) => self.starts_nothing(state, observation, change),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }
}
