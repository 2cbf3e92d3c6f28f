//! `cargo xtask demo storm`: the cloud reclaims 100 spot nodes at once.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use davit_lab::{
    Cloud, Cluster, Davit, KubeletOptions, Kubelets, Launch, Progress, RECORDS, Storm, eventually,
    install_rbac,
    object::{condition, items},
    sqs::Quirks,
};
use jiff::Timestamp;
use serde_json::Value;

const NOTICE: Duration = Duration::from_secs(120);
const REPORT: &str = "target/report.html";

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!(
        "Filling {} spot nodes with {} Deployments of {} pods, each with a PDB of minAvailable {}; adding {} spare nodes",
        Storm::SPOT_NODES,
        Storm::DEPLOYMENTS,
        Storm::REPLICAS,
        Storm::MIN_AVAILABLE,
        Storm::SPARE_NODES
    );
    let api = cluster.api()?;
    let options = KubeletOptions { stop_time: Duration::from_secs(1), ..KubeletOptions::default() };
    let kubelets = Kubelets::spawn(&api, options);
    let storm = Storm::prepare(&api, &kubelets).await?;

    let cloud = Cloud::start(0, Quirks::default())?;
    println!("Starting davit run --queue-url {}", cloud.queue_url());
    let token = install_rbac(cluster, "davit").await?;
    let kubeconfig = cluster.kubeconfig_text(&cluster.url(), &token, "davit");
    let davit = Launch::new(binary, kubeconfig).cloud(&cloud).start().await?;

    println!("\nThe cloud reclaims every spot node, with {} s of notice", NOTICE.as_secs());
    storm.strike(&cloud);
    let end = show_progress(&storm, &davit).await?;

    println!("\n$ kubectl get nodedisruptions | head -n 6");
    let table = cluster.kubectl(&["get", "nodedisruptions"]).await?;
    for line in table.lines().take(6) {
        println!("{line}");
    }
    let terminations = kubelets.terminations();
    let evicted = terminations.iter().filter(|stop| was_evicted(&stop.pod)).count();
    println!("\nRead back from the API server:");
    println!("  Nodes fenced             {} of {}", end.fenced, Storm::SPOT_NODES);
    println!("  Nodes drained            {} of {}", end.drained, Storm::SPOT_NODES);
    println!("  Pods on spare nodes      {} of {}", end.pods_moved, Storm::PODS);
    println!("  Evicted within a PDB     {evicted}");
    println!("  Deleted past a PDB       {}", terminations.len() - evicted);
    if end != Progress::SURVIVED {
        show_report(binary, cluster).await?;
        bail!("the notice ran out; davit's log ends:\n{}", davit.process.log_tail(20));
    }
    let records = api.list(RECORDS).await?;
    let margins: Option<Vec<i64>> = records.iter().map(seconds_to_spare).collect();
    let least = margins.into_iter().flatten().min().context("a record lacks its times")?;
    println!("  Least time to spare      {least} s");
    await_recovery(binary, cluster).await?;
    show_report(binary, cluster).await
}

/// Waits until davit has written down that the last app is back, which in a storm is some seconds after it is.
async fn await_recovery(binary: &Path, cluster: &Cluster) -> Result<()> {
    eventually("every app to recover", || async {
        let records = cluster.api()?.list(RECORDS).await?;
        let is_accounted =
            |it: &Value| it["status"]["podsTotal"] == 0 || it["status"]["workloadsObservedAt"].is_string();
        ensure!(records.iter().all(is_accounted), "some records have no account yet");
        let data: Value = report(binary, cluster, &["-o", "json"]).await?.parse()?;
        let apps = items(&data["workloads"]);
        ensure!(!apps.is_empty() && apps.iter().all(|app| app["stillShort"] == false), "{apps:?}");
        Ok(())
    })
    .await
}

/// Shows what the storm did to the apps.
async fn show_report(binary: &Path, cluster: &Cluster) -> Result<()> {
    std::fs::create_dir_all("target")?;
    print!("\n$ davit report --html {REPORT}\n{}", report(binary, cluster, &["--html", REPORT]).await?);
    print!("\n$ davit report\n{}", report(binary, cluster, &[]).await?);
    Ok(())
}

async fn report(binary: &Path, cluster: &Cluster, flags: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new(binary);
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig()).arg("report").args(flags);
    let output = command.output().await?;
    ensure!(output.status.success(), "davit report failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Prints each change until the storm is over or the notice has run out.
async fn show_progress(storm: &Storm, davit: &Davit) -> Result<Progress> {
    let start = Instant::now();
    super::narrate(davit, async || {
        let progress = storm.progress();
        Ok((progress.to_string(), progress == Progress::SURVIVED || start.elapsed() > NOTICE))
    })
    .await?;
    Ok(storm.progress())
}

fn was_evicted(pod: &Value) -> bool {
    condition(pod, "DisruptionTarget").is_some_and(|target| target["reason"] == "EvictionByEvictionAPI")
}

fn seconds_to_spare(record: &Value) -> Option<i64> {
    let second = |time: &Value| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_second());
    Some(second(&record["spec"]["deadline"])? - second(&record["status"]["drainedAt"])?)
}
