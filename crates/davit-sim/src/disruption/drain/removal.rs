//! Promise 3: no pod is removed without a live cause, and only by UID. A PDB gives way only to a
//! hard deadline, and grace is never 0.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    cluster::{
        capacity::is_placeholder,
        facts::{created, grace, is_drainable, skew, unready_for},
        names::DO_NOT_DISRUPT,
        taints::was_turned_out,
    },
    disruption::facts::{could_wait, drains, hard_deadline, has_fence_note},
    engine::{
        check::{Check, CheckResult, DELETE_MARGIN, Observation, WINDOW, require},
        state::{Actor, State},
    },
    runtime::leader::LEADERSHIP_MAX,
    server::{Call, Kind, Object, Verb},
};

/// For so long a node must have been unready before its pods' markers stop counting.
const MARKERS_LAPSE_AFTER: Duration = Duration::from_secs(299);

/// A webhook's no holds for so long, whatever becomes of the next tries.
const DENIAL_STANDS: Duration = Duration::from_secs(25);

/// A pod is removed by UID, either from a fenced node with a live record or for a NoExecute taint that it has stopped
/// tolerating. In a drain, a PDB gives way and grace is cut only for a hard deadline, and grace is never 0. No pod is
/// deleted past a webhook's denial, and a marker lapses only on a node that has been unready for five minutes.
///
/// A denial from an earlier term is excused, since a successor would not know of it either.
#[derive(Default)]
pub struct RemovalHasCause {
    /// UIDs of the pods whose eviction a PDB has refused, or a webhook has failed or ignored.
    refused: BTreeSet<String>,
    /// The keys of those that davit has asked to evict.
    asked: BTreeSet<String>,
    /// By process and pod, when a webhook's denial was last taken in.
    denied: BTreeMap<(usize, String), Timestamp>,
    /// By process, when it sent its last write of the Lease, and its last good one.
    renewing: BTreeMap<usize, Timestamp>,
    renewed: BTreeMap<usize, Timestamp>,
}

impl Check for RemovalHasCause {
    fn name(&self) -> &'static str {
        "removal-has-cause"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match *observation {
            Observation::Sent { process, call } if call.kind == Kind::Lease && call.is_write() => {
                self.renewing.insert(process, state.now());
            }
            // A new term knows no more of old replies than a successor would.
            Observation::Answered { process, call, reply }
                if call.kind == Kind::Lease && call.is_write() && reply.is_success() =>
            {
                let last = self.renewing.get(&process).and_then(|sent| self.renewed.insert(process, *sent));
                if last.is_none_or(|last| last + LEADERSHIP_MAX <= state.now()) {
                    self.denied.retain(|(told, _), _| *told != process);
                }
            }
            Observation::Answered { process, call, reply } if call.verb == Verb::Evict => {
                let key = (process, call.key.clone());
                if reply.says("denied the request") {
                    self.denied.insert(key, state.now());
                } else if reply.is_success() || reply.says("DisruptionBudget") {
                    self.denied.remove(&key);
                }
            }
            Observation::Sent { call, .. } if call.verb == Verb::Evict => {
                self.asked.insert(call.key.clone());
            }
            Observation::Sent { process, call } if call.removes_pod() && call.verb == Verb::Delete => {
                let is_running =
                    state.store().get(Kind::Pod, &call.key).is_some_and(|pod| !pod.is_terminating());
                let denied_at = self.denied.get(&(process, call.key.clone()));
                require!(
                    !is_running || denied_at.is_none_or(|at| *at + DENIAL_STANDS < state.now()),
                    "davit deleted {}, though a webhook had said no",
                    call.key
                );
            }
            _ => {}
        }
        let Observation::Arrived { actor: Actor::Davit(_), call, reply, changes, .. } = observation else {
            return Ok(());
        };
        // `resizes-are-not-evictions` judges an eviction for a size.
        if !call.removes_pod() || call.evicts_for_size() {
            return Ok(());
        }
        let Some(uid) = call.delete_options()["preconditions"]["uid"].as_str() else {
            return Err(format!("davit sent \"{call}\" with no UID"));
        };
        let is_ignored = call.verb == Verb::Evict && reply.is_success() && changes.is_empty();
        let is_held = reply.says("DisruptionBudget") || reply.says("failed calling webhook");
        if is_ignored || (is_held && matches!(reply.code, 429 | 500)) {
            self.refused.insert(uid.to_owned());
        }
        let before = changes.iter().filter_map(|change| change.before.as_ref()).find(|o| o.kind == Kind::Pod);
        match before {
            // A placeholder is davit's own, and runs nothing.
            Some(pod) if call.verb == Verb::Delete && is_placeholder(pod) => Ok(()),
            Some(pod) if call.verb == Verb::Evict || !was_turned_out(state, pod) => {
                self.judge(state, call, pod)
            }
            _ => Ok(()),
        }
    }
}

impl RemovalHasCause {
    fn judge(&self, state: &State, call: &Call, pod: &Object) -> CheckResult {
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
            let is_lost = |node: &&Arc<Object>| {
                unready_for(state, node, since)
                    .is_some_and(|length| length + skew(state) >= MARKERS_LAPSE_AFTER)
            };
            require!(
                pod.annotation(DO_NOT_DISRUPT).is_none() || nodes.iter().any(is_lost),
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
        let was_fenced = nodes.iter().any(|node| has_fence_note(node));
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
            let ends = now + Duration::from_secs(own_grace) + DELETE_MARGIN;
            let is_due = deadlines().filter(is_past_half).any(|(deadline, _)| deadline <= ends);
            require!(
                state.settings.override_pdbs && is_due,
                "davit deleted {key} past its PDB with no deadline at hand"
            );
            require!(
                self.refused.contains(pod.uid()) || (self.asked.contains(key) && state.faults_end_at > since),
                "davit deleted {key} though nothing had held its eviction up"
            );
        }
        Ok(())
    }
}
