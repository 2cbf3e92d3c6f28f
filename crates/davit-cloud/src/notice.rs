//! Reads the body of a queue message. Any text at all has a reading.

use davit_core::{
    model::{Cause, Name, Notice, NoticeOrigin, Reading},
    time::{after, seconds},
};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// SQS's own limit.
const BODY_BYTES_MAX: usize = 1 << 20;
const SPOT_NOTICE: SignedDuration = seconds(120);

/// `sent_at` stands in for an event time that is missing or unreadable, so that such a notice is still acted on.
pub fn read_message(body: &str, sent_at: Timestamp) -> Reading {
    if body.len() > BODY_BYTES_MAX {
        return Reading::Malformed(format!(
            "its body of {} bytes is over the limit of {BODY_BYTES_MAX}",
            body.len()
        ));
    }
    read_body(body, sent_at).unwrap_or_else(Reading::Malformed)
}

fn read_body(body: &str, sent_at: Timestamp) -> Result<Reading, String> {
    let outer = parse(body)?;
    if word(&outer, "Type") != "notification" {
        return read_event(&outer, sent_at);
    }
    let inner = field(&outer, "Message").as_str().ok_or("its SNS envelope has no Message")?;
    match parse(inner) {
        Ok(event) => read_event(&event, sent_at),
        Err(_) => Ok(Reading::Foreign("it is an SNS notification in plain text".into())),
    }
}

fn parse(text: &str) -> Result<Value, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is not JSON: {error}"))
}

fn read_event(event: &Value, sent_at: Timestamp) -> Result<Reading, String> {
    if word(event, "Event") == "autoscaling:test_notification" {
        return Ok(Reading::Ignored("it is an Auto Scaling test notification".into()));
    }
    let detail = field(event, "detail");
    let time = timestamp(field(event, "time")).unwrap_or(sent_at);
    let notice = |kind: &str, cause, deadline, action: Option<&str>| {
        let origin = NoticeOrigin { kind: kind.into(), time, action: action.map(str::to_owned) };
        Ok(Reading::Notice(Notice { instance: instance_id(detail)?, cause, deadline, origin }))
    };
    let action = word(detail, "instance-action");
    let action = ["terminate", "stop", "hibernate"].into_iter().find(|known| *known == action);
    match (word(event, "source").as_str(), word(event, "detail-type").as_str()) {
        ("aws.ec2", "ec2 spot instance interruption warning") => {
            // Hibernation begins at once.
            let deadline = if action == Some("hibernate") { time } else { after(time, SPOT_NOTICE) };
            notice("spot", Cause::SpotInterruption, Some(deadline), action)
        }
        ("aws.ec2", "ec2 capacity reservation instance interruption warning") => {
            let deadline =
                timestamp(field(detail, "instance-termination-time")).unwrap_or(after(time, SPOT_NOTICE));
            notice("capacity-reservation", Cause::SpotInterruption, Some(deadline), action)
        }
        ("aws.ec2", "ec2 instance rebalance recommendation") => {
            notice("rebalance", Cause::Rebalance, None, None)
        }
        ("aws.ec2", "ec2 instance state-change notification") => match word(detail, "state").as_str() {
            state @ ("stopping" | "stopped" | "shutting-down" | "terminated") => {
                notice(state, Cause::InstanceStopped, Some(time), Some(state))
            }
            "" => Err("its detail has no state".into()),
            state => Ok(Reading::Ignored(format!("the instance's new state is {}", excerpt(state)))),
        },
        ("", _) => Ok(Reading::Foreign("it is not an EventBridge event".into())),
        (source, kind) => {
            Ok(Reading::Foreign(format!("davit does not handle {} from {}", excerpt(kind), excerpt(source))))
        }
    }
}

/// The id becomes part of a record's name, so nothing else may pass for one.
fn instance_id(detail: &Value) -> Result<Name, String> {
    let id = word(detail, "instance-id");
    let suffix = id.strip_prefix("i-").unwrap_or_default();
    if (1..=64).contains(&suffix.len()) && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        Ok(id.into())
    } else {
        Err(format!("its detail.instance-id, {}, is not an EC2 instance id", excerpt(&id)))
    }
}

fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let in_any_case = || {
        object
            .as_object()?
            .iter()
            .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    object.get(name).or_else(in_any_case).unwrap_or(&Value::Null)
}

/// A text field as it is compared: trimmed and in lower case. Empty if absent.
fn word(object: &Value, name: &str) -> String {
    field(object, name).as_str().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Only years that Kubernetes and a record's name can hold.
fn timestamp(value: &Value) -> Option<Timestamp> {
    let text = value.as_str()?.trim();
    let time =
        text.parse().or_else(|_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text)).ok()?;
    (time >= Timestamp::UNIX_EPOCH).then_some(time)
}

/// Quoted, escaped and short: a body may hold anything, secrets included.
fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
