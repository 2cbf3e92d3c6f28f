//! The flags that hold a drain back or change its marks. All but two are aws-node-termination-handler's.

use std::collections::BTreeMap;

use davit_core::{
    disruption::{CauseSettings, DisruptionSettings, DrainSettings, EventSettings, FenceSettings},
    jobs::Settings,
};
use jiff::SignedDuration;

use crate::flags;

type Annotations = BTreeMap<String, String>;

#[derive(clap::Args)]
#[command(next_help_heading = "Drains")]
pub struct RestraintArgs {
    /// On a cloud's notice, fence the node and remove no pod. Its lifecycle hook is still completed
    #[arg(long)]
    cordon_only: bool,
    /// Fence a node on a rebalance recommendation, even if it is not drained
    #[arg(long, help_heading = "Notices")]
    cordon_on_rebalance: bool,
    /// Taint a node as well as cordoning it
    #[arg(long, default_value = "true")]
    taint_node: bool,
    /// NoSchedule, PreferNoSchedule, or NoExecute, with which Kubernetes deletes the pods at once and past any PodDisruptionBudget
    #[arg(long, value_name = "EFFECT", default_value = "NoSchedule", value_parser = effect)]
    taint_effect: &'static str,
    /// Taint a node out-of-service once the queue says that its instance is terminated and it is not Ready
    #[arg(long)]
    enable_out_of_service_taint: bool,
    /// The grace that each pod gets, in place of its own. At least 1s
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    pod_termination_grace_period: Option<SignedDuration>,
    /// Warn of a drain that has taken longer than this. It goes on
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    node_termination_grace_period: Option<SignedDuration>,
    /// Pass over the pods of DaemonSets. Off, each one blocks the drain
    #[arg(long, default_value = "true")]
    ignore_daemon_sets: bool,
    /// Evict pods that have an emptyDir volume. Off, each one blocks the drain
    #[arg(long, default_value = "true")]
    delete_local_data: bool,
    /// Create Kubernetes Events
    #[arg(long, default_value = "true")]
    emit_kubernetes_events: bool,
    /// Annotations for the Events about nodes, as key=value,key=value
    #[arg(long, value_name = "PAIRS", value_parser = annotations)]
    kubernetes_events_extra_annotations: Option<Annotations>,
    /// Use aws-node-termination-handler's taints, labels, Event reasons and probe, and add its metrics
    #[arg(long)]
    pub nth_names: bool,
}

fn effect(value: &str) -> Result<&'static str, &'static str> {
    let mut effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"].into_iter();
    let is_meant = |effect: &&str| effect.eq_ignore_ascii_case(flags::trimmed(value));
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
    flags::trimmed(value).split(',').filter(|text| !text.trim().is_empty()).map(pair).collect()
}

impl RestraintArgs {
    /// `others` has the settings that these flags do not cover.
    pub fn settings(&self, others: Settings) -> Settings {
        Settings {
            disruption: DisruptionSettings {
                causes: CauseSettings {
                    cordon_only: self.cordon_only,
                    cordon_on_rebalance: self.cordon_on_rebalance,
                    ..others.disruption.causes
                },
                fence: FenceSettings {
                    taint_node: self.taint_node,
                    taint_effect: self.taint_effect,
                    out_of_service_taint: self.enable_out_of_service_taint,
                    ..others.disruption.fence
                },
                drain: DrainSettings {
                    pod_grace: self.pod_termination_grace_period,
                    node_grace: self.node_termination_grace_period,
                    ignores_daemon_sets: self.ignore_daemon_sets,
                    deletes_local_data: self.delete_local_data,
                    ..others.disruption.drain
                },
                events: EventSettings {
                    are_emitted: self.emit_kubernetes_events,
                    annotations: self.kubernetes_events_extra_annotations.clone().unwrap_or_default(),
                    ..others.disruption.events
                },
                ..others.disruption
            },
            nth_names: self.nth_names,
            ..others
        }
    }
}
