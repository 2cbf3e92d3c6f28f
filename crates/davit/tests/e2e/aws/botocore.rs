//! Every call that davit makes to AWS, and the stand-in's answer to it, judged by botocore's models.

use std::{collections::BTreeSet, process::Command, sync::Arc};

use anyhow::{Result, ensure};
use davit_cloud::{Aws, AwsOptions, Fleet, Queue, Sqs, public_endpoint};
use davit_core::{disruption::Hook, jobs::rollout::GroupCall, kernel::InstanceId};
use davit_lab::{
    AWS_ENVIRONMENT, Cloud, Machine, Scratch,
    fleet::{GROUP, HOOK, MANAGED_TAG, ScheduledEvent},
    group::Group,
    sqs::Quirks,
    tools,
};
use jiff::Timestamp;
use serde_json::{Value, json};

const TEST: &str = "aws::botocore::every_call_and_every_endpoint_is_as_botocore_has_it";
/// Where the process that makes the calls writes them down.
const EXCHANGES: &str = "DAVIT_TEST_EXCHANGES";

async fn make_every_call() -> Result<Vec<Value>> {
    let (cloud, machines, now) =
        (Cloud::start(0, Quirks::default())?, Machine::pool("a", 3), Timestamp::now());
    let mut ids: Vec<InstanceId> =
        machines.iter().map(|machine| machine.instance_id.as_str().into()).collect();
    let mut group = Group::of(&machines);
    group.desired = 4;
    group.image = Some("ami-2");
    group.launch_error = Some("No capacity.");
    group.is_autoscaled = true;
    group.is_refreshing = true;
    group.retained = vec!["i-9".into()];
    cloud.launch(&machines);
    cloud.fleet().group = Some(group);
    cloud.fleet().other_hooks.push("backup");
    cloud.fleet().events.push(ScheduledEvent {
        instance_id: ids[0].to_string(),
        not_before: now,
        is_cancelled: false,
    });
    cloud.send(["{}".to_owned()]);
    cloud.take_exchanges();

    let options =
        AwsOptions { region: None, endpoint: Some(cloud.endpoint()), queue_url: Some(cloud.queue_url()) };
    let aws = Arc::new(Aws::connect(options).await?);
    let token = Some(cloud.fleet().hold(&ids[0], now));
    let hook = Hook { group: GROUP.into(), name: HOOK.into(), token };
    assert!(aws.describe_hook(&hook).await?.unwrap().has_siblings);
    aws.heartbeat(&ids[0], &Hook { token: None, ..hook.clone() }).await?;
    aws.complete(&ids[0], &hook).await?;
    assert_eq!(aws.tagged(MANAGED_TAG).await?, ids);
    assert_eq!(aws.scheduled_events(now).await?.len(), 1);
    ids.push("i-0123456789abcdef0".into());
    assert_eq!(aws.power(&ids).await?.len(), 3, "one unknown id hides no other");

    let look = GroupCall::Describe { dedup_key: String::new(), is_thorough: true };
    let group = aws.call_group(GROUP, &look).await?.unwrap().expect("it is on the second page");
    assert!(
        group.instances.iter().all(|instance| instance.has_drifted),
        "the alias stands for a newer image"
    );
    assert_eq!(
        (group.instances.len(), group.zones.len(), group.retained.len(), group.is_autoscaled),
        (3, 3, 1, true)
    );
    for call in [
        GroupCall::Resize(5),
        GroupCall::SetRebalancing { is_suspended: true },
        GroupCall::SetRebalancing { is_suspended: false },
        GroupCall::Terminate { instance: ids[0].clone(), decrements: true },
    ] {
        aws.call_group(GROUP, &call).await?.unwrap();
    }
    cloud.fleet().is_throttled = true;
    assert!(
        aws.power(&ids).await.unwrap_err().is_throttled
            && aws.complete(&ids[0], &hook).await.unwrap_err().is_throttled
    );
    cloud.fleet().is_throttled = false;
    cloud.fleet().errors.insert("DescribeInstances", "InvalidNextToken");
    assert!(!aws.power(&ids).await.unwrap_err().needs_fixing, "it is not about credentials");

    let queue = Sqs::new(aws, cloud.queue_url());
    let receipts = queue.receive().await?.into_iter().map(|delivery| delivery.receipt).collect();
    assert_eq!(queue.delete(receipts).await?.len(), 1);
    Ok(cloud.take_exchanges())
}

fn judge(exchanges: &Value) -> Result<Value> {
    let scratch = Scratch::new()?;
    let path = scratch.path().join("exchanges.json");
    std::fs::write(&path, exchanges.to_string())?;
    let mut python = tools::BOTOCORE.command()?;
    let output = python
        .env_clear()
        .envs(AWS_ENVIRONMENT)
        .args(["-I", "-c", include_str!("botocore_check.py")])
        .arg(path)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

#[tokio::test]
async fn every_call_and_every_endpoint_is_as_botocore_has_it() -> Result<()> {
    if let Some(path) = std::env::var_os(EXCHANGES) {
        return Ok(std::fs::write(path, json!(make_every_call().await?).to_string())?);
    }
    // The SDK takes its credentials from the environment, so the calls need a process that has only the lab's.
    let scratch = Scratch::new()?;
    let path = scratch.path().join("exchanges.json");
    let mut caller = Command::new(std::env::current_exe()?);
    let output =
        caller.args(["--exact", TEST]).env_clear().envs(AWS_ENVIRONMENT).env(EXCHANGES, &path).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let exchanges: Value = serde_json::from_slice(&std::fs::read(path)?)?;

    let called: BTreeSet<_> =
        exchanges.as_array().unwrap().iter().filter_map(|it| it["form"]["Action"].as_str()).collect();
    let template = include_str!("../../../../../deploy/aws/davit.yaml");
    let words = template.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != ':');
    let actions = words.filter_map(|word| word.strip_prefix("autoscaling:").or(word.strip_prefix("ec2:")));
    let granted: BTreeSet<_> = actions
        .filter(|it| it.starts_with(char::is_uppercase) && !it.starts_with("EC2") && *it != "ResourceTag")
        .collect();
    assert_eq!(called, granted, "the template's role grants what davit calls, and no more");

    let verdict = judge(&exchanges)?;
    assert_eq!(verdict["faults"], json!([]));
    let endpoints: Vec<(String, String, bool, bool, String)> =
        serde_json::from_value(verdict["endpoints"].clone())?;
    assert!(endpoints.len() > 200);
    for (service, region, fips, dual_stack, url) in endpoints {
        assert_eq!(public_endpoint(&service, &region, fips, dual_stack), url);
    }

    let misspelt = json!({"Action": "SetDesiredCapacity", "Version": "2011-01-01", "GroupName": GROUP, "DesiredCapacity": "1"});
    assert_eq!(judge(&json!([{"form": misspelt, "answer": null}]))?["faults"].as_array().unwrap().len(), 2);
    Ok(())
}
