//! Tells each job of the changes to shared kinds that it depends on, and of the answers that it has asked for.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    health::Power,
    rollout::{GroupSnapshot, JobState},
    view::View,
};
use crate::{
    cluster::{Attachment, Autoscaler, Machine, Node, NodeLease, OwnerSnapshot, Pdb, Pod},
    disruption::{GateAnswer, Hook, HookDescription, Ledger, Policy, PoolSnapshot, Record, RemediationState},
    kernel::{CallId, Change, InstanceId, Name, Reference},
};

/// An answer from the cloud, or from a live read, that a plan has asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// Whether the instance has the managed tag.
    Tagged {
        /// The instance that was asked about.
        instance: InstanceId,
        /// Whether EC2 lists the tag for it.
        is_tagged: bool,
    },
    /// How a lifecycle hook is configured.
    Hook {
        /// The hook that was asked about.
        hook: Hook,
        /// Its time-out, and whether the group has other hooks.
        look: HookDescription,
    },
    /// Whether a machine is off. The time that comes with the fact is when the cloud was asked.
    Power {
        /// The instance that was asked about.
        instance: InstanceId,
        /// The state that the cloud gave.
        power: Power,
    },
    /// The state of an Auto Scaling group that is being rolled.
    Group {
        /// The call that asked for it.
        requester: CallId,
        /// The group as the cloud described it.
        look: Arc<GroupSnapshot>,
    },
    /// How a maintenance Job stands.
    Job {
        /// The Job's name.
        name: Name,
        /// What its conditions say.
        state: JobState,
    },
    /// The size of a machine's pool. The time that comes with the fact is when the cloud was asked.
    Pool {
        /// An instance in the pool.
        instance: InstanceId,
        /// The pool as the cloud described it.
        pool: PoolSnapshot,
    },
    /// What a gate's query returns. The time that comes with the fact is when Prometheus was asked.
    Gate {
        /// The PromQL.
        query: Name,
        /// Its series, or why they are not known.
        answer: GateAnswer,
    },
    /// What a live read found of a pod's owner.
    Owner {
        /// The workload that was read.
        owner: Reference,
        /// What was found, or why nothing was.
        look: Arc<OwnerSnapshot>,
    },
    /// What a live read found of a medik8s remediation.
    Remediation {
        /// The step of a repair that made it.
        requester: CallId,
        /// What was found.
        state: RemediationState,
    },
    /// When the webhook's Lease was last renewed, if there is one.
    Admission(Option<Timestamp>),
}

impl View {
    pub(super) fn node_changed(&mut self, change: Change<Node>) {
        let is_routine = self.shared.node_changed(&change);
        for instance in change.versions(&self.nodes).filter_map(Node::instance).collect::<Vec<_>>() {
            self.outdate_messages_of(&instance);
        }
        self.health_node_changed(&change.key, is_routine);
        self.rollout_node_changed(&change, is_routine);
        if !is_routine {
            self.outdate_sizes_on(&change.key.node_name());
        }
    }

    pub(super) fn node_lease_changed(&mut self, change: Change<NodeLease>) {
        if self.shared.cluster.index_node_lease(&change) {
            self.outdate_health(&change.key.node_name());
        }
    }

    pub(super) fn pod_changed(&mut self, change: Change<Pod>) {
        self.notice_kills(&change.key, change.old.as_ref());
        self.guard_pod_changed(&change);
        self.shared.pod_changed(&change, self.is_taken_for_size(&change));
        // The end of the first list outdates every plan, once.
        if self.has_listed_pods() {
            self.vpa_pod_changed(&change);
            for node in change.versions(&self.pods).filter_map(|pod| pod.node.clone()).collect::<Vec<_>>() {
                self.outdate_health(&node);
            }
        }
    }

    pub(super) fn pdb_changed(&mut self, change: Change<Pdb>) {
        self.shared.pdb_changed(&change);
        self.vpa_pdb_changed(&change);
    }

    pub(super) fn autoscaler_changed(&mut self, change: Change<Autoscaler>) {
        self.shared.autoscaler_changed(&change);
        self.labelled_autoscaler_changed(&change);
    }

    pub(super) fn record_changed(&mut self, change: Change<Record>) {
        self.shared.record_changed(&change);
        self.guard_record_changed(&change);
        let Change { key, old } = &change;
        // A copy of the notice may have a write waiting that was planned from the old version.
        if let Some(instance) = self.records.get(key).or(old.as_ref()).and_then(Record::instance) {
            self.outdate_messages_of(&instance);
        }
        self.rollout_record_changed(key, old.as_ref());
        if let Some(node) = self.records.get(key).and_then(Record::node_name).cloned() {
            self.outdate_health(&node);
        }
        if let Some(node) = old.as_ref().and_then(Record::node_name) {
            self.outdate_sizes_on(node);
        }
    }

    pub(super) fn policy_changed(&mut self, change: Change<Policy>) {
        if self.shared.policy_changed(&change) {
            self.outdate_all();
        }
    }

    pub(super) fn ledger_changed(&mut self, change: Change<Ledger>) {
        self.ledger_turns_changed(change.old.as_ref());
        self.shared.ledger_changed(&change);
    }

    pub(super) fn machine_changed(&mut self, change: Change<Machine>) {
        self.shared.machine_changed(&change);
        self.rollout_machine_changed(&change);
    }

    pub(super) fn attachment_changed(&mut self, change: Change<Attachment>) {
        self.shared.attachment_changed(&change);
        if let Some(old) = &change.old {
            self.outdate_health(&old.node);
        }
    }

    /// Outdates nothing. A quota's use changes with every pod, so a plan that waits for room sets a timer instead.
    pub(super) fn room_changed<T>(&mut self, _: Change<T>) {}

    /// Stores the answer, and outdates every plan that has the same question.
    pub(super) fn learn(&mut self, fact: Fact, time: Timestamp) {
        match fact {
            Fact::Tagged { instance, is_tagged } => self.learn_tag(instance, is_tagged, time),
            Fact::Power { instance, power } => self.learn_power(instance, power, time),
            Fact::Job { name, state } => self.learn_job(name, state, time),
            Fact::Pool { instance, pool } => self.shared.learn_pool(instance, pool, time),
            Fact::Gate { query, answer } => self.shared.learn_gate(query, answer, time),
            Fact::Remediation { requester, state } => self.shared.learn_remediation(requester, state, time),
            Fact::Group { requester, look } => self.learn_group(requester, look, time),
            Fact::Hook { hook, look } => {
                self.outdate_messages(|message| message.notices().iter().any(|notice| notice.hook.is_some()));
                self.shared.learn_hook(hook, look, time);
            }
            // Each plan that needs an owner or the Lease asks for itself, and is made again when its own call ends.
            Fact::Owner { owner, look } => {
                self.usage_is_due(&owner.namespace, |vpa| {
                    vpa.target == owner || (&*vpa.target.kind, &*owner.kind) == ("CronJob", "Job")
                });
                self.shared.track_owner(&owner, &look, time);
                self.shared.cluster.learn_owner(owner, look, time);
            }
            Fact::Admission(renewed_at) => self.vpa.webhook_lease = Some((renewed_at, time)),
        }
    }
}
