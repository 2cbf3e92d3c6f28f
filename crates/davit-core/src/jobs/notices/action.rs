//! The calls that only notices need.

use std::fmt;

use crate::kernel::{ActionKey, CallId, InstanceId, Lock, MessageId, Name, Step};

/// A call to the queue or to EC2, for a message.
#[derive(Clone, Debug, PartialEq)]
pub enum NoticeAction {
    /// Deletes a message whose records are stored, or that needs none.
    DeleteMessage {
        /// The message's id.
        message: MessageId,
        /// The handle that it was last received with.
        receipt: String,
        /// Whether the message is about no machine that davit may act for.
        is_unmatched: bool,
    },
    /// Asks whether an instance has the managed tag.
    ReadTags {
        /// The key of this call's attempts, which tells them from another message's about the same instance.
        requester: CallId,
        /// The EC2 instance.
        instance: InstanceId,
        /// The tag's key.
        tag: Name,
    },
}

impl NoticeAction {
    pub(crate) fn key(&self) -> ActionKey {
        match self {
            Self::DeleteMessage { message, .. } => {
                ActionKey { step: Step::DeleteMessage, object: message.clone().into() }
            }
            Self::ReadTags { requester, .. } => ActionKey { step: Step::ReadTags, object: requester.clone() },
        }
    }

    pub(crate) fn lock(&self) -> Lock {
        match self {
            Self::DeleteMessage { .. } => Lock::Object(self.key().object),
            Self::ReadTags { .. } => Lock::Call(self.key()),
        }
    }
}

impl fmt::Display for NoticeAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeleteMessage { message, .. } => write!(out, "delete message {message:?}"),
            Self::ReadTags { instance, .. } => write!(out, "read the tags of {instance}"),
        }
    }
}
