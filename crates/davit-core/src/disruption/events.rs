//! The Events about a node, and what the settings add to every Event.

use super::{settings::EventSettings, situation::Situation};
use crate::{
    cluster::Node,
    kernel::{Cause, Event, EventOptions, EventReason},
};

/// An Event about the node. Those with the same reason and `dedup_key` are emitted once.
pub(crate) fn node_event(
    situation: Situation<'_>,
    node: &Node,
    reason: EventReason,
    cause: Option<Cause>,
    message: String,
    dedup_key: String,
) -> Event {
    Event {
        reason,
        about: node.meta.clone(),
        node: node.name(),
        cause,
        message,
        dedup_key,
        at: situation.now,
        options: EventOptions::default(),
    }
}

/// Withholds the events if Events are off, and adds the configured annotations to those about a Node.
pub(crate) fn apply_event_settings(settings: &EventSettings, events: &mut [Event]) {
    for event in events {
        event.options.is_withheld |= !settings.are_emitted;
        if event.about.key.namespace.is_empty() {
            event.options.annotations.extend(settings.annotations.clone());
        }
    }
}
