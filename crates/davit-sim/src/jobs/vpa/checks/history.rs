//! The recommender loses no history. An app has so few pods here that its memory target is its highest peak.

use davit_lab::sizing::target;

use crate::{
    cluster::names::NAMESPACE,
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, State},
    },
    jobs::vpa::world::history::PAST_PEAK,
    server::{Kind, Object},
};

/// What the story's kill stands for.
const KILLED_WITH: u64 = 10_800_000_000;

/// No memory target falls, and no unreadable checkpoint is written. With a Prometheus, no checkpoint is stored without
/// its week. In the end, the kill or that week's peak has raised the target, and nothing is stale.
pub struct HistoryIsKept;

fn memory(vpa: &Object) -> u64 {
    target(&vpa.value).map_or(0, |(_, bytes)| bytes)
}

impl Check for HistoryIsKept {
    fn name(&self) -> &'static str {
        "history-is-kept"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let Observation::Changed { actor: Actor::Davit(_), change } = observation else { return Ok(()) };
        if state.settings.has_history && change.object.kind == Kind::Checkpoint {
            let samples = change.object.status()["totalSamplesCount"].as_u64();
            require!(samples >= Some(6 * 1440), "{} was stored with {samples:?} samples", change.object.key);
        }
        let (Some(before), after) = (&change.before, &change.object) else { return Ok(()) };
        require!(
            after.kind != Kind::Checkpoint || before.status()["version"] == "v3",
            "davit wrote to the unreadable {}",
            after.key
        );
        // A person's new `maxAllowed` lowers the target, and loses no history.
        let is_capped = after.spec()["resourcePolicy"].to_string().contains("maxAllowed");
        require!(
            is_capped || memory(before) <= memory(after),
            "the memory target of {} fell from {} to {}",
            after.key,
            memory(before),
            memory(after)
        );
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        let of_apps = state.store().all(Kind::Vpa).filter(|vpa| vpa.namespace() == NAMESPACE);
        for vpa in of_apps.filter(|vpa| vpa.spec()["recommenders"].is_null()) {
            let least = if state.settings.has_history { PAST_PEAK } else { 1 };
            require!(
                memory(vpa) >= if vpa.name() == "app0" { KILLED_WITH } else { least },
                "{} has a memory target of {}",
                vpa.key,
                memory(vpa)
            );
            require!(
                !vpa.is("RecommendationStale") && !vpa.is("ConfigUnsupported") && !vpa.is("FetchingHistory"),
                "{} has {}",
                vpa.key,
                vpa.status()["conditions"]
            );
        }
        Ok(())
    }
}
