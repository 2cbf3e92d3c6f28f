//! No plan is made from a view older than davit's own last write.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    engine::{
        check::{Check, CheckResult, Observation, WINDOW, require},
        state::State,
    },
    server::{Call, Kind},
};

/// No write names a version older than one that its process knows it wrote. That is excused for 45 s after a restore of
/// etcd and the faults around it, since the server refuses such a write.
#[derive(Default)]
pub struct PlansSeeOwnWrites {
    /// The revision that each process was last told its write had made, and when it was told.
    written: BTreeMap<(usize, Kind, String), (u64, Timestamp)>,
}

impl Check for PlansSeeOwnWrites {
    fn name(&self) -> &'static str {
        "plans-see-own-writes"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        let key = |process: usize, call: &Call| (process, call.kind, call.key.clone());
        match *observation {
            Observation::Answered { process, call, reply } if call.is_write() => {
                if let Some(revision) = reply.revision {
                    self.written.insert(key(process, call), (revision, state.now()));
                }
            }
            Observation::Sent { process, call } => {
                let Some(planned_from) = call.expected_revision() else { return Ok(()) };
                let Some(&(own, told_at)) = self.written.get(&key(process, call)) else { return Ok(()) };
                // What a restore has lost is no longer davit's write, and the list that shows it replaces all.
                let is_relisting = state.restart.is_some_and(|restart| restart.is_restore)
                    && state.now() < state.faults_end_at + WINDOW;
                if own > state.store().version() || is_relisting {
                    return Ok(());
                }
                // Within one instant, a request may have been on its way out as the reply came in.
                require!(
                    own <= planned_from || told_at == state.now(),
                    "davit-{process} planned \"{call}\" from version {planned_from}, after writing version {own}"
                );
            }
            _ => {}
        }
        Ok(())
    }
}
