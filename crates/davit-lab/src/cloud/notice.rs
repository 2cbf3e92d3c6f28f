//! Message bodies as EventBridge and SNS deliver them.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Cloud, fleet};

/// A spot interruption: the instance is terminated two minutes after `time`.
pub fn spot(instance_id: &str, time: Timestamp) -> String {
    let detail = json!({"instance-id": instance_id, "instance-action": "terminate"});
    event("EC2 Spot Instance Interruption Warning", instance_id, time, detail)
}

/// A rebalance recommendation, which has no deadline.
pub fn rebalance(instance_id: &str, time: Timestamp) -> String {
    let detail = json!({"instance-id": instance_id});
    event("EC2 Instance Rebalance Recommendation", instance_id, time, detail)
}

/// Says that the instance has entered `state`, such as `stopping` or `terminated`.
pub fn state_change(instance_id: &str, time: Timestamp, state: &str) -> String {
    let detail = json!({"instance-id": instance_id, "state": state});
    event("EC2 Instance State-change Notification", instance_id, time, detail)
}

/// A capacity reservation's interruption. It states its own deadline, so a test can choose one.
pub fn capacity_reservation(instance_id: &str, time: Timestamp, deadline: Timestamp) -> String {
    let detail = json!({
        "instance-id": instance_id,
        "instance-action": "terminate",
        "instance-termination-time": format!("{deadline:.0}"),
    });
    event("EC2 Capacity Reservation Instance Interruption Warning", instance_id, time, detail)
}

/// The move that a lifecycle hook holds up.
#[derive(Clone, Copy, Debug)]
pub enum Transition {
    /// The instance is leaving the group for good.
    Terminate,
    /// The instance is going back to the warm pool.
    TerminateToWarmPool,
    /// The instance is joining the group.
    Launch,
    /// The instance is being prepared for the warm pool.
    LaunchToWarmPool,
}

/// A lifecycle action of davit's hook. [`fleet::Fleet::hold`] gives a `token` that the stand-in accepts.
pub fn lifecycle_hook(instance_id: &str, time: Timestamp, transition: Transition, token: &str) -> String {
    let (verb, name, destination) = match transition {
        Transition::Terminate => ("terminate", "TERMINATING", "EC2"),
        Transition::TerminateToWarmPool => ("terminate", "TERMINATING", "WarmPool"),
        Transition::Launch => ("launch", "LAUNCHING", "AutoScalingGroup"),
        Transition::LaunchToWarmPool => ("launch", "LAUNCHING", "WarmPool"),
    };
    let detail = json!({
        "LifecycleActionToken": token,
        "AutoScalingGroupName": fleet::GROUP,
        "LifecycleHookName": fleet::HOOK,
        "EC2InstanceId": instance_id,
        "LifecycleTransition": format!("autoscaling:EC2_INSTANCE_{name}"),
        "Destination": destination,
    });
    event_from("aws.autoscaling", &format!("EC2 Instance-{verb} Lifecycle Action"), instance_id, time, detail)
}

/// A scheduled reboot. With no `start`, the event is closed.
pub fn health(event_id: &str, instance_ids: &[&str], time: Timestamp, start: Option<Timestamp>) -> String {
    let detail = json!({
        "eventArn": format!("arn:aws:health:{}::event/EC2/{event_id}", Cloud::REGION),
        "service": "EC2",
        "eventTypeCode": "AWS_EC2_SYSTEM_REBOOT_MAINTENANCE_SCHEDULED",
        "eventTypeCategory": "scheduledChange",
        "startTime": start.unwrap_or(time).strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
        "statusCode": if start.is_some() { "upcoming" } else { "closed" },
        "affectedEntities": instance_ids.iter().map(|id| json!({"entityValue": id})).collect::<Value>(),
    });
    event_from("aws.health", "AWS Health Event", instance_ids[0], time, detail)
}

/// `body` as it arrives through an SNS topic without raw delivery.
pub fn through_sns(body: &str) -> String {
    let topic = format!("arn:aws:sns:{}:123456789012:notices", Cloud::REGION);
    json!({"Type": "Notification", "TopicArn": topic, "Message": body}).to_string()
}

fn event(kind: &str, instance_id: &str, time: Timestamp, detail: Value) -> String {
    event_from("aws.ec2", kind, instance_id, time, detail)
}

fn event_from(source: &str, kind: &str, instance_id: &str, time: Timestamp, detail: Value) -> String {
    let region = Cloud::REGION;
    json!({
        "version": "0",
        "id": format!("{:x}", md5::compute(format!("{kind}{time}{detail}"))),
        "detail-type": kind,
        "source": source,
        "account": "123456789012",
        "time": format!("{time:.0}"),
        "region": region,
        "resources": [format!("arn:aws:ec2:{region}:123456789012:instance/{instance_id}")],
        "detail": detail,
    })
    .to_string()
}
