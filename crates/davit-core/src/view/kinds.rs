//! The kinds that the view holds. A new kind is a row in `kinds!`, and a method that says what its changes outdate.

use jiff::{SignedDuration, Timestamp};

use super::{Fact, Facts, Stamp, Table, Update, View, Watched};
use crate::model::{
    Attachment, Autoscaler, Checkpoint, Cluster, Deployment, DrainRule, KubeletEviction, Ledger, LimitRange,
    Machine, MachineDeployment, MachineSet, Namespace, Node, NodeClaim, NodeLease, NodeRollout, Object, Pdb,
    Pod, Policy, Record, ResourceQuota, Service, VolumeClaim, Vpa,
};

/// A kind whose updates the view takes.
pub trait Observed: Object + Sized {
    fn observed(update: Update<Self>) -> Observation;
}

macro_rules! kinds {
    ($($variant:ident($kind:ty), $table:ident, $changed:ident $(, $plural:literal)?;)*) => {
        /// Anything that davit learns.
        #[derive(Clone, Debug)]
        pub enum Observation {
            $($variant(Update<$kind>),)*
            /// With the time at which it was said.
            Cloud(Fact, Timestamp),
            /// For an agent: whether a controller's Lease exists, held or not.
            ControllerLease(bool),
        }

        impl Observation {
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

        #[derive(Clone, Debug, Default)]
        pub(super) struct Tables {
            $(pub $table: Table<$kind>,)*
        }

        impl View {
            $($(pub fn $table(&self) -> Watched<'_, $kind> {
                Watched { table: &self.tables.$table, kind: $plural }
            })?)*

            pub fn observe(&mut self, observation: Observation) {
                self.notice_gap(&observation);
                self.hear_live_read(&observation);
                let first_lists = |view: &Self| (view.has_listed_pods(), view.tables.vpas.current_as_of().is_some());
                let before = first_lists(self);
                match observation {
                    $(Observation::$variant(update) => {
                        self.tables.$table.apply(update).into_iter().for_each(|change| self.$changed(change))
                    })*
                    Observation::Cloud(fact, time) => self.learn(fact, time),
                    Observation::ControllerLease(exists) => {
                        self.has_controller = exists;
                        self.outdate_all();
                    }
                }
                if first_lists(self) != before {
                    self.outdate_all();
                }
            }

            /// For a view that was listed once, or made up: every kind that has not failed is complete at this time.
            pub fn assume_current(&mut self, time: Timestamp) {
                $(self.tables.$table.assume_current(time);)*
            }

            /// The clock has stepped. Each watch is as current as it was, and answers that expire are asked for again.
            pub fn shift_times(&mut self, step: SignedDuration) {
                $(self.tables.$table.shift_time(step);)*
                self.facts = Facts::default();
            }

            /// How many kinds are unknown, those that are not watched included.
            pub fn unknown_kinds(&self) -> usize {
                0 $(+ usize::from(self.tables.$table.is_unknown()))*
            }

            /// Until each kind is current again, a live read is believed over its watch.
            pub fn suspect_restore(&mut self) {
                $(self.tables.$table.suspect_restore();)*
            }

            /// It rises whenever a list shows that the server has gone back to an earlier state.
            pub fn restores_seen(&self) -> usize {
                0 $(+ self.tables.$table.restores_seen())*
            }
        }
    };
}

kinds! {
    Node(Node), nodes, node_changed;
    NodeLease(NodeLease), node_leases, node_lease_changed, "node Leases";
    Pod(Pod), pods, pod_changed, "pods";
    Pdb(Pdb), pdbs, pdb_changed, "PodDisruptionBudgets";
    Record(Record), records, record_changed;
    NodeClaim(NodeClaim), node_claims, node_claim_changed, "NodeClaims";
    Policy(Policy), policies, policy_changed, "DisruptionPolicies";
    Ledger(Ledger), ledgers, ledger_changed, "ConfigMaps, for the ledger";
    Deployment(Deployment), deployments, deployment_changed, "Deployments";
    Autoscaler(Autoscaler), autoscalers, autoscaler_changed, "HorizontalPodAutoscalers";
    Service(Service), services, service_changed, "Services";
    VolumeClaim(VolumeClaim), volume_claims, volume_claim_changed, "PersistentVolumeClaims";
    Attachment(Attachment), attachments, attachment_changed, "VolumeAttachments";
    Rollout(NodeRollout), rollouts, rollout_changed, "NodeRollouts";
    Cluster(Cluster), clusters, cluster_changed, "Clusters";
    MachineDeployment(MachineDeployment), machine_deployments, machine_deployment_changed, "MachineDeployments";
    MachineSet(MachineSet), machine_sets, machine_set_changed, "MachineSets";
    Machine(Machine), machines, machine_changed, "Machines";
    DrainRule(DrainRule), drain_rules, drain_rule_changed, "MachineDrainRules";
    Namespace(Namespace), namespaces, namespace_changed, "namespaces";
    Vpa(Vpa), vpas, vpa_changed, "VerticalPodAutoscalers";
    Checkpoint(Checkpoint), checkpoints, checkpoint_changed, "VerticalPodAutoscalerCheckpoints";
    KubeletEviction(KubeletEviction), kubelet_evictions, kubelet_eviction_changed, "Events";
    LimitRange(LimitRange), limit_ranges, limit_range_changed, "LimitRanges";
    ResourceQuota(ResourceQuota), quotas, quota_changed, "ResourceQuotas";
}
