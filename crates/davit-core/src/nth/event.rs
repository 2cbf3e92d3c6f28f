//! A record in aws-node-termination-handler's terms. Alerts match on these strings, so they are kept exactly.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::{
    disruption::{NoticeOrigin, Record},
    kernel::{Cause, time::whole_seconds},
};

/// The monitor of every notice that came from the queue.
pub const QUEUE_MONITOR: &str = "SQS_MONITOR";

/// What NTH calls an `InterruptionEvent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NthEvent {
    /// NTH's id for the event, or the record's name if NTH knows no such notice. A taint's value is its first 63
    /// characters.
    pub id: String,
    /// The kind of event, such as `SPOT_ITN`.
    pub kind: &'static str,
    /// The NTH monitor that would have found it. It is empty if NTH knows no such notice.
    pub monitor: &'static str,
    /// NTH's sentence about the event.
    pub description: String,
    /// `active` for maintenance that the agent has found, and otherwise empty.
    pub state: &'static str,
    /// When the notice came or, for a spot notice that the agent has found, when it is due.
    pub start_time: Timestamp,
    /// When the window closes, for maintenance that the agent has found.
    pub end_time: Option<Timestamp>,
}

impl NthEvent {
    /// The event that NTH would have made of the record's notice.
    pub fn of(record: &Record) -> Self {
        let (name, cause) = (&record.meta.key.name, record.spec.cause);
        let plain = Self {
            id: name.to_string(),
            kind: kind(cause),
            description: format!("{cause}: NodeDisruption {name}"),
            start_time: record.noticed_at(),
            ..Self::default()
        };
        let Some(notice) = &record.spec.notice else { return plain };
        let known = match notice.channel.as_deref() {
            Some("imds") => from_metadata(record, notice, plain.clone()),
            None | Some("queue" | "ec2-status") => from_queue(record, notice, plain.clone()),
            Some(_) => None,
        };
        known.unwrap_or(plain)
    }
}

fn kind(cause: Cause) -> &'static str {
    match cause {
        Cause::SpotInterruption => "SPOT_ITN",
        Cause::Rebalance => "REBALANCE_RECOMMENDATION",
        Cause::ScheduledMaintenance => "SCHEDULED_EVENT",
        Cause::ScaleIn => "ASG_LIFECYCLE",
        Cause::InstanceStopped => "STATE_CHANGE",
        Cause::Manual => "MANUAL",
        Cause::Unhealthy => "UNHEALTHY",
        Cause::Rollout => "ROLLOUT",
        Cause::Eviction => "EVICTION",
    }
}

/// The event of NTH's queue mode. Each cause has a file beside
/// <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/monitor/sqsevent/sqs-monitor.go>.
fn from_queue(record: &Record, notice: &NoticeOrigin, plain: NthEvent) -> Option<NthEvent> {
    let (instance, time) = (record.instance().unwrap_or_default(), go_time(notice.time));
    let (prefix, text) = match record.spec.cause {
        Cause::SpotInterruption => {
            ("spot-itn-event", format!("Spot Interruption notice for instance {instance} was sent"))
        }
        Cause::Rebalance => (
            "rebalance-recommendation-event",
            format!("Rebalance recommendation event received. Instance {instance} will be cordoned"),
        ),
        Cause::ScheduledMaintenance => (
            "aws-health-scheduled-change-event",
            format!("AWS Health scheduled change event received. Instance {instance} will be interrupted"),
        ),
        Cause::ScaleIn => (
            "asg-lifecycle-term",
            "ASG Lifecycle Termination event received. Instance will be interrupted".to_owned(),
        ),
        Cause::InstanceStopped => (
            "ec2-state-change-event",
            format!("EC2 State Change event received. Instance {instance} went into {}", notice.kind),
        ),
        Cause::Manual | Cause::Unhealthy | Cause::Rollout | Cause::Eviction => return None,
    };
    Some(NthEvent {
        id: format!("{prefix}-{}", hex(notice.id.as_ref().unwrap_or(&plain.id).as_bytes())),
        monitor: QUEUE_MONITOR,
        description: format!("{text} at {time} \n"),
        ..plain
    })
}

/// The event of NTH's IMDS mode, which has a monitor for each cause:
///
/// - <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/monitor/spotitn/spot-itn-monitor.go>
/// - <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/monitor/rebalancerecommendation/rebalance-recommendation-monitor.go>
/// - <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/monitor/asglifecycle/asg-lifecycle-monitor.go>
/// - <https://github.com/aws/aws-node-termination-handler/blob/main/pkg/monitor/scheduledevent/scheduled-event-monitor.go>
fn from_metadata(record: &Record, notice: &NoticeOrigin, plain: NthEvent) -> Option<NthEvent> {
    // NTH hashes what it read as Go prints a pointer to a struct.
    let hashed = |prefix: &str, text: String| format!("{prefix}-{}", hex(&Sha256::digest(text)));
    let raised = whole_seconds(notice.time);
    let due = whole_seconds(record.spec.deadline.unwrap_or(notice.time));
    let action = notice.action.as_deref().unwrap_or_default();
    Some(match record.spec.cause {
        Cause::SpotInterruption => NthEvent {
            id: hashed("spot-itn", format!("&{{{action} {due}}}")),
            monitor: "SPOT_ITN_MONITOR",
            description: format!("Spot ITN received. Instance will be interrupted at {due} \n"),
            start_time: due,
            ..plain
        },
        Cause::Rebalance => NthEvent {
            id: hashed("rebalance-recommendation", format!("&{{{raised}}}")),
            monitor: "REBALANCE_RECOMMENDATION_MONITOR",
            description: format!(
                "Rebalance recommendation received. Instance will be cordoned at {raised} \n"
            ),
            ..plain
        },
        Cause::ScaleIn => NthEvent {
            id: hashed("target-lifecycle-state-terminated", format!("Terminated:{}", go_time(notice.time))),
            monitor: "ASG_LIFECYCLE_MONITOR",
            description: "AST target lifecycle state received. Instance will be terminated\n".to_owned(),
            ..plain
        },
        Cause::ScheduledMaintenance => {
            let date = |time: Timestamp| time.strftime("%-d %b %Y %H:%M:%S GMT").to_string();
            let (from, until) = (date(due), record.spec.window_end.map(date).unwrap_or_default());
            // A record keeps the event's code and not its prose, so the code stands for both.
            let code = notice.description.as_deref().unwrap_or_default();
            NthEvent {
                id: notice.id.clone().unwrap_or(plain.id),
                monitor: "SCHEDULED_EVENT_MONITOR",
                description: format!("{code} will occur between {from} and {until} because {code}\n"),
                state: "active",
                end_time: Some(record.spec.window_end.unwrap_or(due)),
                ..plain
            }
        }
        _ => return None,
    })
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The time as Go prints one in UTC.
pub fn go_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string()
}
