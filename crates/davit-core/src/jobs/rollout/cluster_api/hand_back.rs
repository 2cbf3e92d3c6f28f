//! Gives a MachineDeployment and its sets back to Cluster API, with no trace of davit on them.

use super::{
    model::{DeploymentMetadata, MachineDeployment},
    set, write_metadata,
};
use crate::{
    disruption::{Borrowed, DisruptionAction},
    jobs::{Action, View},
    kernel::Meta,
};

/// The next writes of a hand-back. The sets go first, while the deployment still says whose they are.
pub(crate) fn hand_back(view: &View, deployment: &MachineDeployment) -> Vec<Action> {
    let mut actions: Vec<_> = disown_sets(view, deployment).collect();
    // Cluster API must not stay paused for a set that cannot be written.
    if actions.is_empty() || deployment.is_taken_over() {
        if let Some(action) = clear_annotations(deployment) {
            actions.push(action);
        } else if deployment.has_davits_fields {
            actions.push(disown(Borrowed::MachineDeployment, &deployment.meta));
        }
    }
    actions
}

/// Gives up davit's fields in each set, because Cluster API's server-side apply can remove only what it alone owns.
pub(super) fn disown_sets<'a>(
    view: &'a View,
    deployment: &'a MachineDeployment,
) -> impl Iterator<Item = Action> {
    let sets = view.machine_sets().last_seen().in_namespace(&deployment.meta.key.namespace);
    sets.filter(|it| it.has_davits_fields && !it.is_deleting && set::belongs_to(it, deployment))
        .map(|it| disown(Borrowed::MachineSet, &it.meta))
}

fn disown(kind: Borrowed, object: &Meta) -> Action {
    Action::Disruption(DisruptionAction::Disown { kind, object: object.clone() })
}

/// Takes all of davit's annotations off, the pause among them.
fn clear_annotations(deployment: &MachineDeployment) -> Option<Action> {
    let mut metadata = deployment.metadata.clone();
    unpause(deployment, &mut metadata);
    metadata.progress = None.into();
    metadata.brake = None.into();
    metadata.cluster_id = None;
    write_metadata(deployment, metadata, format!("hand MachineDeployment {} back", deployment.meta.key))
}

/// Ends a take-over in `metadata`. A pause that someone else has set stays.
pub(super) fn unpause(deployment: &MachineDeployment, metadata: &mut DeploymentMetadata) {
    metadata.state = None.into();
    if deployment.is_taken_over() {
        metadata.paused_by = None;
    }
}
