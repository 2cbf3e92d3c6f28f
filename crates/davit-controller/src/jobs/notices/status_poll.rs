//! Asks EC2 for scheduled events, for accounts whose AWS Health events do not reach the queue.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    time::Duration,
};

use davit_cloud::CloudError;
use davit_core::{
    disruption::Record,
    jobs::{
        View,
        notices::{Intent, Message, Notice, Reading},
    },
    kernel::Name,
};
use futures::{FutureExt, future::BoxFuture};
use tokio::time::{sleep, timeout};

use crate::{Environment, runtime::cloud::no_answer};

const INTERVAL: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// The time limit for all pages of one poll together.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The polls in a row that must lack an event before it is withdrawn. EC2 is eventually consistent and a withdrawal
/// cannot be taken back, so with fewer, one stale answer could call off a drain for good.
const ABSENCES_TO_WITHDRAW: u32 = 3;
const PROBLEM: &str = "instance status";

type Found = Result<Vec<Notice>, CloudError>;

pub struct StatusPoll<'a> {
    env: &'a Environment,
    poll: BoxFuture<'a, Found>,
    /// By record, the polls in a row that have not shown its event.
    absences: BTreeMap<Name, u32>,
}

impl<'a> StatusPoll<'a> {
    pub fn start(env: &'a Environment, is_on: bool) -> Self {
        Self {
            env,
            absences: BTreeMap::new(),
            poll: if is_on { poll(env, Duration::ZERO).boxed() } else { std::future::pending().boxed() },
        }
    }

    /// Waits for the next poll, and returns its findings if it works. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Vec<Notice>> {
        let found = (&mut self.poll).await;
        self.poll = poll(self.env, if found.is_ok() { INTERVAL } else { RETRY_PAUSE }).boxed();
        let telemetry = &self.env.telemetry;
        telemetry.metrics.notices.status_polled(found.is_ok());
        match &found {
            Ok(_) => telemetry.probes.resolve(PROBLEM),
            Err(error) if error.needs_fixing => telemetry.probes.report(PROBLEM, error.message.clone()),
            Err(error) => tracing::warn!(error = error.message, "Could not poll for scheduled events."),
        }
        found.ok()
    }

    /// Findings take the same path as the queue's messages, with nothing to delete at its end.
    pub fn receive(&mut self, found: Vec<Notice>, view: &mut View) {
        let mut found: BTreeMap<_, _> =
            found.into_iter().map(|notice| (notice.record_name(), notice)).collect();
        let earlier = std::mem::take(&mut self.absences);
        for notice in view.records().iter().filter_map(withdrawal) {
            let name = notice.record_name();
            if let Entry::Vacant(unseen) = found.entry(name.clone()) {
                let absences = earlier.get(&name).map_or(1, |count| count + 1);
                self.absences.insert(name, absences);
                if absences >= ABSENCES_TO_WITHDRAW {
                    unseen.insert(notice);
                }
            }
        }
        let now = self.env.clock.now();
        for (id, notice) in found {
            view.receive(Message {
                id: id.into(),
                receipt: None,
                sent_at: now,
                received_at: now,
                reading: Reading::Notices(vec![notice]),
            });
        }
    }
}

impl Drop for StatusPoll<'_> {
    fn drop(&mut self) {
        self.env.telemetry.probes.forget(PROBLEM);
    }
}

async fn poll(env: &Environment, pause: Duration) -> Found {
    let Some(fleet) = &env.fleet else { return std::future::pending().await };
    sleep(pause).await;
    timeout(TIMEOUT, fleet.scheduled_events(env.clock.now()))
        .await
        .unwrap_or_else(|_| Err(no_answer(TIMEOUT)))
}

/// The notice that would withdraw the record, if it is a live one that a poll made.
fn withdrawal(record: &Record) -> Option<Notice> {
    let origin = record
        .spec
        .notice
        .clone()
        .filter(|origin| origin.channel.as_deref() == Some("ec2-status") && !record.has_ended())?;
    Some(Notice {
        instance: record.instance()?,
        cause: record.spec.cause,
        intent: Intent::Withdraw,
        identity: origin.id.clone(),
        origin,
        ..Notice::default()
    })
}
