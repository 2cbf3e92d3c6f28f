//! The closed list of what a plan can be about.

use super::{
    ids::{InstanceId, MessageId, NodeName},
    key::Key,
    reference::Reference,
};

/// The unit of planning: a change replans only the subjects that it touches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A message on the queue, by its id.
    Message(MessageId),
    /// A node name, with its pods and the records that name it.
    Node(NodeName),
    /// A machine whose records name no Node yet.
    Instance(InstanceId),
    /// The records of other tools' evictions from a node.
    Evictions(NodeName),
    /// The queue of voluntary work, the ledger, and each policy's status.
    Queue,
    /// A Deployment that davit has surged, and must restore.
    Surge(Key),
    /// What the records that name a node say of the apps.
    Impact(NodeName),
    /// The apps that are short now, and whether they still want their pods.
    Shortages,
    /// A node's heartbeats, its built-in taints, and the pods that its taints turn out.
    Health(NodeName),
    /// The rate at which unready nodes are tainted, and the brake on that.
    Zones,
    /// A MachineDeployment or, with no namespace, a NodeRollout; or what one has left behind.
    Rollout(Key),
    /// The sizes of one workload's pods.
    Resize(Reference),
    /// Whether a VerticalPodAutoscaler can be used, its recommendation and its checkpoints.
    Vpa(Key),
    /// The VPA that davit keeps for one workload of a labelled namespace.
    Labelled(Reference),
}
