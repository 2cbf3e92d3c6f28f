//! Plumbing that knows nothing of Kubernetes: child processes, small HTTP servers and polling.

pub mod process;
pub mod receiver;
pub mod serve;
pub mod wait;
