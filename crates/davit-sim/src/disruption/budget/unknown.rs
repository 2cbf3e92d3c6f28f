//! Promise 11: what davit cannot list holds voluntary work, by name. `deadlines-are-kept` sees that it holds no more.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::facts::skew,
    disruption::{
        budget::voluntary::{SLOT_FRESH, can_wait, fenced_under_policies, is_exempt, starts_voluntary_drain},
        facts::{causes_since, has_ended, has_fence_note, is_voluntary, pinned_node},
    },
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::State,
    },
    scenario::Scenario,
    server::{Kind, Object, Verb, text},
};

/// What each of these holds may forbid a voluntary drain. With each is the word that names it.
const NEEDED: [(Kind, &str); 5] = [
    (Kind::Policy, "polic"),
    (Kind::ConfigMap, "ledger"),
    (Kind::Pod, "pods"),
    (Kind::Node, "nodes"),
    (Kind::Record, "disruptions"),
];
/// After so many failures in a row, a process knows that it is not being told.
const FAILURES_MAX: u32 = 3;
/// How long a watch may go on telling after its reply.
const WATCH_MAX: Duration = Duration::from_secs(13);
/// How long davit gets to tell a record what it waits for.
const TIME_TO_TELL: Duration = Duration::from_secs(20);

/// No voluntary drain starts while davit cannot list policies, the ledger, pods, nodes or records. A record that waits
/// for one of the first three names it. The check goes by the replies that each process got.
pub struct UnknownIsNotEmpty {
    is_calm: bool,
    /// By process and kind, the lists and watches that have failed since the last that did not.
    failures: BTreeMap<(usize, Kind), u32>,
    /// When any process last got through.
    seen_at: BTreeMap<Kind, Timestamp>,
    /// By kind and UID, when each record was stored that came while every process lacked the kind.
    stored_unlisted: BTreeMap<(Kind, String), Timestamp>,
}

impl UnknownIsNotEmpty {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        let (failures, seen_at, stored_unlisted) = Default::default();
        Self { is_calm: scenario.is_calm(), failures, seen_at, stored_unlisted }
    }

    fn is_unlisted(&self, state: &State, kind: Kind) -> bool {
        let mut live = (0..state.processes.len()).filter(|process| state.processes[*process].is_alive());
        live.all(|process| self.failures.get(&(process, kind)).is_none_or(|count| *count >= FAILURES_MAX))
    }

    fn fenced(&self, state: &State, node: &Object) -> CheckResult {
        let since = state.now() - WINDOW - SLOT_FRESH - skew(state) * 2;
        let causes = causes_since(state, node, since);
        if causes.is_empty() || !starts_voluntary_drain(state, node, since) {
            return Ok(());
        }
        // A policy can hold up even the drain of a node that is lost.
        let is_exempt = is_exempt(state, node, since);
        for (kind, _) in NEEDED.into_iter().filter(|(kind, _)| *kind == Kind::Policy || !is_exempt) {
            let came_unseen =
                causes.iter().all(|it| self.stored_unlisted.contains_key(&(kind, it.uid().to_owned())));
            require!(
                !came_unseen && self.seen_at.get(&kind).is_some_and(|at| *at + WATCH_MAX >= since),
                "davit fenced {}, though it cannot list {}",
                node.key,
                kind.shape().plural
            );
        }
        Ok(())
    }

    /// A record that nobody can see, or whose node nobody can, is told nothing.
    fn names_what_it_lacks(&self, state: &State, kind: Kind) -> CheckResult {
        let Some((_, word)) = NEEDED[..3].iter().find(|(needed, _)| *needed == kind) else { return Ok(()) };
        let since = state.now() - TIME_TO_TELL;
        for record in state.store().all(Kind::Record).filter(|it| is_voluntary(state, it) && !has_ended(it)) {
            let has_waited =
                self.stored_unlisted.get(&(kind, record.uid().to_owned())).is_some_and(|at| *at < since);
            let is_held = pinned_node(state, record).is_some_and(|node| {
                !has_fence_note(node) && can_wait(state, node, since) && record.phase() == "Queued"
            });
            let message = text(&record.status()["message"]);
            require!(
                !(self.is_calm && has_waited && is_held) || message.to_lowercase().contains(word),
                "{} does not say that davit cannot list {}: {message}",
                record.key,
                kind.shape().plural
            );
        }
        Ok(())
    }
}

impl Check for UnknownIsNotEmpty {
    fn name(&self) -> &'static str {
        "unknown-is-not-empty"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match *observation {
            Observation::Answered { process, call, reply }
                if matches!(call.verb, Verb::List | Verb::Watch) =>
            {
                if reply.is_success() {
                    self.failures.insert((process, call.kind), 0);
                    self.seen_at.insert(call.kind, state.now());
                    self.stored_unlisted.retain(|(kind, _), _| *kind != call.kind);
                } else if reply.code != 410 {
                    self.failures.entry((process, call.kind)).and_modify(|count| *count += 1);
                }
            }
            Observation::Changed { change, .. }
                if change.object.kind == Kind::Record && change.before.is_none() =>
            {
                for (kind, _) in NEEDED {
                    if self.is_unlisted(state, kind) {
                        self.stored_unlisted.insert((kind, change.object.uid().to_owned()), change.at);
                    }
                }
            }
            Observation::ListingResumes { kind } => return self.names_what_it_lacks(state, kind),
            _ => {}
        }
        fenced_under_policies(state, observation).map_or(Ok(()), |node| self.fenced(state, node))
    }
}
