//! The jobs, a folder each. The files beside this one are the closed lists that name them all.
//!
//! A job holds its own watches, permissions, pollers, calls and metrics. It may use the runtime, and no other job.
//! The control loop and the executor use only what this module exports, under names that belong to no job.

mod calls;
pub mod guard;
mod health;
mod karpenter;
mod logs;
mod metrics;
mod notices;
mod notify;
mod permissions;
mod rollout;
mod services;
mod subjects;
mod tasks;
mod vpa;
mod watches;

pub use calls::perform;
pub(crate) use calls::{RateLimits, call_api, retry_rule};
pub(crate) use metrics::Metrics;
pub use notify::{PostError, Webhook};
pub use permissions::check_access;
pub(crate) use services::Service;
pub(crate) use subjects::{forget_subject, is_in_progress, node_of};
pub(crate) use tasks::{TaskOutput, Tasks, forget_polled};
pub use vpa::{UsageHistory, admission};
pub(crate) use watches::{drains_nodes, enable, relist, run_on_every_replica, watches};
