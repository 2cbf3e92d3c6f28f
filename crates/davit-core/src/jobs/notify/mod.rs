//! Notifications: what a webhook is told about each drain, and when.

mod notification;
mod outbox;
#[cfg(test)]
mod tests;

pub use notification::{MachineIdentity, Notification, Stages};
pub use outbox::Outbox;
