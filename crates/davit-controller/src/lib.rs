//! The shell around davit's decisions: watches in, plans through, calls out.
//!
//! - `runtime`: watches, the election, the clock, retries and the permission check. It knows no job by name.
//! - `disruption`: the watches, permissions, calls and metrics of the steps that every disruption goes through.
//! - `jobs`: a folder with the same for each job, and the closed lists that name them all.
//! - `control`: the one loop and its executor, which tie the runtime to those lists. [`run`] is the way in.
//! - [`agent`]: what runs on each node.
//!
//! Jobs use the runtime's tools. The loop and the executor reach the jobs only through the closed lists, by names
//! that belong to no job, and a test holds them to that.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

#![warn(missing_docs)]

pub mod agent;
mod control;
mod disruption;
mod environment;
mod jobs;
mod run;
mod runtime;
mod telemetry;

pub use disruption::{Prometheus, read_template};
pub use environment::{Config, Election, Environment};
pub use jobs::{PostError, UsageHistory, Webhook, admission, check_access, guard, perform};
pub use run::run;
pub use runtime::{
    call,
    clock::{Clock, ServerClock},
    metrics::MetricFamily,
    reply::Reply,
};
pub use telemetry::Telemetry;
