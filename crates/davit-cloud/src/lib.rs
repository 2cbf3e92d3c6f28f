//! The cloud: notices in, calls out.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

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
/// How long a received message stays hidden. It is short, so that a successor soon gets what a dead leader held.
pub const VISIBILITY_SECONDS: u8 = 10;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub id: String,
    pub receipt: String,
    pub body: String,
    pub sent_at: Option<Timestamp>,
}

/// One sentence that says what went wrong and, where that is known, what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub message: String,
    /// It will not pass until someone fixes a queue, a permission or a credential.
    pub needs_fixing: bool,
    /// The account is over its rate limit, so the call certainly did nothing.
    pub is_throttled: bool,
}

/// A queue of notices. The caller sets deadlines and retries.
pub trait Queue: Send + Sync {
    /// A long poll for up to [`BATCH_MAX`] messages.
    fn receive(&self) -> BoxFuture<'_, Result<Vec<Delivery>, CloudError>>;

    /// A receive leaves its messages visible to the tool that drains, so the next one would get them again at once.
    fn only_peeks(&self) -> bool {
        false
    }

    /// Deletes up to [`BATCH_MAX`] messages, and gives a result for each receipt in order.
    fn delete(&self, receipts: Vec<String>)
    -> BoxFuture<'_, Result<Vec<Result<(), CloudError>>, CloudError>>;
}
