//! The SQS stand-in: a state machine, and its JSON wire format.

mod queue;
pub(crate) mod wire;

pub use queue::{BATCH_LIMIT, Delivery, Error, Failure, Outage, Queue, Quirks};
