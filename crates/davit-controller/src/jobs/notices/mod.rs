//! The cloud's notices: the pollers that bring them, and their permissions, calls and metrics.
//!
//! The notices that a machine reads from its own metadata service are [`crate::agent`]'s.

mod calls;
mod metrics;
mod nth_metrics;
mod queue_poll;
mod status_poll;
mod tag_poll;

pub(super) use calls::{delete_messages, read_tags};
pub(super) use metrics::NoticeMetrics;
pub(super) use queue_poll::QueuePoll;
pub(super) use status_poll::StatusPoll;
pub(super) use tag_poll::TagPoll;

use crate::{Config, Environment, runtime::access::Permission};

pub(super) fn permissions(config: &Config, env: &Environment) -> Vec<Permission> {
    if env.queue.is_none() && !config.polls_instance_status {
        return Vec::new();
    }
    ["create", "patch", "delete"].map(|verb| (verb, "davit.dev", "nodedisruptions")).into()
}
