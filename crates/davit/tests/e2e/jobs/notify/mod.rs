//! The webhook: what it is told, and that its troubles stay its own.

use anyhow::{Result, ensure};
use davit_lab::{Receiver, TunnelProxy, eventually, grant, rule};
use serde_json::{Value, json};

use crate::world::{Running, World, linger};

const SECRET: &str = "T000/s3cret";

async fn await_delivered(receiver: &Receiver, count: usize) -> Result<Vec<Value>> {
    eventually(&format!("{count} notifications"), || async {
        let posts = receiver.posts();
        let delivered: Vec<_> = posts.iter().filter(|post| post.status == Some(200)).collect();
        ensure!(delivered.len() >= count, "{posts:?}");
        delivered.iter().map(|post| Ok(serde_json::from_str(&post.body)?)).collect()
    })
    .await
}

#[tokio::test]
async fn a_failing_receiver_holds_up_no_drain_and_is_told_all_by_the_next_leader() -> Result<()> {
    let (world, receiver) = (World::new("notify", 2).await?, Receiver::start()?);
    world.run(world.app("web", 0)).await?;
    world.run_guarded(world.app("held", 1)).await?;
    let url = format!("--webhook-url={}/{SECRET}", receiver.url());
    let flags =
        [&url, "--webhook-on=both", "--webhook-format=json", "--leader-elect=false", "--log-level=debug"];

    let by_hand = world.drain_by_hand(0).await?;
    let dry = world.start(&[&flags[..], &["--dry-run"]].concat()).await?;
    dry.await_log("would evict").await?;
    drop(dry);
    assert!(receiver.posts().is_empty());

    receiver.answer(None);
    let first = world.start(&flags).await?;
    world.await_phase(0, "Drained").await?;
    receiver.answer(Some(503));
    eventually("a retry after the time-out", || async {
        ensure!(first.metric("davit_notifications_total", "retried").await? >= 2.0);
        Ok(())
    })
    .await?;
    let shown = format!("{}{:?}", first.process.log(), first.metrics().await?);
    assert!(
        shown.contains("503") && !shown.contains("s3cret") && !shown.contains(&receiver.url()),
        "{shown}"
    );
    drop(first);

    receiver.answer(Some(200));
    let second = world.start(&flags).await?;
    let told = await_delivered(&receiver, 2).await?;
    assert_eq!([&told[0]["stage"], &told[1]["stage"], &told[1]["outcome"]], ["start", "end", "Drained"]);
    assert_eq!(receiver.posts()[0].headers["idempotency-key"], told[0]["id"].as_str().unwrap());
    assert_eq!(told[1]["pods"], json!(["notify/web"]));
    assert_eq!([&told[1]["cause"], &told[1]["nodeLabels"]["pool"]], ["Manual", "notify"]);

    world.reclaim(0);
    world.await_empty_queue().await?;
    let held = world.drain_by_hand(1).await?;
    world.await_blocked(1, 1).await?;
    world.api.delete(&held).await?;
    let cancelled = &await_delivered(&receiver, 4).await?[3];
    assert_eq!([&cancelled["outcome"], &cancelled["podsLeft"][0]], ["Cancelled", "notify/held"]);
    world
        .await_object(&by_hand, "to be told", |record| record["status"]["notification"]["settled"] == "End")
        .await?;
    drop(second);

    let writes = || world.proxy.calls(|call| call.is_write() && call.path.contains("nodedisruptions")).len();
    let _third = world.start(&flags).await?;
    linger().await;
    let at_rest = writes();
    linger().await;
    assert_eq!(writes(), at_rest);
    assert_eq!(await_delivered(&receiver, 4).await?.len(), 4);
    Ok(())
}

/// The API server is the HTTPS receiver at hand: the template makes a ConfigMap of the notification.
#[tokio::test]
async fn a_template_reaches_an_https_receiver_through_a_proxy_and_a_bad_one_stops_start_up() -> Result<()> {
    let (world, proxy) = (World::new("tunnel", 1).await?, TunnelProxy::start().await?);
    let rules = json!([rule("", "configmaps", "create"), rule("", "nodes", "list")]);
    let token = grant(&world.cluster, world.name, "receiver", rules).await?;
    let path = format!("/api/v1/namespaces/{}/configmaps", world.name);
    let headers = json!({"Content-Type": "application/json", "Authorization": format!("Bearer {token}")});
    let mut launch = world
        .launch()
        .arg(format!("--webhook-proxy=http://me:pass@{}", proxy.address))
        .arg(format!("--webhook-headers={headers}"));
    launch.environment.extend([
        ("DAVIT_WEBHOOK_URL".into(), format!("{}{path}\n", world.cluster.url())),
        ("SSL_CERT_FILE".into(), world.cluster.certificate().display().to_string()),
    ]);

    let broken = Running::spawn(&launch.clone().arg("--webhook-template=one\n{{ .Kind | shout }}"))?;
    assert!(!broken.await_exit().await?.success());
    assert!(broken.process.log().contains("--webhook-template: template: message:2:12"));

    world.run(world.app("web", 0)).await?;
    let template =
        r#"{"metadata": {"name": "told"}, "data": {"text": "{{.Kind | lower}} {{.InstanceID}} {{.Pods}}"}}"#;
    let _davit = Running::start(&launch.arg(format!("--webhook-template={template}"))).await?;
    world.reclaim(0);
    let told = world.await_object(&format!("{path}/told"), "to be posted", |_| true).await?;
    assert_eq!(told["data"]["text"], format!("spot_itn {} [web]", world.nodes[0].instance_id));
    assert!(proxy.heads()[0].contains("Proxy-Authorization: Basic bWU6cGFzcw=="), "{:?}", proxy.heads());
    Ok(())
}

#[tokio::test]
async fn a_receiver_that_asks_for_fewer_posts_gets_every_message_one_at_a_time() -> Result<()> {
    let (world, receiver) = (World::new("paced", 6).await?, Receiver::start()?);
    receiver.answer(Some(429));
    let _davit = world.start(&[&format!("--webhook-url={}", receiver.url()), "--webhook-on=start"]).await?;
    world.reclaim(0);
    eventually("a refused post", || async { receiver.posts().pop().ok_or(anyhow::anyhow!("none")) }).await?;
    for node in 1..6 {
        world.reclaim(node);
    }
    world.await_phase(5, "Drained").await?;
    receiver.answer(Some(200));
    await_delivered(&receiver, 6).await?;
    let posts = receiver.posts();
    let span = posts[posts.len() - 1].at - posts[posts.len() - 6].at;
    assert!(span.as_secs() >= 3, "six posts in {span:?}");
    Ok(())
}
