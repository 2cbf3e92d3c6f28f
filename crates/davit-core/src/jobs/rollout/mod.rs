//! `--rollouts`: brings outdated nodes up to date, within `maxSurge` and `maxUnavailable`.
//!
//! There are three back ends. `cluster_api` rolls a MachineDeployment. `node_rollout` plans a NodeRollout, and has
//! either `group` roll each of its Auto Scaling groups or `in_place` work on each of its nodes. The two that replace
//! machines get their sizes from `planner`. All three ask `brake` how far they may go, mark nodes through `marks`, word
//! their progress through `verdict`, and drain a node by creating a NodeDisruption for it.

mod action;
mod brake;
mod cluster_api;
mod group;
mod in_place;
mod index;
mod marks;
mod model;
mod node_rollout;
mod planner;
mod resume;
mod settings;
mod verdict;

use std::collections::BTreeSet;

pub use action::{Edit, GroupCall, MachineChange, RolloutAction, RolloutPatch, TemplateRef};
pub use brake::{Brake, BrakeSpec, Excuse, FailedNode, FailedPod, Halt, NodeFault};
use cluster_api::give_back_machine;
pub use cluster_api::model::{
    BRAKE_ANNOTATION, CLUSTER_API_VERSION, Cluster, DeploymentMetadata, DeploymentStatus, DrainRule,
    HOOK_ANNOTATION, KeptSize, MachineDeployment, MachineSet, MachineTemplate, ManagedState,
    NAMED_ANNOTATION, OWN_VALUE, Opaque, OwnerReference, PAUSED_ANNOTATION, PausedBy, REVISION_ANNOTATION,
    REVISION_HISTORY_ANNOTATION, ROLLOUT_CLUSTER_ANNOTATION, ROLLOUT_MODE_ANNOTATION,
    ROLLOUT_PROGRESS_ANNOTATION, ROLLOUT_STATE_ANNOTATION, ReplicaCounts, RolloutMode, SKIP_DRAIN_ANNOTATION,
    SetOrder, SetSelector, SetStatus, StatusCondition, Stored, Strategy, TextMap, V1Beta1Status,
    VersionCount,
};
pub(crate) use cluster_api::{is_for_machine, pod_rules};
pub use group::{Group, GroupSnapshot, Instance, InstanceState};
pub use in_place::{
    InPlaceSpec, InPlaceState, JobCall, JobOnNode, JobSpec, JobState, Prospect, has_remark, prospects,
};
pub(crate) use index::RolloutIndex;
pub(crate) use marks::unmark;
pub use model::{NodeRollout, Progress, RolloutPhase, RolloutSpec, RolloutStatus};
pub(crate) use node_rollout::chores;
pub use planner::{Goal, Order, Set, plan_sizes};
pub use resume::{Halted, halts};
pub use settings::RolloutSettings;

use super::{
    action::Action,
    situation::{Plan, SituationOf},
    view::View,
};
use crate::{
    cluster::{Machine, Node, Readiness},
    disruption::{
        DisruptionAction, Hold, Phase, PodRules, Record, RecordSpec, RolloutOrigin, machine_release,
    },
    kernel::{Cause, Key, Name, Timer},
};

/// The most marks, and the most hooks, in one plan. A large pool gets them over several, so that no plan grows with it.
const WRITES_AT_ONCE: usize = 128;

/// Plans a NodeRollout if the key has no namespace, and otherwise a MachineDeployment.
pub(crate) fn plan_rollout(situation: Situation<'_>, key: &Key, plan: &mut Plan) {
    if !situation.settings.is_on {
        return;
    }
    if key.namespace.is_empty() {
        node_rollout::plan_node_rollout(situation, key, plan);
    } else {
        cluster_api::plan_deployment(situation, key, plan);
    }
}

/// The writes with which `davit release` gives back deployments, Machines and NodeRollouts.
pub(crate) fn give_back_rollouts(view: &View) -> impl Iterator<Item = Action> {
    let deployments = view.machine_deployments().last_seen().iter().filter(|it| view.is_own_deployment(it));
    let clusters: BTreeSet<_> = deployments.clone().map(|deployment| deployment.cluster_key()).collect();
    let is_own = move |machine: &&Machine| {
        clusters.contains(&machine.cluster_key()) || view.node_of_machine(machine).is_some()
    };
    let machines = view.machines().last_seen().iter().filter(is_own);
    (deployments.flat_map(|it| cluster_api::hand_back(view, it)))
        .chain(machines.filter_map(give_back_machine))
        .chain(
            view.rollouts()
                .last_seen()
                .iter()
                .filter_map(|rollout| node_rollout::set_finalizer(rollout, false)),
        )
}

/// Whether the node is Ready, and its pods are not about to be taken off it.
fn is_serving(node: &Node) -> bool {
    node.readiness == Readiness::Ready
        && node.note.is_none()
        && !node.is_deleting
        && !node.is_suspect()
        && !node.is_drained_by_others()
}

/// Creates the NodeDisruption through which a rollout has the node drained.
fn create_record(node: &Node, name: Name, origin: RolloutOrigin) -> Action {
    let spec = RecordSpec {
        node_name: Some(node.name()),
        node_uid: Some(node.meta.uid.clone()),
        cause: Cause::Rollout,
        source: Some("rollout".into()),
        rollout: Some(origin),
        ..RecordSpec::default()
    };
    Action::Disruption(DisruptionAction::CreateRecord {
        requester: name.clone().into(),
        name,
        spec: Box::new(spec),
    })
}

/// Whether the node's machine may be terminated for this record.
fn check_release(
    situation: Situation<'_>,
    node: &Node,
    record: &Record,
    timer: &mut Timer,
) -> Result<(), Hold> {
    // Most records that are asked about are not Drained, and their nodes' pods need no look.
    let rules = if record.status.phase == Some(Phase::Drained) {
        pod_rules(situation, node)
    } else {
        PodRules::default()
    };
    machine_release::check(situation.shared(), node, record, &rules, timer)
}

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, RolloutSettings>;
