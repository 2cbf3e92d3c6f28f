//! Promise 11: a gate that is closed, or whose answer is unknown, holds voluntary work.

use std::time::Duration;

use crate::{
    cluster::facts::skew,
    disruption::{
        budget::voluntary::{fenced_under_policies, is_exempt, news_window, starts_voluntary_drain},
        facts::causes_since,
    },
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::State,
    },
    scenario::Scenario,
};

/// How old an empty answer may be when a slot is granted on it.
const ANSWER_FRESH: Duration = Duration::from_secs(10);

/// No voluntary drain starts unless the gate was open within [`ANSWER_FRESH`] and the [`news_window`]. A lost node and
/// a scale-down are excused. `deadlines-are-kept` sees that a gate holds no more, and `budgets-hold` that no record
/// stays Queued once it has opened.
pub struct GatesHold {
    window: Duration,
}

impl GatesHold {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        Self { window: news_window(scenario) + ANSWER_FRESH }
    }
}

impl Check for GatesHold {
    fn name(&self) -> &'static str {
        "gates-hold"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Some((trouble, shut_at)) = state.gate_shut else { return Ok(()) };
        let Some(node) = fenced_under_policies(state, observation) else { return Ok(()) };
        let since = state.now() - self.window - skew(state) * 2;
        let causes = causes_since(state, node, since);
        let is_excused = causes.iter().any(|record| record.spec()["rollout"]["scaleDown"] == true)
            || !starts_voluntary_drain(state, node, since)
            || is_exempt(state, node, since);
        require!(
            is_excused || shut_at >= since,
            "davit fenced {}, though the gate has been shut since {shut_at}, now with {trouble:?}",
            node.key
        );
        Ok(())
    }
}
