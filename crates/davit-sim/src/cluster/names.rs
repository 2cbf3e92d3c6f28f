//! davit's public names, spelled out again so that a slip in the controller's does not go unseen.

/// The taint of a fence.
pub const TAINT: &str = "davit.dev/disruption";
/// The prefix of a fence's taints under `davit nth`.
pub const NTH: &str = "aws-node-termination-handler";
/// The taint that detaches a node's volumes by force.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The annotation that names the managers of a field that davit has borrowed.
pub const OWNERS_NOTE: &str = "davit.dev/field-owners";
/// The annotation in which a fence notes its parts.
pub const FENCE_NOTE: &str = "davit.dev/fence";
/// The label that takes a node out of load balancers.
pub const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The annotation that tells a pod why it is being stopped.
pub const POD_CAUSE: &str = "davit.dev/cause";
/// The marker that holds a voluntary drain.
pub const DO_NOT_DISRUPT: &str = "davit.dev/do-not-disrupt";
/// The annotation in which a surge notes the original count.
pub const SURGE_NOTE: &str = "davit.dev/surge-state";
/// The label of a pod that asks an autoscaler for room.
pub const PLACEHOLDER: &str = "davit.dev/placeholder";
/// The taint of a node that cluster-autoscaler is removing.
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The taint of a node that Karpenter is removing.
pub const KARPENTER_TAINT: &str = "karpenter.sh/disrupted";
/// The label of a node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// A NoExecute taint that someone else sets.
pub const FOREIGN_NO_EXECUTE: &str = "example.com/out";
/// The conditions that a drain sets on its Node.
pub const CONDITIONS: [&str; 4] =
    ["MaintenancePlanned", "DrainInProgress", "Drained", "MaintenanceInProgress"];

/// The `pool` label of the nodes that davit is in charge of.
pub const POOL: &str = "node";
/// The pool of the nodes that an autoscaler adds.
pub const AUTOSCALED: &str = "added";
/// The namespace of every app.
pub const NAMESPACE: &str = "apps";
/// davit is told that it runs in this app's first pod.
pub const OWN_APP: &str = "davit";

/// The key of the Lease that davit's replicas contend for.
pub const LEADER_LEASE: &str = "davit/davit";
/// The annotation in which a rollout notes its marks on a Node.
pub const ROLLOUT_NOTE: &str = "davit.dev/rollout-state";
/// The annotation in which node health notes its marks on a Node.
pub const HEALTH_NOTE: &str = "davit.dev/health";
/// The taint with which a rollout keeps new pods off an old machine.
pub const OUTDATED_TAINT: &str = "davit.dev/outdated";
/// The taint of a node that a halt has put in doubt.
pub const SUSPECT_TAINT: &str = "davit.dev/suspect";
/// The annotation in which a MachineDeployment has its brake.
pub const BRAKE_NOTE: &str = "davit.dev/rollout-brake";
/// The annotation that orders work on a drained Node.
pub const ORDER_NOTE: &str = "davit.dev/maintenance";
/// The annotation that says which rollouts are done with a Node.
pub const RECEIPTS_NOTE: &str = "davit.dev/maintained";
/// The annotation in which a Node's agent reports its sentinel.
pub const AGENT_NOTE: &str = "davit.dev/reboot-agent";

/// The annotation with which davit holds a deleted Machine until its node is drained.
pub const MACHINE_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/davit";
