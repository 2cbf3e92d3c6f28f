//! One record as stretches of time, in seconds since its notice.

use davit_core::disruption::{Deadline, Phase, Record};
use jiff::Timestamp;

use crate::commands::summary::is_stuck;

/// How a disruption went. The order is that of the page, with the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Missed,
    HeldUp,
    Draining,
    Drained,
    /// The node has not begun to drain, or the record ended before it was drained.
    Other,
}

/// The moments of one disruption, in seconds since its notice.
pub struct Timeline<'a> {
    pub record: &'a Record,
    pub verdict: Verdict,
    pub fenced: Option<f64>,
    pub drained: Option<f64>,
    pub deadline: Option<f64>,
    /// When the work ended, or the present.
    pub end: f64,
}

impl<'a> Timeline<'a> {
    /// The timeline of a record. One that is still open runs up to `now`.
    pub fn of(record: &'a Record, now: Timestamp) -> Self {
        let status = &record.status;
        // The notice's time is on the cloud's clock, which may be ahead.
        let offset = |time: Timestamp| time.duration_since(record.noticed_at()).as_secs_f64().max(0.0);
        let end = status.drained_at.or(status.ended_at).unwrap_or(now);
        let deadline = Deadline::of(record, now).map(|deadline| deadline.at);
        let was_cancelled = status.phase == Some(Phase::Cancelled);
        let verdict = if !was_cancelled && deadline.is_some_and(|deadline| deadline < end) {
            Verdict::Missed
        } else if status.drained_at.is_some() {
            Verdict::Drained
        } else if is_stuck(record, now) {
            Verdict::HeldUp
        } else if status.phase == Some(Phase::Draining) {
            Verdict::Draining
        } else {
            Verdict::Other
        };
        let fenced = status.fenced_at.map(offset);
        let drained = status.drained_at.map(offset);
        Self { record, verdict, fenced, drained, deadline: deadline.map(offset), end: offset(end) }
    }

    /// How far the timeline reaches, with its deadline.
    pub fn length(&self) -> f64 {
        self.end.max(self.deadline.unwrap_or(0.0))
    }

    /// The time between the end of the drain and the deadline. It is negative if the drain was late.
    pub fn spare(&self) -> Option<f64> {
        Some(self.deadline? - self.drained?)
    }

    /// The bars to draw, each with its class in the style sheet, its start and its end.
    pub fn stretches(&self) -> Vec<(&'static str, f64, f64)> {
        let is_bad = matches!(self.verdict, Verdict::Missed | Verdict::HeldUp);
        let fenced = self.fenced.map(|fenced| fenced.min(self.end));
        let spare = self.drained.zip(self.deadline).filter(|(drained, deadline)| drained < deadline);
        let stretches = [
            spare.map(|(drained, deadline)| ("spare", drained, deadline)),
            Some(("open", 0.0, fenced.unwrap_or(self.end))),
            fenced.map(|fenced| (if is_bad { "bad" } else { "drain" }, fenced, self.end)),
            self.deadline.map(|deadline| ("deadline", deadline, deadline)),
        ];
        stretches.into_iter().flatten().collect()
    }
}
