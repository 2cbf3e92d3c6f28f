//! Kubernetes' wire formats: objects in, requests out, and davit's CRDs. Nothing here sends or waits.
//!
//! The folders are those of `davit-core`, and each imports only those above it in this list:
//!
//! - `kernel`: what every kind and every request is built from.
//! - `cluster`: nodes, pods and the other kinds that every job reads.
//! - `disruption`: NodeDisruptions, DisruptionPolicies, the ledger, and the requests of the shared steps.
//! - `jobs`: a folder for each job, with its kinds, its requests and its CRD.
//!
//! Callers come in through [`wire`], [`request`] and [`crd`], which are the closed lists that name them all.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

#![warn(missing_docs)]

mod cluster;
pub mod crd;
mod disruption;
mod jobs;
mod kernel;
pub mod request;
pub mod wire;

pub use disruption::remediation;
pub use jobs::{guard, vpa::review};
pub use kernel::{keys, ownership, reply};
