//! What each disruption did to the apps. It is kept in the record's status, as `record/workloads.rs` describes.
//!
//! `totals.rs` is for those who read it: it merges the records into one account for each workload.

#[cfg(test)]
mod tests;
mod totals;

pub use totals::{Culprit, Shortage, WorkloadTotal, short_now, workload_totals};
