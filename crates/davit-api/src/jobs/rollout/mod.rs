//! What `--rollouts` reads and writes: NodeRollouts, and Cluster API's kinds.

mod cluster_api;
pub(crate) mod crd;
pub(crate) mod job;
mod node_rollout;
pub(crate) mod request;
