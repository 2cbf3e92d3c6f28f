//! The real binary against a real control plane. `CONTRIBUTING.md` says how to add a test.
//!
//! The folders follow the product's, so a filter such as `jobs::vpa::` runs one job's tests. [`world`] is the
//! harness that they share.

mod aws;
mod commands;
mod disruption;
mod install;
mod jobs;
mod nth;
mod runtime;
mod scenarios;
mod tutorial;
mod world;
