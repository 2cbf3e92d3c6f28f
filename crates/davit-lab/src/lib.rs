//! A real local control plane, with stand-ins for kubelets and the cloud.
//!
//! [`sqs::Queue`] and [`Kubelets`] touch no socket and read no wall clock, so they also run on
//! simulated time. Everything else listens on loopback only and ends with the process.
//!
//! The lab needs Linux and Python 3 with pip or `ensurepip`, but neither root nor Docker. It leaves no process or
//! temporary file behind, even after `kill -9`.
//!
//! | Folder | Holds |
//! |---|---|
//! | `control_plane` | The real control plane, a client, watches, and a proxy that injects faults |
//! | `nodes` | Stand-ins for machines, kubelets and Cluster API's controllers |
//! | `cloud` | Stand-ins for SQS, Auto Scaling, EC2 and the metadata services |
//! | [`history`] | Weeks of container usage, as cAdvisor and kube-state-metrics would have reported it |
//! | `install` | davit's CRDs, chart, permissions and process |
//! | `scenarios` | The clusters and faults that tests, demos and benchmarks share |
//! | `support` | Child processes, small HTTP servers, a real Prometheus and polling |
//! | [`tools`] | The pinned programs that the lab runs |

#![warn(missing_docs)]

mod cloud;
mod control_plane;
pub mod history;
mod install;
mod nodes;
mod scenarios;
mod support;
pub mod tools;

pub use cloud::{Cloud, fleet, group, metadata, notice, sqs};
pub use control_plane::{
    api::{Api, status_code},
    availability::Availability,
    cluster::{AuditEntry, Cluster, ClusterOptions},
    object,
    proxy::{Call, Fault, Proxy},
    watch::{Change, Mirror, follow},
    workload::Workload,
};
pub use install::{
    CLAIMS, POLICIES, RECORDS, ROLLOUTS,
    agent::install_agent,
    chart::Chart,
    client_trusting, grant, guard, install_account, install_crds, install_health_rbac, install_rbac,
    install_resize_rbac, install_rollout_rbac,
    launch::{AWS_ENVIRONMENT, Davit, Launch},
    minimal_claim_definition, minimal_definition,
    rightsize::Rightsize,
    rule, sizing,
};
pub use nodes::{
    cluster_api,
    kubelet::{Clock, KubeletOptions, Kubelets, Termination},
    machine::Machine,
    resize,
};
pub use scenarios::{
    large, patching, placement,
    playground::Playground,
    storm::{Progress, Storm},
    worst_day::WorstDay,
};
pub use support::{
    process::{Port, Process, Scratch},
    prometheus::Prometheus,
    receiver::{Post, Receiver, TunnelProxy},
    recorder::{Recorder, Replay},
    serve,
    serve::fetch,
    wait::{PATIENCE, eventually, within},
};

/// Locks through poison: one failed test should not fail the others.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
