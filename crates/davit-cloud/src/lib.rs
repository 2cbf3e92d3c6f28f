//! The cloud: notices in, calls out.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

#![warn(missing_docs)]

#[cfg(feature = "aws")]
mod aws;
mod fields;
mod fleet;
pub mod metadata;
mod notice;

#[cfg(feature = "aws")]
pub use aws::{Aws, AwsOptions, OnDemand, Sqs, public_endpoint};
pub use fleet::{Fleet, HookState, TAGS_BATCH_MAX};
use futures::future::BoxFuture;
use jiff::Timestamp;
pub use notice::{maintenance, read_message};

/// The most messages that one call receives or deletes.
pub const BATCH_MAX: usize = 10;
/// How long a receive waits for a message.
pub const WAIT_SECONDS: u8 = 20;
/// How long a received message stays hidden. A longer time would delay a successor in getting what a dead leader held.
/// A shorter one would bring messages round again while their records are still being written.
pub const VISIBILITY_SECONDS: u8 = 10;

/// One receipt of a message. The same message may be delivered many times.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The message's id, which is the same in every delivery.
    pub id: String,
    /// The handle that deletes the message, which belongs to this delivery.
    pub receipt: String,
    /// The text that [`read_message`] reads.
    pub body: String,
    /// When the queue took the message in, if it says.
    pub sent_at: Option<Timestamp>,
}

/// One sentence that says what went wrong and, where that is known, what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    /// The sentence, which is fit for a log or a status.
    pub message: String,
    /// The error will not pass until someone fixes a queue, a permission or a credential.
    pub needs_fixing: bool,
    /// The account is over its rate limit, so the call certainly did nothing.
    pub is_throttled: bool,
}

/// A queue of notices. The caller sets deadlines and retries.
pub trait Queue: Send + Sync {
    /// A long poll for up to [`BATCH_MAX`] messages.
    fn receive(&self) -> BoxFuture<'_, Result<Vec<Delivery>, CloudError>>;

    /// Whether a receive leaves its messages visible to the tool that drains, so that the next receive would get them
    /// again at once.
    fn only_peeks(&self) -> bool {
        false
    }

    /// Deletes up to [`BATCH_MAX`] messages, and gives a result for each receipt in order.
    fn delete(&self, receipts: Vec<String>)
    -> BoxFuture<'_, Result<Vec<Result<(), CloudError>>, CloudError>>;
}
