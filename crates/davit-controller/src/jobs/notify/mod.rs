//! Notifications: the webhook that takes them, their delivery and their metrics.

mod metrics;
mod notifier;

use std::time::Duration;

use davit_core::jobs::notify::{Notification, Stages};
use futures::future::BoxFuture;
pub(super) use metrics::NotifyMetrics;
pub(super) use notifier::Notifier;

/// Where notifications go.
pub trait Webhook: Send + Sync {
    /// The stages of a disruption at which the receiver wants a notification.
    fn stages(&self) -> Stages;

    /// Makes one attempt. The attempt may hang, since the caller sets the time limit.
    fn post<'a>(&'a self, notification: &'a Notification) -> BoxFuture<'a, Result<(), PostError>>;
}

/// Why a notification was not delivered, and whether to try again.
#[derive(Debug, PartialEq)]
pub struct PostError {
    /// The reason, which is logged and so must hold no part of the URL.
    pub message: String,
    /// The least pause before the next attempt, or `None` if none could succeed.
    pub retry_after: Option<Duration>,
    /// The receiver asked for fewer posts, so the pause holds for every notification.
    pub is_throttled: bool,
}

impl PostError {
    /// A failure that another attempt may get past.
    pub fn passing(message: String) -> Self {
        Self { message, retry_after: Some(Duration::ZERO), is_throttled: false }
    }

    /// A failure that no other attempt could get past.
    pub fn lasting(message: String) -> Self {
        Self { message, retry_after: None, is_throttled: false }
    }
}
