//! What `--rollouts` reads and writes: NodeRollouts, and Cluster API's kinds.

mod cluster_api;
pub(crate) mod crd;
mod node_rollout;
pub(crate) mod request;
