//! The promises, as checks on what the server and the cloud held.
//!
//! They read plain JSON and use none of the controller's types or logic, so that one mistake
//! cannot be made on both sides.

use std::time::Duration;

use davit_lab::Machine;
use jiff::Timestamp;
use serde_json::Value;

use crate::cloud::queue::Message;
use crate::engine::network::FLIGHT_MAX;
use crate::engine::state::{Actor, State};
use crate::server::{Call, Change, Kind, Reply};

/// A decision is judged against what the server held this long before its write landed:
/// 25 s for which davit trusts a watch, and then the request's flight.
pub const WINDOW: Duration = Duration::from_secs(25).saturating_add(FLIGHT_MAX);
/// A held pod is deleted this long before the last moment that leaves it its full grace.
pub const DELETE_MARGIN: Duration = Duration::from_secs(5);

pub type CheckResult = Result<(), String>;

pub trait Check: Send {
    fn name(&self) -> &'static str;

    /// Must hold at every step, whatever the faults.
    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult;

    /// Must come to hold once the faults and the stories have ended.
    fn at_rest(&self, _state: &State) -> CheckResult {
        Ok(())
    }
}

pub enum Observation<'a> {
    /// A request left a davit process.
    Sent {
        process: usize,
        call: &'a Call,
    },
    /// A request reached the server, which is now as the request left it.
    Arrived {
        actor: Actor,
        call: &'a Call,
        reply: &'a Reply,
        changes: &'a [Change],
        abandoned: bool,
    },
    /// A davit process took in the reply.
    Answered {
        process: usize,
        call: &'a Call,
        reply: &'a Reply,
    },
    /// An object changed, by anyone's hand.
    Changed {
        actor: Actor,
        change: &'a Change,
    },
    MessageDeleted {
        message: &'a Message,
    },
    /// A notification reached the webhook's receiver.
    Posted {
        process: usize,
        body: &'a Value,
        is_taken: bool,
    },
    /// davit completed a terminate hook that was still holding the machine, or had the machine replaced.
    MachineReleased {
        instance: &'a str,
    },
    HookTimedOut {
        instance: &'a str,
    },
    /// An outage of the kind's lists and watches is about to end.
    ListingResumes {
        kind: Kind,
    },
    /// The cloud is about to take the machine, or a forced drain's time is up.
    DeadlineCame {
        machine: &'a Machine,
        warned_at: Timestamp,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub check: &'static str,
    pub message: String,
}

macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use require;
