//! `davit status`: the drains under way, and whether a leader is alive.

use std::time::Duration;

use anyhow::{Result, ensure};
use davit_lab::{Process, Scratch, eventually};
use serde_json::json;

use super::{NEEDS_ATTENTION, ask, await_answer, command, hold, own_cluster};

#[tokio::test]
async fn status_follows_a_drain_and_the_death_of_its_leader() -> Result<()> {
    let (world, scratch) = (own_cluster("watched", 1).await?, Scratch::new()?);
    await_answer(&world, "status", NEEDS_ATTENTION, &["no Lease found", "--leader-elect=false"]).await?;
    let watch =
        Process::spawn(&mut command(&world.cluster.kubeconfig(), "status -w"), scratch.path().join("out"))?;
    let await_line = async |phrase: &str| {
        eventually(&format!("the watch to show {phrase:?}"), || async {
            ensure!(watch.log().contains(phrase), "{}", watch.log());
            Ok(())
        })
        .await
    };
    let davit = world.start(&[]).await?;
    await_answer(&world, "status", 0, &["Controller: alive", "No disruption is live."]).await?;

    hold(&world, "db", 0).await?;
    world.reclaim_in(0, 3600);
    await_line("watched/db: PDB watched/db").await?;
    let answer =
        await_answer(&world, "status -o wide", NEEDS_ATTENTION, &[".......... 0/1", "DEADLINE"]).await?;
    assert!(answer.out.is_ascii() && !answer.out.contains('\x1b'), "a pipe gets plain text");
    let data = ask(&world, "status -o json").await?.json();
    assert_eq!(data["disruptions"][0]["podsBlocked"], 1);
    let yaml: serde_json::Value = serde_saphyr::from_str(&ask(&world, "status -o YAML").await?.out)?;
    assert_eq!(yaml["disruptions"], data["disruptions"]);

    let page = scratch.path().join("report.html");
    assert_eq!(ask(&world, &format!("report --html {}", page.display())).await?.code, 0);
    let page = std::fs::read_to_string(page)?;
    assert!(page.contains("<td>watched-0<") && page.contains("Blocked by pod watched/db"), "{page}");
    let report = ask(&world, "report --since 1H -o json").await?.json();
    assert_eq!((&report["disruptions"][0]["node"], &report["workloads"]), (&json!("watched-0"), &json!([])));
    let reversed = ask(&world, "report --since 1h --until 2h").await?;
    assert!(reversed.code == 1 && reversed.err.contains("must come before --until"), "{reversed:?}");

    davit.process.signal("KILL")?;
    await_line("has stopped renewing the Lease watched/davit").await?;
    let phrases = ["is not draining: davit has no leader"];
    await_answer(&world, "explain watched-0", NEEDS_ATTENTION, &phrases).await.map(drop)
}

#[tokio::test]
async fn a_leader_whose_clock_is_years_off_is_seen_to_be_alive() -> Result<()> {
    let world = own_cluster("skewed", 0).await?;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "davit", "namespace": "default", "labels": {"app.kubernetes.io/name": "davit"}},
        "spec": {"holderIdentity": "slow-clock", "leaseDurationSeconds": 60},
    });
    world.api.create(&lease).await?;
    let renew = async {
        for tick in 0.. {
            let patch = json!({"spec": {"renewTime": format!("2001-01-01T00:00:00.{tick:06}Z")}});
            world.api.merge("/apis/coordination.k8s.io/v1/namespaces/default/leases/davit", &patch).await?;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        anyhow::Ok(())
    };
    let look = async {
        await_answer(&world, "status", 0, &["Controller: alive. slow-clock"]).await?;
        assert_eq!(ask(&world, "release").await?.code, NEEDS_ATTENTION);
        Ok(())
    };
    tokio::select! {
        result = renew => result,
        result = look => result,
    }
}
