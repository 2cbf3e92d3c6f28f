//! aws-node-termination-handler's names for taints, labels and Events.
//!
//! `event.rs` describes a record as NTH would describe its notice. `marks.rs` and `translate.rs` take the node's
//! taints and labels, and its Events, from that.

mod event;
mod marks;
#[cfg(test)]
mod tests;
mod translate;

pub use event::{NthEvent, QUEUE_MONITOR, go_time};
pub(crate) use marks::fence_marks;
pub(crate) use translate::translate_events;
