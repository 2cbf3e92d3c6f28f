//! A request that writes leaves only the process that holds the Lease.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    cluster::facts::is_leader_lease,
    engine::{
        check::{Check, CheckResult, Observation, require},
        state::{Actor, State},
    },
    jobs::guard::facts::stores_asks,
    server::{Kind, text},
};

/// A leader stops this long after it sent its last good renewal.
pub const LEADERSHIP_MAX: Duration = Duration::from_secs(7);

/// Only the holder of the Lease sends a write or a notification. A leader whose Lease has been removed is excused until
/// it is told, or its 7 s are over. Any replica may store what its guard was asked.
#[derive(Default)]
pub struct OneLeaderWrites {
    holder: Option<Actor>,
    /// A holder whose Lease a restore has taken and who has not been told, and when its term ends at the latest.
    unaware: Option<(Actor, Timestamp)>,
}

impl OneLeaderWrites {
    fn leads(&self, state: &State, process: usize) -> bool {
        let actor = Actor::Davit(process);
        !state.settings.leader_elect
            || self.holder == Some(actor)
            || self.unaware.is_some_and(|(holder, until)| holder == actor && state.now() < until)
    }
}

impl Check for OneLeaderWrites {
    fn name(&self) -> &'static str {
        "one-leader-writes"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match observation {
            Observation::Changed { change, .. } if is_leader_lease(&change.object) && change.removed => {
                self.unaware = self.holder.take().map(|holder| (holder, state.now() + LEADERSHIP_MAX));
            }
            Observation::Answered { process, call, reply }
                if call.kind == Kind::Lease && reply.code == 404 =>
            {
                self.unaware.take_if(|(holder, _)| *holder == Actor::Davit(*process));
            }
            Observation::Changed { actor: actor @ Actor::Davit(_), change }
                if change.object.kind == Kind::Lease =>
            {
                let is_held = !text(&change.object.spec()["holderIdentity"]).is_empty();
                self.holder = if is_held { Some(*actor) } else { None };
            }
            // An agent's turn has a check of its own.
            Observation::Sent { process, .. } | Observation::Posted { process, .. }
                if state.processes[*process].agent_host.is_some() => {}
            Observation::Sent { call, .. } if stores_asks(call) => {}
            Observation::Sent { process, call } if call.is_write() && call.kind != Kind::Lease => {
                require!(self.leads(state, *process), "davit-{process} sent \"{call}\" without the Lease");
            }
            Observation::Posted { process, .. } => {
                require!(
                    self.leads(state, *process),
                    "davit-{process} posted a notification without the Lease"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
