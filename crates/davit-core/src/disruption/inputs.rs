//! What jobs hand to the shared steps. It is all data, so that nothing here calls into a job.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    cluster::Pod,
    kernel::{Availability, Cause, Key, Meta, Name, Uid, Unknown},
};

/// What the jobs say about one node's drain. The default is a plain drain.
#[derive(Default)]
pub(crate) struct NodeInputs {
    /// The names that the fence goes by, where they are not davit's own.
    pub marks: FenceMarks,
    /// The order in which pods leave, and which are left alone.
    pub pod_rules: PodRules,
    /// Another tool that would evict the pods and end the machine.
    pub evictor: Option<Evictor>,
}

/// Taints and labels in place of davit's own.
#[derive(Default)]
pub(crate) struct FenceMarks {
    /// The value of the label that takes the node out of its load balancers.
    pub exclusion_value: Option<&'static str>,
    /// By the record's UID. A record that is not here gets davit's taint.
    pub by_record: BTreeMap<Uid, RecordMarks>,
}

/// What one record puts on its node while it drains.
pub(crate) struct RecordMarks {
    /// The key and the value of its taint, if it has one.
    pub taint: Option<(String, String)>,
    pub labels: Option<RecordLabels>,
}

/// Labels that go with the fence. Of several records that have some, the first counts.
pub(crate) struct RecordLabels {
    /// The key and the value of a label that is set with every fence.
    pub always: (String, String),
    /// A label that is set only if the cordon is davit's.
    pub with_cordon: (String, String),
    /// The key under which the time of that cordon is set, in seconds.
    pub cordon_time_key: String,
}

/// By the pod's UID, the rule that covers it, or why that cannot be told.
#[derive(Default)]
pub(crate) struct PodRules(pub BTreeMap<Uid, Result<PodDrainRule, Unknown>>);

impl PodRules {
    pub fn of(&self, pod: &Pod) -> Result<Option<&PodDrainRule>, Unknown> {
        self.0.get(&pod.meta.uid).map(|rule| rule.as_ref().map_err(Unknown::clone)).transpose()
    }

    /// The UIDs of the pods that are to be left on their node.
    pub fn into_skipped(self) -> impl Iterator<Item = Uid> {
        let is_skip = |rule: &PodDrainRule| rule.behavior == DrainBehavior::Skip;
        self.0.into_iter().filter_map(move |(uid, rule)| rule.as_ref().is_ok_and(is_skip).then_some(uid))
    }

    pub fn behavior_of(&self, pod: &Pod) -> Option<DrainBehavior> {
        self.0.get(&pod.meta.uid)?.as_ref().ok().map(|rule| rule.behavior)
    }
}

/// A job's rule for one pod.
pub(crate) struct PodDrainRule {
    /// The kind and the name of the object that says so, for a status.
    pub source: String,
    pub behavior: DrainBehavior,
}

/// What a MachineDrainRule says to do with a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainBehavior {
    /// Evict it, in this order. Lower orders go first.
    Drain(i32),
    /// Leave it, and do not wait for it.
    #[default]
    Skip,
    /// Do not evict it, and wait until it has finished.
    WaitCompleted,
}

/// A tool that owns the node's machine, and drains the node itself once its NodeClaim is deleted.
pub(crate) struct Evictor {
    /// Its name, for a status.
    pub tool: &'static str,
    /// The node's NodeClaim.
    pub claim: Meta,
    /// The NodeClaim is being deleted, so the tool is evicting already.
    pub is_evicting: bool,
    /// The causes for which the machine is to end.
    pub causes: &'static [Cause],
    pub trigger: Trigger,
}

/// Who deletes an [`Evictor`]'s NodeClaim.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
    /// The tool does. If it has not within this time of the fence, and no deadline ends the wait, davit evicts.
    Itself(SignedDuration),
    /// davit does.
    Davit,
}

/// What the jobs keep up to date in the view, for steps that look beyond one node.
#[derive(Clone, Debug, Default)]
pub(crate) struct ViewInputs {
    /// By the name in a record's `spec.rollout`, the records that it still wants.
    pub leavers: Handed<Leavers>,
    /// By a Machine's deployment, how many machines it wants.
    pub pool_sizes: Handed<u64>,
    /// By the object that asks, the pods that are to get a replacement though their node is not drained.
    pub surge_requests: Handed<SurgeRequests>,
}

impl ViewInputs {
    pub fn is_surge_requested(&self, pod: &Pod) -> bool {
        let namespace = &pod.meta.key.namespace;
        let from_namespace = self.surge_requests.items.range(Key::new(namespace.clone(), Name::default())..);
        from_namespace
            .take_while(|(key, _)| key.namespace == *namespace)
            .any(|(_, requests)| requests.since(&pod.meta.uid).is_some())
    }
}

/// What a job has drawn from the objects of one kind, and how far that kind can be trusted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Handed<T> {
    pub availability: Availability,
    pub items: BTreeMap<Key, T>,
}

impl<T> Handed<T> {
    /// Stores what was drawn from an object, or with `None` forgets an object that has gone.
    pub fn set(&mut self, key: &Key, item: Option<T>) {
        match item {
            Some(item) => self.items.insert(key.clone(), item),
            None => self.items.remove(key),
        };
    }
}

/// The records that one rollout still wants drained.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leavers {
    /// The resourceVersion of the object that lists them.
    pub version: u64,
    pub records: Vec<Name>,
}

/// The pods for which one object asks for a replacement.
#[derive(Clone, Debug, Default)]
pub(crate) struct SurgeRequests {
    /// The resourceVersion of the object that asks.
    pub version: u64,
    /// The UID of each pod, and when it was first asked for.
    pub pods: Vec<(Uid, Timestamp)>,
}

impl SurgeRequests {
    pub fn since(&self, pod: &Uid) -> Option<Timestamp> {
        self.pods.iter().find(|(uid, _)| uid == pod).map(|(_, since)| *since)
    }
}

/// What the shared steps must know of the jobs that are on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JobsOn {
    /// NodeClaims are watched, so voluntary work waits while they are unknown.
    pub watches_node_claims: bool,
    /// Machines are watched, and so is whatever makes records for them, so voluntary work waits while those are
    /// unknown.
    pub watches_machines: bool,
    /// Some job makes records by the repair rules of policies.
    pub repairs_nodes: bool,
    /// Some job may put pods into [`ViewInputs::surge_requests`].
    pub asks_for_surges: bool,
    /// davit stands in for the controller that taints nodes, and so is the rightful manager of their taints.
    pub manages_taints: bool,
}
