//! Notices from the cloud: from a message on the queue or a machine's metadata to a record.
//!
//! `message.rs` says what a notice is, and `notice_time.rs` which of its times can be believed. There are then two
//! ways in. The controller reads a queue: `index.rs` holds its messages, and `intake.rs` plans each. The agent polls
//! its own machine: `sighting.rs` has what it finds, and `agent.rs` its plan.

mod action;
mod agent;
mod index;
mod intake;
mod message;
mod notice_time;
mod settings;
mod sighting;
#[cfg(test)]
mod tests;

pub use action::NoticeAction;
pub use agent::plan_agent;
pub(super) use index::NoticeIndex;
pub(super) use intake::plan_message;
#[cfg(test)]
pub(crate) use intake::store_notice;
pub use message::{Intent, Message, Notice, Reading};
pub use notice_time::{NOTICE_AGE_MAX, SPOT_NOTICE, credible_sent_at, is_credible_deadline};
pub use settings::NoticeSettings;
pub use sighting::{Findings, Provider, Sighting, Topic};

use super::situation::SituationOf;

/// What this job's planners are given.
type Situation<'a> = SituationOf<'a, NoticeSettings>;
