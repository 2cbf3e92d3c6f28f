//! The halts that are stored on rollouts, and the writes with which `davit resume` ends them.

use serde_json::json;

use super::{
    action::{Edit, RolloutPatch, patch},
    brake::{Brake, Halt},
    cluster_api::model::{DeploymentMetadata, MachineDeployment},
    model::{NodeRollout, RolloutStatus},
};
use crate::{
    jobs::Action,
    kernel::{Key, Patched},
};

/// A rollout that has halted.
pub struct Halted {
    /// NodeRollout or MachineDeployment.
    pub kind: &'static str,
    /// Its name.
    pub key: Key,
    /// Its halt, or that of each of its groups.
    pub halts: Vec<Halt>,
    /// The write that lets it go on. It is conditional on the version that has these halts.
    pub resume: Action,
}

/// Those of these rollouts that have halted.
pub fn halts(rollouts: &[NodeRollout], deployments: &[MachineDeployment]) -> Vec<Halted> {
    let of_rollouts = rollouts.iter().filter_map(|rollout| {
        let (key, mut status) = (rollout.meta.key.clone(), rollout.status.clone());
        let RolloutStatus { groups, in_place, .. } = &mut status;
        let brakes =
            groups.iter_mut().map(|it| &mut it.brake).chain(in_place.iter_mut().map(|it| &mut it.brake));
        let halts: Vec<_> = brakes.flatten().filter_map(|brake| release(brake)).collect();
        let what = format!("resume NodeRollout {key}");
        let resume = patch(Patched::RolloutStatus, &rollout.meta, json!({"status": status}), what);
        (!halts.is_empty()).then_some(Halted { kind: "NodeRollout", key, halts, resume })
    });
    let of_deployments = deployments.iter().filter_map(|deployment| {
        let (key, mut brake) = (deployment.meta.key.clone(), deployment.metadata.brake.value.clone()?);
        let halts = vec![release(&mut brake)?];
        let wanted = DeploymentMetadata { brake: Some(brake).into(), ..deployment.metadata.clone() };
        let edit = RolloutPatch::DeploymentMetadata(Edit::between(&deployment.metadata, wanted)?);
        let resume =
            patch(Patched::Deployment, &deployment.meta, edit, format!("resume MachineDeployment {key}"));
        Some(Halted { kind: "MachineDeployment", key, halts, resume })
    });
    of_rollouts.chain(of_deployments).collect()
}

/// Ends the brake's halt, and returns that.
fn release(brake: &mut Brake) -> Option<Halt> {
    let halt = brake.halt.clone()?;
    *brake = brake.resumed();
    Some(halt)
}
