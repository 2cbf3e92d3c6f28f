//! A machine's metadata service: what to ask it, and what its answers mean. Any text at all has a reading.

mod aws;
mod azure;
mod gce;
pub mod identity;

pub use azure::{approval, started_events};
use davit_core::{
    disruption::NoticeOrigin,
    jobs::notices::{Findings, Intent, Notice, Provider, Sighting, Topic},
    kernel::{Cause, clean},
};
pub use gce::{MACHINE_TYPE_PATH, ON_HOST_MAINTENANCE_PATH};
use jiff::{SignedDuration, Timestamp};

/// The most that a record holds of an id or a description.
const TEXT_CHARS_MAX: usize = 256;
/// The most events that are read from one answer. Each may become a record, and a real machine has only a few.
const SIGHTINGS_MAX: usize = 32;

/// What the answers do not say of the machine that they are about.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Its name on Azure, where events go to its neighbours too.
    pub name: String,
    /// The Azure events that had started before the agent did.
    pub past_events: Vec<String>,
    /// GCE's answer at [`MACHINE_TYPE_PATH`].
    pub machine_type: String,
    /// GCE's answer at [`ON_HOST_MAINTENANCE_PATH`].
    pub on_host_maintenance: String,
    /// GCE's `preemptionNoticeDuration`, which its metadata does not show.
    pub preemption_notice: SignedDuration,
}

/// Where the metadata service answers about this topic.
pub fn path(topic: Topic) -> &'static str {
    match topic {
        Topic::AwsSpot => "/latest/meta-data/spot/instance-action",
        Topic::AwsRebalance => "/latest/meta-data/events/recommendations/rebalance",
        Topic::AwsMaintenance => "/latest/meta-data/events/maintenance/scheduled",
        Topic::AwsLifecycle => "/latest/meta-data/autoscaling/target-lifecycle-state",
        Topic::GcePreemption => "/computeMetadata/v1/instance/preempted",
        Topic::GceMaintenance => "/computeMetadata/v1/instance/maintenance-event",
        Topic::GceUpcoming => "/computeMetadata/v1/instance/upcoming-maintenance?alt=json",
        Topic::GceShutdown => "/computeMetadata/v1/instance/shutdown-details/?recursive=true&alt=json",
        Topic::AzureEvents => "/metadata/scheduledevents?api-version=2020-07-01",
    }
}

/// The header without which the service refuses a request. AWS wants a token instead.
pub fn header(provider: Provider) -> Option<(&'static str, &'static str)> {
    match provider {
        Provider::Aws => None,
        Provider::Gce => Some(("metadata-flavor", "Google")),
        Provider::Azure => Some(("metadata", "true")),
    }
}

/// What an answer about the topic means for the machine. `body` is `None` for a 404.
pub fn read(topic: Topic, body: Option<&str>, machine: &Machine, now: Timestamp) -> Findings {
    let Some(body) = body else {
        let always_exists =
            matches!(topic, Topic::GcePreemption | Topic::GceMaintenance | Topic::AzureEvents);
        return Findings {
            flaw: always_exists.then(|| "the address does not exist".into()),
            ..Findings::default()
        };
    };
    let body = clean(body);
    let one = |sighting: Result<Option<Sighting>, String>| sighting.map(|sighting| vec![Ok(sighting)]);
    let entries = match topic {
        Topic::AwsSpot => one(aws::spot(body, now).map(Some)),
        Topic::AwsRebalance => one(aws::rebalance(body, now).map(Some)),
        Topic::AwsMaintenance => aws::maintenance(body, now),
        Topic::AwsLifecycle => one(Ok(aws::lifecycle(body, now))),
        Topic::GcePreemption => one(gce::preemption(body, machine, now)),
        Topic::GceMaintenance => one(gce::maintenance(body, machine, now)),
        Topic::GceUpcoming => one(gce::upcoming(body, machine, now)),
        Topic::GceShutdown => one(gce::shutdown(body, now)),
        Topic::AzureEvents => azure::events(body, machine, now),
    };
    let mut findings = Findings::default();
    // One bad entry hides no other.
    for entry in entries.unwrap_or_else(|flaw| vec![Err(flaw)]) {
        match entry {
            Ok(sighting) => findings.sightings.extend(sighting),
            Err(flaw) => findings.flaw = Some(flaw),
        }
    }
    for sighting in &mut findings.sightings {
        sighting.is_undated |= sighting.notice.correct_times(now);
    }
    if findings.sightings.len() > SIGHTINGS_MAX {
        let urgency = |it: &Notice| (it.intent != Intent::Disrupt, it.cause.may_be_voluntary(), it.deadline);
        findings.sightings.sort_by_key(|sighting| urgency(&sighting.notice));
        findings.sightings.truncate(SIGHTINGS_MAX);
        findings.flaw =
            Some(format!("it lists over {SIGHTINGS_MAX} events, and only the most urgent are read"));
    }
    findings.is_complete = findings.flaw.is_none();
    findings
}

/// One item of an answer. `None` if it asks nothing of this machine.
type Entry = Result<Option<Sighting>, String>;

fn notice(topic: Topic, kind: &str, cause: Cause, time: Timestamp) -> Notice {
    let origin = NoticeOrigin {
        kind: kind.into(),
        time,
        channel: Some(topic.provider().channel().into()),
        id: Some(topic.as_str().into()),
        ..NoticeOrigin::default()
    };
    Notice { cause, origin, ..Notice::default() }
}

/// A text field that is fit to store and to print.
fn printable(text: Option<impl AsRef<str>>) -> Option<String> {
    let text = text?;
    let letters = text.as_ref().trim().chars().take(TEXT_CHARS_MAX);
    let text: String = letters.map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    Some(text).filter(|text| !text.is_empty())
}
