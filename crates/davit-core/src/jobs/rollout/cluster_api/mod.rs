//! One MachineDeployment, in either mode: its hooks, its nodes' marks and its progress.

mod drain_rule;
mod hook;
mod managed;
mod model;
mod set;
mod size;
mod status;
#[cfg(test)]
mod tests;

pub use drain_rule::is_for_machine;
pub(crate) use drain_rule::pod_rules;
pub(crate) use hook::give_back_machine;
use jiff::Timestamp;
use model::PROGRESS_ANNOTATION;
pub(crate) use model::{CLUSTER_ANNOTATION, STATE_ANNOTATION};
pub use model::{
    Cluster, Document, DrainRule, HOOK_ANNOTATION, MachineDeployment, MachineSet, NAMED_ANNOTATION,
    Namespace, OWN_VALUE, PAUSED_ANNOTATION, SKIP_DRAIN_ANNOTATION,
};
use serde_json::{Value, json};

use super::{
    Missing, Situation, Verdict, WRITES_AT_ONCE, boot_news, difference, drain_news, failure, is_serving,
    marks::{Mark, Marks, set_marks},
    model::{Progress, RolloutPhase},
    patch, require,
};
use crate::{
    cluster::{Machine, Node},
    disruption::{Borrowed, DisruptionAction},
    jobs::{Action, Plan, View},
    kernel::{Key, Patched, Timer},
};

const MODE_ANNOTATION: &str = "davit.dev/rollout";

pub(crate) struct Member<'a> {
    pub machine: &'a Machine,
    pub node: Option<&'a Node>,
    /// The index of its set.
    pub set: Option<usize>,
    pub is_outdated: bool,
    /// Cluster API does not know of a notice, and learns late of a node that has failed.
    pub is_available: bool,
}

/// A MachineDeployment, with all that belongs to it.
pub(crate) struct Family<'a> {
    pub situation: Situation<'a>,
    pub deployment: &'a MachineDeployment,
    pub cluster: &'a Cluster,
    /// Oldest first.
    pub sets: Vec<&'a MachineSet>,
    /// The index of the set that has the deployment's template.
    pub new: Option<usize>,
    pub members: Vec<Member<'a>>,
    /// `rollout.after`, once it has come.
    pub cutoff: Option<Timestamp>,
}

pub(crate) fn plan_deployment(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    let view = situation.view;
    let deployment = view.machine_deployments().last_seen().get(key);
    let mode = deployment.and_then(|it| it.body.annotation(MODE_ANNOTATION));
    let mode = mode.map(|mode| mode.trim_start_matches('\u{feff}').trim().to_ascii_lowercase());
    let leftovers: Vec<_> =
        view.machines_of(key).filter(|_| mode.is_none()).filter_map(hook::give_back_machine).collect();
    let handing_back = deployment.map(|it| hand_back(view, it)).unwrap_or_default();
    if mode.is_none()
        && leftovers.is_empty()
        && handing_back.is_empty()
        && view.nodes_marked_by(key).next().is_none()
    {
        return;
    }
    if !plan.timer.require_recent(&[view.nodes().current_as_of(), view.records().current_as_of()]) {
        return;
    }
    if let Err(missing) = require_kinds(situation, &mut plan.timer) {
        return deployment
            .filter(|_| mode.is_some())
            .into_iter()
            .for_each(|it| wait(situation, it, &missing, plan));
    }
    // A kind that is not installed is known and empty, and no machines would look like none to keep.
    let is_installed = view.machine_deployments().last_seen().has_seen(1)
        && view.machine_sets().last_seen().has_seen(1)
        && view.machines().last_seen().has_seen(1);
    if !is_installed {
        plan.timer.awaits_view = true;
        return;
    }
    let cluster = deployment
        .map(MachineDeployment::cluster_key)
        .or_else(|| Some(view.machines_of(key).next()?.cluster_key()));
    let Some(cluster) = cluster else { return set_marks(situation, key, &Marks::new(), plan) };
    let is_own = deployment.map_or_else(|| view.is_own_cluster(&cluster), |it| view.is_own_deployment(it));
    let Some(cluster) = view.clusters().last_seen().get(&cluster).filter(|_| is_own) else {
        plan.timer.awaits_view = true;
        return;
    };
    if cluster.is_paused {
        plan.summary.rollout = mode.map(|_| RolloutPhase::Paused);
        return;
    }
    match deployment.zip(mode).filter(|_| !cluster.is_deleting) {
        Some((deployment, mode)) => {
            Family::of(situation, deployment, cluster, &mut plan.timer).plan(&mode, plan)
        }
        None => {
            // The hooks first, as the deployment may be all that tells davit that they are its own.
            let hooks: Vec<_> =
                view.machines_of(key).filter_map(hook::give_back_machine).take(WRITES_AT_ONCE).collect();
            let is_due = hooks.is_empty() || deployment.is_some_and(MachineDeployment::is_taken_over);
            let handing_back = handing_back.into_iter().filter(|_| is_due);
            plan.actions.extend(hooks.into_iter().chain(handing_back));
            set_marks(situation, key, &Marks::new(), plan);
        }
    }
}

/// Every later read of these kinds rests on this. MachineDrainRules hold only the drains that they could change.
fn require_kinds(situation: Situation<'_>, timer: &mut Timer) -> Result<(), Missing> {
    let view = situation.view;
    require(situation, view.machine_deployments(), timer)?;
    require(situation, view.machines(), timer)?;
    require(situation, view.machine_sets(), timer)?;
    require(situation, view.clusters(), timer)?;
    // Only the UID of kube-system is read, and that never changes.
    if view.cluster_id().is_none() && view.namespaces().known().is_err() {
        require(situation, view.namespaces(), timer)?;
    }
    Ok(())
}

/// While a kind is unknown, davit says so, keeps the drains' deadlines, and changes nothing else.
fn wait(situation: Situation<'_>, deployment: &MachineDeployment, missing: &Missing, plan: &mut Plan) {
    let view = situation.view;
    let is_paused = view.clusters().last_seen().get(&deployment.cluster_key()).is_some_and(|it| it.is_paused);
    if is_paused || !view.is_own_deployment(deployment) {
        return;
    }
    for (machine, node) in view.machines_and_nodes_of(&deployment.meta.key) {
        let node =
            node.filter(|node| machine.is_hooked && !machine.is_moving && situation.disruption.selects(node));
        let record = node.and_then(|node| view.records().named(&hook::record_name(machine, node)));
        let record = record.filter(|record| !record.has_ended());
        let action =
            record.and_then(|record| hook::end_if_overdue(situation, machine, record, &mut plan.timer));
        plan.actions.extend(action);
    }
    let Some((phase, message)) = missing.verdict() else { return };
    let progress = Progress { phase, message, ..deployment.progress().unwrap_or_default() };
    note_progress(deployment, deployment.body.metadata().clone(), &progress, plan);
}

/// Writes `metadata` to the deployment, with the progress in it.
fn note_progress(deployment: &MachineDeployment, mut metadata: Value, progress: &Progress, plan: &mut Plan) {
    metadata["annotations"][PROGRESS_ANNOTATION] = json!(progress).to_string().into();
    plan.summary.rollout = Some(progress.phase);
    if let Some(change) = difference(deployment.body.metadata(), &metadata) {
        let (key, message) = (&deployment.meta.key, progress.message.trim_end_matches('.'));
        let what = format!("note on MachineDeployment {key}: {message}");
        plan.actions.push(patch(Patched::Deployment, &deployment.meta, json!({"metadata": change}), what));
    }
}

/// The next writes of a hand-back. The sets go first, while the deployment still says whose they are.
pub(crate) fn hand_back(view: &View, deployment: &MachineDeployment) -> Vec<Action> {
    let sets: Vec<_> = disown_sets(view, deployment).collect();
    let disown = || {
        Action::Disruption(DisruptionAction::Disown {
            kind: Borrowed::MachineDeployment,
            object: deployment.meta.clone(),
        })
    };
    let own = clear_annotations(deployment).or_else(|| deployment.has_davits_fields.then(disown));
    // Cluster API must not stay paused for a set that cannot be written.
    let is_due = sets.is_empty() || deployment.is_taken_over();
    sets.into_iter().chain(own.filter(|_| is_due)).collect()
}

/// Cluster API's server-side apply can remove from a set only what it alone owns.
fn disown_sets<'a>(view: &'a View, deployment: &'a MachineDeployment) -> impl Iterator<Item = Action> {
    let sets = view.machine_sets().last_seen().in_namespace(&deployment.meta.key.namespace);
    sets.filter(|it| it.has_davits_fields && !it.body.is_deleting() && set::belongs_to(it, deployment)).map(
        |it| {
            Action::Disruption(DisruptionAction::Disown {
                kind: Borrowed::MachineSet,
                object: it.meta.clone(),
            })
        },
    )
}

/// Takes all of davit's annotations off, the pause among them.
fn clear_annotations(deployment: &MachineDeployment) -> Option<Action> {
    let mut metadata = deployment.body.metadata().clone();
    unpause(deployment, &mut metadata);
    metadata["annotations"][PROGRESS_ANNOTATION] = Value::Null;
    metadata["annotations"][CLUSTER_ANNOTATION] = Value::Null;
    let change = difference(deployment.body.metadata(), &metadata)
        .filter(|_| deployment.body.metadata()["annotations"].is_object())?;
    let what = format!("hand MachineDeployment {} back", deployment.meta.key);
    Some(patch(Patched::Deployment, &deployment.meta, json!({"metadata": change}), what))
}

pub(crate) fn unpause(deployment: &MachineDeployment, metadata: &mut Value) {
    metadata["annotations"][STATE_ANNOTATION] = Value::Null;
    if deployment.is_taken_over() {
        metadata["annotations"][PAUSED_ANNOTATION] = Value::Null;
    }
}

impl<'a> Family<'a> {
    fn of(
        situation: Situation<'a>,
        deployment: &'a MachineDeployment,
        cluster: &'a Cluster,
        timer: &mut Timer,
    ) -> Self {
        let (view, key) = (situation.view, &deployment.meta.key);
        let sets = view.machine_sets().last_seen().in_namespace(&key.namespace);
        let mut sets: Vec<_> = sets.filter(|it| set::belongs_to(it, deployment)).collect();
        sets.sort_by_key(|set| set.meta.created);
        let cutoff = deployment.body.spec()["rollout"]["after"].as_str().and_then(|time| time.parse().ok());
        let cutoff = cutoff.filter(|time| timer.set(*time).is_due());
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

    pub fn is_paused(&self) -> bool {
        self.deployment.body.spec()["paused"] == true
    }

    fn plan(&self, mode: &str, plan: &mut Plan) {
        let (situation, deployment, key) = (self.situation, self.deployment, &self.deployment.meta.key);
        let mut metadata = deployment.body.metadata().clone();
        let is_known = ["drain", "managed"].contains(&mode);
        let verdict = if mode == "managed" && !deployment.body.is_deleting() {
            managed::manage(self, &mut metadata, plan)
        } else {
            unpause(deployment, &mut metadata);
            (!is_known)
                .then(|| (RolloutPhase::Refused, format!("{MODE_ANNOTATION} must be drain or managed.")))
        };
        if !deployment.is_taken_over() {
            plan.actions.extend(disown_sets(situation.view, deployment));
        }
        // Or a cluster that lost all of these nodes would leave hooks that davit does not know for its own.
        let is_claimed = deployment.body.annotation(CLUSTER_ANNOTATION) == situation.view.cluster_id();
        let mut written = 0;
        for member @ Member { machine, .. } in &self.members {
            let is_stale = machine.named == Some(true) && !deployment.is_taken_over() && !machine.is_deleting;
            let action = match is_known && !is_stale {
                _ if written >= WRITES_AT_ONCE && !machine.is_deleting => None,
                true if !is_claimed && !machine.is_hooked => None,
                true => hook::plan_hook(situation, key, member, &mut plan.timer),
                false => hook::give_back_machine(machine),
            };
            let Some(action) = action else { continue };
            // One write to a Machine at a time, and its hook comes before its naming.
            plan.actions.retain(|planned| planned.key() != action.key());
            plan.actions.push(action);
            written += 1;
        }
        let marks = is_known && !self.is_paused();
        let mark_of = |member: &Member<'a>| {
            Some((member.node?, (marks && member.is_outdated).then_some(Mark::Outdated)))
        };
        set_marks(situation, key, &self.members.iter().filter_map(mark_of).collect(), plan);

        let updated = self.members.iter().filter(|it| !it.is_outdated && it.is_available).count() as u32;
        let news = self.news(updated, &mut plan.timer);
        let (phase, message) = match failure(situation, &plan.actions).or(verdict) {
            Some((RolloutPhase::Rolling, message)) if news.0 == RolloutPhase::Blocked => {
                (news.0, format!("{} {message}", news.1))
            }
            verdict => verdict.unwrap_or(news),
        };
        let progress =
            Progress { phase, message, replicas: deployment.body.replicas().unwrap_or(0), updated };
        metadata["annotations"][CLUSTER_ANNOTATION] = json!(situation.view.cluster_id());
        note_progress(deployment, metadata, &progress, plan);
    }

    fn news(&self, updated: u32, timer: &mut Timer) -> Verdict {
        let (deployment, view) = (self.deployment, self.situation.view);
        let (replicas, outdated) = (
            deployment.body.replicas().unwrap_or(0),
            self.members.iter().filter(|it| it.is_outdated).count(),
        );
        let leaving: Vec<_> = self.machines().filter(|machine| machine.is_deleting).collect();
        let ordered = self.new.map_or(0, |new| self.sets[new].size());
        let rolling = |message: String| (RolloutPhase::Rolling, message);
        let records = view.records_made_by(&deployment.meta.key);
        if let Some(news) = drain_news(self.situation, records, timer).filter(|_| !leaving.is_empty()) {
            news
        } else if outdated == 0 && leaving.is_empty() && self.members.len() as u32 <= replicas {
            (RolloutPhase::UpToDate, "Every machine is up to date.".into())
        } else if let Some(machine) = leaving.first() {
            let hook = if machine.has_other_hook { ", which another's pre-drain hook holds," } else { "" };
            rolling(format!("Waiting for Machine {}{hook} to go.", machine.meta.key.name))
        } else if self.is_paused() {
            (RolloutPhase::Paused, "The MachineDeployment has spec.paused.".into())
        } else if updated < ordered {
            let coming = self.members.iter().filter(|it| !it.is_outdated && !it.is_available);
            let since =
                coming.map(|it| it.machine.meta.created).min().or_else(|| managed::last_order(deployment));
            boot_news(ordered - updated, since, timer)
        } else if deployment.body.spec()["rollout"]["strategy"]["type"] == "OnDelete" {
            rolling(format!("Waiting for someone to delete the outdated machines: {outdated} more."))
        } else {
            rolling(format!("Waiting for room within maxSurge and maxUnavailable: {outdated} outdated."))
        }
    }
}
