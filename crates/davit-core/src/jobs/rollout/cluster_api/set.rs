//! A MachineSet as Cluster API's own controller would write it.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    Family,
    model::{MachineDeployment, MachineSet, PAUSED_ANNOTATION},
};
use crate::{
    jobs::{
        Action,
        rollout::{
            action::{RolloutAction, TemplateRef},
            difference, patch,
            planner::Goal,
        },
    },
    kernel::{Key, LabelSelector, Labels, Patched, Selector, digest},
};

const API_VERSION: &str = "cluster.x-k8s.io/v1beta2";
const HASH_LABEL: &str = "machine-template-hash";
const OWN_PREFIX: &str = "machinedeployment.clusters.x-k8s.io/";
const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
const REVISION_HISTORY: &str = "machinedeployment.clusters.x-k8s.io/revision-history";
/// On a set: the annotations that davit copied to it, so that it can take away those that the deployment loses.
const COPIED: &str = "davit.dev/copied-annotations";
/// A change to any of these needs new machines.
const ROLLED_FIELDS: [&str; 4] = ["version", "bootstrap", "infrastructureRef", "failureDomain"];
const IN_PLACE_FIELDS: [&str; 4] = ["minReadySeconds", "readinessGates", "taints", "deletion"];
const NAME_MAX: usize = 63;
const SUFFIX_LENGTH: usize = 8;

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn selector_of(deployment: &MachineDeployment) -> Selector {
    let selector = serde_json::from_value::<LabelSelector>(deployment.body.spec()["selector"].clone());
    selector.map(Selector::from).unwrap_or_default()
}

/// One with no controller is adopted, if the selector says so.
pub(crate) fn belongs_to(set: &MachineSet, deployment: &MachineDeployment) -> bool {
    set.controller().map(|owner| owner["uid"] == *deployment.meta.uid).unwrap_or_else(|| {
        let labels =
            serde_json::from_value::<Labels>(set.body.metadata()["labels"].clone()).unwrap_or_default();
        let selector = selector_of(deployment);
        let is_same_cluster = set.body.spec()["clusterName"] == deployment.body.spec()["clusterName"];
        is_same_cluster && !selector.0.is_empty() && selector.matches(&labels)
    })
}

fn rolled(spec: &Value) -> [&Value; 4] {
    ROLLED_FIELDS.map(|field| &spec["template"]["spec"][field])
}

/// The same for every attempt to make one set, so that a lost reply cannot make a second.
fn hash(deployment: &MachineDeployment, cutoff: Option<Timestamp>) -> String {
    digest(&json!([deployment.meta.uid, rolled(deployment.body.spec()), cutoff]).to_string())
}

pub(crate) fn is_current(
    set: &MachineSet,
    deployment: &MachineDeployment,
    cutoff: Option<Timestamp>,
) -> bool {
    // By its hash too, as the server's clock may put a set that was made for the cutoff before it.
    let is_recent = |time| {
        let label = set.body.metadata()["labels"][HASH_LABEL].as_str().unwrap_or_default();
        set.meta.created >= time || label.starts_with(&hash(deployment, cutoff))
    };
    !set.body.is_deleting()
        && rolled(set.body.spec()) == rolled(deployment.body.spec())
        && cutoff.is_none_or(is_recent)
}

fn revision_of(set: &MachineSet) -> u64 {
    set.body.annotation(REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// Cluster API remediates only the set whose revision is the deployment's.
fn new_revision(family: &Family<'_>) -> u64 {
    let revision = |(index, set): (usize, &&MachineSet)| {
        revision_of(set).saturating_add(u64::from(Some(index) != family.new))
    };
    family.sets.iter().enumerate().map(revision).max().unwrap_or(0).max(1)
}

fn cluster_reference(family: &Family<'_>) -> Value {
    let cluster = &family.cluster.meta;
    json!({"apiVersion": API_VERSION, "kind": "Cluster", "name": cluster.key.name, "uid": cluster.uid})
}

pub(crate) fn note_on_deployment(family: &Family<'_>, metadata: &mut Value) {
    if family.new.is_some() {
        metadata["annotations"][REVISION] = new_revision(family).to_string().into();
    }
    let owners = family.deployment.body.owners();
    if owners.iter().all(|owner| owner["kind"] != "Cluster") {
        metadata["ownerReferences"] = [owners, &[cluster_reference(family)]].concat().into();
    }
}

/// It starts empty, and so within every limit. The next order gives it a size.
pub(crate) fn create(family: &Family<'_>, goal: Goal) -> Action {
    let (deployment, spec) = (family.deployment, family.deployment.body.spec());
    let stem: String = deployment.meta.key.name.chars().take(NAME_MAX - SUFFIX_LENGTH - 1).collect();
    let first = hash(deployment, family.cutoff);
    let named = |number: usize| {
        let hash = if number == 0 { first.clone() } else { format!("{first}-{number}") };
        let suffix = if number == 0 { hash.clone() } else { digest(&hash) };
        (format!("{}-{}", stem.trim_end_matches('.'), &suffix[..SUFFIX_LENGTH]), hash)
    };
    // A set that is being deleted keeps its name until its machines have gone, and those wait for their successors.
    let is_free = |number: &usize| family.sets.iter().all(|set| *set.meta.key.name != named(*number).0);
    let (name, hash) = named((0..family.sets.len()).find(is_free).unwrap_or(family.sets.len()));
    let mut body = json!({
        "apiVersion": API_VERSION,
        "kind": "MachineSet",
        "metadata": {"name": name, "labels": {HASH_LABEL: hash}, "annotations": {REVISION: new_revision(family).to_string()}},
        "spec": {"clusterName": spec["clusterName"], "replicas": 0, "selector": spec["selector"], "template": spec["template"]},
    });
    body["spec"]["selector"]["matchLabels"][HASH_LABEL] = hash.into();
    inherit(family, goal, true, &mut body);
    let machine = &spec["template"]["spec"];
    let reference = |it: &Value| {
        let text = |field: &str| Some(it[field].as_str()?.to_owned());
        Some(TemplateRef { group: text("apiGroup")?, kind: text("kind")?, name: text("name")? })
    };
    let templates =
        [&machine["infrastructureRef"], &machine["bootstrap"]["configRef"]].into_iter().filter_map(reference);
    let key = Key::new(deployment.meta.key.namespace.clone(), name);
    Action::Rollout(RolloutAction::CreateSet {
        key,
        body,
        templates: templates.collect(),
        cluster: cluster_reference(family),
    })
}

/// The write that gives the set this size and all that it inherits, if it lacks any.
pub(crate) fn update(family: &Family<'_>, index: usize, goal: Goal, size: u32) -> Option<Action> {
    let (set, is_new) = (family.sets[index], Some(index) == family.new);
    let mut body = (*set.body.0).clone();
    body["spec"]["replicas"] = size.into();
    inherit(family, goal, is_new, &mut body);
    let (was, is) = (revision_of(set), new_revision(family));
    if is_new && was != is {
        let earlier =
            set.body.annotation(REVISION_HISTORY).map(|list| format!("{list},")).unwrap_or_default();
        body["metadata"]["annotations"][REVISION] = is.to_string().into();
        body["metadata"]["annotations"][REVISION_HISTORY] =
            json!((was > 0).then(|| format!("{earlier}{was}")));
    }
    let what = match size == set.size() {
        true => format!("bring MachineSet {} up to date", set.meta.key),
        false => format!("scale MachineSet {} from {} to {size}", set.meta.key, set.size()),
    };
    Some(patch(Patched::Set, &set.meta, difference(&set.body.0, &body)?, what))
}

/// Copies what changes in place.
fn inherit(family: &Family<'_>, goal: Goal, is_new: bool, set: &mut Value) {
    let (deployment, spec) = (family.deployment, family.deployment.body.spec());
    let template = &spec["template"];
    let mut labels: Map<_, _> =
        fields(&template["metadata"]["labels"]).map(|(k, v)| (k.clone(), v.clone())).collect();
    labels
        .extend(set["metadata"]["labels"].get(HASH_LABEL).map(|hash| (HASH_LABEL.to_owned(), hash.clone())));
    // A set whose template has lost a label that it selects by would be refused.
    labels.extend(fields(&set["spec"]["selector"]["matchLabels"]).map(|(k, v)| (k.clone(), v.clone())));
    let mut own_labels = set["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    own_labels.retain(|key, _| set["spec"]["template"]["metadata"]["labels"].get(key).is_none());
    own_labels.extend(labels.clone());
    own_labels.insert("cluster.x-k8s.io/deployment-name".into(), json!(deployment.meta.key.name));
    own_labels.insert("cluster.x-k8s.io/cluster-name".into(), spec["clusterName"].clone());
    set["metadata"]["labels"] = own_labels.into();
    set["spec"]["template"]["metadata"]["labels"] = labels.into();
    copy(&mut set["spec"]["template"]["metadata"], &template["metadata"], "annotations");
    IN_PLACE_FIELDS
        .iter()
        .for_each(|field| copy(&mut set["spec"]["template"]["spec"], &template["spec"], field));
    ["deletion", "machineNaming"].iter().for_each(|field| copy(&mut set["spec"], spec, field));

    let is_copied = |key: &str| {
        let skipped = [
            PAUSED_ANNOTATION,
            "kubectl.kubernetes.io/last-applied-configuration",
            "cluster.x-k8s.io/conversion-data",
        ];
        !(skipped.contains(&key) || key.starts_with(OWN_PREFIX) || key.starts_with("davit.dev/"))
    };
    let copied: Map<_, _> = fields(&deployment.body.metadata()["annotations"])
        .filter(|(key, _)| is_copied(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    let mut annotations = set["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    let before = annotations.remove(COPIED).unwrap_or_default();
    annotations.retain(|key, _| !before.as_str().unwrap_or_default().split(',').any(|old| old == key));
    let keys = copied.keys().map(String::as_str).collect::<Vec<_>>().join(",");
    annotations
        .extend(copied.into_iter().chain((!keys.is_empty()).then(|| (COPIED.to_owned(), keys.into()))));
    annotations.extend([
        (format!("{OWN_PREFIX}desired-replicas"), goal.replicas.to_string().into()),
        (format!("{OWN_PREFIX}max-replicas"), goal.ceiling().to_string().into()),
        ("cluster.x-k8s.io/disable-machine-create".into(), (goal.is_on_delete && !is_new).to_string().into()),
    ]);
    set["metadata"]["annotations"] = annotations.into();

    let mut owners = set["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    if owners.iter().all(|owner| owner["controller"] != true) {
        let meta = &deployment.meta;
        owners.push(json!({
            "apiVersion": API_VERSION, "kind": "MachineDeployment", "name": meta.key.name, "uid": meta.uid,
            "controller": true, "blockOwnerDeletion": true,
        }));
        set["metadata"]["ownerReferences"] = owners.into();
    }
}

/// An empty map or list is left out, as Cluster API's types leave it.
fn copy(to: &mut Value, from: &Value, field: &str) {
    let is_empty = |value: &&Value| **value == json!({}) || **value == json!([]);
    match (from.get(field).filter(|value| !is_empty(value)), to.as_object_mut()) {
        (Some(value), Some(to)) => drop(to.insert(field.into(), value.clone())),
        (None, Some(to)) => drop(to.remove(field)),
        (_, None) => {}
    }
}
