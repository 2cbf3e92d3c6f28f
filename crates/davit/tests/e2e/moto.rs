//! The SQS wire format, checked against an implementation that is not the lab's own.

use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lab::sqs::Quirks;
use davit_lab::{Cloud, Port, Process, Scratch, eventually, fetch, notice, tools};
use http::{Request, Response};
use serde_json::{Value, json};

use crate::world::{MACHINE, Running, World, in_seconds};

struct Sqs {
    endpoint: String,
    queue_url: String,
}

struct Moto {
    sqs: Sqs,
    _running: (Process, Scratch, Port),
}

impl Sqs {
    async fn send(&self, operation: &str, mut input: Value) -> Result<Response<Value>> {
        if input["QueueUrl"].is_null() {
            input["QueueUrl"] = json!(self.queue_url);
        }
        // moto takes the service and the region from the signature's scope, and checks nothing.
        let scope = format!("lab/20260101/{}/sqs/aws4_request", Cloud::REGION);
        let request = Request::post(&self.endpoint)
            .header(
                "authorization",
                format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"),
            )
            .header("content-type", "application/x-amz-json-1.0")
            .header("x-amz-target", format!("AmazonSQS.{operation}"));
        let (parts, body) = fetch(request.body(input.to_string())?).await?.into_parts();
        Ok(Response::from_parts(parts, serde_json::from_str(&body)?))
    }

    async fn call(&self, operation: &str, input: Value) -> Result<Value> {
        let response = self.send(operation, input).await?;
        ensure!(response.status() == 200, "{response:?}");
        Ok(response.into_body())
    }
}

async fn start_moto() -> Result<Moto> {
    let (scratch, port) = (Scratch::new()?, Port::claim()?);
    let mut command = tools::MOTO.command()?;
    command.env_clear().env("HOME", scratch.path()).envs(davit_lab::AWS_ENVIRONMENT);
    command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    let process = Process::spawn(&mut command, scratch.path().join("moto.log"))?;
    let mut sqs = Sqs { endpoint: format!("http://127.0.0.1:{port}"), queue_url: String::new() };
    let created = eventually("moto to start", || async {
        process.check_running()?;
        sqs.call("CreateQueue", json!({"QueueName": "notices"})).await
    });
    sqs.queue_url = created.await?["QueueUrl"].as_str().unwrap().to_owned();
    Ok(Moto { sqs, _running: (process, scratch, port) })
}

#[tokio::test]
async fn davit_reads_and_deletes_a_notice_held_by_moto() -> Result<()> {
    let world = World::new("moto", 1).await?;
    let moto = start_moto().await?;
    let sqs = &moto.sqs;
    let _davit =
        Running::start(&world.launch_through(&world.proxy).queue(&sqs.endpoint, &sqs.queue_url)).await?;
    let body = notice::spot(&world.nodes[0].instance_id, in_seconds(0));
    sqs.call("SendMessage", json!({"MessageBody": body})).await?;

    world.await_phase(0, "Drained").await?;
    eventually("moto's queue to empty", || async {
        let counts = &sqs.call("GetQueueAttributes", json!({"AttributeNames": ["All"]})).await?["Attributes"];
        let names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
        ensure!(names.iter().all(|name| counts[name] == "0"), "{counts}");
        Ok(())
    })
    .await
}

/// One conversation, with all that may differ between two correct servers reduced to its type.
async fn transcript(sqs: &Sqs) -> Result<Vec<Value>> {
    let receive = json!({
        "MaxNumberOfMessages": 10,
        "VisibilityTimeout": 1,
        "MessageSystemAttributeNames": ["SentTimestamp", "ApproximateReceiveCount"],
    });
    let mut answers = vec![
        sqs.send("ReceiveMessage", receive.clone()).await?,
        sqs.send("SendMessage", json!({"MessageBody": "{\"é\": \"<&>\"}"})).await?,
        sqs.send("ReceiveMessage", receive.clone()).await?,
    ];
    tokio::time::sleep(Duration::from_secs(2)).await;
    let again = sqs.send("ReceiveMessage", receive.clone()).await?;
    let receipt = again.body()["Messages"][0]["ReceiptHandle"].clone();
    let entries =
        json!([{"Id": "good", "ReceiptHandle": receipt}, {"Id": "bad", "ReceiptHandle": "nonsense"}]);
    answers.push(again);
    answers.push(sqs.send("DeleteMessageBatch", json!({"Entries": entries})).await?);
    tokio::time::sleep(Duration::from_secs(2)).await;
    for (operation, input) in [
        ("ReceiveMessage", receive),
        ("ReceiveMessage", json!({"QueueUrl": format!("{}-missing", sqs.queue_url)})),
        ("ReceiveMessage", json!({"MaxNumberOfMessages": 11})),
        ("ReceiveMessage", json!({"WaitTimeSeconds": 21})),
        ("DeleteMessage", json!({"ReceiptHandle": "nonsense"})),
    ] {
        answers.push(sqs.send(operation, input).await?);
    }
    Ok(answers.into_iter().map(comparable).collect())
}

fn comparable(response: Response<Value>) -> Value {
    let status = response.status().as_u16();
    let mut body = response.into_body();
    blur(&mut body);
    json!({"status": status, "body": body})
}

fn blur(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blur),
        Value::Object(fields) => {
            // The SDKs take an error's text under either spelling.
            if let Some(text) = fields.remove("Message") {
                fields.insert("message".to_owned(), text);
            }
            for (key, field) in fields {
                match (key.as_str(), field.as_str()) {
                    ("MessageId" | "ReceiptHandle" | "message", Some(_)) => *field = json!("text"),
                    ("SentTimestamp", Some(digits)) => *field = json!(digits.len()),
                    _ => blur(field),
                }
            }
        }
        _ => {}
    }
}

#[tokio::test]
async fn the_stand_in_answers_as_moto_does() -> Result<()> {
    let _share = MACHINE.read().await;
    let (moto, cloud) = (start_moto().await?, Cloud::start(0, Quirks::default())?);
    let stand_in = Sqs { endpoint: cloud.endpoint(), queue_url: cloud.queue_url() };
    let (ours, theirs) = tokio::try_join!(transcript(&stand_in), transcript(&moto.sqs))?;
    let differences: Vec<_> = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs).collect();
    assert!(differences.is_empty(), "{:#}", json!(differences));
    Ok(())
}
