//! Promise 3: no pod is removed without a live cause, and only by UID. A PDB gives way only to a
//! hard deadline, and grace is never 0.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::facts::{
    could_wait, created, drains, grace, hard_deadline, has_note, is_drainable, skew, was_turned_out,
};
use super::{Check, Happening, MARGIN, Verdict, WINDOW, require};
use crate::names::DO_NOT_DISRUPT;
use crate::server::{Call, Kind, Object, Verb};
use crate::state::{Actor, State};

#[derive(Default)]
pub struct RemovalHasCause {
    /// UIDs of the pods whose eviction a PDB has refused.
    refused: BTreeSet<String>,
}

impl Check for RemovalHasCause {
    fn name(&self) -> &'static str {
        "removal-has-cause"
    }

    fn observe(&mut self, state: &State, happening: &Happening) -> Verdict {
        let Happening::Arrived { actor: Actor::Davit(_), call, reply, changes, .. } = happening else {
            return Ok(());
        };
        if !call.removes_pod() || call.evicts_for_size() {
            return Ok(());
        }
        let Some(uid) = call.delete_options()["preconditions"]["uid"].as_str() else {
            return Err(format!("davit sent \"{call}\" with no UID"));
        };
        if String::from_utf8_lossy(&reply.body).contains("DisruptionBudget")
            && matches!(reply.code, 429 | 500)
        {
            self.refused.insert(uid.to_owned());
        }
        let before = changes.iter().filter_map(|change| change.before.as_ref()).find(|o| o.kind == Kind::Pod);
        let before = before.filter(|pod| call.verb == Verb::Evict || !was_turned_out(state, pod));
        before.map_or(Ok(()), |pod| self.judge(state, call, pod))
    }
}

impl RemovalHasCause {
    fn judge(&self, state: &State, call: &Call, pod: &Object) -> Verdict {
        let (store, key, since) = (state.store(), &pod.key, state.now() - WINDOW);
        require!(is_drainable(pod), "davit removed {key}, which a drain must leave alone");
        let nodes: Vec<_> =
            store.held_since(Kind::Node, since).filter(|node| node.key == pod.node_name()).collect();
        let causes: Vec<_> = store
            .held_since(Kind::Record, since)
            .filter(|record| nodes.iter().any(|node| drains(state, record, node)))
            .collect();
        require!(
            !causes.is_empty(),
            "davit removed {key} from {}, which has no live record",
            pod.node_name()
        );

        if nodes.iter().all(|node| could_wait(state, node, since)) {
            let is_unreachable =
                |node: &&Arc<Object>| node.condition("Ready").is_some_and(|it| it["status"] == "Unknown");
            require!(
                pod.annotation(DO_NOT_DISRUPT).is_none() || nodes.iter().any(is_unreachable),
                "davit removed {key}, which must not be disrupted"
            );
            let mut policies = store.held_since(Kind::Policy, since).peekable();
            let was_paused =
                policies.peek().is_some() && policies.all(|policy| policy.spec()["paused"] == true);
            require!(!was_paused, "davit removed {key} while voluntary work was paused");
        }

        let now = state.now() + skew(state);
        let deadlines = || causes.iter().filter_map(|record| Some((hard_deadline(record)?, created(record))));
        let is_past_half = |(deadline, known): &(Timestamp, Timestamp)| {
            *known + known.duration_until(*deadline) / 2 <= now + skew(state)
        };
        let was_fenced = nodes.iter().any(|node| has_note(node));
        require!(
            was_fenced || deadlines().any(|d| is_past_half(&d)),
            "davit removed {key} before fencing its node"
        );

        let own_grace = grace(pod).as_secs();
        if let Some(grace) = call.delete_options()["gracePeriodSeconds"].as_u64() {
            require!(grace > 0, "davit removed {key} with no grace");
            let ends = now + Duration::from_secs(grace + 1);
            let had_to_cut = deadlines().any(|(deadline, _)| deadline <= ends);
            require!(
                grace >= own_grace || had_to_cut,
                "davit cut the grace of {key} to {grace} s with no need"
            );
        }

        if call.verb == Verb::Delete && !pod.is_terminating() {
            let ends = now + Duration::from_secs(own_grace) + MARGIN;
            let is_due = deadlines().filter(is_past_half).any(|(deadline, _)| deadline <= ends);
            require!(
                state.settings.override_pdbs && is_due,
                "davit deleted {key} past its PDB with no deadline at hand"
            );
            require!(
                self.refused.contains(pod.uid()),
                "davit deleted {key} though no PDB had refused its eviction"
            );
        }
        Ok(())
    }
}
