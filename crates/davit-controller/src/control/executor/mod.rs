//! The one place that writes: it sends planned actions in order of need, as fast as the server takes them.

mod seen_events;
mod throttle;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use davit_core::{
    disruption::DisruptionAction,
    jobs::{Action, Observation, Settings},
    kernel::{ActionKey, Event, Lane, Lock, Outcome, Refusal, Subject},
};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use seen_events::SeenEvents;
use throttle::Throttle;
use tokio::{sync::watch, time::Instant};
use window::Window;

use crate::{
    Environment,
    jobs::{RateLimits, Service, call_api, retry_rule},
    runtime::{
        debounce::Debounce,
        election::{Leadership, while_leading},
        reply::Reply,
        retry::Retry,
    },
};

/// No plan waits for an Event, so one that keeps failing is given up on.
const EVENT_TRIES_MAX: u32 = 6;
/// Calls in flight to each cloud service. They take none of the API server's window.
const CLOUD_CALLS_MAX: usize = 8;
/// How long an action waits for others to share its call.
const BATCH_WAIT: Duration = Duration::from_millis(20);

/// How an attempt at an action ended, for the control loop.
pub struct Completion {
    /// The subject whose plan asked for the action. An Event has none, since no plan waits for it.
    pub subject: Option<Subject>,
    pub key: ActionKey,
    pub outcome: Outcome,
    /// What the reply showed of the cluster.
    pub observations: Vec<Observation>,
}

/// The place of an action in the queue: by whom it calls, then by lane, then first come first served.
type Ticket = (Option<Service>, Lane, u64);

/// An action that a plan wants, with its place in the queue.
struct Wanted {
    subject: Option<Subject>,
    action: Action,
    ticket: Ticket,
    locks: Vec<Lock>,
    retry: Retry,
    /// The action as it was when it last worked.
    applied: Option<Box<Action>>,
}

/// An action as it was when sent. Its plan may have changed since.
struct Sent {
    subject: Option<Subject>,
    action: Action,
    locks: Vec<Lock>,
}

/// Sends the actions of one term as leader. Dropping it abandons the calls in flight.
pub struct Executor<'a> {
    env: &'a Environment,
    is_agent: bool,
    leadership: watch::Receiver<Leadership>,
    /// Everything that the latest plans want, sent or not. An entry ends only when its plan stops asking for it.
    wanted: BTreeMap<ActionKey, Wanted>,
    keys_by_subject: BTreeMap<Subject, Vec<ActionKey>>,
    queue: BTreeMap<Ticket, ActionKey>,
    tickets_issued: u64,
    held: BTreeSet<Lock>,
    calls: FuturesUnordered<BoxFuture<'a, Vec<(Sent, Reply)>>>,
    cloud_calls: BTreeMap<Service, usize>,
    /// Stand-in completions for the actions whose plans cannot wait any longer.
    unanswered: Vec<Completion>,
    window: Window,
    rate_limits: RateLimits,
    throttle: Throttle,
    seen_events: SeenEvents,
    rng: fastrand::Rng,
}

impl<'a> Executor<'a> {
    pub fn new(
        env: &'a Environment,
        settings: &Settings,
        leadership: watch::Receiver<Leadership>,
        is_agent: bool,
    ) -> Self {
        Self {
            env,
            is_agent,
            leadership,
            wanted: BTreeMap::new(),
            keys_by_subject: BTreeMap::new(),
            queue: BTreeMap::new(),
            tickets_issued: 0,
            held: BTreeSet::new(),
            calls: FuturesUnordered::new(),
            cloud_calls: BTreeMap::new(),
            unanswered: Vec::new(),
            window: Window::new(is_agent),
            rate_limits: RateLimits::new(settings),
            throttle: Throttle::default(),
            seen_events: SeenEvents::default(),
            rng: fastrand::Rng::with_seed(env.seed),
        }
    }

    /// Replaces all that was wanted for the subject. An action that is still wanted keeps its place and its pause.
    pub fn submit(&mut self, subject: Subject, actions: Vec<Action>, events: Vec<Event>) {
        let keys: Vec<_> = actions.iter().map(Action::key).collect();
        for key in
            self.keys_by_subject.remove(&subject).into_iter().flatten().filter(|key| !keys.contains(key))
        {
            // A record that has just been pinned has moved to another subject, which may want the same write.
            if self.wanted.get(&key).is_some_and(|wanted| wanted.subject.as_ref() == Some(&subject)) {
                self.withdraw(&key);
            }
        }
        for (key, action) in keys.iter().zip(actions) {
            self.enqueue(key.clone(), Some(subject.clone()), action);
        }
        if !keys.is_empty() {
            self.keys_by_subject.insert(subject, keys);
        }
        for event in events {
            if !self.seen_events.insert(&event) {
                continue;
            }
            self.env.telemetry.event_happened(&event);
            if !event.options.is_withheld {
                let action = Action::Disruption(DisruptionAction::Announce(Box::new(event)));
                self.enqueue(action.key(), None, action);
            }
        }
    }

    fn withdraw(&mut self, key: &ActionKey) -> Option<Wanted> {
        let wanted = self.wanted.remove(key)?;
        self.queue.remove(&wanted.ticket);
        Some(wanted)
    }

    fn enqueue(&mut self, key: ActionKey, subject: Option<Subject>, action: Action) {
        // An action loses its pause and its place when its pod's delete time comes, or when its deadline changes.
        // So does one that follows up a write that worked, which would otherwise be taken for a write being undone.
        let is_same = |wanted: &Wanted| {
            wanted.action.patience().is_some() == action.patience().is_some()
                && action
                    .pressing_deadline()
                    .is_none_or(|time| wanted.action.pressing_deadline() == Some(time))
                && !wanted.applied.as_ref().is_some_and(|earlier| action.goes_beyond(earlier))
        };
        let (number, retry, applied) = match self.withdraw(&key) {
            Some(wanted) if is_same(&wanted) => (wanted.ticket.2, wanted.retry, wanted.applied),
            _ => {
                self.tickets_issued += 1;
                (self.tickets_issued, Retry::first(&action), None)
            }
        };
        let ticket = (Service::of(key.step), action.lane(), number);
        self.queue.insert(ticket, key.clone());
        self.wanted.insert(key, Wanted { subject, locks: action.locks(), action, ticket, retry, applied });
    }

    /// Starts all that can start. Returns when more could, should nothing else happen before.
    pub fn dispatch(&mut self, debounce: &Debounce) -> Option<Instant> {
        let now = Instant::now();
        let mut wake_at: Option<Instant> = None;
        let mut wake = |time: Instant| wake_at = Some(wake_at.map_or(time, |earlier| earlier.min(time)));
        if let Some(time) = self.report_overdue(now) {
            wake(time);
        }
        let mut for_cloud = BTreeMap::<_, Vec<_>>::new();
        let mut rest = self.queue.range(..);
        while let Some((&(service, lane, _), key)) = rest.next() {
            let Some(wanted) = self.wanted.get(key) else { continue };
            if service.is_none() && !self.window.has_room(lane, now) {
                let last = if let Lane::Drain(_) = lane { Lane::Drain(Timestamp::MAX) } else { lane };
                rest = self.queue.range((None, last, u64::MAX)..);
            } else if wanted.locks.iter().any(|lock| self.held.contains(lock))
                || wanted.subject.as_ref().is_some_and(|subject| debounce.holds(subject))
            {
                continue;
            } else if wanted.retry.not_before > now {
                wake(wanted.retry.not_before);
            } else if let Some(service) = service {
                for_cloud.entry(service).or_default().push(wanted);
            } else if let Err(time) = self.rate_limits.take(key.step, now) {
                wake(time);
            } else {
                self.window.started(lane, now);
                let sent = wanted.send(&mut self.held);
                let timeout = wanted.retry.timeout(&wanted.action, self.env.clock.now());
                let env = self.env;
                let is_agent = self.is_agent;
                let call = async move {
                    let reply = call_api(env, is_agent, &sent.action, timeout).await;
                    vec![(sent, reply)]
                };
                self.calls.push(while_leading(self.leadership.clone(), call));
            }
        }
        let batches = for_cloud
            .iter()
            .flat_map(|(service, all)| all.chunks(service.batch_size()).map(|batch| (*service, batch)));
        let mut batches: Vec<_> = batches.collect();
        // When calls are scarce, those that a drain waits for go first, and then whichever has waited the longest.
        batches.sort_by_key(|(service, batch)| (!service.holds_up_drains(), batch[0].retry.not_before));
        for (service, batch) in batches {
            let in_flight = self.cloud_calls.entry(service).or_default();
            let due = batch[0].retry.not_before + BATCH_WAIT;
            if batch.len() < service.batch_size() && due > now {
                wake(due);
            } else if *in_flight >= CLOUD_CALLS_MAX
                || batch[0].locks.iter().any(|lock| self.held.contains(lock))
            {
                continue;
            } else if service.shares_rate_limit()
                && let Err(time) = self.throttle.take(now)
            {
                wake(time);
            } else {
                *in_flight += 1;
                let sent = batch.iter().map(|wanted| wanted.send(&mut self.held)).collect();
                self.calls.push(while_leading(self.leadership.clone(), call_cloud(self.env, service, sent)));
            }
        }
        wake_at.into_iter().chain(self.window.eases_at(now)).min()
    }

    /// Tells plans of the actions that have hung or queued for too long. Those stay wanted, and their real outcome
    /// follows. Returns when the next one is due.
    fn report_overdue(&mut self, now: Instant) -> Option<Instant> {
        let mut next: Option<Instant> = None;
        for (_, key) in self.queue.range((None, Lane::Deadline, 0)..=(None, Lane::Deadline, u64::MAX)) {
            let Some(wanted) = self.wanted.get_mut(key) else { continue };
            if wanted.retry.answer_by.take_if(|time| *time <= now).is_some() {
                self.unanswered.push(Completion {
                    subject: wanted.subject.clone(),
                    key: key.clone(),
                    outcome: Outcome::Unknown(
                        "the API server did not answer in time for the deadline".into(),
                    ),
                    observations: Vec::new(),
                });
            }
            next = next.into_iter().chain(wanted.retry.answer_by).min();
        }
        next
    }

    /// Waits for the next calls to end. It is safe to cancel.
    pub async fn next(&mut self) -> Vec<Completion> {
        if !self.unanswered.is_empty() {
            return std::mem::take(&mut self.unanswered);
        }
        let Some(ended) = self.calls.next().await else { return std::future::pending().await };
        if let Some(service) = ended.first().and_then(|(sent, _)| Service::of(sent.action.key().step)) {
            *self.cloud_calls.entry(service).or_default() -= 1;
            if service.shares_rate_limit() {
                self.throttle.ended(
                    ended.iter().any(|(_, reply)| reply.outcome.refusal() == Some(Refusal::Throttled)),
                );
            }
        }
        ended.into_iter().map(|(sent, reply)| self.complete(sent, reply)).collect()
    }

    fn complete(&mut self, sent: Sent, reply: Reply) -> Completion {
        let key = sent.action.key();
        let telemetry = &self.env.telemetry;
        self.held.retain(|lock| !sent.locks.contains(lock));
        if Service::of(key.step).is_none() {
            self.window.ended(
                sent.action.lane(),
                (reply.outcome.refusal() == Some(Refusal::Throttled)).then_some(reply.retry_after),
                Instant::now(),
            );
            telemetry.metrics.calls.window_changed(self.window.size());
        }
        let now = self.env.clock.now();
        let tries = self.wanted.get_mut(&key).map_or(1, |wanted| {
            wanted.retry.note(&wanted.action, retry_rule(&wanted.action), &reply, now, &mut self.rng)
        });
        if matches!(reply.outcome, Outcome::Applied) {
            telemetry.metrics.action_applied(&sent.action, now);
        }
        telemetry.action_ended(&sent.action, sent.subject.as_ref(), &reply.outcome, reply.remedy, tries);
        let is_final = matches!(
            reply.outcome,
            Outcome::Applied | Outcome::Refused(Refusal::Outdated | Refusal::Denied, _)
        );
        if sent.subject.is_none() && (is_final || tries >= EVENT_TRIES_MAX) {
            self.withdraw(&key);
        }
        if let Some(wanted) = self.wanted.get_mut(&key).filter(|_| matches!(reply.outcome, Outcome::Applied))
        {
            wanted.applied = Some(Box::new(sent.action));
        }
        Completion { subject: sent.subject, key, outcome: reply.outcome, observations: reply.observations }
    }

    /// Waits for the calls in flight, and starts no more.
    pub async fn finish(&mut self) {
        while self.calls.next().await.is_some() {}
    }
}

impl Wanted {
    fn send(&self, held: &mut BTreeSet<Lock>) -> Sent {
        held.extend(self.locks.iter().cloned());
        Sent { subject: self.subject.clone(), action: self.action.clone(), locks: self.locks.clone() }
    }
}

async fn call_cloud(env: &Environment, service: Service, batch: Vec<Sent>) -> Vec<(Sent, Reply)> {
    let actions: Vec<_> = batch.iter().map(|sent| &sent.action).collect();
    let replies = service.call(env, &actions).await;
    batch.into_iter().zip(replies).collect()
}
