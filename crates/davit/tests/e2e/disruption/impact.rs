//! What davit says a disruption did to an app, against a watch of its own.

use anyhow::{Result, ensure};
use davit_lab::{Availability, Workload, eventually, object::items};
use serde_json::{Value, json};

use crate::{
    commands::await_answer,
    world::{World, linger},
};

#[tokio::test]
async fn the_downtime_is_within_two_seconds_though_the_node_goes_and_the_app_recovers_while_davit_is_down()
-> Result<()> {
    let world = World::apart("impact", 2).await?;
    let suits = json!({"metadata": {"labels": {"suits": "web"}}});
    world.api.merge(&world.nodes[0].node_path(), &suits).await?;
    let web = Workload::new(world.name, "web").with("nodeSelector", json!({"suits": "web"}));
    world.api.create(&web.deployment(1)).await?;
    let path = format!("/apis/apps/v1/namespaces/{}/deployments/web", world.name);
    let is_up = |it: &Value| it["status"]["readyReplicas"] == 1;
    world.await_object(&path, "to run", is_up).await?;
    let watch = Availability::start(&world.api, &format!("/api/v1/namespaces/{}/pods", world.name)).await;

    let first = world.start(&[]).await?;
    world.reclaim(0);
    world.await_phase(0, "Drained").await?;
    world.api.delete(&world.nodes[0].node_path()).await?;
    world.await_phase(0, "Finished").await?;
    linger().await;
    assert_eq!(first.metric("davit_workloads_down", "SpotInterruption").await?, 1.0);
    drop(first);

    world.api.merge(&world.nodes[1].node_path(), &suits).await?;
    world.await_object(&path, "to run again", is_up).await?;
    // A davit that went by its own start would be wrong by at least this long.
    linger().await;
    let _second = world.start(&[]).await?;
    eventually("the record to have the recovery", || async {
        let record = world.records(0).await?.remove(0);
        ensure!(record["status"]["workloads"][0]["down"][0]["end"].is_string(), "{record}");
        Ok(())
    })
    .await?;

    let report = await_answer(&world, "report -o json", 0, &["impact/web"]).await?.json();
    let [web] = items(&report["workloads"]) else { panic!("one app was hurt: {report}") };
    assert_eq!([&web["kind"], &web["name"]], ["Deployment", "impact/web"]);
    let seen = watch.downtime().as_secs_f64();
    eprintln!("The watch saw {seen} s, and davit says {web}");
    assert!(seen > 3.0);
    for field in ["downSeconds", "degradedSeconds"] {
        assert!((web[field].as_f64().unwrap() - seen).abs() <= 2.0, "{field}");
    }
    Ok(())
}
