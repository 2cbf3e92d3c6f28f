//! Plumbing that knows nothing of Kubernetes: child processes, small HTTP servers, Prometheus and polling.

pub mod process;
pub mod prometheus;
pub mod receiver;
pub mod recorder;
pub mod serve;
pub mod wait;
