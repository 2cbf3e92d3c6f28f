//! The flags for fencing and draining a node, which `davit run` and `davit agent --drain` share.
//!
//! Those that aws-node-termination-handler has too keep its names.

use std::collections::BTreeMap;

use davit_core::{
    disruption::{
        CauseSettings, DisruptionSettings, DrainSettings, EventSettings, FenceSettings, GateSettings,
        HookSettings, RoomSettings,
    },
    kernel::{Key, Selector},
};
use jiff::SignedDuration;

use super::{
    election::ElectionArgs,
    help::COMMON,
    values::{self, cleaned},
};

type Annotations = BTreeMap<String, String>;

/// The flags that hold for a disruption of any cause.
#[derive(clap::Args)]
pub struct DisruptionArgs {
    /// Log and count what would be done, and write nothing to the cluster, the cloud or the queue
    #[arg(long, help_heading = COMMON)]
    pub dry_run: bool,
    #[command(flatten)]
    pub causes: CauseArgs,
    #[command(flatten)]
    fence: FenceArgs,
    #[command(flatten)]
    drain: DrainArgs,
    #[command(flatten)]
    pub events: EventArgs,
}

/// Which causes lead to a drain, and when.
#[derive(clap::Args)]
#[command(next_help_heading = "When to drain")]
pub struct CauseArgs {
    /// Drain a node on a rebalance recommendation, instead of only recording it
    #[arg(long, help_heading = COMMON)]
    pub enable_rebalance_draining: bool,
    /// Keep to DisruptionPolicies, the default budgets and do-not-disrupt markers, and wait for room and for volumes. Off, every drain starts at once
    #[arg(long, default_value = "true")]
    policies: bool,
    /// How long before scheduled maintenance its node is drained
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = cleaned(values::duration))]
    maintenance_lead_time: SignedDuration,
    /// Fence a node on a rebalance recommendation, even if it is not drained
    #[arg(long)]
    cordon_on_rebalance: bool,
    /// On a cloud's notice, fence the node and remove no pod. Its lifecycle hook is still completed.
    ///
    /// The notice's NodeDisruption is then Drained, though the Node's Drained condition is not. A hand-written
    /// NodeDisruption still drains.
    #[arg(long)]
    cordon_only: bool,
}

/// The marks that keep new pods off a node.
#[derive(clap::Args)]
#[command(next_help_heading = "Fencing")]
struct FenceArgs {
    /// Taint a node as well as cordoning it
    #[arg(long, default_value = "true")]
    taint_node: bool,
    /// NoSchedule, PreferNoSchedule, or NoExecute, with which Kubernetes deletes the pods at once and past any PodDisruptionBudget
    #[arg(long, value_name = "EFFECT", default_value = "NoSchedule", value_parser = cleaned(effect))]
    taint_effect: &'static str,
    /// Take a fenced node out of external load balancers
    #[arg(long, default_value = "true")]
    exclude_from_load_balancers: bool,
    /// Taint a node out-of-service once the queue says that its instance is terminated and it is not Ready
    #[arg(long)]
    enable_out_of_service_taint: bool,
}

/// How pods are taken off a node.
#[derive(clap::Args)]
#[command(next_help_heading = "Draining")]
struct DrainArgs {
    /// Delete a pod that its PodDisruptionBudget still holds, in time to give it its grace before a hard deadline.
    ///
    /// davit also deletes a pod whose eviction fails or hangs, and gives it the DisruptionTarget condition with the
    /// reason DeletionByDavit. A webhook's denial is respected until that webhook has been unreachable for 30 s.
    #[arg(long, default_value = "true")]
    override_pdbs: bool,
    /// The grace that each pod gets, in place of its own. At least 1s
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::duration))]
    pod_termination_grace_period: Option<SignedDuration>,
    /// Warn of a drain that has taken longer than this. It goes on
    #[arg(long, value_name = "DURATION", value_parser = cleaned(values::duration))]
    node_termination_grace_period: Option<SignedDuration>,
    /// Pass over the pods of DaemonSets. Off, each one blocks the drain.
    ///
    /// No deadline overrides that.
    #[arg(long, default_value = "true")]
    ignore_daemon_sets: bool,
    /// Evict pods that have an emptyDir volume. Off, each one blocks the drain.
    ///
    /// No deadline overrides that.
    #[arg(long, default_value = "true")]
    delete_local_data: bool,
}

/// What davit tells others of its work, and under which names.
#[derive(clap::Args)]
#[command(next_help_heading = "Events and names")]
pub struct EventArgs {
    /// Create Kubernetes Events
    #[arg(long, default_value = "true")]
    emit_kubernetes_events: bool,
    /// Annotations for the Events about nodes, as key=value,key=value
    #[arg(long, value_name = "PAIRS", value_parser = cleaned(annotations))]
    kubernetes_events_extra_annotations: Option<Annotations>,
    /// Use aws-node-termination-handler's taints, labels, Event reasons and probe, and add its metrics.
    ///
    /// A hand-written NodeDisruption keeps davit's taint.
    #[arg(long)]
    pub nth_names: bool,
}

fn effect(value: &str) -> Result<&'static str, &'static str> {
    let mut effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"].into_iter();
    let is_meant = |effect: &&str| effect.eq_ignore_ascii_case(value);
    effects.find(is_meant).ok_or("write NoSchedule, PreferNoSchedule or NoExecute")
}

fn annotations(value: &str) -> Result<Annotations, String> {
    let is_key = |key: &str| {
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    };
    let pair = |text: &str| match text.split_once('=') {
        Some((key, value)) if is_key(key.trim()) => Ok((key.trim().to_owned(), value.trim().to_owned())),
        _ => Err(format!("{text:?} is not of the form key=value")),
    };
    value.split(',').filter(|text| !text.trim().is_empty()).map(pair).collect()
}

impl DisruptionArgs {
    /// The settings with no node selector, no surge and the default hooks. Only `davit run` has flags for those.
    pub fn settings(&self, election: &ElectionArgs, default_namespace: &str) -> DisruptionSettings {
        DisruptionSettings {
            node_selector: Selector::default(),
            heeds_policies: self.causes.policies,
            ledger: election.ledger(default_namespace),
            causes: self.causes.settings(),
            fence: self.fence.settings(),
            drain: self.drain.settings(election.own_pod(default_namespace)),
            room: RoomSettings::default(),
            gates: GateSettings::default(),
            hooks: HookSettings::default(),
            events: self.events.settings(),
        }
    }
}

impl CauseArgs {
    fn settings(&self) -> CauseSettings {
        CauseSettings {
            drain_on_rebalance: self.enable_rebalance_draining,
            cordon_on_rebalance: self.cordon_on_rebalance,
            cordon_only: self.cordon_only,
            maintenance_lead_time: self.maintenance_lead_time,
        }
    }
}

impl FenceArgs {
    fn settings(&self) -> FenceSettings {
        FenceSettings {
            exclude_from_load_balancers: self.exclude_from_load_balancers,
            taint_node: self.taint_node,
            taint_effect: self.taint_effect,
            out_of_service_taint: self.enable_out_of_service_taint,
        }
    }
}

impl DrainArgs {
    fn settings(&self, own_pod: Option<Key>) -> DrainSettings {
        DrainSettings {
            overrides_pdbs: self.override_pdbs,
            own_pod,
            pod_grace: self.pod_termination_grace_period,
            node_grace: self.node_termination_grace_period,
            ignores_daemon_sets: self.ignore_daemon_sets,
            deletes_local_data: self.delete_local_data,
            surges: false,
        }
    }
}

impl EventArgs {
    fn settings(&self) -> EventSettings {
        EventSettings {
            are_emitted: self.emit_kubernetes_events,
            annotations: self.kubernetes_events_extra_annotations.clone().unwrap_or_default(),
        }
    }
}
