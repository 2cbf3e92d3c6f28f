//! The closed list of what jobs run beside the executor while this process leads: their pollers, and the notifier.

use std::future::pending;

use davit_cloud::Delivery;
use davit_core::{
    jobs::{Plan, Situation, View, notices::Notice},
    kernel::{InstanceId, Subject},
};
use futures::FutureExt;
use jiff::{SignedDuration, Timestamp};
use tokio::{sync::watch, time::Instant};

use super::{
    notices::{QueuePoll, StatusPoll, TagPoll},
    notify::Notifier,
    vpa::{Histories, HistoryPoll, Samples, UsagePoll},
};
use crate::{Config, Environment, runtime::election::Leadership};

/// The tasks of one term as leader. A task whose job is off never has an output. Dropping this stops them all.
pub(crate) struct Tasks<'a> {
    queue_poll: QueuePoll<'a>,
    status_poll: StatusPoll<'a>,
    usage_poll: UsagePoll<'a>,
    history_poll: HistoryPoll<'a>,
    tag_poll: TagPoll<'a>,
    notifier: Option<Notifier<'a>>,
}

/// What a task has for the view. A poll that failed has `None`.
pub(crate) enum TaskOutput {
    Deliveries(Vec<Delivery>),
    ScheduledEvents(Option<Vec<Notice>>),
    Samples(Option<Samples>),
    Histories(Histories),
    TaggedInstances(Vec<InstanceId>),
    PostEnded(Subject, Option<String>),
}

impl<'a> Tasks<'a> {
    /// `elected_at` is when this process won an election, if there was one.
    pub fn start(
        config: &'a Config,
        env: &'a Environment,
        leadership: watch::Receiver<Leadership>,
        elected_at: Option<Timestamp>,
    ) -> Self {
        Self {
            queue_poll: QueuePoll::start(env),
            status_poll: StatusPoll::start(env, config.polls_instance_status),
            usage_poll: UsagePoll::start(env, &config.settings.vpa, elected_at),
            history_poll: HistoryPoll::start(env, config.settings.vpa.recommend.as_ref()),
            tag_poll: TagPoll::start(env, &config.settings.notices.managed_tag),
            notifier: if config.dry_run { None } else { Notifier::new(env, leadership) },
        }
    }

    /// Waits for the next output, and prefers the tasks that come first here. It is safe to cancel.
    pub async fn next(&mut self, view: &View) -> TaskOutput {
        let post = async {
            match &mut self.notifier {
                Some(notifier) => notifier.next().await,
                None => pending().await,
            }
        };
        futures::select_biased! {
            deliveries = self.queue_poll.next().fuse() => TaskOutput::Deliveries(deliveries),
            notices = self.status_poll.next().fuse() => TaskOutput::ScheduledEvents(notices),
            samples = self.usage_poll.next(view).fuse() => TaskOutput::Samples(samples),
            histories = self.history_poll.next(view).fuse() => TaskOutput::Histories(histories),
            instances = self.tag_poll.next(view).fuse() => TaskOutput::TaggedInstances(instances),
            (subject, halt) = post.fuse() => TaskOutput::PostEnded(subject, halt),
        }
    }

    /// Puts an output into the view.
    pub fn apply(&mut self, output: TaskOutput, view: &mut View) {
        match output {
            TaskOutput::Deliveries(batch) => {
                for delivery in batch {
                    self.queue_poll.receive(delivery, view);
                }
            }
            TaskOutput::ScheduledEvents(Some(notices)) => self.status_poll.receive(notices, view),
            TaskOutput::ScheduledEvents(None) => {}
            TaskOutput::Samples(samples) => view.take_samples(samples),
            TaskOutput::Histories(histories) => self.history_poll.receive(histories, view),
            TaskOutput::TaggedInstances(instances) => self.tag_poll.report(&instances, view),
            TaskOutput::PostEnded(subject, told_halt) => {
                if let Some(id) = told_halt {
                    view.note_halt_told(id);
                }
                view.outdate(subject);
            }
        }
    }

    /// Brings what jobs derive from their polls up to date, before a round of plans.
    pub fn before_planning(&self, view: &mut View, now: Timestamp) {
        self.usage_poll.digest(view, now);
    }

    /// Shows each task a plan, which it may add to, before the executor gets it.
    pub fn follow_plan(&mut self, situation: Situation<'_>, subject: &Subject, plan: &mut Plan) {
        if let Some(notifier) = &mut self.notifier {
            notifier.follow(situation, subject, plan);
        }
    }

    /// Starts the calls that plans have led to. Returns when more could start, should nothing else happen before.
    pub fn dispatch(&mut self) -> Option<Instant> {
        self.notifier.as_mut()?.dispatch()
    }

    /// Moves the times that tasks have noted by a step of the API server's clock.
    pub fn shift_times(&mut self, step: SignedDuration) {
        self.usage_poll.shift_times(step);
    }
}

/// Takes out of the view all that the pollers have put there, since a standby would not keep it current.
pub(crate) fn forget_polled(view: &mut View) {
    view.forget_messages();
    view.forget_usage();
}
