//! SQS's JSON 1.0 protocol over a [`Queue`].

use std::{collections::BTreeSet, time::Duration};

use http::Response;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Delivery, Error, Queue};
use crate::serve::{Body, reply};

const CONTENT_TYPE: &str = "application/x-amz-json-1.0";

/// Answers at once; long polling is the server's job.
pub fn call(queue: &mut Queue, now: Timestamp, operation: &str, input: &Value) -> Result<Value, Error> {
    match operation {
        "SendMessage" => {
            let body = text(input, "MessageBody")?;
            Ok(json!({"MessageId": queue.send(now, body), "MD5OfMessageBody": checksum(body)}))
        }
        "ReceiveMessage" => receive(queue, now, input),
        "GetQueueAttributes" => Ok(match queue.read_redrive_policy()? {
            Some(policy) => json!({"Attributes": {"RedrivePolicy": policy}}),
            None => json!({}),
        }),
        "DeleteMessage" => queue.delete(text(input, "ReceiptHandle")?).map(|()| json!({})),
        "DeleteMessageBatch" => delete_batch(queue, input),
        _ => Err(Error::UnsupportedOperation),
    }
}

/// How long a call may wait for a message.
pub fn wait_time(input: &Value) -> Result<Duration, Error> {
    match number(input, "WaitTimeSeconds", 0)? {
        seconds @ 0..=20 => Ok(Duration::from_secs(seconds)),
        _ => Err(Error::InvalidParameterValue),
    }
}

pub fn respond(result: Result<Value, Error>) -> Response<Body> {
    let error = match result {
        Ok(output) => return reply(200, CONTENT_TYPE, output.to_string()),
        Err(error) => error,
    };
    let (status, message) = match error {
        Error::AccessDenied => (403, "Access to the resource is denied.".to_owned()),
        Error::QueueDoesNotExist => (400, "The specified queue does not exist.".to_owned()),
        _ => (400, error.to_string()),
    };
    let body = json!({"__type": format!("com.amazonaws.sqs#{error}"), "message": message});
    let mut response = reply(status, CONTENT_TYPE, body.to_string());
    if let Ok(code) = format!("{};Sender", query_code(error)).parse() {
        response.headers_mut().insert("x-amzn-query-error", code);
    }
    response
}

/// The error's name in the older query protocol, which the SDKs still report.
fn query_code(error: Error) -> String {
    match error {
        Error::QueueDoesNotExist => "AWS.SimpleQueueService.NonExistentQueue".to_owned(),
        Error::AccessDenied
        | Error::InvalidParameterValue
        | Error::ReceiptHandleIsInvalid
        | Error::RequestThrottled => error.to_string(),
        _ => format!("AWS.SimpleQueueService.{error}"),
    }
}

fn receive(queue: &mut Queue, now: Timestamp, input: &Value) -> Result<Value, Error> {
    let max = usize::try_from(number(input, "MaxNumberOfMessages", 1)?).unwrap_or(usize::MAX);
    let visibility = Duration::from_secs(number(input, "VisibilityTimeout", 30)?);
    let deliveries = queue.receive(now, max, visibility)?;
    if deliveries.is_empty() {
        return Ok(json!({}));
    }
    Ok(json!({"Messages": deliveries.iter().map(|d| message(d, input)).collect::<Value>()}))
}

fn message(delivery: &Delivery, input: &Value) -> Value {
    let asked_for = |name: &str| {
        ["AttributeNames", "MessageSystemAttributeNames"]
            .iter()
            .filter_map(|key| input[key].as_array())
            .flatten()
            .any(|asked| asked == name || asked == "All")
    };
    let mut message = json!({
        "MessageId": delivery.id,
        "ReceiptHandle": delivery.receipt,
        "Body": delivery.body,
        "MD5OfBody": checksum(&delivery.body),
    });
    for (name, value) in [
        ("SentTimestamp", delivery.sent_at.as_millisecond()),
        ("ApproximateReceiveCount", delivery.receive_count.into()),
    ] {
        if asked_for(name) {
            message["Attributes"][name] = value.to_string().into();
        }
    }
    message
}

fn delete_batch(queue: &mut Queue, input: &Value) -> Result<Value, Error> {
    let entries = input["Entries"].as_array().map_or(&[][..], Vec::as_slice);
    let column = |key| entries.iter().map(|entry| text(entry, key)).collect::<Result<Vec<_>, _>>();
    let (ids, receipts) = (column("Id")?, column("ReceiptHandle")?);
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if !ids.iter().all(|id| (1..=80).contains(&id.len()) && id.chars().all(allowed)) {
        return Err(Error::InvalidBatchEntryId);
    }
    if ids.iter().collect::<BTreeSet<_>>().len() < ids.len() {
        return Err(Error::BatchEntryIdsNotDistinct);
    }
    let failures = queue.delete_batch(&receipts)?;
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for (index, id) in ids.iter().enumerate() {
        match failures.iter().find(|failure| failure.index == index) {
            None => successful.push(json!({"Id": id})),
            Some(failure) => failed.push(json!({
                "Id": id,
                "Code": failure.code,
                "SenderFault": failure.sender_fault,
                "Message": "The entry was not deleted.",
            })),
        }
    }
    Ok(json!({"Successful": successful, "Failed": failed}))
}

fn text<'a>(input: &'a Value, key: &str) -> Result<&'a str, Error> {
    input[key].as_str().ok_or(Error::InvalidParameterValue)
}

fn number(input: &Value, key: &str, default: u64) -> Result<u64, Error> {
    input.get(key).map_or(Some(default), Value::as_u64).ok_or(Error::InvalidParameterValue)
}

fn checksum(body: &str) -> String {
    format!("{:x}", md5::compute(body))
}
