//! AWS's wire formats, checked against an implementation that is not the lab's own.

use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lab::{
    Cloud, Machine, Port, Process, RECORDS, Scratch, Workload, eventually, fetch,
    fleet::{GROUP, HOOK},
    notice,
    sqs::Quirks,
    tools,
};
use http::{Request, Response};
use serde_json::{Value, json};

use crate::world::{MACHINE, Running, World, in_seconds, time};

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

/// A call in the Query protocol.
async fn query_text(endpoint: &str, service: &str, form: &str) -> Result<String> {
    let scope = format!("lab/20260101/{}/{service}/aws4_request", Cloud::REGION);
    let request = Request::post(endpoint)
        .header(
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0"),
        )
        .header("content-type", "application/x-www-form-urlencoded");
    let response = fetch(request.body(form.to_owned())?).await?;
    ensure!(response.status() == 200, "{response:?}");
    Ok(response.into_body())
}

/// The text of one element of such a call's reply.
async fn query(endpoint: &str, service: &str, form: &str, element: &str) -> Result<String> {
    let reply = query_text(endpoint, service, form).await?;
    let rest = reply.split_once(&format!("<{element}>")).map_or("", |(_, rest)| rest);
    Ok(rest.split('<').next().unwrap_or_default().to_owned())
}

/// moto can neither complete a hook nor schedule an event, so only these two calls are checked against it.
#[tokio::test]
async fn davit_reads_a_tag_and_a_hooks_time_out_from_moto() -> Result<()> {
    let world = World::new("moto-fleet", 0).await?;
    let moto = start_moto().await?;
    let (sqs, endpoint) = (&moto.sqs, &moto.sqs.endpoint);
    let mut machines = Machine::pool(world.name, 2);
    for (machine, tag) in machines.iter_mut().zip(["ours", "theirs"]) {
        let tags = format!(
            "TagSpecification.1.ResourceType=instance&TagSpecification.1.Tag.1.Key={tag}&TagSpecification.1.Tag.1.Value="
        );
        let form =
            format!("Action=RunInstances&Version=2016-11-15&ImageId=ami-1&MinCount=1&MaxCount=1&{tags}");
        machine.instance_id = query(endpoint, "ec2", &form, "instanceId").await?;
    }
    let group = format!("Version=2011-01-01&AutoScalingGroupName={GROUP}");
    for form in [
        "Action=CreateLaunchConfiguration&Version=2011-01-01&LaunchConfigurationName=c&ImageId=ami-1&InstanceType=m5.large".into(),
        format!("Action=CreateAutoScalingGroup&{group}&LaunchConfigurationName=c&MinSize=0&MaxSize=1&AvailabilityZones.member.1=eu-west-1a"),
        format!("Action=PutLifecycleHook&{group}&LifecycleHookName={HOOK}&HeartbeatTimeout=777&LifecycleTransition=autoscaling%3AEC2_INSTANCE_TERMINATING"),
    ] {
        query(endpoint, "autoscaling", &form, "RequestId").await?;
    }
    world.kubelets.boot(&machines).await?;
    world.run_guarded(Workload::new(world.name, "db").on(&machines[0].name)).await?;
    let launch = world.launch_through(&world.proxy).queue(endpoint, &sqs.queue_url);
    let flags = ["--check-tag-before-draining", "--managed-tag=ours", "--hook-timeout-overrides-pdbs"];
    let davit = Running::start(&flags.into_iter().fold(launch, |launch, flag| launch.arg(flag))).await?;
    for machine in &machines {
        let body =
            notice::lifecycle_hook(&machine.instance_id, in_seconds(0), notice::Transition::Terminate, "");
        sqs.call("SendMessage", json!({"MessageBody": body})).await?;
    }

    let spec = eventually("one record with a deadline, and one notice dropped", || async {
        let mut records = world.api.list(RECORDS).await?;
        records.retain(|record| machines.iter().any(|machine| record["spec"]["nodeName"] == machine.name));
        ensure!(records.len() == 1 && records[0]["spec"]["deadline"].is_string(), "{records:?}");
        ensure!(davit.metric("davit_unmatched_notices_total", "").await? == 1.0, "the other is not dropped");
        Ok(records[0]["spec"].clone())
    })
    .await?;
    assert_eq!(spec["nodeName"], machines[0].name);
    assert_eq!(time(&spec["deadline"]).duration_since(time(&spec["notice"]["time"])).as_secs(), 777);
    Ok(())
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
        Value::Array(items) => {
            for item in items {
                blur(item);
            }
        }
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

/// moto shows no drift, so the nodes are outdated on request.
#[tokio::test]
async fn davit_rolls_a_group_held_by_moto() -> Result<()> {
    let world = World::rolling("moto-group", 0).await?;
    let moto = start_moto().await?;
    let endpoint = &moto.sqs.endpoint;
    let template = "LaunchTemplateName=nodes&LaunchTemplateData.ImageId=ami-12c6146b&LaunchTemplateData.InstanceType=m5.large";
    let id = query(endpoint, "ec2", &format!("Action=CreateLaunchTemplate&{template}"), "launchTemplateId")
        .await?;
    let group = format!(
        "Action=CreateAutoScalingGroup&Version=2011-01-01&AutoScalingGroupName={GROUP}&MinSize=1&MaxSize=3&DesiredCapacity=1\
         &LaunchTemplate.LaunchTemplateId={id}&LaunchTemplate.Version=%24Latest&AvailabilityZones.member.1=eu-west-1a"
    );
    query(endpoint, "autoscaling", &group, "").await?;
    let describe = |element| {
        query(endpoint, "autoscaling", "Action=DescribeAutoScalingGroups&Version=2011-01-01", element)
    };
    let old = Machine { instance_id: describe("InstanceId").await?, ..Machine::new(world.name, 0) };
    world.kubelets.boot(std::slice::from_ref(&old)).await?;
    world.cloud.relay_to(endpoint);
    let _davit = world.start(&["--rollouts"]).await?;
    let spec = json!({"groups": [GROUP], "maxSurge": 1, "after": in_seconds(1)});
    world.api.create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": "moto"}, "spec": spec})).await?;
    let path = format!("{}/moto", davit_lab::ROLLOUTS);
    world.await_object(&path, "to surge", |it| it["status"]["groups"][0]["surge"] == 1).await?;
    assert_eq!([describe("DesiredCapacity").await?, describe("ProcessName").await?], ["2", "AZRebalance"]);

    let instances = "Action=DescribeAutoScalingInstances&Version=2011-01-01";
    let listed = query_text(endpoint, "autoscaling", instances).await?;
    let mut ids = listed.split("<InstanceId>").skip(1).filter_map(|rest| rest.split('<').next());
    let instance_id = ids.find(|id| *id != old.instance_id).unwrap().to_owned();
    world
        .kubelets
        .boot(&[Machine { instance_id: instance_id.clone(), ..Machine::new(world.name, 1) }])
        .await?;
    world.await_object(&path, "to end", |it| it["status"]["phase"] == "UpToDate").await?;
    let ending =
        [describe("DesiredCapacity").await?, describe("InstanceId").await?, describe("ProcessName").await?];
    assert_eq!(ending, ["1", &instance_id, ""]);
    Ok(())
}
