//! A real local control plane, with stand-ins for kubelets and the cloud.
//!
//! [`sqs::Queue`] and [`Kubelets`] touch no socket and read no wall clock, so they also run on
//! simulated time. Everything else listens on loopback only and ends with the process.

mod agent;
mod api;
mod availability;
mod chart;
mod cloud;
mod cluster;
pub mod cluster_api;
mod davit;
pub mod fleet;
pub mod group;
mod install;
mod kubelet;
pub mod large;
mod machine;
pub mod metadata;
pub mod notice;
pub mod object;
mod playground;
mod process;
mod proxy;
mod query;
mod receiver;
pub mod resize;
pub mod serve;
pub mod sizing;
pub mod sqs;
mod storm;
pub mod tools;
mod wait;
mod watch;
mod workload;
mod worst_day;

pub use agent::install_agent;
pub use api::{Api, status_code};
pub use availability::Availability;
pub use chart::Chart;
pub use cloud::Cloud;
pub use cluster::{AuditEntry, Cluster, ClusterOptions};
pub use davit::{AWS_ENVIRONMENT, Davit, Launch};
pub use install::{
    CLAIMS, POLICIES, RECORDS, ROLLOUTS, grant, install_account, install_crds, install_health_rbac,
    install_rbac, install_resize_rbac, install_rollout_rbac, minimal_claim_definition, minimal_definition,
    rule,
};
pub use kubelet::{Clock, KubeletOptions, Kubelets, Termination};
pub use machine::Machine;
pub use playground::Playground;
pub use process::{Port, Process, Scratch};
pub use proxy::{Call, Fault, Proxy};
pub use receiver::{Post, Receiver, TunnelProxy};
pub use serve::fetch;
pub use storm::{Progress, Storm};
pub use wait::{PATIENCE, eventually, within};
pub use watch::{Change, Mirror, follow};
pub use workload::Workload;
pub use worst_day::WorstDay;

/// Locks through poison: one failed test should not fail the others.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
