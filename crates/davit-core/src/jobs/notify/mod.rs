//! Notifications: what a webhook is told about each drain, and when.
//!
//! Read `notification.rs` for what is sent, and then `outbox.rs`, which decides when each notification is due.

mod notification;
mod outbox;
#[cfg(test)]
mod tests;

pub use notification::{MachineIdentity, Notification, Stages};
pub use outbox::Outbox;
