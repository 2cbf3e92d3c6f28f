//! Asks an autoscaler for the room that a drain lacks, with pods that are Pending as the drain's own would be.
//!
//! davit cannot tell whether a cluster has an autoscaler, so it asks in any. The model counts a placeholder's room
//! as free, so the verdict changes as soon as a node joins. Whatever placeholder a plan does not want is deleted.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::{Node, PLACEHOLDER_LABEL, Pod, PodPhase, PodTerm, StandIn},
    disruption::{DisruptionView, Plan, Situation, action::DisruptionAction, record::Record},
    kernel::{
        Attempt, Key, Meta, Name, Requirement, Selector, Step, Timer, digest,
        time::{after, is_future, seconds},
    },
};

/// On a placeholder: a digest of the workload that it stands for.
pub const WORKLOAD_LABEL: &str = "davit.dev/placeholder-for";
const NAME_PREFIX: &str = "davit-placeholder-";
/// How long one request for room stands. An autoscaler that has begun to add a node goes on without it, and common
/// alerts fire for a pod that has been Pending for 15 minutes.
pub const ASK_TIME: SignedDuration = seconds(600);
/// The pause before a request that was not met is made again.
const REST_TIME: SignedDuration = seconds(1200);
/// For this long a request counts against its pool's free slots, so that no more nodes are added than drains can use.
/// After that it may never be met, and must not keep others from asking.
const FRESH_TIME: SignedDuration = seconds(60);
/// The most drains that ask at once.
const ASKERS_MAX: usize = 8;
/// The most placeholders of one drain, which is the kubelet's default limit on pods.
const PLACEHOLDERS_MAX: usize = 110;
/// A placeholder that someone has removed is made again only after this time.
const RECREATE_AFTER: SignedDuration = seconds(10);
/// How long past its grace a drain waits for a placeholder to go.
const STOP_WAIT: SignedDuration = seconds(5);
const EXPIRED: &str = "expired/";

/// A pod that asks for room on behalf of a drain.
#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    /// Its name, which follows from the record and the pod, so that a second attempt conflicts.
    pub key: Key,
    /// The NodeDisruption that owns it, so that Kubernetes collects it if davit does not.
    pub record: Meta,
    /// The pod that it stands for.
    pub original: Key,
    /// The value of [`WORKLOAD_LABEL`].
    pub workload: String,
    /// The image of its container.
    pub image: String,
    /// Where it can be scheduled.
    pub stand_in: StandIn,
}

/// The placeholders of one plan of the queue.
pub(crate) struct Placeholders<'a> {
    situation: Situation<'a>,
    /// By the record's UID, the placeholders that exist.
    existing: BTreeMap<&'a str, Vec<&'a Pod>>,
    /// By the record's UID, when its last request ran out.
    expired_at: BTreeMap<&'a str, Timestamp>,
    wanted: BTreeSet<Name>,
    /// How many drains ask.
    askers: usize,
    /// The nodes of those that have only just begun to.
    pub fresh: Vec<&'a Node>,
    /// A displaced pod is waiting for room, and could not take a placeholder's.
    must_give_way: bool,
}

impl<'a> Placeholders<'a> {
    /// Takes stock of the placeholders in davit's namespace. None is wanted so far.
    pub fn new(situation: Situation<'a>, timer: &mut Timer) -> Self {
        let Situation { view, history, settings, .. } = situation;
        let mut existing = BTreeMap::<_, Vec<_>>::new();
        let is_own =
            |pod: &&Pod| pod.meta.key.namespace == settings.ledger.namespace && pod.grace_ends.is_none();
        for pod in view.placeholders().filter(is_own) {
            existing.entry(pod.labels.get(PLACEHOLDER_LABEL).unwrap_or_default()).or_default().push(pod);
        }
        let deletions = history.iter().filter(|(key, _)| key.step == Step::DeletePlaceholder);
        let mut expired_at = BTreeMap::new();
        for (key, attempt) in deletions {
            if let Some((record, _)) = key.object.strip_prefix(EXPIRED).and_then(|it| it.split_once('/')) {
                let time: &mut Timestamp = expired_at.entry(record).or_default();
                *time = attempt.at.max(*time);
            }
        }
        let young = existing.iter().filter(|(_, pods)| is_younger(situation, pods, FRESH_TIME, timer));
        let fresh = young.filter_map(|(record, _)| node_of(view, record)).collect();
        let must_give_way = settings.room.placeholder_priority_class.is_none() && has_homeless_pod(view);
        let (askers, wanted) = (existing.len(), BTreeSet::new());
        Self { situation, existing, expired_at, wanted, askers, fresh, must_give_way }
    }

    /// Leaves the record's placeholders as they are, until their time is up.
    pub fn keep(&mut self, record: &Record) {
        let own = self.existing.get(&*record.meta.uid).into_iter().flatten();
        self.wanted.extend(own.map(|pod| pod.meta.key.name.clone()));
    }

    /// Leaves the placeholders of every record that is live, for a plan that cannot judge room.
    pub fn keep_all(&mut self) {
        if self.situation.heeds_policies() && !self.existing.is_empty() {
            for record in self.situation.view.records().iter().filter(|it| is_live(it)) {
                self.keep(record);
            }
        }
    }

    /// Has placeholders stand for these pods, if they do already or the record `may_begin` to ask. Returns what its
    /// status should say of that, in a sentence.
    pub fn ask(
        &mut self,
        record: &Record,
        node: &'a Node,
        may_begin: bool,
        stand_ins: impl FnOnce() -> Vec<(&'a Pod, StandIn)>,
        plan: &mut Plan,
    ) -> Option<String> {
        let Situation { history, settings, .. } = self.situation;
        let uid = &*record.meta.uid;
        if !settings.room.makes_placeholders {
            return None;
        }
        plan.keeps_history = true;
        if self.is_resting(uid, &mut plan.timer) {
            return Some("No autoscaler has added it in 10 minutes, and davit will ask again.".into());
        }
        let is_new = !self.existing.contains_key(uid);
        if is_new && (self.must_give_way || self.askers >= ASKERS_MAX || !may_begin) {
            return None;
        }
        let (mut count, mut error) = (0, None);
        for (pod, stand_in) in stand_ins().into_iter().take(PLACEHOLDERS_MAX) {
            let placeholder = describe(self.situation, record, pod, stand_in);
            let name = placeholder.key.name.clone();
            let exists = self.existing.get(uid).into_iter().flatten().any(|it| it.meta.key.name == name);
            let attempt = history.last(Step::CreatePlaceholder, &name);
            let was_just_made = attempt.is_some_and(|it| {
                it.was_applied() && plan.timer.set(after(it.at, RECREATE_AFTER)).is_pending()
            });
            if !exists && !was_just_made && !self.must_give_way {
                error = error.or(attempt.and_then(Attempt::lasting_error));
                plan.actions.push(DisruptionAction::CreatePlaceholder(Box::new(placeholder)));
            }
            self.wanted.insert(name);
            count += 1;
        }
        if let Some(error) = error {
            return Some(format!("davit could not ask an autoscaler for it with a placeholder pod: {error}"));
        }
        if is_new && count > 0 {
            self.askers += 1;
            self.fresh.push(node);
        }
        (count > 0).then(|| "Placeholder pods ask any autoscaler for it.".into())
    }

    /// Deletes each placeholder that is not wanted, or whose time is up.
    pub fn finish(self, plan: &mut Plan) {
        let Situation { view, settings, .. } = self.situation;
        for (&uid, pods) in &self.existing {
            // Another installation may share the namespace.
            if node_of(view, uid).is_some_and(|node| !settings.selects(node)) {
                continue;
            }
            let has_expired = !is_younger(self.situation, pods, ASK_TIME, &mut plan.timer);
            for pod in pods {
                let name = &pod.meta.key.name;
                let is_in_the_way = self.must_give_way && pod.node.is_some();
                if has_expired {
                    let requester = format!("{EXPIRED}{uid}/{name}").into();
                    plan.actions
                        .push(DisruptionAction::DeletePlaceholder { requester, pod: pod.meta.clone() });
                } else if is_in_the_way || !self.wanted.contains(name) {
                    plan.actions.push(delete(pod));
                }
            }
        }
    }

    /// Whether the record's last request has run out, and it is too soon for another. A new leader asks at once.
    fn is_resting(&self, record: &str, timer: &mut Timer) -> bool {
        self.expired_at.get(record).is_some_and(|time| timer.set(after(*time, REST_TIME)).is_pending())
    }
}

impl DisruptionView {
    /// The placeholders that davit has made, in any namespace.
    pub fn placeholders(&self) -> impl Iterator<Item = &Pod> {
        self.placeholder_keys.iter().filter_map(|key| self.pods.get(key))
    }

    /// Takes in a change to a pod, and returns whether it is or was a placeholder.
    pub(crate) fn index_placeholder(&mut self, key: &Key) -> bool {
        if !key.name.starts_with(NAME_PREFIX) {
            return false;
        }
        if self.pods.get(key).is_some_and(Pod::is_placeholder) {
            self.placeholder_keys.insert(key.clone());
            true
        } else {
            self.placeholder_keys.remove(key)
        }
    }
}

/// The deletion of a placeholder.
pub(crate) fn delete(pod: &Pod) -> DisruptionAction {
    DisruptionAction::DeletePlaceholder { requester: pod.meta.key.name.clone().into(), pod: pod.meta.clone() }
}

/// Whether a placeholder of one of these records still holds the room that their pods are about to need. One that has
/// outlived its time cannot be deleted, and is not waited for.
pub(crate) fn are_in_the_way(situation: Situation<'_>, records: &[&Record], timer: &mut Timer) -> bool {
    situation.view.placeholders().any(|pod| {
        let owner = pod.labels.get(PLACEHOLDER_LABEL);
        pod.phase != PodPhase::Finished
            && records.iter().any(|record| owner == Some(&record.meta.uid))
            && pod.grace_ends.is_none_or(|time| timer.set(after(time, STOP_WAIT)).is_pending())
            && is_younger(situation, &[pod], ASK_TIME + FRESH_TIME, timer)
    })
}

/// The node of the live record that has this UID.
fn node_of<'a>(view: &'a DisruptionView, uid: &str) -> Option<&'a Node> {
    let record = view.records().iter().find(|record| *record.meta.uid == *uid && is_live(record))?;
    view.nodes().named(record.node_name()?)
}

fn is_live(record: &Record) -> bool {
    !record.has_ended() && !record.spec.cancelled
}

/// Whether all of the pods were created within this time. One from the future is from a backup, and so is old.
fn is_younger(situation: Situation<'_>, pods: &[&Pod], age: SignedDuration, timer: &mut Timer) -> bool {
    pods.iter()
        .map(|pod| pod.meta.created)
        .all(|created| !is_future(created, situation.now) && timer.set(after(created, age)).is_pending())
}

/// Whether a pod that a disruption has displaced is waiting for a node.
fn has_homeless_pod(view: &DisruptionView) -> bool {
    let lost = view.ledger().into_iter().flat_map(|ledger| &ledger.losses.workloads);
    lost.filter(|lost| lost.short_since.is_some()).any(|lost| {
        view.pods_of(lost.baseline.id()).any(|pod| pod.is_active() && pod.unschedulable.is_some())
    })
}

fn describe(situation: Situation<'_>, record: &Record, pod: &Pod, mut stand_in: StandIn) -> Placeholder {
    let Situation { settings, .. } = situation;
    let (namespace, uid) = (&settings.ledger.namespace, &record.meta.uid);
    let name = format!("{NAME_PREFIX}{}", digest(&format!("{uid}/{}", pod.meta.uid)));
    let workload = digest(&pod.workload().map(|it| it.to_string()).unwrap_or_default());
    let is = |key: &str, value: &str| Requirement::In(key.into(), vec![value.into()]);
    let apart_from = |namespace: &Name, requirements, topology_key| PodTerm {
        selector: Selector(requirements),
        namespaces: vec![namespace.clone()],
        namespace_selector: None,
        topology_key,
    };
    for key in std::mem::take(&mut stand_in.apart_by) {
        let siblings = vec![is(PLACEHOLDER_LABEL, uid), is(WORKLOAD_LABEL, &workload)];
        stand_in.anti_affinity.push(apart_from(namespace, siblings, key));
    }
    // The node to be drained is still open, and a placeholder that landed there would ask for nothing. It keeps away
    // from the pod, and not from the node's name, by which autoscalers do not let a pod select.
    let original = pod.labels.iter().map(|(key, value)| is(key, value)).collect();
    stand_in.anti_affinity.push(apart_from(
        &pod.meta.key.namespace,
        original,
        "kubernetes.io/hostname".into(),
    ));
    if let Some(class) = &settings.room.placeholder_priority_class {
        stand_in.priority_class = Some(class.as_str().into());
    }
    Placeholder {
        key: Key::new(namespace.clone(), name),
        record: record.meta.clone(),
        original: pod.meta.key.clone(),
        workload,
        image: settings.room.placeholder_image.clone(),
        stand_in,
    }
}
