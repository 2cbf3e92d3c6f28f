//! Polls one topic of the metadata service. Each topic has a poller of its own, so that one that hangs delays no other.

use std::{collections::BTreeMap, time::Duration};

use davit_cloud::metadata::{self, Machine};
use davit_core::{
    jobs::notices::{Findings, Topic},
    kernel::time::whole_millis,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Interests,
    metadata_client::{MetadataClient, TIMEOUT},
    metrics::metadata_called,
};
use crate::Environment;

const INTERVAL: Duration = Duration::from_secs(1);
/// A cancelled record stays cancelled, so an event must be absent from this many answers in a row.
const ANSWERS_TO_VANISH: u32 = 3;
const FAILURES_TO_REPORT: u32 = 3;
/// Azure's first call switches the service on, which can take two minutes.
const FIRST_ANSWER_DOUBLINGS: u32 = 6;

/// The latest findings of each topic. They outlast a failed poll, since their records may be still to store.
pub type LatestFindings = watch::Sender<BTreeMap<Topic, Findings>>;

pub struct Poller<'a> {
    pub env: &'a Environment,
    pub service: &'a MetadataClient,
    pub interests: Interests,
    pub latest: &'a LatestFindings,
    pub topic: Topic,
}

/// An answer is read once, so that a notice with no time of its own keeps that of its first poll.
struct Answer {
    body: Option<String>,
    findings: Findings,
    repeats: u32,
}

impl Poller<'_> {
    pub async fn run(self, mut machine: Machine) {
        self.learn_type(&mut machine).await;
        let telemetry = &self.env.telemetry;
        let topic = self.topic.as_str();
        let path = metadata::path(self.topic);
        let mut last = None::<Answer>;
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let is_switching_on = self.topic == Topic::AzureEvents && last.is_none();
            let limit = TIMEOUT * if is_switching_on { 1 << failures.min(FIRST_ANSWER_DOUBLINGS) } else { 1 };
            let error = match self.service.get(path, limit).await {
                Ok(body) => {
                    if is_switching_on {
                        machine.past_events = metadata::started_events(body.as_deref().unwrap_or_default());
                    }
                    let known = last.take().filter(|answer| answer.body == body);
                    let answer = last.insert(known.unwrap_or_else(|| self.read(body, &machine)));
                    answer.repeats = answer.repeats.saturating_add(1);
                    let is_complete = answer.findings.is_complete && answer.repeats >= ANSWERS_TO_VANISH;
                    self.publish(Findings { is_complete, ..answer.findings.clone() });
                    answer.findings.flaw.clone()
                }
                Err(error) => {
                    // Another machine may have joined the event meanwhile.
                    if let Some(mut findings) = last.as_ref().map(|answer| answer.findings.clone()) {
                        for sighting in &mut findings.sightings {
                            sighting.is_approvable = false;
                        }
                        self.publish(Findings { is_complete: false, ..findings });
                    }
                    Some(error)
                }
            };
            metadata_called(telemetry, topic, error.is_none());
            failures = if error.is_some() { failures.saturating_add(1) } else { 0 };
            match error {
                None => telemetry.probes.resolve(topic),
                Some(error) if failures >= FAILURES_TO_REPORT => telemetry
                    .probes
                    .report(topic, format!("Cannot read {path} from the metadata service: {error}.")),
                Some(error) => tracing::debug!(path, error, "Could not read the metadata service."),
            }
            sleep_until(began + INTERVAL).await;
        }
    }

    /// Reads what decides how much warning a GCE machine gets. Without an answer, the machine is taken to get the
    /// shortest warning.
    async fn learn_type(&self, machine: &mut Machine) {
        let (field, path) = match self.topic {
            Topic::GceMaintenance => (&mut machine.machine_type, metadata::MACHINE_TYPE_PATH),
            Topic::GceUpcoming => (&mut machine.on_host_maintenance, metadata::ON_HOST_MAINTENANCE_PATH),
            _ => return,
        };
        for _ in 0..FAILURES_TO_REPORT {
            match self.service.get(path, TIMEOUT).await {
                Ok(answer) => {
                    *field = answer.unwrap_or_default();
                    return;
                }
                Err(_) => sleep(INTERVAL).await,
            }
        }
    }

    fn read(&self, body: Option<String>, machine: &Machine) -> Answer {
        let mut findings =
            metadata::read(self.topic, body.as_deref(), machine, whole_millis(self.env.clock.now()));
        findings.sightings.retain(|sighting| self.interests.includes(sighting.notice.cause));
        Answer { body, findings, repeats: 0 }
    }

    fn publish(&self, findings: Findings) {
        self.latest.send_if_modified(|latest| latest.insert(self.topic, findings.clone()) != Some(findings));
    }
}
