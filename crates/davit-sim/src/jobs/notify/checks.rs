//! The webhook hears of each drain: at least once, in order, truly, and only once if nothing goes wrong.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    disruption::facts::has_fence_note,
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, RESTORE, State},
    },
    jobs::guard::facts::is_eviction,
    scenario::Scenario,
    server::{Change, Kind, text},
};

/// A drain's end is posted after its start, and without faults each only once. In the end, both were posted.
///
/// With faults, a notification may be lost if only a record knew of it that was deleted, moved on to a later drain, or
/// lost in a restore of etcd.
pub struct DrainsAreTold {
    is_undisturbed: bool,
    /// The drain and the stage of all that the receiver took.
    taken: BTreeSet<(String, String)>,
    /// By UID, the records that have shown each drain.
    records: BTreeMap<String, BTreeSet<String>>,
    /// By Node UID, how many fences it has had and how many drains were told.
    counts: BTreeMap<String, (usize, usize)>,
}

impl DrainsAreTold {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            is_undisturbed: scenario.is_undisturbed(),
            taken: BTreeSet::new(),
            records: BTreeMap::new(),
            counts: BTreeMap::new(),
        }
    }

    fn was_told(&self, drain: &str, stage: &str) -> bool {
        self.taken.contains(&(drain.to_owned(), stage.to_owned()))
    }

    fn changed(&mut self, state: &State, change: &Change) -> CheckResult {
        let object = &change.object;
        if object.kind == Kind::Node
            && has_fence_note(object)
            && !change.before.as_deref().is_some_and(has_fence_note)
        {
            self.counts.entry(object.uid().to_owned()).or_default().0 += 1;
        }
        // Another tool's evictions are no drain of davit's.
        if object.kind != Kind::Record || is_eviction(object) {
            return Ok(());
        }
        let drain = object.status()["notification"]["id"].as_str();
        let is_due = state.settings.notifies && matches!(object.phase(), "Draining" | "Drained");
        // Once its node is gone, a record may let go of a drain whose end has been told before it says Finished.
        let had = change.before.as_ref().and_then(|before| before.status()["notification"]["id"].as_str());
        let is_told = had.is_some_and(|had| self.was_told(had, "end"));
        require!(
            drain.is_some() || !is_due || is_told,
            "{} drains its node, and keeps no notification",
            object.key
        );
        require!(
            drain.is_none() || state.settings.notifies,
            "{} keeps a notification for nobody",
            object.key
        );
        // As with a deleted record, what a record knew before it moved on to a later drain goes with the leader.
        if let Some(had) = had.filter(|had| drain.is_some_and(|drain| drain != *had) && !self.is_undisturbed)
        {
            self.records.remove(had);
        }
        if let Some(drain) = drain {
            self.records.entry(drain.to_owned()).or_default().insert(object.uid().to_owned());
        }
        Ok(())
    }
}

impl Check for DrainsAreTold {
    fn name(&self) -> &'static str {
        "drains-are-told"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let body = match observation {
            Observation::Changed { actor: Actor::Davit(_), change } => return self.changed(state, change),
            // What only the lost records knew goes with the leader.
            Observation::Changed { actor: RESTORE, .. } => {
                self.records.clear();
                return Ok(());
            }
            // A halt is no drain, and `halts-are-kept` judges it.
            Observation::Posted { body, is_taken: true, .. } if body["stage"] != "halt" => body,
            _ => return Ok(()),
        };
        let (drain, stage, node) = (text(&body["drain"]["id"]), text(&body["stage"]), text(&body["nodeUID"]));
        require!(stage == "start" || self.was_told(drain, "start"), "{drain} ended before it started");
        let exists = state.store().all(Kind::Node).any(|other| other.uid() == node);
        require!(body["drain"]["end"]["outcome"] != "NodeGone" || !exists, "the node of {drain} is not gone");

        let is_news = self.taken.insert((drain.to_owned(), stage.to_owned()));
        let (fences, drains) = self.counts.entry(node.to_owned()).or_default();
        *drains += usize::from(is_news && stage == "start");
        if self.is_undisturbed {
            require!(is_news, "the {stage} of {drain} was told twice");
            // A drain whose fence is being refused is told of before it has one.
            require!(
                *drains <= (*fences).max(1) || state.settings.admission_refuses_taint,
                "{drain} is the second drain told of one fence"
            );
        }
        Ok(())
    }

    fn at_rest(&self, state: &State) -> CheckResult {
        for (drain, uids) in &self.records {
            let records = || state.store().all(Kind::Record);
            // What only a deleted record knew goes with the leader.
            let kept: Vec<_> = records().filter(|record| uids.contains(record.uid())).collect();
            if kept.len() < uids.len() && !self.is_undisturbed {
                continue;
            }
            require!(self.was_told(drain, "start"), "the start of {drain} was never told");
            let is_under_way =
                records().any(|record| record.phase() == "Draining" && uids.contains(record.uid()));
            require!(is_under_way || self.was_told(drain, "end"), "the end of {drain} was never told");
        }
        Ok(())
    }
}
