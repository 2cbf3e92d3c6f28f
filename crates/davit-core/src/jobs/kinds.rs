//! The closed list of the kinds that the view holds. A new kind is a row in `kinds!`.

use jiff::{SignedDuration, Timestamp};

use super::{
    changes::Fact,
    rollout::{Cluster, DrainRule, MachineDeployment, MachineSet, NodeRollout},
    view::View,
    vpa::{
        Checkpoint, KubeletEviction, MarkedCronJob, MarkedDaemonSet, MarkedDeployment, MarkedNamespace,
        MarkedStatefulSet, Vpa,
    },
};
use crate::{
    cluster::{
        Attachment, Autoscaler, CsiNode, Deployment, LimitRange, Machine, Namespace, Node, NodeClaim,
        NodeLease, Pdb, Pod, ResourceQuota, Service, Volume, VolumeClaim,
    },
    disruption::{Ledger, Policy, Record},
    kernel::{Object, Stamp, Update},
};

/// A kind whose updates the view takes.
pub trait Observed: Object + Sized {
    /// Wraps the update in this kind's variant of [`Observation`].
    fn observed(update: Update<Self>) -> Observation;
}

macro_rules! kinds {
    ($($variant:ident($kind:ty) in $($table:ident).+, |$view:ident, $change:ident| $changed:expr;)*) => {
        /// Anything that davit learns.
        #[derive(Clone, Debug)]
        pub enum Observation {
            $(
                #[doc = concat!("An update of the kind [`", stringify!($kind), "`].")]
                $variant(Update<$kind>),
            )*
            /// An answer from the cloud or a live read, with the time at which it was asked for.
            Cloud(Fact, Timestamp),
            /// For an agent: whether a controller's Lease exists, held or not.
            ControllerLease(bool),
        }

        impl Observation {
            /// What the observation says about its watch, or `None` if it is not about a kind.
            pub fn stamp(&self) -> Option<Stamp> {
                match self {
                    $(Self::$variant(update) => Some(update.stamp()),)*
                    Self::Cloud(..) | Self::ControllerLease(_) => None,
                }
            }
        }

        $(impl Observed for $kind {
            fn observed(update: Update<Self>) -> Observation {
                Observation::$variant(update)
            }
        })*

        impl View {
            pub(super) fn apply(&mut self, observation: Observation) {
                match observation {
                    $(Observation::$variant(update) => {
                        for $change in self.$($table).+.apply(update) {
                            let $view = &mut *self;
                            $changed;
                        }
                    })*
                    Observation::Cloud(fact, time) => self.learn(fact, time),
                    Observation::ControllerLease(exists) => {
                        self.shared.has_controller = exists;
                        self.outdate_all();
                    }
                }
            }

            /// Takes every kind that has not failed as complete at this time, for a view that was listed once or made
            /// up.
            pub fn assume_current(&mut self, time: Timestamp) {
                $(self.$($table).+.assume_current(time);)*
                self.hand_over_availability();
            }

            /// Follows a step of the clock. Each watch stays as current as it was, and answers that expire are asked
            /// for again.
            pub fn shift_times(&mut self, step: SignedDuration) {
                $(self.$($table).+.shift_time(step);)*
                self.forget_answers();
                self.hand_over_availability();
            }

            /// How many kinds are unknown, those that are not watched included.
            pub fn unknown_kinds(&self) -> usize {
                0 $(+ usize::from(self.$($table).+.is_unknown()))*
            }

            /// Has a live read believed over the watch until each kind is current again, as etcd may have been
            /// restored.
            pub fn suspect_restore(&mut self) {
                $(self.$($table).+.suspect_restore();)*
            }

            /// A count that rises whenever a list shows that the server has gone back to an earlier state.
            pub fn restores_seen(&self) -> usize {
                0 $(+ self.$($table).+.restores_seen())*
            }
        }
    };
}

kinds! {
    Node(Node) in shared.cluster.nodes, |view, change| view.node_changed(change);
    NodeLease(NodeLease) in shared.cluster.node_leases, |view, change| view.node_lease_changed(change);
    Pod(Pod) in shared.cluster.pods, |view, change| view.pod_changed(change);
    Pdb(Pdb) in shared.cluster.pdbs, |view, change| view.pdb_changed(change);
    NodeClaim(NodeClaim) in shared.cluster.node_claims, |view, change| view.shared.node_claim_changed(&change);
    Machine(Machine) in shared.cluster.machines, |view, change| view.machine_changed(change);
    Deployment(Deployment) in shared.cluster.deployments, |view, change| view.shared.deployment_changed(&change);
    Autoscaler(Autoscaler) in shared.cluster.autoscalers, |view, change| view.autoscaler_changed(change);
    Service(Service) in shared.cluster.services, |view, change| view.shared.service_changed(&change);
    VolumeClaim(VolumeClaim) in shared.cluster.volume_claims, |view, change| view.shared.volume_claim_changed(&change);
    Attachment(Attachment) in shared.cluster.attachments, |view, change| view.attachment_changed(change);
    Namespace(Namespace) in shared.cluster.namespaces, |view, change| view.namespace_changed(change);
    Volume(Volume) in shared.cluster.volumes, |view, change| view.room_changed(change);
    CsiNode(CsiNode) in shared.cluster.csi_nodes, |view, change| view.room_changed(change);
    ResourceQuota(ResourceQuota) in shared.cluster.quotas, |view, change| view.room_changed(change);

    Record(Record) in shared.records, |view, change| view.record_changed(change);
    Policy(Policy) in shared.policies, |view, change| view.policy_changed(change);
    Ledger(Ledger) in shared.ledgers, |view, change| view.ledger_changed(change);

    Rollout(NodeRollout) in rollout.rollouts, |view, change| view.rollout_changed(change);
    Cluster(Cluster) in rollout.clusters, |view, change| view.cluster_changed(change);
    MachineDeployment(MachineDeployment) in rollout.machine_deployments, |view, change| view.machine_deployment_changed(change);
    MachineSet(MachineSet) in rollout.machine_sets, |view, change| view.machine_set_changed(change);
    DrainRule(DrainRule) in rollout.drain_rules, |view, change| view.drain_rule_changed(change);

    Vpa(Vpa) in vpa.vpas, |view, change| view.vpa_changed(change);
    Checkpoint(Checkpoint) in vpa.checkpoints, |view, change| view.checkpoint_changed(change);
    KubeletEviction(KubeletEviction) in vpa.kubelet_evictions, |view, change| view.kubelet_eviction_changed(change);
    LimitRange(LimitRange) in vpa.limit_ranges, |view, change| view.limit_range_changed(change);

    MarkedNamespace(MarkedNamespace) in labelled.namespaces, |view, change| view.marked_namespace_changed(change);
    MarkedDeployment(MarkedDeployment) in labelled.deployments, |view, change| view.marked_workload_changed(change);
    MarkedStatefulSet(MarkedStatefulSet) in labelled.stateful_sets, |view, change| view.marked_workload_changed(change);
    MarkedDaemonSet(MarkedDaemonSet) in labelled.daemon_sets, |view, change| view.marked_workload_changed(change);
    MarkedCronJob(MarkedCronJob) in labelled.cron_jobs, |view, change| view.marked_workload_changed(change);
}
