//! Delivers notifications beside the executor, with calls and retries of its own, so that no receiver holds up a drain.

use std::{collections::BTreeMap, time::Duration};

use davit_core::{
    jobs::{
        Plan, Situation,
        notify::{Notification, Outbox},
    },
    kernel::Subject,
};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{PostError, Webhook};
use crate::{
    Environment,
    runtime::{
        backoff::backoff,
        election::{Leadership, while_leading},
    },
};

const POSTS_MAX: usize = 8;
const POST_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// How long a notification is tried, from when it became due, so that a dead receiver cannot make the backlog grow
/// without end. A notification that only waits for its turn is kept for as long as the receiver takes others.
const AGE_MAX: Duration = Duration::from_secs(15 * 60);
/// The time between posts to a receiver that has asked for fewer. Slack takes one message a second for a channel.
const PACE: Duration = Duration::from_secs(1);
/// This starts the shared backoff at about a second.
const BACKOFF_OFFSET: u32 = 4;

struct PendingNotification {
    notification: Notification,
    expires: Instant,
    tries: u32,
    /// Whether a post has failed. Being told to slow down does not count.
    has_failed: bool,
}

pub struct Notifier<'a> {
    env: &'a Environment,
    webhook: &'a dyn Webhook,
    leadership: watch::Receiver<Leadership>,
    outbox: Outbox,
    /// The notifications to send, by when each may go and then in order of arrival.
    waiting: BTreeMap<(Instant, u64), PendingNotification>,
    arrivals: u64,
    posts: FuturesUnordered<BoxFuture<'a, (PendingNotification, Result<(), PostError>)>>,
    /// When the next post may start, from the receiver's asking for fewer until nothing waits.
    next_turn: Option<Instant>,
    last_delivery: Option<Instant>,
    rng: fastrand::Rng,
}

impl<'a> Notifier<'a> {
    pub fn new(env: &'a Environment, leadership: watch::Receiver<Leadership>) -> Option<Self> {
        let webhook = env.webhook.as_deref()?;
        Some(Self {
            env,
            webhook,
            leadership,
            outbox: Outbox::new(webhook.stages()),
            waiting: BTreeMap::new(),
            arrivals: 0,
            posts: FuturesUnordered::new(),
            next_turn: None,
            last_delivery: None,
            rng: fastrand::Rng::with_seed(env.seed),
        })
    }

    /// Queues the notifications that the subject's state calls for.
    pub fn follow(&mut self, situation: Situation<'_>, subject: &Subject, plan: &mut Plan) {
        for notification in self.outbox.follow(situation.shared(), subject, plan) {
            let now = Instant::now();
            self.enqueue(
                PendingNotification { notification, expires: now + AGE_MAX, tries: 0, has_failed: false },
                now,
            );
        }
    }

    fn enqueue(&mut self, pending: PendingNotification, not_before: Instant) {
        self.arrivals += 1;
        self.waiting.insert((not_before, self.arrivals), pending);
    }

    /// Starts all that can start. Returns when more could, should no post end before.
    pub fn dispatch(&mut self) -> Option<Instant> {
        while self.posts.len() < POSTS_MAX {
            let now = Instant::now();
            let Some(first) = self.waiting.first_entry() else {
                self.next_turn.take_if(|turn| *turn <= now && self.posts.is_empty());
                return None;
            };
            let due = first.key().0.max(self.next_turn.unwrap_or(now));
            if due > now {
                return Some(due);
            }
            let mut pending = first.remove();
            let webhook = self.webhook;
            if let Some(delivered) = self.last_delivery
                && !pending.has_failed
            {
                pending.expires = pending.expires.max(delivered + AGE_MAX);
            }
            if let Some(turn) = &mut self.next_turn
                && now < pending.expires
            {
                *turn = now + PACE;
            }
            let post = async move {
                if Instant::now() >= pending.expires {
                    return (pending, Err(PostError::lasting("it waited too long behind others".into())));
                }
                let silence = || PostError::passing(format!("no answer in {} s", POST_TIMEOUT.as_secs()));
                let result = timeout(POST_TIMEOUT, webhook.post(&pending.notification)).await;
                (pending, result.unwrap_or_else(|_| Err(silence())))
            };
            self.posts.push(while_leading(self.leadership.clone(), post));
        }
        None
    }

    /// Waits for a post to end, and returns the subject to plan again, with the id of a halt that needs no more
    /// telling. It is safe to cancel.
    pub async fn next(&mut self) -> (Subject, Option<String>) {
        let Some((mut pending, result)) = self.posts.next().await else {
            return std::future::pending().await;
        };
        pending.tries += 1;
        let node = pending.notification.node();
        let stage = pending.notification.stage_name();
        let tries = pending.tries;
        let subject = pending.notification.subject();
        let metrics = &self.env.telemetry.metrics.notify;
        match result {
            Ok(()) => {
                self.last_delivery = Some(Instant::now());
                metrics.notification_ended("delivered");
                tracing::info!(node, stage, "Notified the webhook.");
            }
            Err(PostError { message: error, retry_after, is_throttled }) => {
                pending.has_failed |= !is_throttled;
                if is_throttled {
                    let turn = Instant::now() + retry_after.unwrap_or(PACE).clamp(PACE, AGE_MAX);
                    self.next_turn = self.next_turn.max(Some(turn));
                }
                let pause = backoff(tries + BACKOFF_OFFSET, PAUSE_MAX, &mut self.rng);
                let retry_at = retry_after.map(|least| Instant::now() + pause.max(least.min(AGE_MAX)));
                if let Some(retry_at) = retry_at.filter(|time| *time < pending.expires) {
                    metrics.notification_ended("retried");
                    if tries == 2 {
                        tracing::warn!(node, stage, error, "Could not notify the webhook; still trying.");
                    }
                    self.enqueue(pending, retry_at);
                    return (subject, None);
                }
                metrics.notification_ended("dropped");
                tracing::error!(node, stage, tries, error, "Gave up on notifying the webhook.");
            }
        }
        self.outbox.settle(&pending.notification);
        (subject, pending.notification.halt.map(|halt| halt.id))
    }
}
