//! The promises, as checks on what the server and the cloud held.
//!
//! They read plain JSON and use none of the controller's types or logic, so that one mistake
//! cannot be made on both sides.

mod agents;
mod budgets;
mod deadlines;
mod drained;
pub mod facts;
mod fence;
mod history;
mod leader;
mod losses;
mod node_health;
mod notices;
pub mod out_of_service;
mod outages;
mod own_writes;
mod quiet;
mod records;
mod release;
mod removal;
mod resizes;
pub mod rollouts;
mod surge;
mod told;
mod traces;
mod unknown;
mod voluntary;

use std::time::Duration;

use davit_core::jobs::health::HealthMode;
use davit_lab::Machine;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    cloud::Message,
    network::FLIGHT_MAX,
    scenario::{Scenario, Settings},
    server::{Call, Change, Kind, Reply},
    state::{Actor, State},
};

/// A decision is judged against what the server held this long before its write landed:
/// 25 s for which davit trusts a watch, and then the request's flight.
const WINDOW: Duration = Duration::from_secs(25).saturating_add(FLIGHT_MAX);
/// A held pod is deleted this long before the last moment that leaves it its full grace.
const MARGIN: Duration = Duration::from_secs(5);

/// Those that apply. Some take every write of a kind for part of a drain, and so cannot judge a run of other jobs.
pub fn all(scenario: &Scenario) -> Vec<Box<dyn Check>> {
    let Settings { health, rollout, resize, recommends, is_worst_day, .. } = scenario.settings;
    let has_health = health != HealthMode::Off;
    let drains = is_worst_day || scenario.settings.only_drains();
    fn when(applies: bool, check: impl Check + 'static) -> Option<Box<dyn Check>> {
        applies.then(|| Box::new(check) as _)
    }
    let checks = [
        when(has_health, node_health::NodeHealthIsTrue::new(scenario)),
        rollout
            .and_then(|it| when(true, rollouts::RolloutsKeepTheirLimits::new(it, scenario.is_undisturbed()))),
        resize.and_then(|it| when(true, resizes::ResizesAreNotEvictions::new(it, scenario))),
        when(recommends, history::HistoryIsKept),
        when(drains, notices::NoNoticeIsLost::default()),
        when(drains, fence::FenceIsWhole::default()),
        when(drains || !has_health, removal::RemovalHasCause::default()),
        when(drains || rollout.is_some(), budgets::BudgetsHold::new(scenario)),
        when(drains || resize.is_some(), surge::SurgeKeepsPodsReady::default()),
        when(drains, records::RecordsTellTheTruth),
        when(drains, drained::NodesAreDrained::default()),
        when(true, outages::OutagesAreNotDeepened::new(scenario)),
        when(true, unknown::UnknownIsNotEmpty::new(scenario)),
        when(true, deadlines::DeadlinesAreKept::new(scenario)),
        when(true, release::ReleaseIsSafe::default()),
        when(true, out_of_service::OutOfServiceHasProof),
        when(true, leader::OneLeaderWrites::default()),
        when(drains, agents::AgentsKeepTheirPlace::default()),
        when(true, own_writes::PlansSeeOwnWrites::default()),
        when(drains, told::DrainsAreTold::new(scenario)),
        when(true, traces::UndoingLeavesNoTrace),
        when(true, quiet::ItSettles::new(scenario.quiet)),
    ];
    checks.into_iter().flatten().collect()
}

pub type Verdict = Result<(), String>;

pub trait Check: Send {
    fn name(&self) -> &'static str;

    /// Must hold at every step, whatever the faults.
    fn observe(&mut self, state: &State, happening: &Happening) -> Verdict;

    /// Must come to hold once the faults and the stories have ended.
    fn at_rest(&self, _state: &State) -> Verdict {
        Ok(())
    }
}

pub enum Happening<'a> {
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
use require;
