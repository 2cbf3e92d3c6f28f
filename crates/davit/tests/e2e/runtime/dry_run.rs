//! `davit run --dry-run`, judged by the API server's audit log and the queue's own count of calls.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use davit_lab::{
    Chart, Cloud, Cluster, ClusterOptions, Fault, KubeletOptions, Kubelets, Launch, Machine, Proxy, Workload,
    eventually, install_account, install_crds, install_rbac, notice, object::is_serving, sqs::Quirks,
};
use jiff::Timestamp;
use serde_json::json;

use crate::world::{MACHINE, Running, World, binary, linger};

#[tokio::test]
async fn a_dry_run_tells_and_counts_what_it_would_do_and_writes_nothing() -> Result<()> {
    let _share = MACHINE.read().await;
    let cluster = Cluster::start(ClusterOptions { controllers: false, audit: true }).await?;
    install_crds(&cluster, binary()).await?;
    let (api, nodes) = (cluster.api()?, Machine::pool("trial", 2));
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&nodes).await?;
    for (name, node) in [("web", &nodes[0]), ("api", &nodes[1])] {
        api.create(&Workload::new("default", name).on(&node.name).reading_annotations().pod()).await?;
    }
    let all_serve = || async {
        let pods = api.list("/api/v1/pods").await?;
        ensure!(pods.len() == 2 && pods.iter().all(is_serving), "{}", json!(pods));
        Ok(())
    };
    eventually("the pods to run", all_serve).await?;
    let spec = json!({"nodeName": nodes[1].name, "cause": "Manual"});
    api.create(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "metadata": {"name": "by-hand"}, "spec": spec})).await?;

    // One account could write, and the other shows that the chart's read-only role is enough.
    let accounts = [
        ("able", install_rbac(&cluster, "able").await?),
        ("reader", install_account(&cluster, &Chart::new("reader").set("dryRun", true)).await?),
    ];
    let began = Timestamp::now();
    for (namespace, token) in accounts {
        let cloud = Cloud::start(0, Quirks::default())?;
        let proxy = Proxy::start(&cluster)?;
        let launch = Launch::new(binary(), cluster.kubeconfig_text(&proxy.url(), &token, namespace));
        // The last list to arrive must still complete the forecast.
        proxy.inject(|call| call.path.ends_with("/poddisruptionbudgets").then_some(Fault::Hold));
        let queue = [
            format!("--aws-endpoint={}", cloud.endpoint()),
            format!("--dry-run-queue-url={}", cloud.queue_url()),
        ];
        let davit = Running::spawn(&launch.args(queue).arg("--dry-run"))?;
        eventually("the fence to be foretold", || async {
            ensure!(davit.process.log().contains("would fence"));
            Ok(())
        })
        .await?;
        linger().await;
        proxy.heal();
        cloud.send([notice::spot(&nodes[0].instance_id, Timestamp::now()), "not JSON".to_owned()]);
        let expected = [
            ("create_record", 1.0),
            ("fence", 2.0),
            ("annotate_pod", 2.0),
            ("evict", 2.0),
            ("delete_message", 1.0),
        ];
        for (action, count) in expected {
            eventually(&format!("{action} to be counted"), || async {
                let label = format!("action=\"{action}\",outcome=\"dry_run\"");
                ensure!(
                    davit.metric("davit_actions_total", &label).await? >= count,
                    "{:?}",
                    davit.metrics().await?
                );
                Ok(())
            })
            .await?;
        }
        linger().await;
        assert_eq!(davit.metric("davit_actions_total", "action=\"evict\"").await?, 2.0);
        davit.await_ready().await?;
        davit.process.signal("TERM")?;
        assert!(davit.await_exit().await?.success());

        let log = davit.process.log();
        for words in [["default/web", "trial-0", "SpotInterruption"], ["default/api", "trial-1", "Manual"]] {
            assert!(
                log.lines()
                    .any(|line| line.contains("would evict") && words.iter().all(|word| line.contains(word))),
                "{words:?}"
            );
        }
        assert_eq!(cloud.calls().into_keys().collect::<Vec<_>>(), ["ReceiveMessage"]);
        assert_eq!(cloud.queue().ids().len(), 2);
    }

    let audit = cluster.audit()?;
    let calls: Vec<_> = audit.iter().filter(|call| call.received_at > began).collect();
    assert_eq!(calls.iter().map(|call| &call.user).collect::<BTreeSet<_>>().len(), 2);
    for call in calls {
        assert!(["get", "list", "watch"].contains(&call.verb.as_str()) && call.code != 403, "{call:?}");
    }
    all_serve().await
}

#[tokio::test]
async fn a_dry_run_hides_no_notice_from_the_tool_that_drains_and_spares_a_dead_letter_queue() -> Result<()> {
    let world = World::new("shared-queue", 1).await?;
    let receives = || world.cloud.calls().get("ReceiveMessage").copied().unwrap_or(0);
    world.cloud.queue().redrive_policy = Some(r#"{"maxReceiveCount": 2}"#.into());
    world.reclaim(0);
    let davit = Running::spawn(&world.launch().arg("--dry-run"))?;
    davit.await_log("dead-letter queue").await?;
    assert_eq!(receives(), 0);

    world.cloud.queue().redrive_policy = None;
    davit.await_log("would fence").await?;
    let visible_at = world.cloud.queue().next_visible_at();
    assert!(visible_at.is_some_and(|time| time <= Timestamp::now()), "{visible_at:?}");

    let same = format!("--dry-run-queue-url={}/", world.cloud.queue_url());
    let refused = world.launch().args(["--dry-run", &same]).spawn()?;
    assert!(!refused.await_exit().await?.success());
    Ok(())
}
