//! What each disruption did to the apps. It is kept in the record's status, as `record/workloads.rs` describes.
//!
//! An **account** is what one disruption did to one workload. It begins when the disruption takes a Ready pod, and is
//! open until the workload has as many as before, or wants fewer. It goes by the pods alone, so it makes no difference
//! who evicted them, or whether the Node and the drain are still there. Read the files in this order:
//!
//! 1. `account.rs` turns a workload's count of Ready pods into spans.
//! 2. `blame.rs` says whether a disruption took a pod, which one, and when.
//! 3. `tracker.rs` keeps the open accounts in the view, and `sizes.rs` ends those of a workload that wants fewer pods.
//! 4. `write.rs` plans the writes, and `stored.rs` takes in what the records then say.
//! 5. `catch_up.rs` fills in the time for which no process was watching.
//! 6. `shortages.rs` says which apps are short now, and `totals.rs` merges the records for a command to print.

mod account;
mod blame;
mod catch_up;
mod shortages;
mod sizes;
mod stored;
#[cfg(test)]
mod tests;
mod totals;
mod tracker;
mod write;

pub use shortages::AppSummary;
pub(crate) use shortages::{plan_shortages, short_after};
pub use totals::{Culprit, Shortage, WorkloadTotal, short_now, workload_totals};
pub(crate) use tracker::Tracker;
pub(crate) use write::plan_impact;
