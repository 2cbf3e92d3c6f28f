//! Message bodies as EventBridge and SNS deliver them.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Cloud;

/// A spot interruption: the instance is terminated two minutes after `time`.
pub fn spot(instance_id: &str, time: Timestamp) -> String {
    let detail = json!({"instance-id": instance_id, "instance-action": "terminate"});
    event("EC2 Spot Instance Interruption Warning", instance_id, time, detail)
}

pub fn rebalance(instance_id: &str, time: Timestamp) -> String {
    let detail = json!({"instance-id": instance_id});
    event("EC2 Instance Rebalance Recommendation", instance_id, time, detail)
}

pub fn state_change(instance_id: &str, time: Timestamp, state: &str) -> String {
    let detail = json!({"instance-id": instance_id, "state": state});
    event("EC2 Instance State-change Notification", instance_id, time, detail)
}

pub fn capacity_reservation(instance_id: &str, time: Timestamp, deadline: Timestamp) -> String {
    let detail = json!({
        "instance-id": instance_id,
        "instance-action": "terminate",
        "instance-termination-time": format!("{deadline:.0}"),
    });
    event("EC2 Capacity Reservation Instance Interruption Warning", instance_id, time, detail)
}

/// `body` as it arrives through an SNS topic without raw delivery.
pub fn through_sns(body: &str) -> String {
    let topic = format!("arn:aws:sns:{}:123456789012:notices", Cloud::REGION);
    json!({"Type": "Notification", "TopicArn": topic, "Message": body}).to_string()
}

fn event(kind: &str, instance_id: &str, time: Timestamp, detail: Value) -> String {
    let region = Cloud::REGION;
    json!({
        "version": "0",
        "id": format!("{:x}", md5::compute(format!("{kind}{time}{detail}"))),
        "detail-type": kind,
        "source": "aws.ec2",
        "account": "123456789012",
        "time": format!("{time:.0}"),
        "region": region,
        "resources": [format!("arn:aws:ec2:{region}:123456789012:instance/{instance_id}")],
        "detail": detail,
    })
    .to_string()
}
