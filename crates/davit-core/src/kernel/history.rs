//! How this leader's calls ended. It lives in memory only: a successor learns the same by trying again.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    ids::CallId,
    step::{ActionKey, Step},
};

/// How a call ended, as far as davit can know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The call succeeded.
    Applied,
    /// The call certainly changed nothing. The text is the server's.
    Refused(Refusal, String),
    /// The call may have landed, or may yet. The text says what went wrong.
    Unknown(String),
}

/// Why a call was refused, which decides whether and when it is tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The precondition failed, or the object is gone.
    Outdated,
    /// A PodDisruptionBudget has no room.
    Pdb,
    /// The server's flow control, or the cloud's rate limit, turned the call away.
    Throttled,
    /// davit lacks a credential, a permission or its CRD.
    Forbidden,
    /// Admission or validation rejected this very change.
    Denied,
}

impl Outcome {
    /// Why the call was refused, if it was.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused(refusal, _) => Some(*refusal),
            _ => None,
        }
    }

    /// What went wrong, unless the call was applied.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Applied => None,
            Self::Refused(_, error) | Self::Unknown(error) => Some(error),
        }
    }
}

/// The latest try at one action, and what is remembered of the tries before it.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// How the try ended.
    pub outcome: Outcome,
    /// When the outcome was noted.
    pub at: Timestamp,
    /// How many attempts in a row ended this way.
    pub repeats: u32,
    /// How many attempts in a row were not applied, for any reason.
    pub failures: u32,
    /// When calls began to fail without a verdict, if the last verdict was a denial.
    pub unanswered_after_denial: Option<Timestamp>,
}

impl Attempt {
    /// Whether the latest try succeeded.
    pub fn was_applied(&self) -> bool {
        self.outcome == Outcome::Applied
    }

    pub(crate) fn was_refused(&self, refusal: Refusal) -> bool {
        self.outcome.refusal() == Some(refusal)
    }

    /// Whether it was refused in a way that sending it again soon is unlikely to help.
    pub(crate) fn was_rejected(&self) -> bool {
        self.was_refused(Refusal::Forbidden) || self.was_refused(Refusal::Denied)
    }

    /// Whether it was accepted, and then wanted again because the object did not show it.
    pub(crate) fn was_ignored(&self) -> bool {
        self.was_applied() && self.repeats >= 2
    }

    /// The error, once it is more than a passing one.
    pub(crate) fn lasting_error(&self) -> Option<&str> {
        if self.was_rejected() || self.failures >= 3 { self.outcome.error() } else { None }
    }
}

/// The latest attempt at each action of one subject.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// When this leader took over. What a predecessor did is assumed to be no older than that.
    pub began: Timestamp,
    /// When this leader took over. Unlike `began`, a restore of etcd does not move it.
    pub leading_since: Timestamp,
    attempts: BTreeMap<ActionKey, Attempt>,
}

impl History {
    /// An empty history for a leader that took over at `began`.
    pub fn new(began: Timestamp) -> Self {
        Self { began, leading_since: began, attempts: BTreeMap::new() }
    }

    /// Takes the times of `blank`, for when versions or times can no longer be compared. Every attempt is forgotten but
    /// for a webhook's denial of an eviction, which still stands.
    pub fn start_over(&mut self, blank: &Self) {
        self.began = blank.began;
        self.leading_since = blank.leading_since;
        self.attempts.retain(|key, attempt| {
            attempt.at = blank.began;
            attempt.unanswered_after_denial = attempt.unanswered_after_denial.map(|_| blank.began);
            key.step == Step::Evict
                && (attempt.was_refused(Refusal::Denied) || attempt.unanswered_after_denial.is_some())
        });
    }

    /// Forgets every attempt, and keeps the times.
    pub fn forget_attempts(&mut self) {
        self.attempts.clear();
    }

    /// The latest attempt at this step on this object.
    pub fn last(&self, step: Step, object: &(impl Clone + Into<CallId>)) -> Option<&Attempt> {
        self.attempts.get(&ActionKey { step, object: object.clone().into() })
    }

    /// Whether the latest attempt at this step on this object succeeded.
    pub fn was_applied(&self, step: Step, object: &(impl Clone + Into<CallId>)) -> bool {
        self.last(step, object).is_some_and(Attempt::was_applied)
    }

    /// The latest attempt at every action, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = (&ActionKey, &Attempt)> {
        self.attempts.iter()
    }

    /// Records how an attempt ended, and carries the counts over from the one before.
    pub fn note(&mut self, key: ActionKey, outcome: Outcome, at: Timestamp) -> &Attempt {
        let applied = outcome == Outcome::Applied;
        let (mut repeats, mut failures) = (0, 0);
        let mut unanswered_after_denial = None;
        if let Some(last) = self.attempts.remove(&key) {
            failures = last.failures;
            if !applied && !matches!(outcome.refusal(), Some(Refusal::Denied | Refusal::Pdb)) {
                unanswered_after_denial =
                    last.unanswered_after_denial.or(last.was_refused(Refusal::Denied).then_some(at));
            }
            if last.was_applied() == applied && last.outcome.refusal() == outcome.refusal() {
                repeats = last.repeats;
            }
        }
        let failures = if applied { 0 } else { failures.saturating_add(1) };
        self.attempts.entry(key).or_insert(Attempt {
            outcome,
            at,
            repeats: repeats.saturating_add(1),
            failures,
            unanswered_after_denial,
        })
    }
}
