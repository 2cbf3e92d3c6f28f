//! What the control loop keeps only while this process leads.

use std::collections::{BTreeMap, BTreeSet};

use davit_core::{
    jobs::{Action, Plan, Summary, View},
    kernel::{History, Subject, time::after},
};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::watch;

use super::executor::Executor;
use crate::{
    Config, Environment,
    jobs::{self, Tasks},
    runtime::{debounce::Debounce, election::Leadership},
};

/// All that belongs to one term as leader. Dropping it abandons every call.
pub(super) struct Term<'a> {
    pub number: u64,
    /// A standby's view may lack records that the last leader acted on, so they are listed again first.
    pub awaits_records_as_of: Option<Timestamp>,
    /// The history of a subject for which nothing has been tried.
    pub blank: History,
    pub executor: Executor<'a>,
    pub tasks: Tasks<'a>,
    pub subjects: BTreeMap<Subject, Tracked>,
    /// When each subject's last plan asked to be planned again.
    pub alarms: BTreeSet<(Timestamp, Subject)>,
    /// The subjects to plan again when a watch next proves that it is current.
    pub awaiting_view: BTreeSet<Subject>,
    pub debounce: Debounce,
}

/// What is kept of a subject from one plan to the next.
pub(super) struct Tracked {
    pub history: History,
    wake_at: Option<Timestamp>,
    pub summary: Summary,
    /// The subject's last plan asked for nothing, and waited for nothing.
    pub is_idle: bool,
}

impl<'a> Term<'a> {
    /// `elected_at` is `None` if there was no election, and so no other leader whose writes the view might lack.
    pub fn begin(
        number: u64,
        began: Timestamp,
        elected_at: Option<Timestamp>,
        config: &'a Config,
        env: &'a Environment,
        leadership: watch::Receiver<Leadership>,
        is_agent: bool,
    ) -> Self {
        Self {
            number,
            awaits_records_as_of: if jobs::drains_nodes(&config.settings) { elected_at } else { None },
            blank: History::new(began),
            executor: Executor::new(env, &config.settings, leadership.clone(), is_agent),
            tasks: Tasks::start(config, env, leadership, elected_at),
            subjects: BTreeMap::new(),
            alarms: BTreeSet::new(),
            awaiting_view: BTreeSet::new(),
            debounce: Debounce::default(),
        }
    }

    /// Moves the times that the term has noted by a step of the API server's clock.
    pub fn shift_times(&mut self, step: SignedDuration) {
        self.awaits_records_as_of = self.awaits_records_as_of.map(|time| after(time, step));
        self.tasks.shift_times(step);
        self.blank.leading_since = after(self.blank.leading_since, step);
    }

    /// How earlier calls ended says nothing after a restore, and when they did says nothing after a step of the clock.
    /// A new leader does without both, too. Only denials are kept.
    pub fn forget_history(&mut self, now: Timestamp, view: &mut View) {
        self.blank.began = now;
        for (subject, tracked) in &mut self.subjects {
            tracked.history.start_over(&self.blank);
            view.outdate(subject.clone());
        }
    }

    pub fn track(&mut self, subject: &Subject) -> &mut Tracked {
        let fresh = || Tracked {
            history: self.blank.clone(),
            wake_at: None,
            summary: Summary::default(),
            is_idle: true,
        };
        self.subjects.entry(subject.clone()).or_insert_with(fresh)
    }

    /// Puts the plan in the place of the subject's last one: its gauges, its alarm and its actions.
    pub fn adopt(&mut self, subject: Subject, plan: Plan, is_dry_run: bool, env: &Environment) {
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
        tracked.summary = plan.summary;
        tracked.is_idle = is_idle;
        if is_idle {
            tracked.history.forget_attempts();
        }
        if let Some(time) = std::mem::replace(&mut tracked.wake_at, plan.timer.wake_at) {
            self.alarms.remove(&(time, subject.clone()));
        }
        if let Some(time) = plan.timer.wake_at {
            self.alarms.insert((time, subject.clone()));
        } else if is_blank {
            self.subjects.remove(&subject);
        }
        if plan.timer.awaits_view {
            self.awaiting_view.insert(subject.clone());
        }
        let mut actions = plan.actions;
        let mut events = plan.events;
        if is_dry_run {
            // Look-ups write nothing, and without their answers many plans would get no further than the question.
            actions.retain(Action::is_look_up);
            events.clear();
        }
        self.executor.submit(subject, actions, events);
    }
}
