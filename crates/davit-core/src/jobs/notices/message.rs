use jiff::Timestamp;

use crate::{
    disruption::{Hook, NoticeOrigin},
    kernel::{Cause, InstanceId, MessageId, Name, digest},
};

/// A message that has been received from the queue and not yet deleted, or the finding of a poll.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: MessageId,
    /// The newest handle: an older one may report success and delete nothing. A poll's finding has none.
    pub receipt: Option<String>,
    pub sent_at: Timestamp,
    pub received_at: Timestamp,
    pub reading: Reading,
}

impl Message {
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
    /// Understood, and harmless: an instance that started, a test.
    Ignored(String),
    /// Not a kind that davit handles.
    Foreign(String),
    Malformed(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notice {
    /// As `instance_of` gives it for the machine's providerID.
    pub instance: InstanceId,
    pub cause: Cause,
    pub intent: Intent,
    pub deadline: Option<Timestamp>,
    pub window_end: Option<Timestamp>,
    pub hook: Option<Hook>,
    /// What stays the same when the cloud repeats, revises or withdraws the notice. By default, its time.
    pub identity: Option<String>,
    pub origin: NoticeOrigin,
    /// The time that it gave, if that had to be corrected. Its copies have only this in common.
    pub stated_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intent {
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
    /// The same for every copy of one notice, so that creating its record twice is harmless.
    pub fn record_name(&self) -> Name {
        let is_nameable = self.instance.len() <= 80
            && self.instance.bytes().all(|byte| byte == b'-' || byte.is_ascii_alphanumeric());
        let machine = if is_nameable { self.instance.to_string() } else { digest(&self.instance) };
        let time = self.stated_time.unwrap_or(self.origin.time);
        let dedup_key = self.identity.as_deref().map_or_else(|| time.as_second().max(0).to_string(), digest);
        format!("{}-{machine}-{dedup_key}", self.origin.kind).into()
    }
}
