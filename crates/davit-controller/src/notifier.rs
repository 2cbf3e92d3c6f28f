//! Delivers notifications beside the executor, with calls and patience of its own.

use std::{collections::BTreeMap, time::Duration};

use davit_core::{
    jobs::{
        Plan, Situation,
        notify::{Notification, Outbox, Stages},
    },
    kernel::Subject,
};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::{Environment, backoff::backoff, election::Leadership, executor::while_leading};

const POSTS_MAX: usize = 8;
const POST_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// Counted from when it became due, so that a dead receiver cannot make the backlog grow without end. One that only
/// waits for its turn is kept for as long as the receiver takes others.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// The time between posts to a receiver that has asked for fewer. Slack takes one message a second for a channel.
const PACE: Duration = Duration::from_secs(1);
/// Starts the shared backoff at about a second.
const BACKOFF_OFFSET: u32 = 4;

/// Where notifications go.
pub trait Webhook: Send + Sync {
    fn stages(&self) -> Stages;

    /// One attempt. It may hang: the caller sets the time limit.
    fn post<'a>(&'a self, notification: &'a Notification) -> BoxFuture<'a, Result<(), PostError>>;
}

#[derive(Debug, PartialEq)]
pub struct PostError {
    /// It is logged, so it holds no part of the URL.
    pub message: String,
    /// The least pause before the next attempt, or `None` if none could succeed.
    pub retry_after: Option<Duration>,
    /// The receiver asked for fewer posts, so the pause holds for every notification.
    pub is_throttled: bool,
}

impl PostError {
    pub fn passing(message: String) -> Self {
        Self { message, retry_after: Some(Duration::ZERO), is_throttled: false }
    }

    pub fn lasting(message: String) -> Self {
        Self { message, retry_after: None, is_throttled: false }
    }
}

struct PendingNotification {
    notification: Notification,
    expires: Instant,
    tries: u32,
    /// Being told to slow down is no failure.
    has_failed: bool,
}

pub struct Notifier<'a> {
    env: &'a Environment,
    webhook: &'a dyn Webhook,
    leadership: watch::Receiver<Leadership>,
    outbox: Outbox,
    /// By when each may be sent, and then in order of arrival.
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

    pub fn follow(&mut self, situation: Situation<'_>, subject: &Subject, plan: &mut Plan) {
        for notification in self.outbox.follow(situation.shared(), subject, plan) {
            let now = Instant::now();
            self.enqueue(
                PendingNotification { notification, expires: now + PATIENCE, tries: 0, has_failed: false },
                now,
            );
        }
    }

    fn enqueue(&mut self, letter: PendingNotification, not_before: Instant) {
        self.arrivals += 1;
        self.waiting.insert((not_before, self.arrivals), letter);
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
            let (mut letter, webhook) = (first.remove(), self.webhook);
            if let Some(delivered) = self.last_delivery.filter(|_| !letter.has_failed) {
                letter.expires = letter.expires.max(delivered + PATIENCE);
            }
            if let Some(turn) = self.next_turn.as_mut().filter(|_| now < letter.expires) {
                *turn = now + PACE;
            }
            let post = async move {
                if Instant::now() >= letter.expires {
                    return (letter, Err(PostError::lasting("it waited too long behind others".into())));
                }
                let silence = || PostError::passing(format!("no answer in {} s", POST_TIMEOUT.as_secs()));
                let result = timeout(POST_TIMEOUT, webhook.post(&letter.notification)).await;
                (letter, result.unwrap_or_else(|_| Err(silence())))
            };
            self.posts.push(while_leading(self.leadership.clone(), post));
        }
        None
    }

    /// Waits for a post to end, and returns the subject to plan again. Safe to cancel.
    pub async fn next(&mut self) -> Subject {
        let Some((mut letter, result)) = self.posts.next().await else { return std::future::pending().await };
        letter.tries += 1;
        let (node, stage, tries) =
            (letter.notification.node(), letter.notification.stage.as_str(), letter.tries);
        let (subject, metrics) = (Subject::Node(node.into()), &self.env.telemetry.metrics);
        match result {
            Ok(()) => {
                self.last_delivery = Some(Instant::now());
                metrics.notification_ended("delivered");
                tracing::info!(node, stage, "Notified the webhook.");
            }
            Err(PostError { message: error, retry_after, is_throttled }) => {
                letter.has_failed |= !is_throttled;
                if is_throttled {
                    let turn = Instant::now() + retry_after.unwrap_or(PACE).clamp(PACE, PATIENCE);
                    self.next_turn = self.next_turn.max(Some(turn));
                }
                let pause = backoff(tries + BACKOFF_OFFSET, PAUSE_MAX, &mut self.rng);
                let retry_at = retry_after.map(|least| Instant::now() + pause.max(least.min(PATIENCE)));
                if let Some(retry_at) = retry_at.filter(|time| *time < letter.expires) {
                    metrics.notification_ended("retried");
                    if tries == 2 {
                        tracing::warn!(node, stage, error, "Could not notify the webhook; still trying.");
                    }
                    self.enqueue(letter, retry_at);
                    return subject;
                }
                metrics.notification_ended("dropped");
                tracing::error!(node, stage, tries, error, "Gave up on notifying the webhook.");
            }
        }
        self.outbox.settle(&letter.notification);
        subject
    }
}
