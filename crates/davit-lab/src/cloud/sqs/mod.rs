//! The SQS stand-in: a state machine, and its JSON wire format.
//!
//! The queue has no message expiry, no redrive and no FIFO mode.

mod queue;
pub(crate) mod wire;

pub use queue::{BATCH_LIMIT, Delivery, Error, Failure, Outage, Queue, Quirks};
