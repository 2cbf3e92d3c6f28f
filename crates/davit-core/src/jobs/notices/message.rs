//! A message and the notices in it, in terms that are the same for every cloud.

use jiff::Timestamp;

use crate::{
    disruption::{Hook, NoticeOrigin},
    kernel::{Cause, InstanceId, MessageId, Name, digest},
};

/// One notice has at most this many records. Past that, the newest gives way to the next.
const RECORDS_MAX: usize = 8;

/// A message that has been received from the queue and not yet deleted, or the finding of a poll.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The queue's id for the message, which is the same in every delivery.
    pub id: MessageId,
    /// The newest handle: an older one may report success and delete nothing. A poll's finding has none.
    pub receipt: Option<String>,
    /// When the message reached the queue. Every wait for its node counts from then.
    pub sent_at: Timestamp,
    /// When davit last received it.
    pub received_at: Timestamp,
    /// What its body means.
    pub reading: Reading,
}

impl Message {
    /// The notices in the message. There are none unless it was read as [`Reading::Notices`].
    pub fn notices(&self) -> &[Notice] {
        match &self.reading {
            Reading::Notices(notices) => notices,
            _ => &[],
        }
    }
}

/// What a message's body means. All but notices come with the reason that they need no record.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// One for each machine that the message is about, and never none.
    Notices(Vec<Notice>),
    /// The message is understood and harmless, such as a test or an instance that has started.
    Ignored(String),
    /// The message is of a kind that davit does not handle.
    Foreign(String),
    /// The message could not be read.
    Malformed(String),
}

/// What the cloud says will happen to one machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notice {
    /// The machine, as `instance_of` gives it for the machine's providerID.
    pub instance: InstanceId,
    /// The cause of the record that the notice leads to.
    pub cause: Cause,
    /// Whether the notice announces a disruption, withdraws one or tells of a launch.
    pub intent: Intent,
    /// When the cloud will act, if it says.
    pub deadline: Option<Timestamp>,
    /// When the window for maintenance closes.
    pub window_end: Option<Timestamp>,
    /// The lifecycle hook that holds the machine until davit completes it.
    pub hook: Option<Hook>,
    /// What stays the same when the cloud repeats, revises or withdraws the notice. By default, its time.
    pub identity: Option<String>,
    /// Where and when the notice was given, as its record stores that.
    pub origin: NoticeOrigin,
    /// The time that the notice gave, if that had to be corrected. Its copies have only this in common.
    pub stated_time: Option<Timestamp>,
}

/// What a notice asks of davit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
    /// The machine will be disrupted, so its node needs a record.
    #[default]
    Disrupt,
    /// The event is over or called off.
    Withdraw,
    /// A launch hook, which waits for the Node to be Ready. It disrupts nothing, and has no record.
    Launch,
    /// A launch hook of a machine that may never have a Node.
    LaunchToWarmPool,
}

impl Notice {
    /// A name that is the same for every copy of one notice, so that creating its record twice is harmless.
    pub fn record_name(&self) -> Name {
        let is_nameable = self.instance.len() <= 80
            && self.instance.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric());
        let machine = if is_nameable { self.instance.to_string() } else { digest(&self.instance) };
        let time = self.stated_time.unwrap_or(self.origin.time);
        let dedup_key = self.identity.as_deref().map_or_else(|| time.as_second().max(0).to_string(), digest);
        format!("{}-{machine}-{dedup_key}", self.origin.kind).into()
    }

    /// The names of the notice's records, in order. Maintenance that comes again after its record has finished gets
    /// the next, since the earlier record still says what happened to the apps.
    pub(super) fn record_names(&self) -> Vec<Name> {
        let first = self.record_name();
        let last = if self.cause == Cause::ScheduledMaintenance { RECORDS_MAX } else { 1 };
        let later = (2..=last).map(|number| format!("{first}-{number}").into());
        std::iter::once(first.clone()).chain(later).collect()
    }
}
