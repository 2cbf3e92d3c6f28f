//! The flags that `davit run` and `davit agent --drain` share: how to drain, and whose turn it is.

use davit_controller::{Config, Election};
use davit_core::{
    disruption::{CauseSettings, DisruptionSettings, DrainSettings, FenceSettings},
    jobs::Settings,
    kernel::Key,
};
use jiff::SignedDuration;

use crate::{flags, restraint_args::RestraintArgs};

#[derive(clap::Args)]
#[command(next_help_heading = "Drains")]
pub struct DrainArgs {
    /// Drain a node on a rebalance recommendation, instead of only recording it
    #[arg(long, help_heading = "Notices")]
    pub enable_rebalance_draining: bool,
    /// How long before scheduled maintenance its node is drained
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = flags::duration, help_heading = "Notices")]
    maintenance_lead_time: SignedDuration,

    /// Log and count what would be done, and write nothing to the cluster, the cloud or the queue
    #[arg(long)]
    dry_run: bool,
    /// Keep to DisruptionPolicies, the default budgets and do-not-disrupt markers, and wait for volumes. Off, every drain starts at once
    #[arg(long, default_value = "true")]
    policies: bool,
    /// Take a fenced node out of external load balancers
    #[arg(long, default_value = "true")]
    exclude_from_load_balancers: bool,
    /// Delete a pod that its PodDisruptionBudget still holds, in time to give it its grace before a hard deadline
    #[arg(long, default_value = "true")]
    override_pdbs: bool,
    /// davit's own pod, which is evicted last. By default $HOSTNAME
    #[arg(long, value_name = "NAME", value_parser = flags::object_name)]
    pod_name: Option<String>,
    /// That pod's namespace. By default the service account's or the context's
    #[arg(long, value_name = "NAME", value_parser = flags::object_name)]
    pod_namespace: Option<String>,
    #[command(flatten)]
    pub restraints: RestraintArgs,

    /// Heed the Lease: a controller acts only while it holds it, and an agent drains only while no controller does
    #[arg(long, default_value = "true", help_heading = "Leader election")]
    leader_elect: bool,
    /// The Lease's name. The ledger is the ConfigMap of this name with -ledger added
    #[arg(long, value_name = "NAME", default_value = "davit", value_parser = flags::object_name, help_heading = "Leader election")]
    leader_elect_resource_name: String,
    /// The namespace of the Lease and the ledger. By default the service account's or the context's
    #[arg(long, value_name = "NAME", value_parser = flags::object_name, help_heading = "Leader election")]
    leader_elect_resource_namespace: Option<String>,
}

impl DrainArgs {
    /// `others` has the settings that these flags do not cover.
    pub fn config(&self, others: Settings, default_namespace: &str) -> Config {
        let key = |namespace: &Option<String>, name: &str| {
            Key::new(namespace.as_deref().unwrap_or(default_namespace), name)
        };
        let pod_name = self.pod_name.clone().or_else(|| std::env::var("HOSTNAME").ok());
        let others = self.restraints.settings(others);
        Config {
            settings: Settings {
                disruption: DisruptionSettings {
                    fence: FenceSettings {
                        exclude_from_load_balancers: self.exclude_from_load_balancers,
                        ..others.disruption.fence
                    },
                    drain: DrainSettings {
                        overrides_pdbs: self.override_pdbs,
                        own_pod: pod_name.as_deref().map(|name| key(&self.pod_namespace, name)),
                        ..others.disruption.drain
                    },
                    heeds_policies: self.policies,
                    ledger: key(
                        &self.leader_elect_resource_namespace,
                        &format!("{}-ledger", self.leader_elect_resource_name),
                    ),
                    causes: CauseSettings {
                        drain_on_rebalance: self.enable_rebalance_draining,
                        maintenance_lead_time: self.maintenance_lead_time,
                        ..others.disruption.causes
                    },
                    ..others.disruption
                },
                ..others
            },
            election: self.leader_elect.then(|| Election {
                lease: key(&self.leader_elect_resource_namespace, &self.leader_elect_resource_name),
                identity: format!("{}_{:016x}", pod_name.as_deref().unwrap_or("davit"), fastrand::u64(..)),
                is_for_sizing: false,
            }),
            dry_run: self.dry_run,
            ..Config::default()
        }
    }
}
