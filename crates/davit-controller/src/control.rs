//! The one loop: take in what has changed, plan what that outdates, and hand the plans to the executor.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::Pin,
    time::Duration,
};

use davit_cloud::Delivery;
use davit_core::{
    disruption::Record,
    jobs::{
        Action, Observation, Plan, Situation, Summary, View,
        health::HealthMode,
        notices::Notice,
        plan,
        vpa::{Checkpoint, PodUsage},
    },
    kernel::{History, Key, Name, Subject, time::after},
};
use futures::{FutureExt, future::OptionFuture};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Config, Environment,
    debounce::Debounce,
    dry_run,
    election::Leadership,
    executor::{Completion, Executor},
    intake::Intake,
    notifier::Notifier,
    status_poll::StatusPoll,
    tag_census::TagCensus,
    usage_poll::UsagePoll,
    watch::Watches,
};

/// The loop runs at least this often, for the liveness probe and in case the wall clock has jumped.
const TICK: Duration = Duration::from_secs(15);
/// How long calls in flight get at shutdown. The Lease must still change hands within a second.
const WIND_DOWN: Duration = Duration::from_millis(400);
/// How many updates are taken in before planning, so that a burst is planned once.
const BURST_MAX: usize = 256;
const STALE_VIEW: &str = "view";
/// More than the wall clock drifts between two turns of the loop.
const CLOCK_JUMP: SignedDuration = SignedDuration::from_secs(2);
/// Each kind shows a restore for itself, and those within this time are logged as one.
const RESTORE_QUIET: Duration = Duration::from_secs(60);

pub struct Control<'a> {
    config: &'a Config,
    env: &'a Environment,
    watches: &'a Watches,
    leadership: watch::Receiver<Leadership>,
    view: View,
    term: Option<Term<'a>>,
    /// Both clocks, as last read.
    last_turn: (Timestamp, Instant),
    restore_told_at: Option<Instant>,
}

/// All that belongs to one spell as leader. Dropping it abandons every call.
struct Term<'a> {
    number: u64,
    /// A standby's view may lack records that the last leader acted on, so they are listed again first.
    awaits_records_as_of: Option<Timestamp>,
    /// So are checkpoints, or it would overwrite the last leader's history with an older one.
    awaits_checkpoints_as_of: Option<Timestamp>,
    /// The history of a subject for which nothing has been tried.
    blank: History,
    executor: Executor<'a>,
    intake: Intake<'a>,
    status_poll: StatusPoll<'a>,
    usage_poll: UsagePoll<'a>,
    census: TagCensus<'a>,
    notifier: Option<Notifier<'a>>,
    subjects: BTreeMap<Subject, Tracked>,
    alarms: BTreeSet<(Timestamp, Subject)>,
    awaiting_view: BTreeSet<Subject>,
    debounce: Debounce,
}

struct Tracked {
    history: History,
    wake_at: Option<Timestamp>,
    summary: Summary,
    /// Its last plan asked for nothing, and waited for nothing.
    is_idle: bool,
}

enum Input {
    Completions(Vec<Completion>),
    Deliveries(Vec<Delivery>),
    Findings(Option<Vec<Notice>>),
    Tagged(Vec<Name>),
    Samples(Option<BTreeMap<Key, PodUsage>>),
    PostEnded(Subject),
}

impl<'a> Control<'a> {
    pub fn new(
        config: &'a Config,
        env: &'a Environment,
        watches: &'a Watches,
        leadership: watch::Receiver<Leadership>,
        mut view: View,
    ) -> Self {
        if config.settings.health.mode != HealthMode::Off {
            view.follow_health();
        }
        if config.settings.health.mode == HealthMode::Replace {
            env.telemetry.metrics.health.serve();
        }
        if config.settings.vpa.recommend.is_some() {
            view.follow_usage();
        }
        if config.settings.vpa.recommend.is_some() || config.settings.vpa.admission.is_some() {
            env.telemetry.metrics.recommend.serve();
        }
        if config.settings.vpa.resize.is_some() {
            env.telemetry.metrics.resize.serve();
        }
        Self {
            config,
            env,
            watches,
            leadership,
            view,
            term: None,
            last_turn: (env.clock.now(), Instant::now()),
            restore_told_at: None,
        }
    }

    pub async fn run(
        mut self,
        mut observations: mpsc::Receiver<Observation>,
        mut shutdown: Pin<&mut impl Future<Output = ()>>,
    ) {
        let mut burst = Vec::new();
        loop {
            self.follow_leadership();
            let wake_at = self.plan_and_act();
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                Ok(()) = self.leadership.changed() => {}
                Some(question) = self.env.desk.next() => question(&mut self.view, &self.config.settings),
                input = next_input(&mut self.term, &self.view) => self.take(input),
                _ = observations.recv_many(&mut burst, BURST_MAX) => {}
                () = sleep_until(wake_at) => {}
            }
            // Whatever woke the loop, nothing that is ready waits behind it.
            burst.extend(std::iter::from_fn(|| observations.try_recv().ok()).take(BURST_MAX));
            burst.drain(..).for_each(|observation| self.observe(observation));
            for _ in 0..BURST_MAX {
                let Some(input) = next_input(&mut self.term, &self.view).now_or_never() else { break };
                self.take(input);
            }
        }
        tracing::info!("Stopping.");
        if let Some(mut term) = self.term.take().filter(|_| self.leadership.borrow().term().is_some()) {
            let _ = timeout(WIND_DOWN, term.executor.finish()).await;
        }
    }

    /// When the API server's clock steps, no time that davit has noted may pass for the distant past or the future.
    fn keep_time(&mut self) -> (Timestamp, Instant) {
        let (now, instant) = (self.env.clock.now(), Instant::now());
        let (then, then_instant) = std::mem::replace(&mut self.last_turn, (now, instant));
        let elapsed = SignedDuration::try_from(instant - then_instant).unwrap_or_default();
        let step = now.duration_since(then) - elapsed;
        let has_jumped = step.abs() > CLOCK_JUMP;
        self.view.set_time(now, has_jumped);
        if has_jumped {
            self.view.shift_times(step);
            if let Some(term) = &mut self.term {
                for time in [&mut term.awaits_records_as_of, &mut term.awaits_checkpoints_as_of] {
                    *time = time.map(|time| after(time, step));
                }
                term.blank.leading_since = after(term.blank.leading_since, step);
                term.forget_history(now, &mut self.view);
            }
        }
        (now, instant)
    }

    fn follow_leadership(&mut self) {
        let leadership = *self.leadership.borrow_and_update();
        let number = leadership.term();
        if number == self.term.as_ref().map(|term| term.number) {
            return;
        }
        if self.term.take().is_some() {
            if self.view.is_partial() {
                tracing::info!("Leaving drains to the controller.");
            } else {
                tracing::warn!(
                    "No longer the leader, as the Lease was not renewed in time; all writing has stopped."
                );
            }
            self.view.forget_messages();
            self.view.forget_usage();
        }
        self.env.telemetry.metrics.term_changed(number.is_some());
        let Some(number) = number else { return };
        let began = self.env.clock.now();
        let is_elected = leadership != Leadership::Unopposed;
        if is_elected {
            tracing::info!("Leading.");
            self.watches.relist::<Record>();
            self.watches.relist::<Checkpoint>();
        }
        self.view.outdate_all();
        self.term = Some(Term {
            number,
            awaits_records_as_of: (is_elected && !self.config.settings.vpa.is_sizing_only).then_some(began),
            awaits_checkpoints_as_of: is_elected.then_some(began),
            blank: History::new(began),
            executor: Executor::new(
                self.env,
                &self.config.settings,
                self.leadership.clone(),
                self.view.is_partial(),
            ),
            intake: Intake::start(self.env),
            status_poll: StatusPoll::start(self.env, self.config.polls_instance_status),
            usage_poll: UsagePoll::start(self.env, &self.config.settings),
            census: TagCensus::start(self.env, &self.config.settings.notices.managed_tag),
            notifier: Notifier::new(self.env, self.leadership.clone()).filter(|_| !self.config.dry_run),
            subjects: BTreeMap::new(),
            alarms: BTreeSet::new(),
            awaiting_view: BTreeSet::new(),
            debounce: Debounce::default(),
        });
    }

    fn observe(&mut self, observation: Observation) {
        let (now, _) = self.keep_time();
        let is_heartbeat = observation.stamp().is_some_and(|stamp| stamp.is_heartbeat);
        let (unknown, restores) = (self.view.unknown_kinds(), self.view.restores_seen());
        self.view.observe(observation);
        let was_restored = self.view.restores_seen() != restores;
        if was_restored {
            if self.restore_told_at.is_none_or(|time| time.elapsed() > RESTORE_QUIET) {
                tracing::warn!(
                    "The cluster has gone back to an earlier state, as after a restore of etcd; reading it afresh."
                );
            }
            self.restore_told_at = Some(Instant::now());
            self.watches.suspect_restore();
            self.view.suspect_restore();
        }
        let Some(term) = &mut self.term else { return };
        if was_restored {
            term.forget_history(now, &mut self.view);
        } else if self.view.unknown_kinds() != unknown {
            // A subject with nothing to do has nothing to hold back, and nothing that it waits to go on with.
            let busy = term.subjects.iter().filter(|(_, it)| !it.is_idle || it.summary.rollout.is_some());
            let busy = busy.map(|(subject, _)| subject.clone());
            busy.chain([Subject::Queue]).for_each(|subject| self.view.outdate(subject));
        }
        if is_heartbeat {
            std::mem::take(&mut term.awaiting_view)
                .into_iter()
                .for_each(|subject| self.view.outdate(subject));
        }
    }

    fn take(&mut self, input: Input) {
        self.keep_time();
        let Some(term) = &mut self.term else { return };
        match input {
            Input::Deliveries(batch) => {
                batch.into_iter().for_each(|delivery| term.intake.admit(delivery, &mut self.view))
            }
            Input::Findings(notices) => {
                notices.into_iter().for_each(|notices| term.status_poll.admit(notices, &mut self.view))
            }
            Input::Samples(samples) => self.view.take_samples(samples),
            Input::PostEnded(subject) => self.view.outdate(subject),
            Input::Tagged(instances) => term.census.report(&instances, &self.view),
            Input::Completions(completions) => {
                for Completion { subject, key, outcome, observations } in completions {
                    for observation in observations {
                        self.watches.expect(&observation);
                        self.view.observe(observation);
                    }
                    let Some(subject) = subject else { continue };
                    let tracked = term.track(&subject);
                    if let Some(counts) = &tracked.summary.resizes {
                        self.env.telemetry.metrics.resize.call_ended(&counts.vpa, key.step, &outcome);
                    }
                    tracked.history.note(key, outcome, self.env.clock.now());
                    self.view.outdate(subject);
                }
            }
        }
    }

    /// Returns when the loop must next run.
    fn plan_and_act(&mut self) -> Instant {
        let (now, instant) = self.keep_time();
        self.check_health(now);
        let Some(term) = &mut self.term else {
            self.view.take_outdated();
            return instant + TICK;
        };
        let mut wake_at = instant + TICK;
        if let Leadership::Leading { until, .. } = *self.leadership.borrow() {
            wake_at = wake_at.min(until);
        }
        if self.view.records().current_as_of() < term.awaits_records_as_of {
            return wake_at;
        }
        term.awaits_records_as_of = None;
        let checkpoints = self.view.checkpoints().known();
        let has_checkpoints = checkpoints
            .is_ok_and(|all| all.has_seen(1) && all.current_as_of() >= term.awaits_checkpoints_as_of);
        if let Some(settings) = self.config.settings.vpa.recommend.as_ref().filter(|_| has_checkpoints) {
            self.view.digest_usage(settings, now);
        }

        while let Some((_, subject)) = term.alarms.first().filter(|(time, _)| *time <= now) {
            self.view.outdate(subject.clone());
            term.alarms.pop_first();
        }
        let outdated = self.view.take_outdated();
        for subject in term.debounce.due(outdated, |subject| self.view.breadth_of(subject), instant) {
            let tracked = term.subjects.get(&subject).filter(|_| !self.config.dry_run);
            let history = tracked.map_or(&term.blank, |tracked| &tracked.history);
            let situation = Situation::new(&self.view, history, &self.config.settings, now);
            let began = Instant::now();
            let mut plan = plan(situation, &subject);
            self.env.telemetry.metrics.health.planned(&subject, began.elapsed());
            if let Some(notifier) = &mut term.notifier {
                notifier.follow(situation, &subject, &mut plan);
            }
            if let (true, Subject::Message(id)) = (plan.forgets_subject, &subject) {
                self.view.forget_message(id);
            }
            if self.config.dry_run && !plan.actions.is_empty() {
                let told = &mut term.track(&subject).history;
                dry_run::tell(&self.view, &self.config.settings, &subject, now, told, &self.env.telemetry);
            }
            term.adopt(subject, plan, self.config.dry_run, self.env);
        }

        let alarm =
            term.alarms.first().map(|(time, _)| instant + time.duration_since(now).unsigned_abs().min(TICK));
        let (call, post) =
            (term.executor.dispatch(&term.debounce), term.notifier.as_mut().and_then(Notifier::dispatch));
        [alarm, call, post, term.debounce.next_at()].into_iter().flatten().fold(wake_at, Instant::min)
    }

    fn check_health(&self, now: Timestamp) {
        let health = &self.env.telemetry.health;
        health.beat();
        if self.view.trusted_until().is_some_and(|until| until <= now) {
            health.report(STALE_VIEW, "The view of nodes and NodeDisruptions is out of date, so voluntary work waits; check the path to the API server.".into());
        } else {
            health.resolve(STALE_VIEW);
        }
    }
}

impl Term<'_> {
    /// How earlier calls ended says nothing after a restore, and when they did says nothing after a step of the clock.
    /// A new leader does without both, too. Only denials are kept.
    fn forget_history(&mut self, now: Timestamp, view: &mut View) {
        self.blank.began = now;
        for (subject, tracked) in &mut self.subjects {
            tracked.history.start_over(&self.blank);
            view.outdate(subject.clone());
        }
    }

    fn track(&mut self, subject: &Subject) -> &mut Tracked {
        let fresh = || Tracked {
            history: self.blank.clone(),
            wake_at: None,
            summary: Summary::default(),
            is_idle: true,
        };
        self.subjects.entry(subject.clone()).or_insert_with(fresh)
    }

    fn adopt(&mut self, subject: Subject, plan: Plan, is_dry_run: bool, env: &Environment) {
        let is_idle = plan.is_idle();
        let is_blank = is_idle && plan.summary == Summary::default();
        if is_blank
            && plan.timer.wake_at.is_none()
            && plan.events.is_empty()
            && !self.subjects.contains_key(&subject)
        {
            return;
        }
        let tracked = self.track(&subject);
        env.telemetry.metrics.summary_changed(&tracked.summary, &plan.summary);
        (tracked.summary, tracked.is_idle) = (plan.summary, is_idle);
        if is_idle {
            tracked.history.forget_attempts();
        }
        if let Some(time) = std::mem::replace(&mut tracked.wake_at, plan.timer.wake_at) {
            self.alarms.remove(&(time, subject.clone()));
        }
        match plan.timer.wake_at {
            Some(time) => drop(self.alarms.insert((time, subject.clone()))),
            None if is_blank => drop(self.subjects.remove(&subject)),
            None => {}
        }
        if plan.timer.awaits_view {
            self.awaiting_view.insert(subject.clone());
        }
        let (mut actions, mut events) = (plan.actions, plan.events);
        if is_dry_run {
            // Without these, a notice would get no further than the tag check, nor a dead node or a rollout than its look-up.
            actions.retain(Action::is_look_up);
            events.clear();
        }
        self.executor.submit(subject, actions, events);
    }
}

async fn next_input(term: &mut Option<Term<'_>>, view: &View) -> Input {
    let Some(term) = term else { return std::future::pending().await };
    let knows_nodes = view.nodes().current_as_of().is_some();
    tokio::select! {
        biased;
        completions = term.executor.next() => Input::Completions(completions),
        deliveries = term.intake.next() => Input::Deliveries(deliveries),
        notices = term.status_poll.next() => Input::Findings(notices),
        samples = term.usage_poll.next(view) => Input::Samples(samples),
        instances = term.census.next(), if knows_nodes => Input::Tagged(instances),
        Some(subject) = OptionFuture::from(term.notifier.as_mut().map(Notifier::next)) => Input::PostEnded(subject),
    }
}
