//! The one place that writes: it sends planned actions in order of need, as fast as the server takes them.

mod announcer;
mod cloud;
mod owner;
mod pace;
mod perform;
mod remediate;
mod retry;
mod rollout;
mod throttle;
mod window;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use announcer::Announcer;
use cloud::Service;
use davit_core::{
    disruption::DisruptionAction,
    jobs::{Action, Observation, Settings},
    kernel::{ActionKey, Event, Lane, Lock, Outcome, Refusal, ResizeStep, Step, Subject},
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
use pace::Pace;
use perform::Reply;
pub use perform::perform;
use retry::Retry;
use throttle::Throttle;
use tokio::{sync::watch, time::Instant};
use window::Window;

use crate::{Environment, debounce::Debounce, election::Leadership};

/// Events are a courtesy, and are given up on.
const EVENT_TRIES_MAX: u32 = 6;
/// Calls in flight to each cloud service. They take none of the API server's window.
const CLOUD_CALLS_MAX: usize = 8;
/// How long an action waits for others to share its call.
const BATCH_WAIT: Duration = Duration::from_millis(20);

pub struct Completion {
    /// `None` for an Event, which no plan waits for.
    pub subject: Option<Subject>,
    pub key: ActionKey,
    pub outcome: Outcome,
    /// What the reply showed of the cluster.
    pub observations: Vec<Observation>,
}

/// The place of a job in the queue: by whom it calls, then by lane, then first come first served.
type Ticket = (Option<Service>, Lane, u64);

struct Job {
    subject: Option<Subject>,
    action: Action,
    ticket: Ticket,
    locks: Vec<Lock>,
    retry: Retry,
}

/// A job as it was when sent. Its plan may have changed since.
struct Sent {
    subject: Option<Subject>,
    action: Action,
    locks: Vec<Lock>,
}

pub struct Executor<'a> {
    env: &'a Environment,
    is_agent: bool,
    leadership: watch::Receiver<Leadership>,
    /// Everything that the latest plans want, sent or not. A job ends only when its plan stops asking for it.
    jobs: BTreeMap<ActionKey, Job>,
    keys_by_subject: BTreeMap<Subject, Vec<ActionKey>>,
    queue: BTreeMap<Ticket, ActionKey>,
    tickets_issued: u64,
    held: BTreeSet<Lock>,
    calls: FuturesUnordered<BoxFuture<'a, Vec<(Sent, Reply)>>>,
    cloud_calls: BTreeMap<Service, usize>,
    /// For the actions whose plans cannot wait any longer.
    unanswered: Vec<Completion>,
    window: Window,
    pace: Pace,
    throttle: Throttle,
    announcer: Announcer,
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
            jobs: BTreeMap::new(),
            keys_by_subject: BTreeMap::new(),
            queue: BTreeMap::new(),
            tickets_issued: 0,
            held: BTreeSet::new(),
            calls: FuturesUnordered::new(),
            cloud_calls: BTreeMap::new(),
            unanswered: Vec::new(),
            window: Window::new(is_agent),
            pace: Pace::new(settings.vpa.resize.as_ref(), Instant::now()),
            throttle: Throttle::default(),
            announcer: Announcer::default(),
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
            if self.jobs.get(&key).is_some_and(|job| job.subject.as_ref() == Some(&subject)) {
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
            if self.announcer.tell(&event, &self.env.telemetry) && !event.options.is_withheld {
                let action = Action::Disruption(DisruptionAction::Announce(Box::new(event)));
                self.enqueue(action.key(), None, action);
            }
        }
    }

    fn withdraw(&mut self, key: &ActionKey) -> Option<Job> {
        let job = self.jobs.remove(key)?;
        self.queue.remove(&job.ticket);
        Some(job)
    }

    fn enqueue(&mut self, key: ActionKey, subject: Option<Subject>, action: Action) {
        // A pod's last call ends any pause, and so does another deadline.
        let is_same = |job: &Job| {
            job.action.patience().is_some() == action.patience().is_some()
                && action.pressing_deadline().is_none_or(|time| job.action.pressing_deadline() == Some(time))
        };
        let (number, retry) = self.withdraw(&key).filter(is_same).map_or_else(
            || {
                self.tickets_issued += 1;
                (self.tickets_issued, Retry::first(&action))
            },
            |job| (job.ticket.2, job.retry),
        );
        let ticket = (Service::of(key.step), action.lane(), number);
        self.queue.insert(ticket, key.clone());
        self.jobs.insert(key, Job { subject, locks: action.locks(), action, ticket, retry });
    }

    /// Starts all that can start. Returns when more could, should nothing else happen before.
    pub fn dispatch(&mut self, debounce: &Debounce) -> Option<Instant> {
        let now = Instant::now();
        let mut wake_at: Option<Instant> = None;
        let mut wake = |time: Instant| wake_at = Some(wake_at.map_or(time, |earlier| earlier.min(time)));
        self.lose_patience(now).into_iter().for_each(&mut wake);
        let mut for_cloud = BTreeMap::<_, Vec<_>>::new();
        let mut rest = self.queue.range(..);
        while let Some((&(service, lane, _), key)) = rest.next() {
            let Some(job) = self.jobs.get(key) else { continue };
            if service.is_none() && !self.window.has_room(lane, now) {
                let last = if let Lane::Drain(_) = lane { Lane::Drain(Timestamp::MAX) } else { lane };
                rest = self.queue.range((None, last, u64::MAX)..);
            } else if job.locks.iter().any(|lock| self.held.contains(lock))
                || job.subject.as_ref().is_some_and(|subject| debounce.holds(subject))
            {
                continue;
            } else if job.retry.not_before > now {
                wake(job.retry.not_before);
            } else if let Some(service) = service {
                for_cloud.entry(service).or_default().push(job);
            } else if key.step == Step::Resize(ResizeStep::NoteTurns)
                && let Err(time) = self.pace.take(now)
            {
                wake(time);
            } else {
                self.window.started(lane, now);
                let (sent, timeout) =
                    (job.send(&mut self.held), job.retry.timeout(&job.action, self.env.clock.now()));
                let (env, is_agent) = (self.env, self.is_agent);
                let call = async move {
                    let reply = match &sent.action {
                        Action::Disruption(DisruptionAction::Remediate { node, machine }) => {
                            remediate::remediate(env, node, machine, timeout).await.into()
                        }
                        action => {
                            let client = env.client_for(action.is_for_management());
                            perform::perform_as(is_agent, client, action, env.clock.now(), timeout).await
                        }
                    };
                    vec![(sent, reply)]
                };
                self.calls.push(while_leading(self.leadership.clone(), call));
            }
        }
        let batches = for_cloud
            .iter()
            .flat_map(|(service, jobs)| jobs.chunks(service.batch_size()).map(|batch| (*service, batch)));
        let mut batches: Vec<_> = batches.collect();
        // When calls are scarce, those that a drain waits for go first, and then whichever has waited the longest.
        batches.sort_by_key(|(service, batch)| (*service != Service::Tags, batch[0].retry.not_before));
        for (service, batch) in batches {
            let (in_flight, due) =
                (self.cloud_calls.entry(service).or_default(), batch[0].retry.not_before + BATCH_WAIT);
            if batch.len() < service.batch_size() && due > now {
                wake(due);
            } else if *in_flight >= CLOUD_CALLS_MAX
                || batch[0].locks.iter().any(|lock| self.held.contains(lock))
            {
                continue;
            } else if service != Service::Queue
                && let Err(time) = self.throttle.take(now)
            {
                wake(time);
            } else {
                *in_flight += 1;
                let sent = batch.iter().map(|job| job.send(&mut self.held)).collect();
                self.calls.push(while_leading(self.leadership.clone(), service.call(self.env, sent)));
            }
        }
        wake_at.into_iter().chain(self.window.eases_at(now)).min()
    }

    /// Tells plans of the actions that have hung or queued for too long. Those stay wanted, and their real outcome
    /// follows. Returns when the next one is due.
    fn lose_patience(&mut self, now: Instant) -> Option<Instant> {
        let mut next: Option<Instant> = None;
        for (_, key) in self.queue.range((None, Lane::Deadline, 0)..=(None, Lane::Deadline, u64::MAX)) {
            let Some(job) = self.jobs.get_mut(key) else { continue };
            if job.retry.answer_by.take_if(|time| *time <= now).is_some() {
                self.unanswered.push(Completion {
                    subject: job.subject.clone(),
                    key: key.clone(),
                    outcome: Outcome::Unknown(
                        "the API server did not answer in time for the deadline".into(),
                    ),
                    observations: Vec::new(),
                });
            }
            next = next.into_iter().chain(job.retry.answer_by).min();
        }
        next
    }

    /// The next calls to end. Safe to cancel.
    pub async fn next(&mut self) -> Vec<Completion> {
        if !self.unanswered.is_empty() {
            return std::mem::take(&mut self.unanswered);
        }
        let Some(ended) = self.calls.next().await else { return std::future::pending().await };
        if let Some(service) = ended.first().and_then(|(sent, _)| Service::of(sent.action.key().step)) {
            *self.cloud_calls.entry(service).or_default() -= 1;
            if service != Service::Queue {
                self.throttle.ended(
                    ended.iter().any(|(_, reply)| reply.outcome.refusal() == Some(Refusal::Throttled)),
                );
            }
        }
        ended.into_iter().map(|(sent, reply)| self.complete(sent, reply)).collect()
    }

    fn complete(&mut self, sent: Sent, reply: Reply) -> Completion {
        let (key, telemetry) = (sent.action.key(), &self.env.telemetry);
        self.held.retain(|lock| !sent.locks.contains(lock));
        if Service::of(key.step).is_none() {
            self.window.ended(
                sent.action.lane(),
                (reply.outcome.refusal() == Some(Refusal::Throttled)).then_some(reply.retry_after),
                Instant::now(),
            );
            telemetry.metrics.window_changed(self.window.size());
        }
        let now = self.env.clock.now();
        let tries =
            self.jobs.get_mut(&key).map_or(1, |job| job.retry.note(&job.action, &reply, now, &mut self.rng));
        if let (Action::Health(action), Outcome::Applied) = (&sent.action, &reply.outcome) {
            telemetry.metrics.health.applied(action, now);
        }
        telemetry.action_ended(&sent.action, sent.subject.as_ref(), &reply.outcome, reply.remedy, tries);
        let is_final = matches!(
            reply.outcome,
            Outcome::Applied | Outcome::Refused(Refusal::Outdated | Refusal::Denied, _)
        );
        if sent.subject.is_none() && (is_final || tries >= EVENT_TRIES_MAX) {
            self.withdraw(&key);
        }
        Completion { subject: sent.subject, key, outcome: reply.outcome, observations: reply.observations }
    }

    /// Waits for the calls in flight, and starts no more.
    pub async fn finish(&mut self) {
        while self.calls.next().await.is_some() {}
    }
}

impl Job {
    fn send(&self, held: &mut BTreeSet<Lock>) -> Sent {
        held.extend(self.locks.iter().cloned());
        Sent { subject: self.subject.clone(), action: self.action.clone(), locks: self.locks.clone() }
    }
}

/// The last look at the Lease before a request leaves. A call that is held back here goes with its term.
pub fn while_leading<'a, T>(
    leadership: watch::Receiver<Leadership>,
    call: impl Future<Output = T> + Send + 'a,
) -> BoxFuture<'a, T> {
    let term = leadership.borrow().term();
    async move {
        if term.is_none() || leadership.borrow().term() != term {
            std::future::pending::<()>().await;
        }
        call.await
    }
    .boxed()
}
