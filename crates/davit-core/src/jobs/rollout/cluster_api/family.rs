//! A MachineDeployment with its sets and Machines, and what both modes plan for it: hooks, marks and progress.

use jiff::Timestamp;

use super::{
    hand_back::{disown_sets, unpause},
    hook, managed,
    model::{Cluster, MachineDeployment, MachineSet, ROLLOUT_MODE_ANNOTATION, RolloutMode, Strategy},
    note_progress, set,
};
use crate::{
    cluster::{Machine, Node},
    jobs::{
        Plan,
        rollout::{
            Situation, WRITES_AT_ONCE,
            brake::{self, Signal},
            is_serving,
            marks::{Mark, set_marks},
            model::{Progress, RolloutPhase},
            verdict::{Verdict, boot_verdict, drain_verdict, failure},
        },
    },
    kernel::Timer,
};

/// One of a deployment's Machines.
pub(super) struct Member<'a> {
    pub machine: &'a Machine,
    pub node: Option<&'a Node>,
    /// The index of its set in [`Family::sets`].
    pub set: Option<usize>,
    /// The Machine is not in the new set.
    pub is_outdated: bool,
    /// The node must be serving too, since Cluster API does not know of a notice and learns late of a failed node.
    pub is_available: bool,
}

/// A MachineDeployment, with all that belongs to it.
pub(super) struct Family<'a> {
    pub situation: Situation<'a>,
    pub deployment: &'a MachineDeployment,
    pub cluster: &'a Cluster,
    /// The sets, oldest first.
    pub sets: Vec<&'a MachineSet>,
    /// The index of the set that has the deployment's template.
    pub new: Option<usize>,
    pub members: Vec<Member<'a>>,
    /// `rollout.after`, once that time has come.
    pub cutoff: Option<Timestamp>,
}

impl<'a> Family<'a> {
    /// Of several sets with the deployment's template, the new one is the largest and then the oldest, as upstream:
    /// <https://github.com/kubernetes-sigs/cluster-api/tree/ae7ff047db499ac3858ade268ba38db8c9f128bb/core/reconcilers/machinedeployment>
    pub fn of(
        situation: Situation<'a>,
        deployment: &'a MachineDeployment,
        cluster: &'a Cluster,
        timer: &mut Timer,
    ) -> Self {
        let (view, key) = (situation.view, &deployment.meta.key);
        let sets = view.machine_sets().last_seen().in_namespace(&key.namespace);
        let mut sets: Vec<_> = sets.filter(|it| set::belongs_to(it, deployment)).collect();
        sets.sort_by_key(|set| set.meta.created);
        let cutoff = deployment.rollout_after.filter(|time| timer.set(*time).is_due());
        let current = (0..sets.len()).filter(|index| set::is_current(sets[*index], deployment, cutoff));
        let new = current.min_by_key(|index| std::cmp::Reverse(sets[*index].size()));
        let member = |(machine, node): (&'a Machine, Option<&'a Node>)| {
            let set = sets.iter().position(|set| Some(&set.meta.key.name) == machine.set.as_ref());
            let is_available = machine.is_available && !machine.is_deleting && node.is_some_and(is_serving);
            Member { machine, node, set, is_outdated: new.is_none() || set != new, is_available }
        };
        let members = view.machines_and_nodes_of(key).map(member).collect();
        Self { situation, deployment, cluster, sets, new, members, cutoff }
    }

    pub fn machines(&self) -> impl Iterator<Item = &'a Machine> {
        self.members.iter().map(|member| member.machine)
    }

    /// The members of the set at `index` that are not being deleted.
    pub fn live_in(&self, index: usize) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(move |it| it.set == Some(index) && !it.machine.is_deleting)
    }

    /// Plans a deployment that has the annotation `davit.dev/rollout`.
    pub fn plan(&self, plan: &mut Plan) {
        let (situation, deployment) = (self.situation, self.deployment);
        let mut metadata = deployment.metadata.clone();
        let is_known_mode = deployment.mode != Some(RolloutMode::Unknown);
        let signal = if is_known_mode { self.review_brake(&mut metadata, plan) } else { Signal::default() };
        let verdict = if deployment.mode == Some(RolloutMode::Managed) && !deployment.is_deleting {
            managed::manage(self, &signal, &mut metadata, plan)
        } else {
            unpause(deployment, &mut metadata);
            (!is_known_mode).then(|| {
                (RolloutPhase::Refused, format!("{ROLLOUT_MODE_ANNOTATION} must be drain or managed."))
            })
        };
        if !deployment.is_taken_over() {
            plan.actions.extend(disown_sets(situation.view, deployment));
        }
        self.plan_hooks(is_known_mode, &signal, plan);
        let is_marking = is_known_mode && !deployment.is_paused;
        let mark_of = |member: &Member<'a>| {
            let (node, usual) = (member.node?, (is_marking && member.is_outdated).then_some(Mark::Outdated));
            Some((node, brake::mark_of(metadata.brake.value.as_deref(), node, !member.is_outdated, usual)))
        };
        set_marks(situation, &deployment.meta.key, &self.members.iter().filter_map(mark_of).collect(), plan);

        let updated = self.members.iter().filter(|it| !it.is_outdated && it.is_available).count() as u32;
        let of_machines = self.verdict(updated, &mut plan.timer);
        let hold = signal.hold.clone().filter(|_| of_machines.0 != RolloutPhase::Paused);
        let halt = signal.hold.filter(|_| signal.is_halted);
        let (phase, message) = match halt.or_else(|| failure(situation, &plan.actions)).or(verdict).or(hold) {
            Some((RolloutPhase::Rolling, message)) if of_machines.0 == RolloutPhase::Blocked => {
                (RolloutPhase::Blocked, format!("{} {message}", of_machines.1))
            }
            verdict => verdict.unwrap_or(of_machines),
        };
        let progress = Progress { phase, message, replicas: deployment.replicas.unwrap_or(0), updated };
        metadata.cluster_id = situation.view.cluster_id().map(str::to_owned);
        note_progress(deployment, metadata, progress, plan);
    }

    fn plan_hooks(&self, is_known_mode: bool, signal: &Signal, plan: &mut Plan) {
        let (situation, deployment) = (self.situation, self.deployment);
        // No hook is set before the deployment names this cluster. Otherwise a cluster that lost all of these nodes
        // would leave hooks that davit does not know for its own.
        let has_cluster_id = deployment.metadata.cluster_id.as_deref() == situation.view.cluster_id();
        let (mut written, mut room) = (0, signal.room(self.drains_under_way()));
        for member @ Member { machine, .. } in &self.members {
            if written >= WRITES_AT_ONCE && !machine.is_deleting {
                continue;
            }
            let is_stale = machine.named == Some(true) && !deployment.is_taken_over() && !machine.is_deleting;
            let action = if !is_known_mode || is_stale {
                hook::give_back_machine(machine)
            } else if has_cluster_id || machine.is_hooked {
                hook::plan_hook(situation, &deployment.meta.key, member, signal, &mut room, &mut plan.timer)
            } else {
                None
            };
            let Some(action) = action else { continue };
            // A Machine gets one write at a time, and its hook comes before its naming.
            plan.actions.retain(|planned| planned.key() != action.key());
            plan.actions.push(action);
            written += 1;
        }
    }

    /// What the rollout is waiting for, to judge by its machines alone.
    fn verdict(&self, updated: u32, timer: &mut Timer) -> Verdict {
        let (deployment, view) = (self.deployment, self.situation.view);
        let replicas = deployment.replicas.unwrap_or(0);
        let outdated = self.members.iter().filter(|it| it.is_outdated).count();
        let leaving = self.machines().find(|machine| machine.is_deleting);
        let ordered = self.new.map_or(0, |new| self.sets[new].size());
        let rolling = |message: String| (RolloutPhase::Rolling, message);
        let of_drains = drain_verdict(self.situation, view.records_made_by(&deployment.meta.key), timer);
        if let Some(machine) = leaving {
            let hook = if machine.has_other_hook { ", which another's pre-drain hook holds," } else { "" };
            of_drains.unwrap_or_else(|| {
                rolling(format!("Waiting for Machine {}{hook} to go.", machine.meta.key.name))
            })
        } else if outdated == 0 && self.members.len() as u32 <= replicas {
            (RolloutPhase::UpToDate, "Every machine is up to date.".into())
        } else if deployment.is_paused {
            (RolloutPhase::Paused, "The MachineDeployment has spec.paused.".into())
        } else if updated < ordered {
            let coming = self.members.iter().filter(|it| !it.is_outdated && !it.is_available);
            let last_order = deployment.metadata.state.value.as_ref().map(|state| state.at);
            let since = coming.map(|it| it.machine.meta.created).min().or(last_order);
            boot_verdict(ordered - updated, since, timer)
        } else if deployment.strategy == Strategy::OnDelete {
            rolling(format!("Waiting for someone to delete the outdated machines: {outdated} more."))
        } else {
            rolling(format!("Waiting for room within maxSurge and maxUnavailable: {outdated} outdated."))
        }
    }
}
