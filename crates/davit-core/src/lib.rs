//! The view and every decision. There is no I/O, no async and no clock here: time is an argument.
//!
//! Each folder imports only those above it in this list, and a test holds them to that:
//!
//! - [`kernel`]: keys, time, tables, history and plans.
//! - [`cluster`]: nodes, pods and the other kinds that every job reads.
//! - [`disruption`]: the steps that every disruption goes through, from its record to its completion.
//! - [`nth`]: aws-node-termination-handler's names.
//! - [`jobs`]: a folder for each job, and the closed lists that name them all. [`jobs::plan`] is the way in.
//! - [`whatif`]: the same planners, played on a copy of the view.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

#![warn(missing_docs)]

pub mod cluster;
pub mod disruption;
pub mod jobs;
pub mod kernel;
pub mod nth;
#[cfg(test)]
mod testing;
pub mod whatif;
