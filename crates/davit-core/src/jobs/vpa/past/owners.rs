//! Which workload a pod belonged to, when the pod and its ReplicaSet or Job may be long gone.

use std::collections::{BTreeMap, BTreeSet};

use super::HistoryRequest;
use crate::kernel::{Labels, Name, Requirement, Selector};

/// The letters from which Kubernetes makes the random end of a name.
const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
/// The letters that the digits of a template's hash are turned into.
const HASH: &str = "456789bcdf";
/// Kubernetes cuts a pod's name here, before it adds five random letters.
const STEM_MAX: usize = 58;
/// How many owners are followed upwards, which ends a cycle of them.
const DEPTH_MAX: usize = 4;

/// A kind and a name, in one namespace.
type Object = (Name, Name);

/// What is known of one namespace's pods. Each source counts only where those before it say nothing.
///
/// 1. The pods that a workload has now.
/// 2. The owners that kube-state-metrics saw.
/// 3. The labels that some metric kept, against the workloads' selectors.
/// 4. The pod's name, if it is exactly as a workload would have made it.
#[derive(Debug, Default)]
pub struct Owners {
    /// The places of the requests, by their pods and by their targets.
    wanted: BTreeMap<Object, BTreeSet<usize>>,
    selectors: Vec<(usize, Selector)>,
    parents: BTreeMap<Object, BTreeSet<Object>>,
    selected: BTreeMap<Name, BTreeSet<usize>>,
}

impl Owners {
    /// Knows only what the requests say.
    pub fn of(requests: &[HistoryRequest]) -> Self {
        let mut owners = Self::default();
        for (place, request) in requests.iter().enumerate() {
            let target = (request.vpa.target.kind.clone(), request.vpa.target.name.clone());
            for object in request.pods.keys().map(|pod| ("Pod".into(), pod.clone())).chain([target]) {
                owners.wanted.entry(object).or_default().insert(place);
            }
            // A CronJob's selector may be empty, and would then take every pod.
            let selector = request.selector.as_ref().filter(|it| !it.0.is_empty());
            owners.selectors.extend(selector.map(|it| (place, with_metric_keys(it))));
        }
        owners
    }

    /// Notes an object's owner, as a kind and a name. kube-state-metrics names one, `<none>`, for those with none.
    pub fn add_owner(&mut self, object: (&str, &str), owner: (&str, &str)) {
        let own = |(kind, name): (&str, &str)| (kind.into(), name.into());
        self.parents.entry(own(object)).or_default().insert(own(owner));
    }

    /// Notes a pod's labels, whose keys are spelled as Prometheus spells them.
    pub fn add_labels(&mut self, pod: &str, labels: &Labels) {
        // A metric that has none of the labels says nothing of the pod.
        if labels.iter().next().is_some() {
            let places = self.selectors.iter().filter(|(_, it)| it.matches(labels)).map(|(place, _)| *place);
            self.selected.entry(pod.into()).or_default().extend(places);
        }
    }

    /// The places of the requests that the pod belonged to.
    pub fn of_pod(&self, pod: &str) -> BTreeSet<usize> {
        let start: Object = ("Pod".into(), pod.into());
        let is_known = self.wanted.contains_key(&start) || self.parents.contains_key(&start);
        if let Some(places) = self.selected.get(pod).filter(|_| !is_known) {
            return places.clone();
        }
        let (mut level, mut places) = (vec![start], BTreeSet::new());
        if !is_known && pod.len() == STEM_MAX + 5 {
            level.extend(self.wanted.keys().filter(|owner| is_cut_from(pod, owner)).cloned());
        }
        for _ in 0..DEPTH_MAX {
            places.extend(level.iter().filter_map(|object| self.wanted.get(object)).flatten());
            let above = |object: &Object| match self.parents.get(object) {
                Some(parents) => parents.iter().cloned().collect(),
                None => named_after(object),
            };
            level = level.iter().flat_map(above).collect();
        }
        places
    }
}

/// The owners that would have given the object its name.
fn named_after((kind, name): &Object) -> Vec<Object> {
    let Some((owner, end)) = name.rsplit_once('-') else { return Vec::new() };
    let is_made_of = |letters: &str| end.chars().all(|letter| letters.contains(letter));
    let is_number = !end.is_empty() && is_made_of("0123456789");
    let kinds: &[&str] = match &**kind {
        "Pod" if end.len() == 5 && is_made_of(RANDOM) => {
            &["ReplicaSet", "DaemonSet", "Job", "ReplicationController"]
        }
        "Pod" if is_number => &["StatefulSet"],
        "ReplicaSet" if (6..=10).contains(&end.len()) && is_made_of(HASH) => &["Deployment", "Rollout"],
        // A CronJob names its Job after the minute that it was due, which a hash never looks like.
        "Job" if end.len() == 8 && is_number && end.starts_with(['2', '3']) => &["CronJob"],
        _ => &[],
    };
    kinds.iter().map(|kind| ((*kind).into(), owner.into())).collect()
}

/// Whether the pod's name is one that the workload would have made, and that was cut to fit.
fn is_cut_from(pod: &str, (kind, name): &Object) -> bool {
    let Some((stem, end)) = pod.split_at_checked(STEM_MAX) else { return false };
    let letters = match &**kind {
        "Deployment" | "Rollout" => HASH,
        "CronJob" => "0123456789",
        "Pod" | "StatefulSet" => return false,
        _ => "",
    };
    let prefix = format!("{name}-");
    let is_middle = |rest: &str| rest.len() <= 10 && rest.chars().all(|letter| letters.contains(letter));
    end.chars().all(|letter| RANDOM.contains(letter))
        && (prefix.starts_with(stem) || stem.strip_prefix(&prefix).is_some_and(is_middle))
}

/// The selector for labels that have been through Prometheus, which turns `app.kubernetes.io/name` into
/// `app_kubernetes_io_name`.
fn with_metric_keys(selector: &Selector) -> Selector {
    let mut selector = selector.clone();
    for requirement in &mut selector.0 {
        let (Requirement::In(key, _)
        | Requirement::NotIn(key, _)
        | Requirement::Exists(key)
        | Requirement::Absent(key)
        | Requirement::Greater(key, _)
        | Requirement::Less(key, _)) = requirement;
        *key = key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    }
    selector
}
