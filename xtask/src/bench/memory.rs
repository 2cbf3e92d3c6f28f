//! `cargo xtask bench memory`: the memory of davit and of kube-controller-manager, on a large cluster in a real API
//! server.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Cluster, ClusterOptions, Launch, Process, grant, install_crds, large, object::name, resize, rule,
    tools, within,
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::field::CONTENDER;
use crate::cargo::DavitBinary;

const LIMIT: Duration = Duration::from_secs(600);
const WATCHED_FOR: Duration = Duration::from_secs(20);
/// No kubelet renews a Lease here, so without this flag every node would soon count as silent.
const PATIENT: &str = "--node-monitor-grace-period=24h";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    /// Each 1,000 take the API server about 5 GiB
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    nodes: u16,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (binary, machines) =
        (arguments.davit.or_build_in("release")?, large::machines(arguments.nodes.into()));
    let cluster = Cluster::start(ClusterOptions::default()).await?;
    let (api, now) = (cluster.api()?, Timestamp::now());
    api.create(&resize::vpa_definition()).await?;
    install_crds(&cluster, &binary).await?;
    eprintln!("Creating {} nodes and {} pods", machines.len(), machines.len() * large::PODS_PER_NODE);
    for namespace in large::objects(&machines).filter(|object| object["kind"] == "Namespace") {
        api.create_namespace(name(&namespace)).await?;
    }
    let nodes = machines.iter().flat_map(|machine| [large::node(machine, now), large::lease(machine, now)]);
    let objects = nodes.chain(large::objects(&machines).filter(|object| object["kind"] != "Namespace"));
    stream::iter(objects).map(|object| create(&api, object)).buffer_unordered(32).try_collect::<()>().await?;

    let token = grant(&cluster, CONTENDER, CONTENDER, json!([rule("*", "*", "*")])).await?;
    let launch = Launch::new(&binary, cluster.kubeconfig_text(&cluster.url(), &token, CONTENDER));
    let launch = launch.args(["--node-health=replace", PATIENT, "--surge", "--rollouts", "--resize"]);
    let (began, davit) = (Instant::now(), launch.spawn()?);
    within(LIMIT, "davit to be ready", || davit.await_ready()).await?;
    report("davit", began, &davit.process).await?;
    drop(davit);

    let flags = format!("--controllers=nodelifecycle,taint-eviction-controller {PATIENT} --v=2");
    let (built_in, began) = (cluster.run_component(tools::CONTROLLER_MANAGER, &flags).await?, Instant::now());
    within(LIMIT, "kube-controller-manager to fill its caches", || async {
        let log = built_in.log();
        let mut lines = log.lines().filter(|line| line.contains("Caches populated"));
        ensure!(
            lines.any(|line| line.contains("*v1.Pod\"") || line.contains("*v1.Pod ")),
            "it has no pods yet"
        );
        Ok(())
    })
    .await?;
    report("kube-controller-manager", began, &built_in).await
}

async fn create(api: &Api, object: Value) -> Result<()> {
    let mut object: Value = serde_json::from_slice(&large::expand(&serde_json::to_vec(&object)?))?;
    // The API server keeps managed fields of its own.
    object["metadata"]["managedFields"].take();
    api.create(&object).await.with_context(|| format!("creating {} {}", object["kind"], name(&object)))?;
    if object["kind"] == "Pod"
        && let Some(namespace) = object["metadata"]["namespace"].as_str()
    {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{}/status", name(&object));
        api.merge(&path, &json!({"status": object["status"]})).await?;
    }
    Ok(())
}

async fn report(who: &str, began: Instant, process: &Process) -> Result<()> {
    let ready = began.elapsed();
    sleep(WATCHED_FOR).await;
    let [peak, now] = [process.peak_memory_kib()?, process.memory_kib()?].map(|kib| kib / 1024);
    println!("{who:24} ready in {ready:.1?}; {peak} MiB at peak, and {now} MiB {WATCHED_FOR:?} later");
    Ok(())
}
