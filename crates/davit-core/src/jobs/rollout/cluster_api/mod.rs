//! Rolls a Cluster API MachineDeployment that has the annotation `davit.dev/rollout`.
//!
//! [`plan_deployment`] checks that the view can be trusted, and then the files read in this order:
//!
//! - `family` gathers the deployment's sets and Machines, and plans their hooks, marks and progress in either mode.
//! - `hook` holds a deleted Machine until its node is drained, and `drain_rule` applies MachineDrainRules to that drain.
//! - `braking` asks the brake what may go on.
//! - `managed` takes the deployment over from Cluster API. `order` then decides the sizes of its sets, with `size` for
//!   an autoscaler's changes, and `set` and `status` write what Cluster API's own controller would have written.
//! - `hand_back` undoes all of that.
//!
//! `model` has the types. A plan edits a copy of an object, and `davit-api` makes the patch from the two versions.

mod braking;
mod drain_rule;
mod family;
mod hand_back;
mod hook;
mod managed;
pub(super) mod model;
mod order;
mod set;
mod size;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use drain_rule::{is_for_machine, pod_rules};
use family::Family;
pub(super) use hand_back::hand_back;
pub(super) use hook::give_back_machine;
use model::{DeploymentMetadata, MachineDeployment};

use super::{
    Situation, WRITES_AT_ONCE,
    action::{Edit, RolloutPatch, patch},
    marks::{Marks, set_marks},
    model::{Progress, RolloutPhase},
    verdict::{Missing, require},
};
use crate::{
    jobs::{Action, Plan},
    kernel::{Key, Patched, Timer},
};

/// Plans the deployment of this key, or cleans up after one that has gone or no longer asks for davit.
pub(super) fn plan_deployment(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    let view = situation.view;
    let deployment = view.machine_deployments().last_seen().get(key);
    let opted_in = deployment.filter(|it| it.mode.is_some());
    if opted_in.is_none() && !has_leftovers(situation, key, deployment) {
        return;
    }
    if !plan.timer.require_recent(&[view.nodes().current_as_of(), view.records().current_as_of()]) {
        return;
    }
    if let Err(missing) = require_kinds(situation, &mut plan.timer) {
        if let Some(deployment) = opted_in {
            wait(situation, deployment, &missing, plan);
        }
        return;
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
    let Some(cluster) = cluster else {
        set_marks(situation, key, &Marks::new(), plan);
        return;
    };
    let is_own = deployment.map_or_else(|| view.is_own_cluster(&cluster), |it| view.is_own_deployment(it));
    let cluster = if is_own { view.clusters().last_seen().get(&cluster) } else { None };
    let Some(cluster) = cluster else {
        plan.timer.awaits_view = true;
        return;
    };
    if cluster.is_paused {
        plan.summary.rollout = opted_in.is_some().then_some(RolloutPhase::Paused);
        return;
    }
    match opted_in {
        Some(deployment) if !cluster.is_deleting => {
            Family::of(situation, deployment, cluster, &mut plan.timer).plan(plan)
        }
        _ => clean_up(situation, key, deployment, plan),
    }
}

/// Whether anything of davit's is still on the deployment, its sets, its Machines or its nodes.
fn has_leftovers(situation: Situation<'_>, key: &Key, deployment: Option<&MachineDeployment>) -> bool {
    let view = situation.view;
    view.machines_of(key).any(|machine| give_back_machine(machine).is_some())
        || deployment.is_some_and(|it| !hand_back(view, it).is_empty())
        || view.nodes_marked_by(key).next().is_some()
}

/// Takes davit's hooks, annotations and marks off.
fn clean_up(situation: Situation<'_>, key: &Key, deployment: Option<&MachineDeployment>, plan: &mut Plan) {
    let view = situation.view;
    // The hooks go first, because the deployment may be all that tells davit that they are its own.
    let hooks: Vec<_> = view.machines_of(key).filter_map(give_back_machine).take(WRITES_AT_ONCE).collect();
    let has_hooks = !hooks.is_empty();
    plan.actions.extend(hooks);
    if let Some(deployment) = deployment
        && (!has_hooks || deployment.is_taken_over())
    {
        plan.actions.extend(hand_back(view, deployment));
    }
    set_marks(situation, key, &Marks::new(), plan);
}

/// Every later read of these kinds rests on this check. MachineDrainRules hold only the drains that they could change.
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
        if let Some(node) = node
            && machine.is_hooked
            && !machine.is_moving
            && situation.disruption.selects(node)
            && let Some(record) = view.records().named(&hook::record_name(machine, node))
            && !record.has_ended()
        {
            plan.actions.extend(hook::end_if_overdue(situation, machine, record, &mut plan.timer));
        }
    }
    let Some((phase, message)) = missing.verdict() else { return };
    let phase = if deployment.halt().is_some() { RolloutPhase::Halted } else { phase };
    let progress = Progress { phase, message, ..deployment.progress().unwrap_or_default() };
    note_progress(deployment, deployment.metadata.clone(), progress, plan);
}

/// Writes `metadata` to the deployment, with the progress in it.
fn note_progress(
    deployment: &MachineDeployment,
    mut metadata: DeploymentMetadata,
    progress: Progress,
    plan: &mut Plan,
) {
    let (key, message) = (&deployment.meta.key, progress.message.trim_end_matches('.'));
    let what = format!("note on MachineDeployment {key}: {message}");
    plan.summary.rollout = Some(progress.phase);
    metadata.progress = Some(progress).into();
    plan.actions.extend(write_metadata(deployment, metadata, what));
}

/// The write that gives the deployment this metadata, unless it has that already.
fn write_metadata(
    deployment: &MachineDeployment,
    wanted: DeploymentMetadata,
    what: String,
) -> Option<Action> {
    let edit = RolloutPatch::DeploymentMetadata(Edit::between(&deployment.metadata, wanted)?);
    Some(patch(Patched::Deployment, &deployment.meta, edit, what))
}
