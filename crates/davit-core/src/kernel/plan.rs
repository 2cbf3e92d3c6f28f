//! What a planner answers with.

use jiff::Timestamp;

use super::{event::Event, timer::Timer};

/// The plan for one subject, with actions of type `A` and a summary of type `S`.
#[derive(Debug)]
pub struct PlanOf<A, S> {
    /// The calls to make. They replace whatever an earlier plan of the subject has left unsent.
    pub actions: Vec<A>,
    /// What to tell people. Repeats are expected, and the executor tells each once.
    pub events: Vec<Event>,
    /// When the plan must be made again, if nothing changes before.
    pub timer: Timer,
    /// The subject's history still matters, though nothing is under way.
    pub keeps_history: bool,
    /// The subject is a message that has left the queue, or is no longer davit's to delete.
    pub forgets_subject: bool,
    /// What the subject adds to the gauges.
    pub summary: S,
}

impl<A, S: Default> PlanOf<A, S> {
    /// A plan that does nothing and waits for nothing.
    pub fn new(now: Timestamp) -> Self {
        Self {
            actions: Vec::new(),
            events: Vec::new(),
            timer: Timer::new(now),
            keeps_history: false,
            forgets_subject: false,
            summary: S::default(),
        }
    }
}
