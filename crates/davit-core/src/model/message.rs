use jiff::Timestamp;

use super::{Cause, Name, NoticeOrigin};

/// A message that has been received from the queue and not yet deleted.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub id: Name,
    /// The newest handle: an older one may report success and delete nothing.
    pub receipt: String,
    pub sent_at: Timestamp,
    pub received_at: Timestamp,
    pub reading: Reading,
}

impl Message {
    pub fn notice(&self) -> Option<&Notice> {
        match &self.reading {
            Reading::Notice(notice) => Some(notice),
            _ => None,
        }
    }
}

/// What a message's body means. All but a notice come with the reason that they need no record.
#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    Notice(Notice),
    /// Understood, and harmless: an instance that started, a test.
    Ignored(String),
    /// Not a kind that davit handles.
    Foreign(String),
    Malformed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub instance: Name,
    pub cause: Cause,
    pub deadline: Option<Timestamp>,
    pub origin: NoticeOrigin,
}

impl Notice {
    /// The same for every copy of one notice, so that creating its record twice is harmless.
    pub fn record_name(&self) -> Name {
        format!("{}-{}-{}", self.origin.kind, self.instance, self.origin.time.as_second().max(0)).into()
    }
}
