//! What davit knows of the cluster and the queue, indexed, and which plans each change outdates.

mod changes;
mod displaced;
mod facts;
mod heartbeats;
mod held;
mod index;
mod kinds;
mod resizes;
mod rollouts;
mod table;
mod usage;
mod watched;

use std::collections::{BTreeMap, BTreeSet};

pub use facts::{Fact, Facts, GroupLook};
pub use heartbeats::Heartbeats;
use held::Held;
use index::Index;
use jiff::{SignedDuration, Timestamp};
use kinds::Tables;
pub use kinds::{Observation, Observed};
pub use table::{Stamp, Table, Update};
pub use usage::{Usage, VpaUsage};
pub use watched::{Unknown, Watched};

use crate::{
    model::{
        Attachment, Autoscaler, Deployment, Key, Ledger, Message, Name, Node, NodeClaim, Owner, Pdb, Pod,
        Record, Reference, Service, Slot,
    },
    time::{after, seconds},
};

pub(crate) use crate::timer::VIEW_AGE_MAX;

/// The unit of planning: a change replans only the subjects that it touches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A message on the queue, by its id.
    Message(Name),
    /// A node name, with its pods and the records that name it.
    Node(Name),
    /// A machine whose records name no Node yet.
    Instance(Name),
    /// The queue of voluntary work, the ledger, and each policy's status.
    Queue,
    /// A Deployment that davit has surged, and must restore.
    Surge(Key),
    /// A node's heartbeats, its built-in taints, and the pods that its taints turn out.
    Health(Name),
    /// The rate at which unready nodes are tainted, and the brake on that.
    Zones,
    /// A MachineDeployment or, with no namespace, a NodeRollout; or what one has left behind.
    Rollout(Key),
    /// The sizes of one workload's pods.
    Resize(Reference),
    /// Whether a VerticalPodAutoscaler can be used, its recommendation and its checkpoints.
    Vpa(Key),
}

impl Subject {
    pub fn of(record: &Record) -> Self {
        match record.node_name() {
            Some(name) => Self::Node(name.clone()),
            None => Self::Instance(record.instance().unwrap_or_default()),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct View {
    tables: Tables,
    facts: Facts,
    heartbeats: Heartbeats,
    follows_health: bool,
    members: rollouts::Members,
    usage: Usage,
    messages: BTreeMap<Name, Message>,
    claims_by_machine: Index<Name, Key>,
    nodes_by_instance: Index<Name, Key>,
    pods_by_node: Index<Name, Held<Pod>>,
    pods_by_workload: Index<u32, Held<Pod>>,
    autoscalers_by_target: Index<Key, Key>,
    attachments_by_node: Index<Name, Key>,
    /// By the namespace and name of the target.
    vpas_by_target: Index<Key, Key>,
    /// By namespace, the VPAs whose target may own a workload of another name.
    indirect_vpas: Index<Name, Key>,
    autoscalers_by_name: Index<Key, Key>,
    /// By namespace.
    local_services: Index<Name, Key>,
    displaced: displaced::Displaced,
    records_by_subject: Index<Subject, Key>,
    messages_by_instance: Index<Name, Name>,
    outdated: BTreeSet<Subject>,
    is_partial: bool,
    has_controller: bool,
    /// The latest fence that any record in the view has told of.
    fence_seen: Option<Timestamp>,
}

impl View {
    /// An agent's view: one node, its pods, and those of its records that the server can select. It has no PDBs.
    pub fn partial() -> Self {
        Self { is_partial: true, ..Self::default() }
    }

    /// Changes now outdate the plans for health too.
    pub fn follow_health(&mut self) {
        self.follows_health = true;
    }

    /// Gives the time of the observations that follow.
    pub fn set_time(&mut self, now: Timestamp, has_jumped: bool) {
        self.heartbeats.now = now;
        if has_jumped {
            self.heartbeats.start_over();
            self.outdate_all();
        }
    }

    /// No plan is made before nodes and records are listed, and [`Self::trusted_until`] says how current they are.
    pub fn nodes(&self) -> &Table<Node> {
        &self.tables.nodes
    }

    pub fn records(&self) -> &Table<Record> {
        &self.tables.records
    }

    pub fn heartbeats(&self) -> &Heartbeats {
        &self.heartbeats
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// An agent's, in a cluster that has no controller to keep budgets.
    pub(crate) fn stands_alone(&self) -> bool {
        self.is_partial && !self.has_controller
    }

    /// Whether the node's fence may be that of a record outside the view.
    pub(crate) fn may_miss_cause_of(&self, node: &Node) -> bool {
        self.is_partial && node.note.as_ref().is_some_and(|note| self.fence_seen != Some(note.since))
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub(crate) fn node_claim_of(&self, node: &Node) -> Option<&NodeClaim> {
        let find =
            |name: &Name| self.claims_by_machine.get(name).find_map(|key| self.tables.node_claims.get(key));
        node.instance().as_ref().and_then(find).or_else(|| find(node.name()))
    }

    pub fn message(&self, id: &Name) -> Option<&Message> {
        self.messages.get(id)
    }

    pub fn message_count(&self) -> usize {
        self.messages.len()
    }

    /// The newest, should a machine have left an old Node behind.
    pub fn node_of(&self, instance: &Name) -> Option<&Node> {
        self.nodes_by_instance
            .get(instance)
            .filter_map(|key| self.tables.nodes.get(key))
            .max_by_key(|node| node.meta.created)
    }

    pub fn pods_on<'a>(&'a self, node: &Name) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods_by_node.get(node).map(Held::get)
    }

    pub(crate) fn pods_of(&self, workload: u32) -> impl Iterator<Item = &Pod> {
        self.pods_by_workload.get(&workload).map(Held::get)
    }

    pub(crate) fn pods_of_deployment<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Pod> {
        self.pods_of(Owner::id(&key.namespace, "Deployment", &key.name)).filter(|pod| {
            pod.meta.key.namespace == key.namespace && pod.owned_by("Deployment") == Some(&key.name)
        })
    }

    pub fn deployment_of(&self, pod: &Pod) -> Option<&Deployment> {
        let name = pod.owned_by("Deployment")?.clone();
        self.tables.deployments.get(&Key { namespace: pod.meta.key.namespace.clone(), name })
    }

    /// Of several, the one that davit has surged.
    pub(crate) fn autoscaler_of(&self, deployment: &Key) -> Option<&Autoscaler> {
        let all =
            self.autoscalers_by_target.get(deployment).filter_map(|key| self.tables.autoscalers.get(key));
        all.min_by_key(|autoscaler| (autoscaler.scale.note.is_none(), !autoscaler.scale.is_owed_back()))
    }

    pub(crate) fn attachments_on<'a>(
        &'a self,
        node: &Name,
    ) -> impl Iterator<Item = &'a Attachment> + use<'a> {
        self.attachments_by_node.get(node).filter_map(|key| self.tables.attachments.get(key))
    }

    pub(crate) fn local_services<'a>(
        &'a self,
        namespace: &Name,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        self.local_services.get(namespace).filter_map(|key| self.tables.services.get(key))
    }

    /// Only one is ever watched.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.tables.ledgers.iter().next()
    }

    pub fn slots(&self) -> &[Slot] {
        self.ledger().map_or(&[], |ledger| &ledger.slots)
    }

    pub fn records_of<'a>(&'a self, subject: &Subject) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.records_by_subject.get(subject).filter_map(|key| self.tables.records.get(key))
    }

    /// As last seen. The eviction API has the last word, so a missing one makes only a prediction wrong.
    pub fn pdbs_covering<'a>(&'a self, pod: &'a Pod) -> Vec<&'a Pdb> {
        self.tables.pdbs.in_namespace(&pod.meta.key.namespace).filter(|budget| budget.covers(pod)).collect()
    }

    /// When the view of records and nodes becomes too old to remove pods on. `None` until both are listed.
    pub fn trusted_until(&self) -> Option<Timestamp> {
        let oldest = self.tables.nodes.current_as_of().min(self.tables.records.current_as_of())?;
        Some(after(oldest, VIEW_AGE_MAX))
    }

    /// Fences need only nodes and records, so they do not wait for this.
    pub(crate) fn has_listed_pods(&self) -> bool {
        self.tables.pods.current_as_of().is_some()
    }

    /// How many nodes or pods the subject's plan may look at, if that can grow with the cluster.
    pub fn breadth_of(&self, subject: &Subject) -> usize {
        match subject {
            Subject::Queue | Subject::Zones | Subject::Rollout(_) => self.tables.nodes.count(),
            Subject::Resize(workload) => {
                self.pods_by_workload.count(&Owner::id(&workload.namespace, &workload.kind, &workload.name))
            }
            _ => 0,
        }
    }

    /// The subjects whose plans are out of date since the last call.
    pub fn take_outdated(&mut self) -> BTreeSet<Subject> {
        std::mem::take(&mut self.outdated)
    }

    pub fn outdate(&mut self, subject: Subject) {
        self.outdated.insert(subject);
    }

    pub fn outdate_all(&mut self) {
        let nodes = self.tables.nodes.iter().map(|node| Subject::Node(node.name().clone()));
        let messages = self.messages.keys().cloned().map(Subject::Message);
        self.outdated.extend(nodes.chain(messages).chain(self.records_by_subject.keys().cloned()));
        if self.follows_health {
            let nodes = self.tables.nodes.iter().map(|node| Subject::Health(node.name().clone()));
            self.outdated.extend(nodes.chain([Subject::Zones]));
        }
        self.outdate_rollouts();
        self.outdate_resizes();
        self.outdate_checkpoints();
        let deployments = self.tables.deployments.iter().map(|deployment| &deployment.meta.key);
        let surged = deployments.chain(self.autoscalers_by_target.keys()).filter(|key| self.has_surge(key));
        let surged: Vec<_> = surged.cloned().map(Subject::Surge).collect();
        self.outdated.extend(surged.into_iter().chain([Subject::Queue]));
    }

    pub fn receive(&mut self, message: Message) {
        self.forget_message(&message.id);
        for notice in message.notices() {
            self.messages_by_instance.shift(&message.id, None, Some(notice.instance.clone()));
        }
        self.outdated.insert(Subject::Message(message.id.clone()));
        self.messages.insert(message.id.clone(), message);
    }

    pub fn forget_message(&mut self, id: &Name) {
        for notice in self.messages.remove(id).iter().flat_map(Message::notices) {
            self.messages_by_instance.shift(id, Some(&notice.instance), None);
        }
    }

    pub fn forget_messages(&mut self) {
        self.messages.clear();
        self.messages_by_instance = Index::default();
    }

    /// Kubelets could not renew while the API server was away, which is what a long gap in the node watch looks like.
    fn notice_gap(&mut self, observation: &Observation) {
        if let Observation::Node(Update::Current(time)) = observation
            && self.tables.nodes.current_as_of().is_some_and(|last| after(last, VIEW_AGE_MAX) < *time)
        {
            self.heartbeats.start_over();
        }
    }

    /// Everyone who has the same question gets the answer.
    fn learn(&mut self, fact: Fact, time: Timestamp) {
        match &fact {
            Fact::Tagged { instance, .. } => {
                self.outdated.extend(self.messages_by_instance.get(instance).cloned().map(Subject::Message))
            }
            Fact::Power { instance, .. } => {
                let node = self.node_of(instance).map(|node| Subject::Health(node.name().clone()));
                self.outdated.extend(node);
            }
            Fact::Pool { .. } => self.outdate(Subject::Queue),
            Fact::Group { .. } => self.outdate_node_rollouts(),
            // Whoever has these questions asks them too, and is planned again when its own call ends.
            Fact::Owner { owner, .. } => self.usage_is_due(&owner.namespace, |vpa| {
                vpa.target == *owner || (&*vpa.target.kind, &*owner.kind) == ("CronJob", "Job")
            }),
            Fact::Admission(_) => {}
            Fact::Hook { .. } => {
                let waiting = self
                    .messages
                    .values()
                    .filter(|it| it.notices().iter().any(|notice| notice.hook.is_some()));
                self.outdated.extend(waiting.map(|it| Subject::Message(it.id.clone())));
                let held = self
                    .tables
                    .records
                    .iter()
                    .filter(|record| record.spec.hook.is_some() && !record.has_ended());
                self.outdated.extend(held.map(Subject::of));
            }
        }
        self.facts.learn(fact, time);
    }
}
