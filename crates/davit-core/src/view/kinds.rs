//! The kinds that the view holds. A new kind is a row in `kinds!`, and a method that says what its changes outdate.

use jiff::Timestamp;

use super::{Fact, Stamp, Table, Update, View};
use crate::model::{
    Attachment, Autoscaler, Checkpoint, Claim, Cluster, Deployment, DrainRule, Ledger, LimitRange, Machine,
    MachineDeployment, MachineSet, Namespace, Node, NodeLease, NodeRollout, Object, Pod, PodBudget, Policy,
    Record, Service, Starvation, VolumeClaim, Vpa,
};

/// A kind whose updates the view takes.
pub trait Observed: Object + Sized {
    fn observed(update: Update<Self>) -> Observation;
}

macro_rules! kinds {
    ($($variant:ident($kind:ty), $table:ident, $changed:ident;)*) => {
        /// Anything that davit learns.
        #[derive(Clone, Debug)]
        #[expect(clippy::large_enum_variant, reason = "few exist at once, and a box would cost every watch event")]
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
            $(pub fn $table(&self) -> &Table<$kind> {
                &self.tables.$table
            })*

            pub fn observe(&mut self, observation: Observation) {
                self.notice_gap(&observation);
                // The pods, and then their budgets if those come later.
                let first_lists = |view: &Self| (view.tables.pods.current_as_of().is_some(), view.has_listed_pods());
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

            /// For a view that was listed once, or made up: it takes every kind to be complete at this time.
            pub fn assume_current(&mut self, time: Timestamp) {
                $(self.tables.$table.apply(Update::Current(time));)*
            }
        }
    };
}

kinds! {
    Node(Node), nodes, node_changed;
    NodeLease(NodeLease), node_leases, node_lease_changed;
    Pod(Pod), pods, pod_changed;
    Budget(PodBudget), budgets, budget_changed;
    Record(Record), records, record_changed;
    Claim(Claim), claims, claim_changed;
    Policy(Policy), policies, policy_changed;
    Ledger(Ledger), ledgers, ledger_changed;
    Deployment(Deployment), deployments, deployment_changed;
    Autoscaler(Autoscaler), autoscalers, autoscaler_changed;
    Service(Service), services, service_changed;
    VolumeClaim(VolumeClaim), volume_claims, volume_claim_changed;
    Attachment(Attachment), attachments, attachment_changed;
    Rollout(NodeRollout), rollouts, rollout_changed;
    Cluster(Cluster), clusters, cluster_changed;
    MachineDeployment(MachineDeployment), machine_deployments, machine_deployment_changed;
    MachineSet(MachineSet), machine_sets, machine_set_changed;
    Machine(Machine), machines, machine_changed;
    DrainRule(DrainRule), drain_rules, drain_rule_changed;
    Namespace(Namespace), namespaces, namespace_changed;
    Vpa(Vpa), vpas, vpa_changed;
    Checkpoint(Checkpoint), checkpoints, checkpoint_changed;
    Starvation(Starvation), starvations, starvation_changed;
    LimitRange(LimitRange), limit_ranges, limit_range_changed;
}
