//! A MachineSet as Cluster API's own controller would write it:
//! <https://github.com/kubernetes-sigs/cluster-api/tree/ae7ff047db499ac3858ade268ba38db8c9f128bb/core/reconcilers/machinedeployment>

use jiff::Timestamp;
use serde_json::json;

use super::{
    family::Family,
    model::{
        DeploymentMetadata, MachineDeployment, MachineSet, OwnerReference, PAUSED_ANNOTATION,
        REVISION_ANNOTATION, REVISION_HISTORY_ANNOTATION, TextMap,
    },
};
use crate::{
    jobs::{
        Action,
        rollout::{
            action::{Edit, RolloutAction, RolloutPatch, patch},
            planner::Goal,
        },
    },
    kernel::{Key, Labels, Patched, digest},
};

/// Tells one set's Machines from another's. Cluster API needs it, and takes any value that is unique and stable.
const HASH_LABEL: &str = "machine-template-hash";
/// Annotations under this prefix belong to the deployment's controller, and are not inherited.
const CONTROLLER_PREFIX: &str = "machinedeployment.clusters.x-k8s.io/";
/// On a set: the annotations that davit copied to it, so that davit can take away those that the deployment loses.
const COPIED_ANNOTATION: &str = "davit.dev/copied-annotations";
/// A set's name is no longer than a label's value may be.
const NAME_MAX: usize = 63;
const SUFFIX_LENGTH: usize = 8;

/// Whether the set is the deployment's. A set with no controller is adopted, if the selector says so.
pub(super) fn belongs_to(set: &MachineSet, deployment: &MachineDeployment) -> bool {
    if let Some(owner) = set.controller() {
        return *owner.uid == *deployment.meta.uid;
    }
    let labels: Labels = set.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    set.cluster == deployment.cluster
        && !deployment.selector.0.is_empty()
        && deployment.selector.matches(&labels)
}

/// The hash is the same for every attempt to make one set, so that a lost reply cannot make a second.
fn hash(deployment: &MachineDeployment, cutoff: Option<Timestamp>) -> String {
    digest(&json!([deployment.meta.uid, deployment.template.identity, cutoff]).to_string())
}

/// Whether the set makes the machines that the deployment wants now.
pub(super) fn is_current(
    set: &MachineSet,
    deployment: &MachineDeployment,
    cutoff: Option<Timestamp>,
) -> bool {
    // The hash counts too, because the server's clock may put a set that was made for the cutoff before it.
    let is_recent = |time| {
        set.meta.created >= time
            || set.labels.get(HASH_LABEL).is_some_and(|label| label.starts_with(&hash(deployment, cutoff)))
    };
    !set.is_deleting && set.template.identity == deployment.template.identity && cutoff.is_none_or(is_recent)
}

fn revision_of(set: &MachineSet) -> u64 {
    set.annotations.get(REVISION_ANNOTATION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// The revision of the new set, which is above that of every old one.
fn new_revision(family: &Family<'_>) -> u64 {
    let revision = |(index, set): (usize, &&MachineSet)| {
        revision_of(set).saturating_add(u64::from(Some(index) != family.new))
    };
    family.sets.iter().enumerate().map(revision).max().unwrap_or(0).max(1)
}

/// Gives the deployment its Cluster as an owner, and its new set's revision.
///
/// Cluster API remediates only the set whose revision is the deployment's.
pub(super) fn note_on_deployment(family: &Family<'_>, metadata: &mut DeploymentMetadata) {
    if family.new.is_some() {
        metadata.revision = Some(new_revision(family).to_string());
    }
    if metadata.owners.iter().all(|owner| owner.kind != "Cluster") {
        metadata.owners.push(OwnerReference::to("Cluster", &family.cluster.meta));
    }
}

/// Creates the new set. It starts empty, and so within every limit, and the next order gives it a size.
pub(super) fn create(family: &Family<'_>, goal: Goal) -> Action {
    let deployment = family.deployment;
    let (name, hash) = free_name(family);
    let mut set = MachineSet {
        labels: [(HASH_LABEL.into(), hash.clone())].into(),
        annotations: [(REVISION_ANNOTATION.into(), new_revision(family).to_string())].into(),
        cluster: deployment.cluster.clone(),
        replicas: Some(0),
        selector: deployment.set_selector.clone(),
        template: deployment.template.clone(),
        ..MachineSet::default()
    };
    set.selector.labels.insert(HASH_LABEL.into(), hash);
    inherit(deployment, goal, true, &mut set);
    Action::Rollout(RolloutAction::CreateSet {
        key: Key::new(deployment.meta.key.namespace.clone(), name),
        set: Box::new(set),
        templates: deployment.template_refs.clone(),
        cluster: OwnerReference::to("Cluster", &family.cluster.meta),
    })
}

/// The name and the hash label of the next set.
fn free_name(family: &Family<'_>) -> (String, String) {
    let stem: String = family.deployment.meta.key.name.chars().take(NAME_MAX - SUFFIX_LENGTH - 1).collect();
    let first = hash(family.deployment, family.cutoff);
    let named = |number: usize| {
        let hash = if number == 0 { first.clone() } else { format!("{first}-{number}") };
        let suffix = if number == 0 { hash.clone() } else { digest(&hash) };
        (format!("{}-{}", stem.trim_end_matches('.'), &suffix[..SUFFIX_LENGTH]), hash)
    };
    // A set that is being deleted keeps its name until its machines have gone, and those wait for their successors.
    let is_free = |number: &usize| family.sets.iter().all(|set| *set.meta.key.name != named(*number).0);
    named((0..family.sets.len()).find(is_free).unwrap_or(family.sets.len()))
}

/// The write that gives the set at `index` this size and all that it inherits, if it lacks any of that.
pub(super) fn update(family: &Family<'_>, index: usize, goal: Goal, size: u32) -> Option<Action> {
    let (set, is_new) = (family.sets[index], Some(index) == family.new);
    let mut wanted = MachineSet { replicas: Some(size), ..set.clone() };
    inherit(family.deployment, goal, is_new, &mut wanted);
    let (was, is) = (revision_of(set), new_revision(family));
    if is_new && was != is {
        wanted.annotations.insert(REVISION_ANNOTATION.into(), is.to_string());
        wanted.annotations.remove(REVISION_HISTORY_ANNOTATION);
        if was > 0 {
            let history = match set.annotations.get(REVISION_HISTORY_ANNOTATION) {
                Some(earlier) => format!("{earlier},{was}"),
                None => was.to_string(),
            };
            wanted.annotations.insert(REVISION_HISTORY_ANNOTATION.into(), history);
        }
    }
    let edit = RolloutPatch::Set(Edit::between(set, wanted)?);
    let what = if size == set.size() {
        format!("bring MachineSet {} up to date", set.meta.key)
    } else {
        format!("scale MachineSet {} from {} to {size}", set.meta.key, set.size())
    };
    Some(patch(Patched::Set, &set.meta, edit, what))
}

/// Copies to the set all that changes in place, and adopts the set if it has no controller.
fn inherit(deployment: &MachineDeployment, goal: Goal, is_new: bool, set: &mut MachineSet) {
    inherit_labels(deployment, set);
    set.template.annotations = deployment.template.annotations.clone();
    set.template.in_place_spec = deployment.template.in_place_spec.clone();
    set.options = deployment.set_options.clone();
    inherit_annotations(deployment, &mut set.annotations);
    set.annotations.extend([
        (format!("{CONTROLLER_PREFIX}desired-replicas"), goal.replicas.to_string()),
        (format!("{CONTROLLER_PREFIX}max-replicas"), goal.ceiling().to_string()),
        ("cluster.x-k8s.io/disable-machine-create".into(), (goal.is_on_delete && !is_new).to_string()),
    ]);
    if set.controller().is_none() {
        let owner = OwnerReference::to("MachineDeployment", &deployment.meta);
        set.owners.push(OwnerReference { controller: Some(true), block_owner_deletion: Some(true), ..owner });
    }
}

fn inherit_labels(deployment: &MachineDeployment, set: &mut MachineSet) {
    let mut labels = deployment.template.labels.clone();
    if let Some(hash) = set.labels.get(HASH_LABEL) {
        labels.insert(HASH_LABEL.into(), hash.clone());
    }
    // A set whose template has lost a label that it selects by would be refused.
    labels.extend(set.selector.labels.clone());
    set.labels.retain(|key, _| !set.template.labels.contains_key(key));
    set.labels.extend(labels.clone());
    set.labels.insert("cluster.x-k8s.io/deployment-name".into(), deployment.meta.key.name.to_string());
    set.labels.insert("cluster.x-k8s.io/cluster-name".into(), deployment.cluster.to_string());
    set.template.labels = labels;
}

fn inherit_annotations(deployment: &MachineDeployment, annotations: &mut TextMap) {
    let copied_before = annotations.remove(COPIED_ANNOTATION).unwrap_or_default();
    for key in copied_before.split(',') {
        annotations.remove(key);
    }
    let mut copied = deployment.annotations.clone();
    copied.retain(|key, _| is_inherited(key));
    let keys = copied.keys().map(String::as_str).collect::<Vec<_>>().join(",");
    annotations.extend(copied);
    if !keys.is_empty() {
        annotations.insert(COPIED_ANNOTATION.into(), keys);
    }
}

/// The pause is not on Cluster API's own list of exceptions, but a copy of it would pause every set.
fn is_inherited(annotation: &str) -> bool {
    let skipped = [
        PAUSED_ANNOTATION,
        "kubectl.kubernetes.io/last-applied-configuration",
        "cluster.x-k8s.io/conversion-data",
    ];
    !(skipped.contains(&annotation)
        || annotation.starts_with(CONTROLLER_PREFIX)
        || annotation.starts_with("davit.dev/"))
}
