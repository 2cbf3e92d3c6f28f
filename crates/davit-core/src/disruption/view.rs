//! What the shared steps know: the cluster, and the records, policies and ledger on top of it.

use std::{collections::BTreeSet, ops::Deref};

use jiff::Timestamp;

use super::{
    budget::{Displaced, GateAnswers, Ledger, PoolSnapshot, Slot},
    completion::ladder::RemediationState,
    impact::Tracker,
    inputs::ViewInputs,
    policy::Policy,
    record::{Hook, HookDescription, Record},
};
use crate::{
    cluster::{ClusterView, Node},
    kernel::{
        Availability, Cache, CallId, Index, InstanceId, Key, NodeName, Subject, Table, VIEW_AGE_MAX, Watched,
        time::after, watched,
    },
};

/// The cluster with its disruptions. It derefs to the [`ClusterView`] below it, and holds nothing of any job.
#[derive(Clone, Debug, Default)]
pub struct DisruptionView {
    pub(crate) cluster: ClusterView,
    pub(crate) records: Table<Record>,
    pub(crate) policies: Table<Policy>,
    pub(crate) ledgers: Table<Ledger>,
    pub(crate) inputs: ViewInputs,
    /// For an agent: a controller's Lease exists, held or not.
    pub(crate) has_controller: bool,
    /// The subjects of the shared steps whose plans are out of date.
    pub(crate) outdated: BTreeSet<Subject>,
    /// The Deployments whose surge may have changed, for a job that waits for one.
    pub(crate) touched_surges: Vec<Key>,
    pub(super) displaced: Displaced,
    pub(super) impact: Tracker,
    pub(super) placeholder_keys: BTreeSet<Key>,
    pub(super) records_by_subject: Index<Subject, Key>,
    /// The latest fence that any record in the view has told of.
    pub(super) fence_seen: Option<Timestamp>,
    /// What Auto Scaling has said about each hook, by the group's name and the hook's.
    pub(super) hooks: Cache<(String, String), HookDescription>,
    /// What Auto Scaling has said about each instance's group, and when it was asked.
    pub(super) pools: Cache<InstanceId, (PoolSnapshot, Timestamp)>,
    pub(crate) gate_answers: GateAnswers,
    /// What a live read found of each remediation, by the step that made it.
    pub(super) remediations: Cache<CallId, RemediationState>,
}

impl Deref for DisruptionView {
    type Target = ClusterView;

    fn deref(&self) -> &ClusterView {
        &self.cluster
    }
}

impl DisruptionView {
    watched! {
        policies as policies: Policy = "DisruptionPolicies";
        ledgers as ledgers: Ledger = "ConfigMaps, for the ledger";
    }

    /// The NodeDisruptions as they were last seen. [`Self::trusted_until`] says for how long they can be acted on.
    pub fn records(&self) -> &Table<Record> {
        &self.records
    }

    /// Whether this is an agent's view, in a cluster that has no controller to keep budgets.
    pub(super) fn stands_alone(&self) -> bool {
        self.is_partial && !self.has_controller
    }

    /// Whether the node's fence may be that of a record outside the view.
    pub(super) fn may_miss_cause_of(&self, node: &Node) -> bool {
        self.is_partial && node.note.as_ref().is_some_and(|note| self.fence_seen != Some(note.since))
    }

    /// The ledger, if one has been written. Only one is ever watched.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledgers.iter().next()
    }

    /// The ledger's slots as they were last seen, or none if there is no ledger.
    pub fn slots(&self) -> &[Slot] {
        self.ledger().map_or(&[], |ledger| &ledger.slots)
    }

    /// The records that the subject's plan looks after, ended ones included.
    pub fn records_of<'a>(&'a self, subject: &Subject) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.records_by_subject.get(subject).filter_map(|key| self.records.get(key))
    }

    /// Every record that names the node, whether davit or another tool evicts for it.
    pub fn records_on<'a>(&'a self, node: &NodeName) -> impl Iterator<Item = &'a Record> + use<'a> {
        self.records_of(&Subject::Node(node.clone())).chain(self.evictions_on(node))
    }

    pub(crate) fn record_availability(&self) -> Availability {
        Watched { table: &self.records, kind: "NodeDisruptions" }.availability()
    }

    /// When the view of records and nodes becomes too old to remove pods on. `None` until both are listed.
    pub fn trusted_until(&self) -> Option<Timestamp> {
        let oldest = self.nodes.current_as_of().min(self.records.current_as_of())?;
        Some(after(oldest, VIEW_AGE_MAX))
    }

    pub(super) fn described_hook(&self, hook: &Hook, now: Timestamp) -> Option<HookDescription> {
        self.hooks.get(&(hook.group.clone(), hook.name.clone()), now)
    }

    /// The group that the instance is or was in, with the time at which that was asked.
    pub(super) fn described_pool(
        &self,
        instance: &InstanceId,
        now: Timestamp,
    ) -> Option<(PoolSnapshot, Timestamp)> {
        self.pools.get(instance, now).filter(|(_, asked_at)| *asked_at <= now)
    }
}
