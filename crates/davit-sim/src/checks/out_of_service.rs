//! Promise 8: `out-of-service` is set only on proof that the machine is off.

use super::{Check, Happening, Verdict, require};
use crate::names::OUT_OF_SERVICE;
use crate::server::{Kind, Object, text};
use crate::state::State;

pub struct OutOfServiceHasProof;

pub fn is_out_of_service(node: &Object) -> bool {
    node.taints().iter().any(|taint| taint["key"] == OUT_OF_SERVICE)
}

impl Check for OutOfServiceHasProof {
    fn name(&self) -> &'static str {
        "out-of-service-has-proof"
    }

    fn observe(&mut self, state: &State, happening: &Happening) -> Verdict {
        let Happening::Changed { change, .. } = happening else { return Ok(()) };
        let node = &change.object;
        if node.kind == Kind::Node && is_out_of_service(node) {
            let is_off = state.cloud.terminated.contains(text(&node.spec()["providerID"]));
            require!(state.settings.is_nth, "{} is out of service, which nobody asked for", node.key);
            require!(is_off, "{} is out of service, and its machine runs or may run again", node.key);
        }
        Ok(())
    }
}
