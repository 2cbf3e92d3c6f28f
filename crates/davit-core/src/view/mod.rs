//! What davit knows of the cluster and the queue, indexed, and which plans each change outdates.

mod facts;
mod index;
mod table;

use std::collections::{BTreeMap, BTreeSet};

pub use facts::{Fact, Facts};
use index::Index;
use jiff::{SignedDuration, Timestamp};
use table::Change;
pub use table::{Table, Update};

use crate::{
    model::{Claim, Key, Message, Name, Node, Pod, PodBudget, Record},
    time::{after, seconds},
};

/// No pod is removed on a view of records and nodes older than this. It allows for one stalled watch.
pub const VIEW_AGE_MAX: SignedDuration = seconds(25);

/// The unit of planning: a change replans only the subjects that it touches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A message on the queue, by its id.
    Message(Name),
    /// A node name, with its pods and the records that name it.
    Node(Name),
    /// A machine whose records name no Node yet.
    Instance(Name),
}

impl Subject {
    pub fn of(record: &Record) -> Self {
        match record.node_name() {
            Some(name) => Self::Node(name.clone()),
            None => Self::Instance(record.instance().unwrap_or_default()),
        }
    }
}

/// Anything that davit learns.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "few exist at once, and a box would cost every watch event")]
pub enum Observation {
    Node(Update<Node>),
    Pod(Update<Pod>),
    Budget(Update<PodBudget>),
    Record(Box<Update<Record>>),
    Claim(Update<Claim>),
    /// With the time at which the cloud said so.
    Cloud(Fact, Timestamp),
}

impl Observation {
    /// A watch reports that it is current.
    pub fn is_heartbeat(&self) -> bool {
        match self {
            Self::Node(update) => matches!(update, Update::Current(_)),
            Self::Pod(update) => matches!(update, Update::Current(_)),
            Self::Budget(update) => matches!(update, Update::Current(_)),
            Self::Record(update) => matches!(**update, Update::Current(_)),
            Self::Claim(update) => matches!(update, Update::Current(_)),
            Self::Cloud(..) => false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct View {
    nodes: Table<Node>,
    pods: Table<Pod>,
    budgets: Table<PodBudget>,
    records: Table<Record>,
    claims: Table<Claim>,
    facts: Facts,
    messages: BTreeMap<Name, Message>,
    claims_by_machine: Index<Name, Key>,
    nodes_by_instance: Index<Name, Key>,
    pods_by_node: Index<Name, Key>,
    records_by_subject: Index<Subject, Key>,
    messages_by_instance: Index<Name, Name>,
    outdated: BTreeSet<Subject>,
    is_partial: bool,
    /// The latest fence that any record in the view has told of.
    fence_seen: Option<Timestamp>,
}

impl View {
    /// An agent's view: one node, its pods, and those of its records that the server can select. It has no PDBs.
    pub fn partial() -> Self {
        Self { is_partial: true, ..Self::default() }
    }

    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    /// Whether the node's fence may be that of a record outside the view.
    pub fn may_miss_cause_of(&self, node: &Node) -> bool {
        self.is_partial && node.note.as_ref().is_some_and(|note| self.fence_seen != Some(note.since))
    }

    pub fn nodes(&self) -> &Table<Node> {
        &self.nodes
    }

    pub fn pods(&self) -> &Table<Pod> {
        &self.pods
    }

    pub fn budgets(&self) -> &Table<PodBudget> {
        &self.budgets
    }

    pub fn records(&self) -> &Table<Record> {
        &self.records
    }

    pub fn claims(&self) -> &Table<Claim> {
        &self.claims
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn claim_of(&self, node: &Node) -> Option<&Claim> {
        let find = |name: &Name| self.claims_by_machine.get(name).find_map(|key| self.claims.get(key));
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
            .filter_map(|key| self.nodes.get(key))
            .max_by_key(|node| node.meta.created)
    }

    pub fn pods_on<'a>(&'a self, node: &Name) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods_by_node.get(node).filter_map(|key| self.pods.get(key))
    }

    pub fn records_of<'a>(&'a self, subject: &Subject) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.records_by_subject.get(subject).filter_map(|key| self.records.get(key))
    }

    pub fn budgets_covering<'a>(&'a self, pod: &'a Pod) -> Vec<&'a PodBudget> {
        self.budgets.in_namespace(&pod.meta.key.namespace).filter(|budget| budget.covers(pod)).collect()
    }

    /// When the view of records and nodes becomes too old to remove pods on. `None` until both are listed.
    pub fn trusted_until(&self) -> Option<Timestamp> {
        let oldest = self.nodes.current_as_of().min(self.records.current_as_of())?;
        Some(after(oldest, VIEW_AGE_MAX))
    }

    /// Fences need only nodes and records, so they do not wait for this.
    pub fn has_listed_pods(&self) -> bool {
        self.pods.current_as_of().is_some() && (self.is_partial || self.budgets.current_as_of().is_some())
    }

    /// The subjects whose plans are out of date since the last call.
    pub fn take_outdated(&mut self) -> BTreeSet<Subject> {
        std::mem::take(&mut self.outdated)
    }

    pub fn outdate(&mut self, subject: Subject) {
        self.outdated.insert(subject);
    }

    pub fn outdate_all(&mut self) {
        let nodes = self.nodes.iter().map(|node| Subject::Node(node.name().clone()));
        let messages = self.messages.keys().cloned().map(Subject::Message);
        self.outdated.extend(nodes.chain(messages).chain(self.records_by_subject.keys().cloned()));
    }

    pub fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Claim(update) => {
                self.claims.apply(update).into_iter().for_each(|change| self.claim_changed(change))
            }
            Observation::Cloud(fact, time) => self.learn(fact, time),
            Observation::Node(update) => {
                self.nodes.apply(update).into_iter().for_each(|change| self.node_changed(change))
            }
            Observation::Pod(update) => {
                self.pods.apply(update).into_iter().for_each(|change| self.pod_changed(change))
            }
            Observation::Budget(update) => {
                self.budgets.apply(update).into_iter().for_each(|change| self.budget_changed(change))
            }
            Observation::Record(update) => {
                self.records.apply(*update).into_iter().for_each(|change| self.record_changed(change))
            }
        }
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

    /// Everyone who has the same question gets the answer.
    fn learn(&mut self, fact: Fact, time: Timestamp) {
        match &fact {
            Fact::Tagged { instance, .. } => {
                self.outdated.extend(self.messages_by_instance.get(instance).cloned().map(Subject::Message))
            }
            Fact::HookTimeout { .. } => {
                let held =
                    self.records.iter().filter(|record| record.spec.hook.is_some() && !record.has_ended());
                self.outdated.extend(held.map(Subject::of));
            }
        }
        self.facts.learn(fact, time);
    }

    fn claim_changed(&mut self, Change { key, old }: Change<Claim>) {
        let old_machine = old.as_ref().and_then(Claim::owns);
        let machine = self.claims.get(&key).and_then(Claim::owns).cloned();
        for machine in old_machine.into_iter().chain(&machine) {
            let name = self.node_of(machine).map_or(machine, Node::name).clone();
            self.outdated.insert(Subject::Node(name));
        }
        self.claims_by_machine.shift(&key, old_machine, machine);
    }

    fn node_changed(&mut self, Change { key, old }: Change<Node>) {
        let old_instance = old.as_ref().and_then(Node::instance);
        let instance = self.nodes.get(&key).and_then(Node::instance);
        // davit lifts its note and its taint in one write, so a taint without a note is another writer's doing.
        if let (Some(old), Some(node)) = (old, self.nodes.get_mut(&key))
            && old.meta.uid == node.meta.uid
            && node.note.is_none()
            && node.taints.iter().any(|taint| old.owns(taint))
        {
            node.lost_note = old.note.or(old.lost_note);
        }
        for instance in old_instance.iter().chain(&instance) {
            self.outdated.extend(self.messages_by_instance.get(instance).cloned().map(Subject::Message));
            let subject = Subject::Instance(instance.clone());
            if self.records_by_subject.get(&subject).next().is_some() {
                self.outdated.insert(subject);
            }
        }
        self.nodes_by_instance.shift(&key, old_instance.as_ref(), instance);
        self.outdated.insert(Subject::Node(key.name));
    }

    fn pod_changed(&mut self, Change { key, old }: Change<Pod>) {
        let old_node = old.and_then(|pod| pod.node);
        let node = self.pods.get(&key).and_then(|pod| pod.node.clone());
        self.outdated.extend(old_node.iter().chain(&node).cloned().map(Subject::Node));
        self.pods_by_node.shift(&key, old_node.as_ref(), node);
    }

    fn budget_changed(&mut self, Change { key, old }: Change<PodBudget>) {
        let versions = [old.as_ref(), self.budgets.get(&key)];
        let is_affected = |subject: &&Subject| {
            let Subject::Node(name) = subject else { return false };
            let in_namespace = self.pods_by_node.get(name).filter(|pod| pod.namespace == key.namespace);
            in_namespace
                .filter_map(|pod| self.pods.get(pod))
                .any(|pod| versions.iter().flatten().any(|budget| budget.covers(pod)))
        };
        let affected: Vec<_> = self.records_by_subject.keys().filter(is_affected).cloned().collect();
        self.outdated.extend(affected);
    }

    fn record_changed(&mut self, Change { key, old }: Change<Record>) {
        self.fence_seen =
            self.fence_seen.max(self.records.get(&key).and_then(|record| record.status.fenced_at));
        // A copy of the notice may be waiting its turn with a write that was planned from the old version.
        if let Some(instance) = self.records.get(&key).or(old.as_ref()).and_then(Record::instance) {
            self.outdated.extend(self.messages_by_instance.get(&instance).cloned().map(Subject::Message));
        }
        let old_subject = old.as_ref().map(Subject::of);
        let subject = self.records.get(&key).map(Subject::of);
        self.outdated.extend(old_subject.iter().chain(&subject).cloned());
        self.records_by_subject.shift(&key, old_subject.as_ref(), subject);
    }
}
