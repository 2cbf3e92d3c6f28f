//! The one loop: take in what has changed, plan what that outdates, and hand the plans to the executor.

mod executor;
mod term;

use std::{pin::Pin, time::Duration};

use davit_core::{
    disruption::Record,
    jobs::{Observation, Situation, View, plan},
    kernel::Subject,
};
use executor::Completion;
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use term::Term;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Config, Environment,
    jobs::{self, TaskOutput},
    runtime::{dry_run, election::Leadership, watch::Watches},
};

/// The loop runs at least this often, for the liveness probe and in case the wall clock has jumped.
const TICK: Duration = Duration::from_secs(15);
/// How long calls in flight get at shutdown. The Lease must still change hands within a second.
const WIND_DOWN: Duration = Duration::from_millis(400);
/// How many updates are taken in before planning, so that a burst is planned once.
const BURST_MAX: usize = 256;
const STALE_VIEW: &str = "view";
/// A larger difference between the two clocks counts as a step. The wall clock drifts far less between two turns.
const CLOCK_JUMP: SignedDuration = SignedDuration::from_secs(2);
/// Each kind shows a restore for itself, and those within this time are logged as one.
const RESTORE_QUIET: Duration = Duration::from_secs(60);

/// The control loop. A standby runs it too, so that its view is current when it takes over.
pub(crate) struct Control<'a> {
    config: &'a Config,
    env: &'a Environment,
    watches: &'a Watches,
    leadership: watch::Receiver<Leadership>,
    view: View,
    term: Option<Term<'a>>,
    /// The wall clock and the monotonic clock, as last read.
    last_turn: (Timestamp, Instant),
    restore_logged_at: Option<Instant>,
}

/// What a leader waits for, beside its watches.
enum Input {
    Completions(Vec<Completion>),
    Task(TaskOutput),
}

impl<'a> Control<'a> {
    pub fn new(
        config: &'a Config,
        env: &'a Environment,
        watches: &'a Watches,
        leadership: watch::Receiver<Leadership>,
        mut view: View,
    ) -> Self {
        jobs::enable(&config.settings, &mut view, &env.telemetry);
        Self {
            config,
            env,
            watches,
            leadership,
            view,
            term: None,
            last_turn: (env.clock.now(), Instant::now()),
            restore_logged_at: None,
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
                Some(request) = self.env.requests.next() => request(&mut self.view, &self.config.settings),
                input = next_input(&mut self.term, &self.view) => self.take(input),
                _ = observations.recv_many(&mut burst, BURST_MAX) => {}
                () = sleep_until(wake_at) => {}
            }
            // Whatever woke the loop, nothing that is ready waits behind it.
            burst.extend(std::iter::from_fn(|| observations.try_recv().ok()).take(BURST_MAX));
            for observation in burst.drain(..) {
                self.observe(observation);
            }
            for _ in 0..BURST_MAX {
                let Some(input) = next_input(&mut self.term, &self.view).now_or_never() else { break };
                self.take(input);
            }
        }
        tracing::info!("Stopping.");
        if let Some(mut term) = self.term.take()
            && self.leadership.borrow().term().is_some()
        {
            let _ = timeout(WIND_DOWN, term.executor.finish()).await;
        }
    }

    /// Reads both clocks. When the API server's clock steps, no time that davit has noted may pass for the distant past
    /// or the future.
    fn keep_time(&mut self) -> (Timestamp, Instant) {
        let now = self.env.clock.now();
        let instant = Instant::now();
        let (then, then_instant) = std::mem::replace(&mut self.last_turn, (now, instant));
        let elapsed = SignedDuration::try_from(instant - then_instant).unwrap_or_default();
        let step = now.duration_since(then) - elapsed;
        let has_jumped = step.abs() > CLOCK_JUMP;
        self.view.set_time(now, has_jumped);
        if has_jumped {
            self.view.shift_times(step);
            if let Some(term) = &mut self.term {
                term.shift_times(step);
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
            jobs::forget_polled(&mut self.view);
        }
        self.env.telemetry.metrics.term_changed(number.is_some());
        let Some(number) = number else { return };
        let began = self.env.clock.now();
        let is_elected = leadership != Leadership::Unopposed;
        if is_elected {
            tracing::info!("Leading.");
            self.watches.relist::<Record>();
            jobs::relist(self.watches);
        }
        self.view.outdate_all();
        let elected_at = is_elected.then_some(began);
        let leadership = self.leadership.clone();
        let is_agent = self.view.is_partial();
        self.term = Some(Term::begin(number, began, elected_at, self.config, self.env, leadership, is_agent));
    }

    fn observe(&mut self, observation: Observation) {
        let (now, _) = self.keep_time();
        let is_heartbeat = observation.stamp().is_some_and(|stamp| stamp.is_heartbeat);
        let unknown = self.view.unknown_kinds();
        let restores = self.view.restores_seen();
        self.view.observe(observation);
        let was_restored = self.view.restores_seen() != restores;
        if was_restored {
            if self.restore_logged_at.is_none_or(|time| time.elapsed() > RESTORE_QUIET) {
                tracing::warn!(
                    "The cluster has gone back to an earlier state, as after a restore of etcd; reading it afresh."
                );
            }
            self.restore_logged_at = Some(Instant::now());
            self.watches.suspect_restore();
            self.view.suspect_restore();
        }
        let Some(term) = &mut self.term else { return };
        if was_restored {
            term.forget_history(now, &mut self.view);
        } else if self.view.unknown_kinds() != unknown {
            // A subject with nothing to do has nothing to hold back, and nothing that it waits to go on with.
            for (subject, tracked) in &term.subjects {
                if !tracked.is_idle || jobs::is_in_progress(&tracked.summary) {
                    self.view.outdate(subject.clone());
                }
            }
            self.view.outdate(Subject::Queue);
        }
        if is_heartbeat {
            for subject in std::mem::take(&mut term.awaiting_view) {
                self.view.outdate(subject);
            }
        }
    }

    fn take(&mut self, input: Input) {
        self.keep_time();
        let Some(term) = &mut self.term else { return };
        match input {
            Input::Task(output) => term.tasks.apply(output, &mut self.view),
            Input::Completions(completions) => {
                for Completion { subject, key, outcome, observations } in completions {
                    for observation in observations {
                        self.watches.expect(&observation);
                        self.view.observe(observation);
                    }
                    let Some(subject) = subject else { continue };
                    let tracked = term.track(&subject);
                    self.env.telemetry.metrics.subject_call_ended(&tracked.summary, key.step, &outcome);
                    tracked.history.note(key, outcome, self.env.clock.now());
                    self.view.outdate(subject);
                }
            }
        }
    }

    /// Returns when the loop must next run.
    fn plan_and_act(&mut self) -> Instant {
        let (now, instant) = self.keep_time();
        self.update_probes(now);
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
        term.tasks.before_planning(&mut self.view, now);

        while let Some((_, subject)) = term.alarms.first().filter(|(time, _)| *time <= now) {
            self.view.outdate(subject.clone());
            term.alarms.pop_first();
        }
        let outdated = self.view.take_outdated();
        for subject in term.debounce.due(outdated, |subject| self.view.breadth_of(subject), instant) {
            // A dry run's history holds what it has logged, which no plan may take for done.
            let tracked = if self.config.dry_run { None } else { term.subjects.get(&subject) };
            let history = tracked.map_or(&term.blank, |tracked| &tracked.history);
            let situation = Situation::new(&self.view, history, &self.config.settings, now);
            let began = Instant::now();
            let mut plan = plan(situation, &subject);
            self.env.telemetry.metrics.planned(&subject, began.elapsed());
            term.tasks.follow_plan(situation, &subject, &mut plan);
            if self.config.dry_run {
                davit_core::whatif::ask_gates(situation, &subject, &mut plan);
            }
            if plan.forgets_subject {
                jobs::forget_subject(&mut self.view, &subject);
            }
            if self.config.dry_run && !plan.actions.is_empty() {
                let logged = &mut term.track(&subject).history;
                let settings = &self.config.settings;
                let node = jobs::node_of(&subject).cloned();
                dry_run::log_forecast(&self.view, settings, &subject, node, now, logged, &self.env.telemetry);
            }
            term.adopt(subject, plan, self.config.dry_run, self.env);
        }

        let alarm =
            term.alarms.first().map(|(time, _)| instant + time.duration_since(now).unsigned_abs().min(TICK));
        let call = term.executor.dispatch(&term.debounce);
        let task = term.tasks.dispatch();
        let held = term.debounce.end_turn(Instant::now());
        [alarm, call, task, held].into_iter().flatten().fold(wake_at, Instant::min)
    }

    fn update_probes(&self, now: Timestamp) {
        let probes = &self.env.telemetry.probes;
        probes.beat();
        if self.view.trusted_until().is_some_and(|until| until <= now) {
            probes.report(STALE_VIEW, "The view of nodes and NodeDisruptions is out of date, so voluntary work waits; check the path to the API server.".into());
        } else {
            probes.resolve(STALE_VIEW);
        }
    }
}

async fn next_input(term: &mut Option<Term<'_>>, view: &View) -> Input {
    let Some(term) = term else { return std::future::pending().await };
    tokio::select! {
        biased;
        completions = term.executor.next() => Input::Completions(completions),
        output = term.tasks.next(view) => Input::Task(output),
    }
}
