//! Stand-ins for machines, their kubelets, and the Cluster API controllers that make them.
//!
//! The kubelets run no containers, mount no volumes and run no probes. The simulator runs these stand-ins too, so a
//! change in their calls or timing changes the trace of every seed.

pub mod cluster_api;
pub mod kubelet;
pub mod machine;
pub mod resize;
