//! Promise 12: every pod is told to stop before its deadline, unless the user has turned that off or a webhook says no.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{
        facts::{created, deployment_of, grace, is_drainable, pdbs_of, skew, tolerates_fence},
        names::DO_NOT_DISRUPT,
    },
    disruption::facts::{drains, hard_deadline},
    engine::{
        check::{Check, CheckResult, DELETE_MARGIN, Observation, require},
        lasting_faults::EvictionWebhook,
        state::{Actor, State},
    },
    scenario::Scenario,
    server::{Kind, Object, Verb},
};

/// After the last fault, this is enough for davit to have every pod on its way.
const RECOVERY: Duration = Duration::from_secs(60);
/// A warning that is enough when no fault has struck.
const SHORT_WARNING: Duration = Duration::from_secs(15);

/// Every pod is told to stop before its deadline, given a last minute without faults, or 15 s of warning in a run with
/// no faults by chance. A stepped clock, a failing webhook and an unlisted kind other than nodes, pods and records are
/// no excuse.
///
/// It excuses a pod that tolerates the fence and was created in the last 7 s, a pod that was bound in the last 5 s, and
/// a pod whose webhook says no. With `--override-pdbs=false`, it also excuses a pod that a PDB or a webhook holds.
pub struct DeadlinesAreKept {
    warning_min: Duration,
    /// By the pod's key, when a webhook last denied its eviction.
    denied: BTreeMap<String, Timestamp>,
    /// By node, when a webhook last failed or ignored an eviction.
    webhook_failed: BTreeMap<String, Timestamp>,
    /// By the pod's key, when it was bound.
    bound: BTreeMap<String, Timestamp>,
}

impl DeadlinesAreKept {
    /// A check that has seen nothing of the run yet.
    pub fn new(scenario: &Scenario) -> Self {
        let warning_min = if scenario.is_calm() { SHORT_WARNING } else { RECOVERY };
        Self { warning_min, denied: BTreeMap::new(), webhook_failed: BTreeMap::new(), bound: BTreeMap::new() }
    }

    fn is_excused(&self, state: &State, pod: &Object) -> bool {
        // A held pod, or one left to Karpenter, goes at the last moment, which a slow clock can put after the deadline.
        let is_in_time = skew(state) + Duration::from_secs(2) < grace(pod) + DELETE_MARGIN;
        let may_override = state.settings.override_pdbs && is_in_time;
        let is_guarded =
            pdbs_of(state, pod).next().is_some() || state.lasting.webhooks.contains_key(pod.node_name());
        let may_wait = pod.annotation(DO_NOT_DISRUPT).is_some() || deployment_of(state, pod).is_some();
        let is_recent = |at: Option<&Timestamp>| at.is_some_and(|at| *at + DELETE_MARGIN > state.now());
        let says_no = matches!(state.lasting.webhooks.get(pod.node_name()), Some(EvictionWebhook::Denies(_)));
        // One that takes the place of a pod that was just told would be replaced in its turn.
        let is_latecomer = created(pod) + DELETE_MARGIN + skew(state) + Duration::from_secs(2) > state.now();
        (tolerates_fence(pod) && is_latecomer)
            || is_recent(self.bound.get(&pod.key))
            || says_no
            || is_recent(self.denied.get(&pod.key))
            || (!is_in_time && (state.settings.has_claims || may_wait))
            || (!may_override && (is_guarded || is_recent(self.webhook_failed.get(pod.node_name()))))
    }

    fn deadline_came(&self, state: &State, node: &Object, warned_at: Timestamp) -> CheckResult {
        let calm_from = state.faults_end_at.max(created(node)) + RECOVERY;
        if !state.settings.selects(node) || calm_from.max(warned_at + self.warning_min) > state.now() {
            return Ok(());
        }
        let has_deadline =
            |record: &Arc<Object>| drains(state, record, node) && hard_deadline(record).is_some();
        require!(
            warned_at + RECOVERY > state.now() || state.store().all(Kind::Record).any(has_deadline),
            "{} goes with no record",
            node.key
        );
        for pod in state.store().pods_on(&node.key).filter(|pod| is_drainable(pod) && !pod.is_terminating()) {
            require!(
                self.is_excused(state, pod),
                "the deadline of {} has come, and {} was never told to stop",
                node.key,
                pod.key
            );
        }
        Ok(())
    }
}

impl Check for DeadlinesAreKept {
    fn name(&self) -> &'static str {
        "deadlines-are-kept"
    }

    fn observe(&mut self, state: &State, observation: &Observation) -> CheckResult {
        match observation {
            Observation::DeadlineCame { machine, warned_at } => {
                let node = state.store().get(Kind::Node, &machine.name);
                return node.map_or(Ok(()), |node| self.deadline_came(state, node, *warned_at));
            }
            Observation::Arrived { actor: Actor::Davit(_), call, reply, .. }
                if call.verb == Verb::Evict && reply.says("denied the request") =>
            {
                self.denied.insert(call.key.clone(), state.now());
            }
            Observation::Arrived { actor: Actor::Davit(_), call, reply, changes, .. }
                if call.verb == Verb::Evict
                    && (reply.says("failed calling webhook")
                        || (reply.is_success() && changes.is_empty())) =>
            {
                let pod = state.store().get(Kind::Pod, &call.key);
                self.webhook_failed.extend(pod.map(|pod| (pod.node_name().to_owned(), state.now())));
            }
            Observation::Changed { change, .. }
                if change.object.kind == Kind::Pod
                    && change.before.as_ref().is_none_or(|before| before.node_name().is_empty()) =>
            {
                self.bound.insert(change.object.key.clone(), change.at);
            }
            _ => {}
        }
        Ok(())
    }
}
