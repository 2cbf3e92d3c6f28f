//! What a check is, and what it sees.
//!
//! Checks read plain JSON and use none of the controller's types or logic, so that one mistake cannot be made on both
//! sides.

use std::time::Duration;

use davit_lab::Machine;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cloud::queue::Message,
    engine::{
        network::FLIGHT_MAX,
        state::{Actor, State},
    },
    server::{Call, Change, Kind, Object, Reply},
};

/// A decision is judged against what the server held this long before its write landed:
/// 25 s for which davit trusts a watch, and then the request's flight.
pub const WINDOW: Duration = Duration::from_secs(25).saturating_add(FLIGHT_MAX);
/// A held pod is deleted this long before the last moment that leaves it its full grace.
pub const DELETE_MARGIN: Duration = Duration::from_secs(5);

/// The error says what is wrong, in words that make sense beside the timeline.
pub type CheckResult = Result<(), String>;

/// One promise, or one rule that a promise rests on.
pub trait Check: Send {
    /// The name under which it fails.
    fn name(&self) -> &'static str;

    /// This must succeed at every step, whatever the faults.
    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult;

    /// This must come to succeed once the faults and the stories have ended.
    fn at_rest(&self, _state: &State) -> CheckResult {
        Ok(())
    }
}

/// One step of a run, as the checks see it.
pub enum Observation<'a> {
    /// A request left a davit process.
    Sent { process: usize, call: &'a Call },
    /// A request reached the server, which is now as the request left it.
    Arrived { actor: Actor, call: &'a Call, reply: &'a Reply, changes: &'a [Change], abandoned: bool },
    /// A davit process took in the reply.
    Answered { process: usize, call: &'a Call, reply: &'a Reply },
    /// An object changed, by anyone's hand.
    Changed { actor: Actor, change: &'a Change },
    /// The API server has the guard's response to another tool's eviction, or has given up on it.
    Reviewed { pod: &'a Object, response: Option<&'a Value> },
    /// davit deleted a message from the queue.
    MessageDeleted { message: &'a Message },
    /// A notification reached the webhook's receiver.
    Posted { process: usize, body: &'a Value, is_taken: bool },
    /// davit completed a terminate hook that was still holding the machine, or had the machine replaced.
    MachineReleased { instance: &'a str },
    /// An agent or another tool has reached the command that reboots the node, whatever comes of that.
    RebootCommanded { node: &'a str },
    /// A lifecycle hook has run out, neither completed nor extended.
    HookTimedOut { instance: &'a str },
    /// An outage of the kind's lists and watches is about to end.
    ListingResumes { kind: Kind },
    /// The cloud is about to take the machine, or a forced drain's time is up.
    DeadlineCame { machine: &'a Machine, warned_at: Timestamp },
}

/// A check that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The check's name.
    pub check: &'static str,
    /// What was wrong.
    pub message: String,
}

/// Fails the check with this message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use require;
