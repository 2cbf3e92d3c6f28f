//! The flags that the shared steps go by.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{budget::GateSettings, record::HookSettings};
use crate::{
    cluster::Node,
    kernel::{Key, Selector, time::seconds},
};

/// The settings of the shared steps.
#[derive(Clone, Debug)]
pub struct DisruptionSettings {
    /// The nodes that this installation looks after.
    pub node_selector: Selector,
    /// Without this no work is voluntary, and a drain ends with its last pod.
    pub heeds_policies: bool,
    /// The ConfigMap that slots are written to.
    pub ledger: Key,
    /// What is done for each cause, where no policy says.
    pub causes: CauseSettings,
    /// What a fence is made of.
    pub fence: FenceSettings,
    /// How pods are taken off.
    pub drain: DrainSettings,
    /// How room is looked for, and asked for, before a voluntary drain.
    pub room: RoomSettings,
    /// Which queries must return nothing before voluntary work starts.
    pub gates: GateSettings,
    /// How lifecycle hooks are held and completed.
    pub hooks: HookSettings,
    /// Whether Kubernetes Events are made, and with what.
    pub events: EventSettings,
}

impl Default for DisruptionSettings {
    fn default() -> Self {
        Self {
            node_selector: Selector::default(),
            heeds_policies: true,
            ledger: Key::new("davit", "davit-ledger"),
            causes: CauseSettings::default(),
            fence: FenceSettings::default(),
            drain: DrainSettings::default(),
            room: RoomSettings::default(),
            gates: GateSettings::default(),
            hooks: HookSettings::default(),
            events: EventSettings::default(),
        }
    }
}

impl DisruptionSettings {
    /// Whether the node is this installation's to look after.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.matches(&node.labels)
    }
}

/// What is done for each cause, where no policy says.
#[derive(Clone, Debug)]
pub struct CauseSettings {
    /// Drain a node for a rebalance recommendation.
    pub drain_on_rebalance: bool,
    /// Fence a node for a rebalance recommendation, and remove no pod.
    pub cordon_on_rebalance: bool,
    /// Fence a node for any notice from the cloud, and remove no pod.
    pub cordon_only: bool,
    /// How long before scheduled maintenance its node is drained.
    pub maintenance_lead_time: SignedDuration,
}

impl Default for CauseSettings {
    fn default() -> Self {
        Self {
            drain_on_rebalance: false,
            cordon_on_rebalance: false,
            cordon_only: false,
            maintenance_lead_time: seconds(1800),
        }
    }
}

/// What a fence is made of, besides the cordon.
#[derive(Clone, Debug)]
pub struct FenceSettings {
    /// Label the node so that load balancers let go of it.
    pub exclude_from_load_balancers: bool,
    /// Taint the node.
    pub taint_node: bool,
    /// The effect of that taint.
    pub taint_effect: &'static str,
    /// Add `out-of-service` once the queue says that the machine is terminated.
    pub out_of_service_taint: bool,
}

impl Default for FenceSettings {
    fn default() -> Self {
        Self {
            exclude_from_load_balancers: true,
            taint_node: true,
            taint_effect: "NoSchedule",
            out_of_service_taint: false,
        }
    }
}

/// How pods are taken off a node.
#[derive(Clone, Debug)]
pub struct DrainSettings {
    /// Delete a pod past its PDB when a hard deadline leaves no more time.
    pub overrides_pdbs: bool,
    /// davit's own pod, which leaves last.
    pub own_pod: Option<Key>,
    /// The grace that every pod gets, in place of its own.
    pub pod_grace: Option<SignedDuration>,
    /// How long a drain may take before it is reported.
    pub node_grace: Option<SignedDuration>,
    /// Without this, a DaemonSet's pod blocks the drain, as with `kubectl drain`.
    pub ignores_daemon_sets: bool,
    /// Without this, a pod with an emptyDir volume blocks the drain.
    pub deletes_local_data: bool,
    /// Start a replacement first, for the Deployments that opt in.
    pub surges: bool,
}

impl Default for DrainSettings {
    fn default() -> Self {
        Self {
            overrides_pdbs: true,
            own_pod: None,
            pod_grace: None,
            node_grace: None,
            ignores_daemon_sets: true,
            deletes_local_data: true,
            surges: false,
        }
    }
}

/// How room is looked for, and asked for, before a voluntary drain.
#[derive(Clone, Debug)]
pub struct RoomSettings {
    /// Wait for room. Only a forecast does without, as its copy of the view lacks the other nodes' pods.
    pub is_checked: bool,
    /// Ask an autoscaler for the room that is lacking, with placeholder pods.
    pub makes_placeholders: bool,
    /// The image of their one container.
    pub placeholder_image: String,
    /// Their PriorityClass. Without one, each has that of the pod that it stands for.
    pub placeholder_priority_class: Option<String>,
}

impl Default for RoomSettings {
    fn default() -> Self {
        Self {
            is_checked: true,
            makes_placeholders: true,
            placeholder_image: Self::PAUSE_IMAGE.into(),
            placeholder_priority_class: None,
        }
    }
}

impl RoomSettings {
    /// The default image of a placeholder, which does nothing.
    pub const PAUSE_IMAGE: &str = "registry.k8s.io/pause:3.10";
}

/// Whether Kubernetes Events are made, and with what.
#[derive(Clone, Debug)]
pub struct EventSettings {
    /// Without this, an event is only logged and counted.
    pub are_emitted: bool,
    /// These are added to each Event about a Node.
    pub annotations: BTreeMap<String, String>,
}

impl Default for EventSettings {
    fn default() -> Self {
        Self { are_emitted: true, annotations: BTreeMap::new() }
    }
}
