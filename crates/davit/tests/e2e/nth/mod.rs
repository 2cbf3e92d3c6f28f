//! `davit nth`, with the variables and permissions that the chart makes of an NTH values file.

use std::{collections::BTreeMap, process::Output};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Chart, Launch, RECORDS, Receiver, eventually, install_account, install_agent, install_crds,
    metadata::{self, Flavor, Metadata},
    notice::{self, Transition},
    object::{is_cordoned, items, taint},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::world::{Running, World, binary, in_seconds, linger};

const NTH: &str = "aws-node-termination-handler";
const SPOT_TAINT: &str = "aws-node-termination-handler/spot-itn";
const HOOK_TAINT: &str = "aws-node-termination-handler/asg-lifecycle-termination";
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

async fn pod_spec(chart: &Chart, kind: &str) -> Result<Value> {
    let workload = chart.objects().await?.into_iter().find(|object| object["kind"] == kind);
    Ok(workload.context("no such workload")?["spec"]["template"]["spec"].take())
}

fn words(list: &Value) -> Vec<String> {
    items(list).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn variables(container: &Value) -> BTreeMap<String, String> {
    let pair =
        |entry: &Value| Some((entry["name"].as_str()?.to_owned(), entry["value"].as_str()?.to_owned()));
    items(&container["env"]).iter().filter_map(pair).collect()
}

/// A davit that starts as the chart's pod would, but on free ports.
async fn as_pod(world: &World, chart: &Chart, kind: &str, token: &str) -> Result<Launch> {
    let container = &pod_spec(chart, kind).await?["containers"][0];
    let kubeconfig = world.cluster.kubeconfig_text(&world.proxy.url(), token, chart.namespace());
    let mut launch =
        Launch { command: "nth", arguments: words(&container["args"]), ..Launch::new(binary(), kubeconfig) };
    assert_eq!(launch.arguments.remove(0), "nth");
    launch.environment.extend(variables(container));
    launch.environment.insert("NODE_NAME".into(), world.nodes[0].name.clone());
    // Either mode has its stand-in, so that no mistake can send davit to a real address.
    assert!(
        ["AWS_ENDPOINT", "INSTANCE_METADATA_URL"].iter().any(|name| launch.environment.contains_key(*name))
    );
    launch.environment.entry("INSTANCE_METADATA_URL".into()).or_insert(world.cloud.endpoint());
    Ok(launch)
}

async fn in_queue_mode(world: &World, values: Value) -> Result<Launch> {
    world.cloud.launch(&world.nodes);
    let chart = Chart::new(&format!("{}-ops", world.name))
        .set("nth", values)
        .set("nth.enableSqsTerminationDraining", true)
        .set("nth.queueURL", world.cloud.queue_url())
        .set("nth.awsEndpoint", world.cloud.endpoint())
        .set("managedNodeSelector", format!("pool={}", world.name));
    as_pod(world, &chart, "Deployment", &install_account(&world.cluster, &chart).await?).await
}

async fn await_metric(davit: &Running, name: &str, label: &str, wanted: f64) -> Result<()> {
    eventually(&format!("{name} {label}"), || async {
        let found = davit.metric(name, label).await?;
        ensure!(found == wanted, "{found}");
        Ok(())
    })
    .await
}

async fn await_posts(receiver: &Receiver, count: usize) -> Result<Vec<String>> {
    eventually("the webhook", || async {
        let posts = receiver.posts();
        ensure!(posts.len() == count, "{} so far", posts.len());
        Ok(posts.into_iter().map(|post| post.body).collect())
    })
    .await
}

async fn output(arguments: &[String], variables: &BTreeMap<String, String>) -> Result<Output> {
    Ok(tokio::process::Command::new(binary()).env_clear().envs(variables).args(arguments).output().await?)
}

#[tokio::test]
async fn queue_mode_gives_nths_marks_events_metrics_and_probe_and_overrides_no_pdb() -> Result<()> {
    let (world, receiver) = (World::new("nth-queue", 4).await?, Receiver::start()?);
    world.run(world.app("web", 0).grace(60)).await?;
    world.run_guarded(world.app("db", 1)).await?;
    world.cloud.fleet().untagged.insert(world.nodes[3].instance_id.clone());
    let values = json!({
        "awsRegion": "eu-west-1", "deleteSqsMsgIfNodeNotFound": true, "enableRebalanceDraining": false, "workers": 20,
        "podTerminationGracePeriod": 7, "nodeTerminationGracePeriod": 4, "jsonLogging": true, "taintNode": true,
        "enablePrometheusServer": true, "emitKubernetesEvents": true, "kubernetesEventsExtraAnnotations": "team=ops",
        "excludeFromLoadBalancers": true, "enableOutOfServiceTaint": true, "webhookURL": receiver.url(),
        "probes": {"httpGet": {"path": "/alive"}},
    });
    let davit = Running::start(&in_queue_mode(&world, values).await?).await?;
    let probe = davit.probe("/alive").await?;
    assert_eq!(
        (probe.headers()["content-type"].to_str()?, &**probe.body()),
        ("application/json", r#"{"health":"OK"}"#)
    );

    world.reclaim(0);
    world.reclaim(3);
    world.await_phase(0, "Drained").await?;
    let node = world.node(0).await?;
    let value = taint(&node, SPOT_TAINT).and_then(|taint| taint["value"].as_str()).context("no taint")?;
    assert!(value.starts_with("spot-itn-event-") && value.len() == 63, "{value}");
    assert!(
        is_cordoned(&node)
            && node["metadata"]["labels"][EXCLUSION] == NTH
            && taint(&node, OUT_OF_SERVICE).is_none()
    );
    assert_eq!(world.at_sigterm("web")["metadata"]["deletionGracePeriodSeconds"], 7);
    for reason in ["SpotInterruption", "PreDrain", "CordonAndDrain", "PostDrain"] {
        let event = world.await_event(0, reason).await?;
        let annotations = &event["metadata"]["annotations"];
        assert_eq!(
            [&event["source"]["component"], &annotations["team"], &annotations["instance-id"]],
            [NTH, "ops", &world.nodes[0].instance_id]
        );
    }
    let pod_events =
        world.api.list("/api/v1/namespaces/nth-queue/events?fieldSelector=reason%3DPodEviction").await?;
    assert_eq!(pod_events[0]["metadata"]["annotations"]["node"], "nth-queue-0");
    let body: Value = await_posts(&receiver, 1).await?[0].parse()?;
    assert!(body["text"].as_str().is_some_and(|text| text.contains(&format!("EventID: {value}"))), "{body}");

    // The deadline comes and goes with the pod in place.
    let deadline = world.reclaim_in(1, 6);
    world.cloud.send([notice::rebalance(&world.nodes[2].instance_id, Timestamp::now())]);
    assert_eq!(world.await_event(1, "CordonAndDrainError").await?["type"], "Warning");
    world.await_phase(2, "Drained").await?;
    tokio::time::sleep(Timestamp::now().duration_until(deadline).try_into().unwrap_or_default()).await;
    assert!(world.is_spared("db").await && world.records(3).await?.is_empty());
    await_metric(&davit, "actions_total", r#"node_action="cordon-and-drain",node_status="success""#, 2.0)
        .await?;
    await_metric(&davit, "actions_node_total", r#"node_name="nth-queue-1",node_status="error""#, 1.0).await?;
    await_metric(&davit, "nth_tagged_nodes", r#"otel_scope_name="aws.node.termination.handler""#, 3.0)
        .await?;

    world.kubelets.power_off(&world.nodes[0].name);
    let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    world.api.merge(&format!("{}/status", world.nodes[0].node_path()), &silent).await?;
    let report = |state| {
        world.cloud.send([notice::state_change(&world.nodes[0].instance_id, Timestamp::now(), state)])
    };
    report("stopped");
    world.await_event(0, "StateChange").await?;
    assert!(taint(&world.node(0).await?, OUT_OF_SERVICE).is_none());
    report("terminated");
    world.await_node(0, "to be out of service", |node| taint(node, OUT_OF_SERVICE).is_some()).await?;

    let log = davit.process.log();
    assert!(log.lines().all(|line| line.parse::<Value>().is_ok()) && !log.contains(&receiver.url()));
    assert_eq!(
        ["workers has no effect", "enable-rebalance-draining has no effect"]
            .map(|text| log.matches(text).count()),
        [1, 1]
    );
    Ok(())
}

#[tokio::test]
async fn imds_mode_cordons_on_a_rebalance_drains_on_the_spot_notice_and_tells_of_both() -> Result<()> {
    let (world, receiver) = (World::new("nth-imds", 1).await?, Receiver::start()?);
    let metadata = Metadata::start(Flavor::Aws, &world.nodes[0])?;
    world.run(world.app("web", 0)).await?;
    let values = json!({
        "instanceMetadataURL": metadata.url(), "enableRebalanceMonitoring": true, "enableScheduledEventDraining": true,
        "taintNode": true, "emitKubernetesEvents": true, "webhookURL": receiver.url(),
        "webhookTemplate": "{{ .Kind }} {{ .NodeName }} {{ .InstanceLifeCycle }}",
    });
    let chart = Chart::new(world.name).set("nth", values);
    let token = install_agent(&world.cluster, &chart, &world.nodes[0].name).await?;
    let davit = Running::start(&as_pod(&world, &chart, "DaemonSet", &token).await?).await?;
    assert!(davit.metrics().await.is_err(), "NTH serves no metrics unless it is asked to");

    metadata.show(metadata::REBALANCE, json!({"noticeTime": in_seconds(0)}).to_string());
    assert_eq!(
        world.await_event(0, "Cordon").await?["metadata"]["annotations"]["instance-life-cycle"],
        "spot"
    );
    await_posts(&receiver, 1).await?;
    assert!(is_cordoned(&world.node(0).await?) && world.is_spared("web").await);

    metadata.show(metadata::SPOT, metadata::spot("terminate", in_seconds(120)));
    assert_eq!(
        await_posts(&receiver, 2).await?,
        ["REBALANCE_RECOMMENDATION nth-imds-0 spot", "SPOT_ITN nth-imds-0 spot"]
    );
    assert!(!world.is_spared("web").await && taint(&world.node(0).await?, SPOT_TAINT).is_some());

    // Like NTH, davit does not wait for the date, and the admission policy lets NTH's labels through.
    let event_id = |node: &Value| node["metadata"]["labels"][format!("{NTH}/event-id")].clone();
    let show = |state| {
        json!([metadata::maintenance("instance-event-1", state, in_seconds(20 * 86_400))]).to_string()
    };
    metadata.show(metadata::MAINTENANCE, show("active"));
    world.await_node(0, "to name the event", |node| event_id(node) == "instance-event-1").await?;
    metadata.show(metadata::MAINTENANCE, show("canceled"));
    let node = world.await_node(0, "to forget the event", |node| event_id(node).is_null()).await?;
    assert!(is_cordoned(&node) && taint(&node, &format!("{NTH}/scheduled-maintenance")).is_none());
    Ok(())
}

#[tokio::test]
async fn a_cut_over_finishes_nths_drain_and_the_way_back_lifts_only_davits_marks() -> Result<()> {
    let world = World::alone("nth-over", 2).await?;
    install_crds(&world.cluster, binary()).await?;
    world.run(world.app("leaving", 0).stopping_in(3)).await?;
    world.run(world.app("staying", 0)).await?;
    let launch = in_queue_mode(
        &world,
        json!({"taintNode": true, "excludeFromLoadBalancers": true, "checkTagBeforeDraining": false}),
    )
    .await?;

    // NTH got this far with a scale-in, and its message is back on the queue.
    let (id, now) = (&world.nodes[0].instance_id, Timestamp::now());
    let token = world.cloud.fleet().hold(id, now);
    world.cloud.send([notice::lifecycle_hook(id, now, Transition::Terminate, &token)]);
    let mut taints = items(&world.node(0).await?["spec"]["taints"]).to_vec();
    taints.push(json!({"key": HOOK_TAINT, "value": "asg-lifecycle-term-3031", "effect": "NoSchedule"}));
    let marks =
        json!({"metadata": {"labels": {EXCLUSION: NTH}}, "spec": {"unschedulable": true, "taints": taints}});
    world.api.merge(&world.nodes[0].node_path(), &marks).await?;
    let left_by_nth = world.node(0).await?;

    let trial = Running::start(&launch.clone().arg("-dry-run")).await?;
    trial.await_log("would evict pod nth-over/staying").await?;
    linger().await;
    drop(trial);
    assert!(world.proxy.calls(|call| call.is_write()).is_empty() && !world.cloud.queue().is_empty());

    world.api.delete(&world.pod_path("leaving")).await?;
    let davit = Running::start(&launch).await?;
    world.cloud.send([notice::rebalance(&world.nodes[1].instance_id, Timestamp::now())]);
    world
        .await_record(0, "to release the machine", |record| record["status"]["releasedAt"].is_string())
        .await?;
    assert!(world.cloud.fleet().actions[&token].completed_at.is_some());
    assert!(world.api.get(&world.pod_path("leaving")).await.is_err() && !world.is_spared("staying").await);
    world.await_phase(1, "Drained").await?;
    world.await_empty_queue().await?;
    assert!(world.events(0).await?.is_empty(), "NTH writes no Events unless it is asked to");
    assert_eq!(world.node(1).await?["metadata"]["labels"][EXCLUSION], NTH);
    drop(davit);

    let record =
        format!("{RECORDS}/{}", world.records(0).await?[0]["metadata"]["name"].as_str().unwrap_or_default());
    world.api.merge(&record, &json!({"spec": {"cancelled": true}})).await?;
    let leases = "/apis/coordination.k8s.io/v1/namespaces/nth-over-ops/leases";
    world.api.delete(&format!("{leases}/davit")).await?;
    let kubeconfig = format!("--kubeconfig={}", world.cluster.kubeconfig().display());
    let released = output(&["release".into(), kubeconfig], &BTreeMap::new()).await?;
    assert!(released.status.success(), "{released:?}");
    let (theirs, ours) = (world.node(0).await?, world.node(1).await?);
    for field in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(theirs.pointer(field), left_by_nth.pointer(field));
    }
    assert!(
        !is_cordoned(&ours)
            && !ours["spec"].to_string().contains(NTH)
            && ours["metadata"]["labels"][EXCLUSION].is_null()
    );
    Ok(())
}

#[tokio::test]
async fn the_printed_values_install_davit_with_the_same_settings() -> Result<()> {
    let queue = json!({
        "enableSqsTerminationDraining": true, "queueURL": "http://127.0.0.1:1/1/q", "heartbeatInterval": 45, "cordonOnly": true,
        "podTerminationGracePeriod": 0, "webhookURL": "http://127.0.0.1:1/s3cret", "probes": {"httpGet": {"path": "/alive"}},
        "extraEnv": [{"name": "TAINT_EFFECT", "value": "NoExecute"}],
    });
    let queue_flags = [
        "--heartbeat-interval=45",
        "--cordon-only=true",
        "--pod-termination-grace-period=0",
        "--taint-effect=NoExecute",
        "--karpenter=off",
        "--probes-server-endpoint=/alive",
    ];
    let imds = json!({"instanceMetadataURL": "http://127.0.0.1:1", "enableRebalanceMonitoring": true, "metadataTries": 5});
    let imds_flags = [
        "--drain",
        "--cordon-on-rebalance=true",
        "--metadata-tries=5",
        "--enable-asg-lifecycle-draining=true",
        "--cloud-provider=aws",
        "--metadata-url=http://127.0.0.1:1",
    ];
    for (values, kind, own_flags) in [(queue, "Deployment", queue_flags), (imds, "DaemonSet", imds_flags)] {
        let container = &pod_spec(&Chart::new("ops").set("nth", values), kind).await?["containers"][0];
        let printed = output(&["nth".into(), "--print-native".into()], &variables(container)).await?;
        let text = String::from_utf8(printed.stdout)?;
        assert!(
            text.contains("# What behaves differently") && !text.contains("s3cret"),
            "{text}{:?}",
            printed.stderr
        );

        let values: BTreeMap<String, Value> = serde_saphyr::from_str(&text)?;
        let chart = values.into_iter().fold(Chart::new("ops"), |chart, (key, value)| chart.set(&key, value));
        let mut arguments = words(&pod_spec(&chart, kind).await?["containers"][0]["args"]);
        let shared = [
            "--nth-names=true",
            "--override-pdbs=false",
            "--taint-node=false",
            "--emit-kubernetes-events=false",
            "--maintenance-lead-time=365d",
        ];
        for flag in own_flags.iter().chain(&shared) {
            assert!(arguments.contains(&flag.to_string()), "{flag} in {arguments:?}");
        }
        arguments.push("--kubeconfig=/dev/null/none".into());
        let started = output(&arguments, &[("DAVIT_NODE_NAME".into(), "n".into())].into()).await?;
        assert!(String::from_utf8(started.stderr)?.contains("The kubeconfig cannot be used"));
    }
    Ok(())
}

#[tokio::test]
async fn the_chart_places_the_pods_and_names_the_account_as_nths_would() -> Result<()> {
    let agent = pod_spec(&Chart::new("ops").set("nth", json!({})), "DaemonSet").await?;
    assert_eq!(variables(&agent["containers"][0])["ENABLE_ASG_LIFECYCLE_DRAINING"], "true");
    let values = json!({"nodeSelector": {"lifecycle": "spot"}, "useHostNetwork": false, "enablePrometheusServer": true, "podMonitor": {"create": true}});
    let chart = Chart::new("ops").set("nth", values);
    let agent = pod_spec(&chart, "DaemonSet").await?;
    assert_eq!((&agent["nodeSelector"]["lifecycle"], &agent["hostNetwork"]), (&json!("spot"), &Value::Null));
    assert_eq!(agent["containers"][0]["ports"][0]["containerPort"], 9092);
    assert!(chart.objects().await?.iter().any(|object| object["kind"] == "PodMonitor"));
    let collector = words(&pod_spec(&chart, "Deployment").await?["containers"][0]["args"]);
    assert!(
        ["--leader-elect=false", "--node-selector=davit.dev/none"]
            .iter()
            .all(|flag| collector.contains(&flag.to_string()))
    );

    let role = json!({"eks.amazonaws.com/role-arn": "arn:aws:iam::000000000000:role/nth"});
    let values = json!({"enableSqsTerminationDraining": true, "queueURL": "http://127.0.0.1:1/1/q", "fullnameOverride": NTH, "serviceAccount": {"annotations": role}});
    let objects = Chart::new("ops").set("nth", values).objects().await?;
    let account =
        &objects.iter().find(|object| object["kind"] == "ServiceAccount").context("no account")?["metadata"];
    assert_eq!((&account["name"], &account["annotations"]), (&json!(NTH), &role));
    assert!(objects.iter().all(|object| object["kind"] != "DaemonSet"));
    Ok(())
}

#[tokio::test]
async fn the_values_of_nths_older_chart_give_a_daemon_set_that_the_server_accepts() -> Result<()> {
    let world = World::new("older", 0).await?;
    let values = json!({
        "securityContext": {"runAsUserID": 1000, "runAsGroupID": 1001}, "priorityClassName": "ours", "gracePeriod": "30",
        "enableProbesServer": true, "probesServerPort": 8081, "probes": {"httpGet": {"path": "/healthz", "port": 8080}},
        "linuxUpdateStrategy": "", "nodeSelectorTermsOs": "", "webhookProxy": "tcp://squid:3128", "webhookURL": "http://hook.invalid/",
    });
    let objects = Chart::new("default").set("nth", values).objects().await?;
    let agent = objects.iter().find(|object| object["kind"] == "DaemonSet").context("no agent")?;
    let path = "/apis/apps/v1/namespaces/default/daemonsets?dryRun=All&fieldValidation=Strict";
    let spec = world.api.post(path, agent).await?["spec"]["template"]["spec"].take();
    let (container, mut given) = (&spec["containers"][0], variables(&spec["containers"][0]));
    assert_eq!(
        json!([
            container["securityContext"]["runAsUser"],
            spec["priorityClassName"],
            given["GRACE_PERIOD"],
            given["PROBES_SERVER_PORT"]
        ]),
        json!([1000, "ours", "30", "8081"])
    );
    let print = ["nth".to_owned(), "--print-native".to_owned()];
    assert!(output(&print, &given).await?.status.success());
    given.insert("WEBHOOK_PROXY".into(), "ftp://squid".into());
    let refusal = String::from_utf8(output(&print, &given).await?.stderr)?;
    assert!(refusal.contains("--webhook-proxy"), "a start would refuse it: {refusal}");
    Ok(())
}
