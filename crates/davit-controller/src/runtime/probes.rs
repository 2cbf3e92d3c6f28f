//! The state behind the liveness and readiness probes. Each problem is logged when it starts and when it ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// The liveness probe fails when the loop has not turned for this long. The loop turns at least every 15 s, so a
/// value near that would restart a healthy process.
const SILENCE_MAX: Duration = Duration::from_secs(60);
/// How long a brief problem lasts. It is longer than the pause between two tries of a forbidden write, or readiness
/// would flap.
const BRIEFLY: Duration = Duration::from_secs(15);

struct Problem {
    sentence: String,
    was_logged: bool,
    lapses_at: Option<Instant>,
}

#[derive(Default)]
struct State {
    problems: BTreeMap<&'static str, Problem>,
    advised: BTreeSet<&'static str>,
    last_beat: Option<Instant>,
}

/// What stands between davit and its work, with at most one problem for each topic.
#[derive(Default)]
pub struct Probes(Mutex<State>);

impl Probes {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes davit unready while a part of it starts, and logs nothing.
    pub fn waiting(&self, topic: &'static str, sentence: String) {
        self.state().problems.insert(topic, Problem { sentence, was_logged: false, lapses_at: None });
    }

    /// Makes davit unready until the topic is resolved.
    pub fn report(&self, topic: &'static str, sentence: String) {
        self.insert(topic, sentence, None);
    }

    /// Makes davit unready for a short while. This is for a write that may never be wanted again, and so never be
    /// seen to work.
    pub fn report_briefly(&self, topic: &'static str, sentence: String) {
        self.insert(topic, sentence, Some(Instant::now() + BRIEFLY));
    }

    fn insert(&self, topic: &'static str, sentence: String, lapses_at: Option<Instant>) {
        let mut state = self.state();
        // The sentence of a brief problem can differ from one object to the next.
        let is_known = |(known_topic, known): (&&str, &Problem)| {
            known.sentence == sentence || (*known_topic == topic && known.lapses_at.is_some())
        };
        if !state.problems.iter().any(is_known) {
            tracing::error!("{sentence}");
        }
        state.problems.insert(topic, Problem { sentence, was_logged: true, lapses_at });
    }

    /// Says once what davit is doing without. Readiness is not affected.
    pub fn advise(&self, topic: &'static str, sentence: &str) {
        if self.state().advised.insert(topic) {
            tracing::warn!("{sentence}");
        }
    }

    pub fn resolve(&self, topic: &'static str) {
        if self.state().problems.remove(topic).is_some_and(|problem| problem.was_logged) {
            tracing::info!(topic, "Working again.");
        }
    }

    /// Drops a problem without logging that it is solved.
    pub fn forget(&self, topic: &'static str) {
        self.state().problems.remove(topic);
    }

    /// Notes that the loop has turned, for the liveness probe.
    pub fn beat(&self) {
        let mut state = self.state();
        let now = Instant::now();
        state.last_beat = Some(now);
        state.problems.retain(|_, problem| problem.lapses_at.is_none_or(|time| time > now));
    }

    pub fn is_alive(&self) -> bool {
        self.state().last_beat.is_none_or(|time| time.elapsed() < SILENCE_MAX)
    }

    pub fn problems(&self) -> Vec<String> {
        let state = self.state();
        if state.last_beat.is_none() {
            return vec!["Starting.".into()];
        }
        let mut sentences: Vec<_> = state.problems.values().map(|problem| problem.sentence.clone()).collect();
        sentences.sort();
        sentences.dedup();
        sentences
    }
}
