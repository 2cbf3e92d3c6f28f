//! Reads the body of a queue message. Any text at all has a reading.
//!
//! The messages are those that aws-node-termination-handler reads:
//! <https://github.com/aws/aws-node-termination-handler/tree/main/pkg/monitor/sqsevent>

use std::collections::BTreeMap;

use davit_core::{
    disruption::{Hook, NoticeOrigin},
    jobs::notices::{Intent, Notice, Reading, SPOT_NOTICE},
    kernel::{Cause, InstanceId, clean, time::after},
};
use jiff::Timestamp;
use serde_json::Value;

use crate::fields::Fields;

/// The largest body that is read, which is SQS's own limit.
const BODY_BYTES_MAX: usize = 1 << 20;
const ARN_CHARS_MAX: usize = 512;

/// Reads one message. `sent_at` stands in for an event time that is missing or unreadable, so that such a notice is
/// still acted on.
pub fn read_message(body: &str, sent_at: Timestamp) -> Reading {
    if body.len() > BODY_BYTES_MAX {
        return Reading::Malformed(format!(
            "its body of {} bytes is over the limit of {BODY_BYTES_MAX}",
            body.len()
        ));
    }
    read_body(clean(body), sent_at).unwrap_or_else(Reading::Malformed)
}

fn read_body(body: &str, sent_at: Timestamp) -> Result<Reading, String> {
    let outer = Fields::parse(body)?;
    if outer.word("Type") != "notification" {
        return read_event(&outer, sent_at);
    }
    let inner = outer.text("Message").ok_or("its SNS envelope has no Message")?;
    // The envelope carries another sender's text as it was written.
    let inner = clean(&inner);
    match Fields::parse(inner) {
        Ok(event) => read_event(&event, sent_at),
        Err(_) => read_event(&Fields::parse(&key_value_lines(inner).to_string())?, sent_at),
    }
}

/// The form in which Auto Scaling writes to an SNS topic: `Key: value`, a line each.
fn key_value_lines(text: &str) -> Value {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(key, value)| (key.trim(), value.trim()))
        .collect()
}

fn read_event(event: &Fields<'_>, sent_at: Timestamp) -> Result<Reading, String> {
    let detail = &event.object("detail");
    let is_test = |object: &Fields<'_>| {
        ["Event", "LifecycleTransition"]
            .iter()
            .any(|name| object.word(name) == "autoscaling:test_notification")
    };
    if is_test(event) || is_test(detail) {
        return Ok(Reading::Ignored("it is an Auto Scaling test notification".into()));
    }
    let time = event.time("time").unwrap_or(sent_at);
    let id = short_text(event, "id").or_else(|| short_text(event, "RequestId"));
    let origin = NoticeOrigin { time, channel: Some("queue".into()), id, ..NoticeOrigin::default() };
    let notice = |kind: &str, cause, deadline, action: Option<&str>| {
        let origin = NoticeOrigin { kind: kind.into(), action: action.map(str::to_owned), ..origin.clone() };
        let instance =
            instance_id(detail, "instance-id").or_else(|error| resources(event).next().ok_or(error))?;
        Ok(Reading::Notices(vec![Notice { instance, cause, deadline, origin, ..Notice::default() }]))
    };
    let action = detail.word("instance-action");
    let action = ["terminate", "stop", "hibernate"].into_iter().find(|known| *known == action);
    match (event.word("source").as_str(), event.word("detail-type").as_str()) {
        ("aws.ec2", "ec2 spot instance interruption warning") => {
            // Hibernation begins at once.
            let deadline = if action == Some("hibernate") { time } else { after(time, SPOT_NOTICE) };
            notice("spot", Cause::SpotInterruption, Some(deadline), action)
        }
        ("aws.ec2", "ec2 capacity reservation instance interruption warning") => {
            let deadline = detail.time("instance-termination-time").unwrap_or(after(time, SPOT_NOTICE));
            notice("capacity-reservation", Cause::SpotInterruption, Some(deadline), action)
        }
        ("aws.ec2", "ec2 instance rebalance recommendation") => {
            notice("rebalance", Cause::Rebalance, None, None)
        }
        ("aws.ec2", "ec2 instance state-change notification") => match detail.word("state").as_str() {
            state @ ("stopping" | "stopped" | "shutting-down" | "terminated") => {
                notice(state, Cause::InstanceStopped, Some(time), Some(state))
            }
            "" => Err("its detail has no state".into()),
            state => Ok(Reading::Ignored(format!("the instance's new state is {}", excerpt(state)))),
        },
        (
            "aws.autoscaling",
            "ec2 instance-terminate lifecycle action" | "ec2 instance-launch lifecycle action",
        ) => read_hook(detail, origin),
        ("aws.health", "aws health event") => read_health(event, detail, &origin),
        ("", _) if !event.word("LifecycleTransition").is_empty() => read_hook(event, origin),
        ("", _) => Ok(Reading::Foreign("it is not an EventBridge event".into())),
        (source, kind) => {
            Ok(Reading::Foreign(format!("davit does not handle {} from {}", excerpt(kind), excerpt(source))))
        }
    }
}

fn read_hook(detail: &Fields<'_>, origin: NoticeOrigin) -> Result<Reading, String> {
    let required = |name| {
        let text = detail
            .text(name)
            .map(|text| text.trim().to_owned())
            .filter(|text| (1..=255).contains(&text.chars().count()));
        text.ok_or_else(|| format!("its lifecycle hook has no {name} of 1 to 255 characters"))
    };
    let token = short_text(detail, "LifecycleActionToken").filter(|token| token.len() == 36);
    let hook = Hook { group: required("AutoScalingGroupName")?, name: required("LifecycleHookName")?, token };
    let is_to_warm_pool = detail.word("Destination") == "warmpool";
    let (kind, intent, action) = match detail.word("LifecycleTransition").as_str() {
        "autoscaling:ec2_instance_terminating" => {
            ("scale-in", Intent::Disrupt, Some(if is_to_warm_pool { "stop" } else { "terminate" }))
        }
        "autoscaling:ec2_instance_launching" => {
            ("launch", if is_to_warm_pool { Intent::LaunchToWarmPool } else { Intent::Launch }, None)
        }
        other => return Err(format!("its LifecycleTransition is {}", excerpt(other))),
    };
    Ok(Reading::Notices(vec![Notice {
        instance: instance_id(detail, "EC2InstanceId")?,
        cause: Cause::ScaleIn,
        intent,
        // One action can arrive by several routes, and a machine can have several hooks at once.
        identity: Some(
            hook.token.clone().unwrap_or_else(|| format!("{} {}", hook.name, origin.time.as_second())),
        ),
        hook: Some(hook),
        origin: NoticeOrigin { kind: kind.into(), action: action.map(str::to_owned), ..origin },
        ..Notice::default()
    }]))
}

/// Reads an AWS Health event. Each page of one stands alone.
fn read_health(whole: &Fields<'_>, detail: &Fields<'_>, origin: &NoticeOrigin) -> Result<Reading, String> {
    if (detail.word("service").as_str(), detail.word("eventTypeCategory").as_str())
        != ("ec2", "scheduledchange")
    {
        return Ok(Reading::Foreign("it is an AWS Health event, but no scheduled change to EC2".into()));
    }
    // Every notice gets a copy of the event's ARN and code, so both are cut short.
    let event = format!("{:.ARN_CHARS_MAX$}", detail.word("eventArn"));
    let code = short_text(detail, "eventTypeCode").unwrap_or_default();
    let (is_closed, start, end) =
        (detail.word("statusCode") == "closed", detail.time("startTime"), detail.time("endTime"));
    let entities = detail.list("affectedEntities").into_iter().flatten().map(Fields::of);
    let resolved = |entity: Fields<'_>| {
        Some((instance_id(&entity, "entityValue").ok()?, entity.word("status") == "resolved"))
    };
    // An entity has the last word on an instance that is also among the resources.
    let named: BTreeMap<_, _> =
        resources(whole).map(|instance| (instance, false)).chain(entities.filter_map(resolved)).collect();
    let notice = |(instance, is_resolved): (InstanceId, bool)| {
        let is_over = is_closed || is_resolved;
        let mut notice =
            maintenance(instance, &event, &code, if is_over { None } else { start }, end, origin.clone());
        // Undated maintenance may be weeks away, so it is only advice. A later copy with a date gets its own record.
        if start.is_none() && !is_over {
            notice.intent = Intent::Disrupt;
            notice.identity = Some(format!("{event} undated"));
            notice.origin.action = Some("advise".into());
        }
        notice
    };
    let notices: Vec<_> = named.into_iter().map(notice).collect();
    if notices.is_empty() {
        return Ok(Reading::Ignored("its scheduled change names no instance".into()));
    }
    Ok(Reading::Notices(notices))
}

/// A notice of EC2 maintenance, from any channel. With no `start`, the event is over or called off.
pub fn maintenance(
    instance: InstanceId,
    event: &str,
    code: &str,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    origin: NoticeOrigin,
) -> Notice {
    let origin = NoticeOrigin { kind: "maintenance".into(), description: Some(shortened(code)), ..origin };
    Notice {
        instance,
        cause: Cause::ScheduledMaintenance,
        intent: if start.is_some() { Intent::Disrupt } else { Intent::Withdraw },
        deadline: start,
        window_end: end.filter(|end| !origin.is_retirement() && start.is_some_and(|start| start < *end)),
        identity: Some(event.to_owned()),
        origin,
        ..Notice::default()
    }
}

fn short_text(object: &Fields<'_>, name: &str) -> Option<String> {
    object.text(name).as_deref().map(shortened).filter(|text| !text.is_empty())
}

/// The text, cut to what a record can store.
fn shortened(text: &str) -> String {
    text.trim().chars().take(256).collect()
}

fn instance_id(object: &Fields<'_>, name: &str) -> Result<InstanceId, String> {
    let text = object.word(name);
    instance_in(&text).ok_or_else(|| format!("its {name}, {}, is not an EC2 instance id", excerpt(&text)))
}

fn resources(event: &Fields<'_>) -> impl Iterator<Item = InstanceId> {
    let listed = event.list("resources").into_iter().flatten();
    listed.filter_map(|it| instance_in(&it.text()?.trim().to_ascii_lowercase()))
}

/// The instance in an id or an ARN. The id becomes part of a record's name, so nothing else may pass for one.
fn instance_in(text: &str) -> Option<InstanceId> {
    let id =
        text.strip_prefix("arn:").and_then(|arn| arn.rsplit_once(":instance/")).map_or(text, |(_, id)| id);
    let suffix = id.strip_prefix("i-")?;
    ((1..=64).contains(&suffix.len()) && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        .then(|| id.into())
}

/// The text quoted, escaped and cut short for a message, since a body may hold anything, secrets included.
pub(crate) fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
