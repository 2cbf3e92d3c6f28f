//! A request that writes leaves only the process that holds the Lease.

use super::{Check, Happening, Verdict, require};
use crate::server::{Kind, text};
use crate::state::{Actor, State};

#[derive(Default)]
pub struct OneLeaderWrites {
    holder: Option<Actor>,
}

impl Check for OneLeaderWrites {
    fn name(&self) -> &'static str {
        "one-leader-writes"
    }

    fn observe(&mut self, state: &State, happening: &Happening) -> Verdict {
        match happening {
            Happening::Changed { actor: actor @ Actor::Davit(_), change }
                if change.object.kind == Kind::Lease =>
            {
                let is_held = !text(&change.object.spec()["holderIdentity"]).is_empty();
                self.holder = is_held.then_some(*actor);
            }
            // An agent's turn has a check of its own.
            Happening::Sent { process, .. } | Happening::Posted { process, .. }
                if state.processes[*process].post.is_some() => {}
            Happening::Sent { process, call } if call.is_write() && call.kind != Kind::Lease => {
                let leads = !state.settings.leader_elect || self.holder == Some(Actor::Davit(*process));
                require!(leads, "davit-{process} sent \"{call}\" without the Lease");
            }
            Happening::Posted { process, .. } => {
                let leads = !state.settings.leader_elect || self.holder == Some(Actor::Davit(*process));
                require!(leads, "davit-{process} posted a notification without the Lease");
            }
            _ => {}
        }
        Ok(())
    }
}
