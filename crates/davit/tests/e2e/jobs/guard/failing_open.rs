//! The guard is never the outage.

use davit_lab::status_code;

use super::*;
use crate::commands::ask;

#[tokio::test]
async fn evictions_pass_a_guard_that_is_fed_rubbish_frozen_or_killed_and_release_removes_it() -> Result<()> {
    let (world, guard) = World::guarded_apart("open", 2).await?;
    world.govern(json!({"paused": true})).await?;
    for (pod, node) in [("frozen", 0), ("killed", 0), ("own", 0), ("reclaimed", 1)] {
        world.run(world.app(pod, node)).await?;
    }
    let launch = world.launch().args(["--leader-elect=false", "--webhook-timeout-seconds=3"]);
    let running = Running(guard.start(&world.api, launch).await?);

    let webhook = guard.client(&world.api).await?;
    let mut padded = guard::review(world.name, "frozen");
    padded["request"]["object"]["metadata"]["annotations"] = json!({"pad": "x".repeat(300 << 10)});
    let refusal = webhook.post("/evictions", &json!({"request": 3})).await.unwrap_err();
    assert_eq!(status_code(&refusal), Some(400));
    // The server may close the connection before all of the body is sent.
    assert!(
        webhook
            .post("/evictions", &padded)
            .await
            .is_err_and(|it| status_code(&it).is_none_or(|it| it == 413))
    );
    await_hold(&world, "frozen", "paused").await?;

    // davit's own evictions do not reach the webhook at all.
    let reviews = running.metric("davit_eviction_reviews_total", "").await?;
    world.reclaim(1);
    world.await_phase(1, "Drained").await?;
    assert_eq!(running.metric("davit_eviction_reviews_total", "").await?, reviews);
    let mut own = guard::review(world.name, "own");
    own["request"]["options"] = json!({"fieldManager": "davit"});
    assert_eq!(webhook.post("/evictions", &own).await?["response"]["allowed"], true);

    running.process.signal("STOP")?;
    assert_eq!(evict(&world, "frozen").await?, None);
    drop(running);
    assert_eq!(evict(&world, "killed").await?, None);
    assert!(!world.is_spared("frozen").await && !world.is_spared("killed").await);

    assert!(ask(&world, "release").await?.out.contains("Done: remove the webhook guard.davit.dev"));
    assert!(world.api.get(&guard.registration()).await?["webhooks"].is_null());
    world.await_phase(0, "Cancelled").await.map(drop)
}

#[tokio::test]
async fn outside_a_cluster_both_webhooks_share_one_server_and_release_deletes_their_configurations()
-> Result<()> {
    let (world, guard) = World::guarded_apart("shared", 1).await?;
    world.api.delete(&guard.registration()).await?;
    world.govern(json!({"paused": true})).await?;
    world.run(world.app("held", 0)).await?;
    let token =
        davit_lab::grant(&world.cluster, world.name, "admin", json!([davit_lab::rule("*", "*", "*")]))
            .await?;
    let kubeconfig = world.cluster.kubeconfig_text(&world.cluster.url(), &token, world.name);
    let launch = davit_lab::Launch::new(crate::world::binary(), kubeconfig)
        .args(["--admission", "--leader-elect=false"]);
    let running = Running(guard.start(&world.api, launch).await?);
    await_hold(&world, "held", "paused").await?;
    let paths = [guard.registration(), guard.registration().replace("validating", "mutating")];
    let [guarding, sizing] = [world.api.get(&paths[0]).await?, world.api.get(&paths[1]).await?];
    let client = |it: &Value| it["webhooks"][0]["clientConfig"].clone();
    assert_eq!(client(&guarding)["caBundle"], client(&sizing)["caBundle"]);
    assert_eq!(
        client(&guarding)["url"],
        format!("{}evictions", client(&sizing)["url"].as_str().unwrap_or_default())
    );

    drop(running);
    ask(&world, "release").await?;
    for path in paths {
        assert_eq!(status_code(&world.api.get(&path).await.unwrap_err()), Some(404));
    }
    Ok(())
}
