//! A NodeDisruption's spec, with the parts that say where it came from. It is a stored format, and its comments are
//! the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::eviction::EvictionOrigin;
use crate::{
    cluster::ConditionStatus,
    kernel::{Cause, NodeName, Uid},
};

/// Which node is disrupted, why, and by when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    /// The Node to drain. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub node_name: Option<NodeName>,
    /// The machine, as in a Node's spec.providerID. Enough by itself for an instance that has no Node yet. Cannot change.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub provider_id: Option<String>,
    /// Pins the record to one Node, so that a later node of the same name is spared. Sources set it. Cannot change.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub node_uid: Option<Uid>,
    /// Why the node is disrupted. Cannot change.
    pub cause: Cause,
    /// When the machine goes, such as 2027-01-01T12:00:00Z. It is hard: grace is cut to fit, and PodDisruptionBudgets give way in time. A drain that begins more than 5 minutes after it, as after an outage of davit, overrides nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// When a maintenance window closes. A node that is Ready after that returns to service, even with no reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_end: Option<Timestamp>,
    /// The time of the newest notice that has moved the deadline, so that an older one cannot move it back. Sources set it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revised_at: Option<Timestamp>,
    /// The Auto Scaling lifecycle action that holds the machine until it is drained. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
    /// A Manual record may have a deadline only when this is true.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Drain even if a pod would have nowhere to go. PodDisruptionBudgets still hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_room: bool,
    /// Drain past the do-not-disrupt markers of the node and its pods. PodDisruptionBudgets still hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_do_not_disrupt: bool,
    /// Set to true to undo the disruption. A cancelled record stays cancelled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    /// When the drain is undone, if pods are still left by then. Only for a Manual record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub give_up_at: Option<Timestamp>,
    /// The program that made the record, such as davit drain. The record is then collected a day after it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub source: Option<String>,
    /// The repair rule that the node matched. The record ends when the node recovers, or no policy has that rule. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Box<RepairOrigin>>,
    /// The rollout that is removing the node. Cannot change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutOrigin>,
    /// Who is evicting, for the cause Eviction. The guard writes it. davit then raises no fence and evicts nothing itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Box<EvictionOrigin>>,
    /// The cloud notice that the record was made from. Leave it out of a hand-written record, which is then never collected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<NoticeOrigin>,
}

/// An Auto Scaling lifecycle action that holds a machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    /// The Auto Scaling group.
    #[schemars(length(min = 1, max = 255))]
    pub group: String,
    /// The lifecycle hook.
    #[schemars(length(min = 1, max = 255))]
    pub name: String,
    /// The lifecycle action's token. Without it, the action is named by its instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub token: Option<String>,
}

/// The cloud notice that a record was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NoticeOrigin {
    /// The kind of notice, such as spot, capacity-reservation, rebalance or stopping.
    #[schemars(length(max = 64))]
    pub kind: String,
    /// When the cloud issued it.
    pub time: Timestamp,
    /// What the cloud does to the machine, in the cloud's word, such as terminate, stop or hibernate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub action: Option<String>,
    /// Where it was seen: queue, ec2-status, imds, gce or azure.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub channel: Option<String>,
    /// The cloud's id for the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub id: Option<String>,
    /// The cloud's own description or code for the event, if it gave one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub description: Option<String>,
}

impl NoticeOrigin {
    /// Whether this is EC2 maintenance that stops the machine, at any time from its date on. No reboot or closed
    /// window averts that.
    pub fn is_retirement(&self) -> bool {
        let is_ec2_maintenance = self.kind == "maintenance" && self.action.is_none();
        let code = self.description.as_deref().unwrap_or_default().to_ascii_lowercase();
        is_ec2_maintenance && ["retirement", "stop", "termination"].iter().any(|word| code.contains(word))
    }
}

/// The repair rule that a record was made for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepairOrigin {
    /// The type of the Node's condition.
    #[schemars(length(min = 1, max = 316))]
    pub condition: String,
    /// Its status.
    pub status: ConditionStatus,
}

/// The rollout that a record was made by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutOrigin {
    /// A NodeRollout's name, or a MachineDeployment's namespace/name.
    #[schemars(length(min = 1, max = 317))]
    pub name: String,
    /// The machine is only one too many, so no budget with a schedule holds it back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scale_down: bool,
    /// A resourceVersion of the NodeRollout that listed the node as leaving.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20))]
    pub version: Option<String>,
    /// Another tool acts on the node's Drained condition, so that is true only from the hand-over until the reboot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hands_over: bool,
}
