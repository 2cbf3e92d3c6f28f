//! Polls one topic. Each has a poller of its own, so that one that hangs delays no other.

use std::{collections::BTreeMap, time::Duration};

use davit_cloud::metadata;
use davit_core::{
    model::{Findings, Topic},
    time::whole_millis,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    Interests,
    service::{Service, TIMEOUT},
};
use crate::Environment;

const INTERVAL: Duration = Duration::from_secs(1);
/// A cancelled record stays cancelled, so an event must be absent from this many answers in a row.
const ANSWERS_TO_VANISH: u32 = 3;
const FAILURES_TO_COMPLAIN: u32 = 3;
/// Azure's first call switches the service on, which can take two minutes.
const FIRST_ANSWER_DOUBLINGS: u32 = 6;

/// The latest findings of each topic. They outlast a failed poll, since their records may be still to store.
pub type Board = watch::Sender<BTreeMap<Topic, Findings>>;

pub struct Poller<'a> {
    pub env: &'a Environment,
    pub service: &'a Service,
    pub interests: Interests,
    pub board: &'a Board,
    pub topic: Topic,
}

/// An answer is read once, so that a notice with no time of its own keeps that of its first poll.
struct Answer {
    body: Option<String>,
    findings: Findings,
    repeats: u32,
}

impl Poller<'_> {
    pub async fn run(self, own_name: &str) {
        let (telemetry, topic, path) = (&self.env.telemetry, self.topic.as_str(), metadata::path(self.topic));
        let (mut last, mut failures) = (None::<Answer>, 0);
        loop {
            let began = Instant::now();
            let is_switching_on = self.topic == Topic::AzureEvents && last.is_none();
            let limit = TIMEOUT * if is_switching_on { 1 << failures.min(FIRST_ANSWER_DOUBLINGS) } else { 1 };
            let error = match self.service.get(path, limit).await {
                Ok(body) => {
                    let known = last.take().filter(|answer| answer.body == body);
                    let answer = last.insert(known.unwrap_or_else(|| self.read(body, own_name)));
                    answer.repeats = answer.repeats.saturating_add(1);
                    let is_complete = answer.findings.is_complete && answer.repeats >= ANSWERS_TO_VANISH;
                    self.post(Findings { is_complete, ..answer.findings.clone() });
                    answer.findings.flaw.clone()
                }
                Err(error) => {
                    // Another machine may have joined the event meanwhile.
                    if let Some(mut findings) = last.as_ref().map(|answer| answer.findings.clone()) {
                        findings.sightings.iter_mut().for_each(|sighting| sighting.is_approvable = false);
                        self.post(Findings { is_complete: false, ..findings });
                    }
                    Some(error)
                }
            };
            telemetry.metrics.metadata_called(topic, error.is_none());
            failures = if error.is_some() { failures.saturating_add(1) } else { 0 };
            match error {
                None => telemetry.health.resolve(topic),
                Some(error) if failures >= FAILURES_TO_COMPLAIN => telemetry
                    .health
                    .report(topic, format!("Cannot read {path} from the metadata service: {error}.")),
                Some(error) => tracing::debug!(path, error, "Could not read the metadata service."),
            }
            sleep_until(began + INTERVAL).await;
        }
    }

    fn read(&self, body: Option<String>, own_name: &str) -> Answer {
        let mut findings =
            metadata::read(self.topic, body.as_deref(), own_name, whole_millis(self.env.clock.now()));
        findings.sightings.retain(|sighting| self.interests.includes(sighting.notice.cause));
        Answer { body, findings, repeats: 0 }
    }

    fn post(&self, findings: Findings) {
        self.board.send_if_modified(|board| board.insert(self.topic, findings.clone()) != Some(findings));
    }
}
