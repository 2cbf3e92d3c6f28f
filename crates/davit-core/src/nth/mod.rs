//! aws-node-termination-handler's names for taints, labels and Events.

mod event;
pub(crate) mod marks;
mod retell;
#[cfg(test)]
mod tests;

pub use event::{NthEvent, QUEUE_MONITOR, go_time};
pub(crate) use marks::fence_marks;
pub(crate) use retell::retell_events;
