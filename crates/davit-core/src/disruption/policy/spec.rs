//! `DisruptionPolicy` as it is stored. The comments are the CRD's descriptions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::repair_steps::RepairStep;
use crate::{
    cluster::ConditionStatus,
    kernel::{Amount, Cause, LabelSelector, Name, NodeName, Span, named_variants},
};

/// How many of some nodes may be down at once, and how they are drained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// The nodes that the policy binds: its pool. By default every node.
    pub node_selector: Option<LabelSelector>,
    /// Start no voluntary drain on these nodes, and evict nothing more for those under way. A deadline still has its way.
    pub paused: Option<bool>,
    /// Where policies overlap, all budgets bind, and each other setting comes from the policy with the highest priority that has it, then from the first by name. By default 0.
    pub priority: Option<i32>,
    /// Limits on the nodes that are down, for any reason, when a voluntary drain starts. At most 25.
    // The API server's limit on the cost of a validation rule allows little more.
    #[schemars(length(max = 25))]
    pub budgets: Option<Vec<BudgetSpec>>,
    /// When voluntary work may start. With none, always. Work that is under way goes on when a window closes. At most 16.
    #[schemars(length(max = 16))]
    pub windows: Option<Vec<WindowSpec>>,
    /// PromQL queries that must all return nothing before voluntary work starts. Work that is under way goes on when one closes. Needs --prometheus-url. At most 8.
    #[schemars(length(max = 8))]
    pub gates: Option<Vec<GateSpec>>,
    /// How long the pods or the machine that a disruption took may be missing before voluntary work is halted. It waits for them either way. By default 5m.
    pub settle_timeout: Option<Span>,
    /// What is done for each cause.
    #[schemars(length(max = 16))]
    pub causes: Option<Vec<CauseRule>>,
    /// How these nodes are drained.
    pub drain: Option<DrainRules>,
    /// How long other tools' evictions from these nodes may be held. Needs --guard-evictions.
    pub evictions: Option<EvictionRules>,
    /// When a node is drained for being unhealthy. Needs --node-health.
    pub repair: Option<Repair>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// The days on which it opens, such as Sat or Mon-Fri. By default every day.
    #[schemars(length(min = 1, max = 7), inner(length(max = 64)))]
    pub days: Option<Vec<String>>,
    /// When it opens, such as "22:00". By default 00:00.
    #[schemars(length(max = 16))]
    pub start: Option<String>,
    /// When it closes. A time before start is on the next day. By default 24:00.
    #[schemars(length(max = 16))]
    pub end: Option<String>,
    /// The time zone, such as Europe/Berlin. By default UTC.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GateSpec {
    /// What the work that it holds calls it.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// An instant query. Any series that it returns holds work, whatever its value, and so does an error.
    #[schemars(length(min = 1, max = 2048))]
    pub query: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionRules {
    /// The longest that a pod's eviction is held. Its last third, up to 5m, is spent only on a replacement. By default 1h for Karpenter, cluster-autoscaler and the descheduler, and otherwise 12m.
    pub max_hold: Option<Span>,
    /// How long after the caller's last try a surge is undone, and at least 30s. By default 15m for cluster-autoscaler and the descheduler, and otherwise 5m, or 1m once the node is open.
    pub undo_after: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    /// A node that matches any of these gets an Unhealthy record. The first rule that is due wins.
    #[schemars(length(max = 32))]
    pub rules: Vec<RepairRule>,
    /// Repair halts while more of the pool than this is not Ready or matches a rule: a count, or a percentage rounded up. By default 20%.
    pub max_unhealthy: Option<Amount>,
    /// How often repair may reboot one node in 24 hours. After that, a Reboot step is skipped. By default 2.
    #[schemars(with = "Option<i32>")]
    pub max_reboots: Option<u32>,
    /// How long a node must stay well before it is given back, once a rule's steps have begun. By default 2m.
    pub healthy_delay: Option<Span>,
    /// How long after a halt has ended repair still does nothing. By default 5m.
    pub storm_cooldown: Option<Span>,
    /// After that cool-down, the time between one node's repair and the next, until none waits. 0s starts them all at once. By default 1m.
    pub storm_interval: Option<Span>,
}

/// A Node condition that makes a node unhealthy, once it has lasted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RepairRule {
    /// The type of a Node condition, such as Ready or KernelDeadlock.
    #[schemars(length(min = 1, max = 316))]
    pub condition: String,
    /// The status that is unhealthy. In YAML, True and False need quotes.
    pub status: ConditionStatus,
    /// How long it is borne, from the condition's last transition.
    pub after: Span,
    /// What follows the drain. By default what causes says for Unhealthy.
    pub then: Option<AfterDrain>,
    /// In place of then, what to try in turn after the drain, until the node recovers. If all fail, it stays fenced. At most 8.
    #[schemars(length(min = 1, max = 8))]
    pub steps: Option<Vec<RepairStep>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetSpec {
    /// A count, or a percentage of the pool, rounded up. 0 stops voluntary drains from starting.
    pub nodes: Amount,
    /// A label's key. The budget then applies to the nodes of each value separately. Nodes without the label share one budget.
    #[schemars(length(min = 1, max = 317))]
    pub per: Option<String>,
    /// The causes that must keep to it. By default every voluntary one. Eviction is another tool's, under --guard-evictions. Resize keeps only to a budget of 0. Nodes that are down for other causes still count against it. SpotInterruption, ScaleIn and InstanceStopped never wait, even if they are named.
    #[schemars(length(min = 1, max = 16))]
    pub causes: Option<Vec<BudgetCause>>,
    /// When the budget comes into force, as five cron fields or a name such as @daily. By default it always is. A drain that is under way goes on when the budget comes into force.
    #[schemars(length(max = 128))]
    pub schedule: Option<String>,
    /// How long it stays in force each time.
    pub duration: Option<Span>,
    /// The schedule's time zone, such as Europe/Berlin. By default UTC.
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CauseRule {
    /// The cause that this entry is for.
    pub cause: Cause,
    /// Ignore it, only record it, fence the node, or also drain it. By default as davit's flags say.
    pub action: Option<Response>,
    /// How long before its deadline the work is due. By default --maintenance-lead-time for ScheduledMaintenance, and otherwise at once.
    pub lead_time: Option<Span>,
    /// What follows the drain. Replace has the node's Auto Scaling group terminate it and launch another, and Remediate asks Cluster API to. By default GiveBack for Rebalance, and otherwise KeepFenced. A node that also has a Manual NodeDisruption is kept, unless Manual says Replace or Remediate too.
    pub then: Option<AfterDrain>,
    /// How long after the drain the node is given back. By default 1h. A Rebalance that is still queued an hour after it came, or not done an hour after its fence, is Finished. A longer value extends that hour.
    pub give_back_after: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainRules {
    /// Start a replacement before evicting a pod of any Deployment that does not opt out. Needs --surge.
    pub surge: Option<bool>,
    /// How long after the fence a voluntary drain waits for the pods of Jobs to finish. By default not at all.
    pub wait_for_jobs: Option<Span>,
    /// What a voluntary drain does with a pod that has no controller. By default Evict. A pod whose annotation cluster-autoscaler.kubernetes.io/safe-to-evict is true is evicted anyway.
    pub bare_pods: Option<PodRule>,
    /// What a voluntary drain does with a pod that has an emptyDir volume. By default Evict. A pod is evicted anyway if it is safe-to-evict, or names all such volumes in cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes.
    pub empty_dir: Option<PodRule>,
    /// A voluntary drain waits while a Ready pod would have nowhere to go. By default true. Set it to false for a pool whose pods come back only with their node, or with the machine that replaces it.
    pub wait_for_room: Option<bool>,
    /// How long pods may hold a voluntary drain up before it gives its node back, if that lets another go. By default 2m. It doubles with each try, five times.
    pub stuck_timeout: Option<Span>,
    /// The longest that pods may hold their node with davit.dev/window or davit.dev/not-now. By default 7d.
    pub max_deferral: Option<Span>,
    /// The longest wait for volumes to detach, after the last pod has gone. By default 5m.
    pub volume_detach_timeout: Option<Span>,
    /// How long load balancers get to let go of the node, after the last pod has gone. By default none.
    pub load_balancer_delay: Option<Span>,
    /// Stop evicts the pods of DaemonSets, last. By default Leave. The annotation cluster-autoscaler.kubernetes.io/enable-ds-eviction decides for a single pod. A pod that tolerates davit's taint is left.
    pub daemon_sets: Option<DaemonSetRule>,
}

named_variants!(Response {
    Ignore,
    Record,
    Cordon,
    #[default]
    Drain
});
named_variants!(AfterDrain {
    #[default]
    KeepFenced,
    GiveBack,
    Replace,
    Remediate
});
named_variants!(PodRule {
    #[default]
    Evict,
    Wait
});
named_variants!(DaemonSetRule {
    #[default]
    Leave,
    Stop
});

/// The state of the policy's pool, as davit last counted it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Valid, which is False if davit cannot use the policy. Voluntary work on its nodes then waits. With repair rules, also RepairHalted.
    pub conditions: Option<Vec<PolicyCondition>>,
    /// The size of the pool, less the nodes that are still joining.
    pub nodes: Option<i32>,
    /// How many of them are down, for any reason.
    pub down: Option<i32>,
    /// How many NodeDisruptions are queued for them.
    pub queued: Option<i32>,
    /// Whether a window is open now. Only a policy that has windows says.
    pub window_open: Option<bool>,
    /// When the next window opens, while none is open.
    pub next_window_at: Option<Timestamp>,
    /// The nodes that are down, each of which holds a slot in the budgets that cover it. The first 2,000.
    pub holders: Option<Vec<Holder>>,
    /// Each budget, or each value of one that has per. The 200 fullest.
    pub budgets: Option<Vec<BudgetStatus>>,
    /// How far repair has started again since it last halted. It goes once no node waits for its turn.
    pub storm: Option<StormStatus>,
}

/// The cool-down after a storm of unhealthy nodes, and the turns that follow it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StormStatus {
    /// When the halt ended. repair.stormCooldown counts from then.
    pub ended_at: Timestamp,
    /// The unhealthy nodes that have had their turn, and may be repaired.
    pub turns: Vec<NodeName>,
    /// When the last of them got it. repair.stormInterval counts from then.
    pub last_turn_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyCondition {
    /// Valid or RepairHalted.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// The same, in a word.
    pub reason: String,
    /// What is wrong, if anything.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    /// Its place in spec.budgets, from 0.
    pub index: i32,
    /// The value of its per label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Whether it is in force now.
    pub active: bool,
    /// How many nodes it allows to be down.
    pub allowed: i32,
    /// How many are.
    pub down: i32,
}

/// A node that counts against a budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// The node.
    pub node: NodeName,
    /// Why it counts as down.
    pub reason: HolderReason,
    /// The NodeDisruption, if it is davit that takes the node out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<Name>,
}

named_variants!(HolderReason {
    #[default]
    Disrupted,
    NotReady,
    Cordoned,
    Deleting,
    ClusterAutoscaler,
    Karpenter,
    Kured,
    OtherTool,
    Gone
});

named_variants!(BudgetCause {
    #[default]
    Manual,
    SpotInterruption,
    Rebalance,
    ScheduledMaintenance,
    ScaleIn,
    InstanceStopped,
    Unhealthy,
    Rollout,
    Resize,
    Eviction
});
