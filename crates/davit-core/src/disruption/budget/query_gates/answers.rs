//! What Prometheus last said to each gate's query.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::kernel::{
    Name,
    time::{after, seconds},
};

/// An answer is forgotten after this long, so that new work is not told of an alert from the day before.
const KEPT_FOR: SignedDuration = seconds(30);
/// Every queued record repeats these names, so they are few and short.
const NAMED_MAX: usize = 3;
const NAME_CHARS_MAX: usize = 160;

/// The answer to a gate's query. Its text must be fit for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateAnswer {
    /// The query returned no series, so the gate is open.
    Empty,
    /// It returned some, and the text names the first few.
    Series(String),
    /// There is no usable answer, for this reason.
    Error(String),
}

impl GateAnswer {
    /// The answer of a query that returned the series of these names. It has neither their order nor their number,
    /// since each change of it rewrites the status of every record that waits.
    pub fn of_series(names: impl IntoIterator<Item = String>) -> Self {
        let names: BTreeSet<_> = names.into_iter().collect();
        if names.is_empty() {
            return Self::Empty;
        }
        let shorten = |name: &String| match name.char_indices().nth(NAME_CHARS_MAX) {
            Some((end, _)) => format!("{}…", &name[..end]),
            None => name.clone(),
        };
        let first: Vec<_> = names.iter().take(NAMED_MAX).map(shorten).collect();
        Self::Series(first.join(", ") + if names.len() > NAMED_MAX { " and more" } else { "" })
    }
}

/// By query, the newest answer and when it was asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct GateAnswers(BTreeMap<Name, (GateAnswer, Timestamp)>);

impl GateAnswers {
    /// An answer from the future is from before a step of the clock, and its age cannot be told.
    pub(super) fn get(&self, query: &str, now: Timestamp) -> Option<(&GateAnswer, Timestamp)> {
        let (answer, asked_at) = self.0.get(&Name::from(query))?;
        (*asked_at..after(*asked_at, KEPT_FOR)).contains(&now).then_some((answer, *asked_at))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &(GateAnswer, Timestamp))> {
        self.0.iter()
    }

    /// Stores an answer, unless a later question has overtaken it. Returns whether it says something new.
    pub fn put(&mut self, query: Name, answer: GateAnswer, asked_at: Timestamp) -> bool {
        // Only a call that was in flight beside this one can have overtaken it.
        let kept = after(asked_at, -KEPT_FOR)..=after(asked_at, super::GATE_TIMEOUT);
        self.0.retain(|_, (_, time)| kept.contains(time));
        let last = self.0.get(&query);
        if last.is_some_and(|(_, time)| *time > asked_at) {
            return false;
        }
        let is_news = last.is_none_or(|(last, _)| *last != answer);
        self.0.insert(query, (answer, asked_at));
        is_news
    }
}
