//! The messages that have been received and not yet deleted, and which of them a change outdates.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::message::Message;
use crate::{
    jobs::View,
    kernel::{ANSWER_LIFETIME, Cache, Index, InstanceId, MessageId, Subject, time::seconds},
};

/// How long the absence of the managed tag is remembered. Tags reach a new instance with a delay, so with a higher
/// value davit would ignore notices for a machine that is its own.
const UNTAGGED_LIFETIME: SignedDuration = seconds(15);

/// This job's part of the view.
#[derive(Clone, Debug, Default)]
pub(crate) struct NoticeIndex {
    messages: BTreeMap<MessageId, Message>,
    messages_by_instance: Index<InstanceId, MessageId>,
    /// By instance, whether it has the managed tag.
    pub tags: Cache<InstanceId, bool>,
}

impl View {
    /// The message with this id, unless it has been forgotten.
    pub fn message(&self, id: &MessageId) -> Option<&Message> {
        self.notices.messages.get(id)
    }

    /// How many messages davit holds.
    pub fn message_count(&self) -> usize {
        self.notices.messages.len()
    }

    /// Takes in a message, in place of any earlier delivery of it, and has it planned.
    pub fn receive(&mut self, message: Message) {
        self.forget_message(&message.id);
        for notice in message.notices() {
            self.notices.messages_by_instance.shift(&message.id, None, Some(notice.instance.clone()));
        }
        self.outdated.insert(Subject::Message(message.id.clone()));
        self.notices.messages.insert(message.id.clone(), message);
    }

    /// Drops davit's copy of a message. The queue may still deliver it again.
    pub fn forget_message(&mut self, id: &MessageId) {
        for notice in self.notices.messages.remove(id).iter().flat_map(Message::notices) {
            self.notices.messages_by_instance.shift(id, Some(&notice.instance), None);
        }
    }

    /// Drops davit's copy of every message.
    pub fn forget_messages(&mut self) {
        self.notices.messages.clear();
        self.notices.messages_by_instance = Index::default();
    }

    /// Outdates the messages about this machine.
    pub(crate) fn outdate_messages_of(&mut self, instance: &InstanceId) {
        self.outdated.extend(self.notices.messages_by_instance.get(instance).cloned().map(Subject::Message));
    }

    pub(crate) fn outdate_messages(&mut self, is_meant: impl Fn(&Message) -> bool) {
        let messages = self.notices.messages.values().filter(|message| is_meant(message));
        self.outdated.extend(messages.map(|message| Subject::Message(message.id.clone())));
    }

    pub(crate) fn learn_tag(&mut self, instance: InstanceId, is_tagged: bool, now: Timestamp) {
        self.outdate_messages_of(&instance);
        self.notices.tags.put(
            instance,
            is_tagged,
            now,
            if is_tagged { ANSWER_LIFETIME } else { UNTAGGED_LIFETIME },
        );
    }
}
