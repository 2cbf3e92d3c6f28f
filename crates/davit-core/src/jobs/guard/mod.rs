//! `--guard-evictions`: answers the evictions that other tools ask for, and does first what their pods need.
//!
//! Every replica answers from its own view, and then stores what was asked in a NodeDisruption with the cause
//! Eviction. The leader acts on that record, and its work shows in the view of every replica. Read in this order:
//!
//! 1. `model.rs` has the question and the answer, and `caller.rs` tells which tool is asking.
//! 2. `review.rs` decides the answer. `exempt.rs` lists what always passes, `waits.rs` what one pod may wait for,
//!    and `doubt.rs` what the view may lack.
//! 3. `index.rs` is this replica's memory of what was asked, and `store.rs` the writes that put it into the record.
//! 4. `plan.rs` is the leader's part: the surge, the annotation and the record's status.
//!
//! The record's slot and its end are decided with every other record's, in `disruption`.

mod caller;
mod doubt;
mod exempt;
mod index;
mod model;
mod plan;
mod review;
mod store;
#[cfg(test)]
mod tests;
mod waits;

pub(super) use index::GuardIndex;
pub use model::{Answer, Ask, GuardSettings, HoldReason, PassReason, Verdict};
pub(super) use plan::plan_evictions;
pub use review::review;
pub use store::{has_unstored, unstored};
