//! The ready-made bodies. Each is built as a JSON value, so no label or description can break it.

use davit_core::{
    disruption::{DrainEnd, DrainOutcome},
    jobs::notify::Notification,
    kernel::time::whole_seconds,
    nth::{NthEvent, go_time},
};
use serde_json::{Map, Value, json};

/// Which ready-made body is posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A few lines of text for a chat.
    Slack,
    /// Every field, for a program to read.
    Json,
    /// aws-node-termination-handler's default body, made valid JSON.
    Nth,
}

/// A chat message is read at a glance, so it names only this many pods, or workloads.
const NAMED_MAX: usize = 10;
const SHOWN_LABELS: [&str; 2] = ["node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"];

/// The body of a notification, as JSON text.
pub fn render(format: Format, notification: &Notification) -> String {
    let body = match (format, &notification.halt) {
        (Format::Slack, None) => json!({"text": slack_escaped(&chat_text(notification))}),
        (Format::Json, None) => plain(notification),
        (Format::Nth, None) => json!({"text": nth_text(notification)}),
        (Format::Slack | Format::Nth, Some(halt)) => json!({"text": slack_escaped(&halt.message)}),
        (Format::Json, Some(halt)) => json!({
            "id": notification.id(),
            "stage": notification.stage_name(),
            "kind": halt.kind,
            "rollout": halt.rollout.to_string(),
            "since": halt.since,
            "message": halt.message,
            "nodes": halt.nodes,
            "pods": halt.pods,
        }),
    };
    body.to_string()
}

fn plain(notification: &Notification) -> Value {
    let Notification { stage, record, drain, .. } = notification;
    let end = drain.end.as_ref();
    let notice = record.spec.notice.as_ref();
    json!({
        "id": notification.id(),
        "drain": drain.id,
        "stage": stage.as_str(),
        "node": notification.node(),
        "providerID": drain.provider_id,
        "nodeLabels": drain.labels().map(|(key, value)| (key.to_owned(), json!(value))).collect::<Map<_, _>>(),
        "record": record.meta.key.name,
        "cause": record.spec.cause,
        "description": notice.and_then(|notice| notice.description.as_ref()),
        "deadline": record.spec.deadline,
        "startedAt": drain.started_at,
        "podCount": drain.pod_count,
        "pods": drain.pods,
        "outcome": end.map(|end| end.outcome),
        "endedAt": end.map(|end| end.at),
        "podsLeftCount": end.map(|end| end.pods_left_count),
        "podsLeft": end.map(|end| &end.pods_left),
        "shortWorkloadCount": end.map(|end| end.short_workload_count),
        "shortWorkloads": end.map(|end| &end.short_workloads),
    })
}

fn chat_text(notification: &Notification) -> String {
    let Notification { record, drain, .. } = notification;
    let node = notification.node();
    let cause = record.spec.cause;
    let headline = match drain.end.as_ref().map(|end| end.outcome) {
        None => format!("Draining node {node}"),
        Some(DrainOutcome::Drained) => format!("Drained node {node}"),
        Some(DrainOutcome::Cancelled) => format!("Cancelled the drain of node {node}"),
        Some(DrainOutcome::Cordoned) => format!("Cordoned node {node}, and left its pods running"),
        Some(DrainOutcome::NodeGone) => format!("Node {node} was gone before its drain ended"),
        Some(DrainOutcome::DeadlinePassed) => format!("The deadline of node {node} passed with pods left"),
    };
    let labels: Vec<_> = drain
        .labels()
        .filter(|(key, _)| SHOWN_LABELS.contains(key))
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let lines = [
        Some(format!("{headline} ({cause})")),
        record.spec.notice.as_ref().and_then(|notice| notice.description.clone()),
        record.spec.deadline.map(|deadline| format!("Deadline: {}", whole_seconds(deadline))),
        pod_line("Pods", &drain.pods, drain.pod_count),
        drain.end.as_ref().and_then(|end| pod_line("Pods left", &end.pods_left, end.pods_left_count)),
        drain.end.as_ref().and_then(short_lines),
        (!labels.is_empty()).then(|| format!("Labels: {}", labels.join(", "))),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn pod_line(title: &str, pods: &[String], count: u32) -> Option<String> {
    let named = &pods[..pods.len().min(NAMED_MAX)];
    let more = if count as usize > named.len() { ", …" } else { "" };
    (count > 0).then(|| format!("{title} ({count}): {}{more}", named.join(", ")))
}

fn short_lines(end: &DrainEnd) -> Option<String> {
    let named = end.short_workloads.iter().take(NAMED_MAX).map(|short| format!("\n• {short}"));
    let count = end.short_workload_count;
    let more = if count as usize > NAMED_MAX { "\n• …" } else { "" };
    (count > 0).then(|| format!("Short of pods ({count}):{}{more}", named.collect::<String>()))
}

/// Slack reads `<...>` as a link or a mention.
fn slack_escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn nth_text(notification: &Notification) -> String {
    let NthEvent { id, kind, description, start_time, .. } = NthEvent::of(&notification.record);
    format!(
        "[NTH][Instance Interruption] EventID: {id} - Kind: {kind} - Instance: {} - Node: {} - \
         Description: {description} - Start Time: {}",
        davit_core::cluster::instance_of(&notification.drain.provider_id),
        notification.node(),
        go_time(start_time),
    )
}
