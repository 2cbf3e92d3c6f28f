//! `cargo xtask bench drain`: the time, API calls and downtime of emptying 20 nodes, with davit and with kubectl.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Result, ensure};
use davit_lab::{
    Api, Availability, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, Scratch, Workload,
    grant, guard::Guard, install_crds, install_rbac, rule, tools, within,
};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::field::CONTENDER;
use crate::cargo::DavitBinary;

const NODES: usize = 20;
const SPARE_NODES: usize = 5;
const SINGLES: usize = 50;
/// How many apps have three replicas, and a PDB that lets one go at a time.
const BUDGETED: usize = 5;
const PODS: usize = SINGLES + BUDGETED * 3;
const LIMIT: Duration = Duration::from_secs(600);
const KUBELETS: KubeletOptions = KubeletOptions {
    start_time: Duration::from_secs(2),
    stop_time: Duration::from_secs(1),
    heartbeat: Some(Duration::from_secs(10)),
};

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Kubectl,
    /// One process for each node, all at once.
    KubectlInParallel,
    KubectlGuarded,
    KubectlGuardedInParallel,
    Davit,
    DavitSurging,
}

struct Figures {
    total: Duration,
    calls: usize,
    downtime: Duration,
    apps_down: usize,
}

pub async fn run(davit: DavitBinary) -> Result<()> {
    let davit = davit.or_build_in("release")?;
    let contenders = [
        ("kubectl drain", Contender::Kubectl),
        ("20 kubectl drains at once", Contender::KubectlInParallel),
        ("kubectl drain, guarded", Contender::KubectlGuarded),
        ("20 at once, guarded", Contender::KubectlGuardedInParallel),
        ("davit", Contender::Davit),
        ("davit --surge", Contender::DavitSurging),
    ];
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("{NODES} nodes, {SINGLES} one-replica Deployments and {BUDGETED} with PDBs, on {cores} cores\n");
    println!(
        "{:27}{:>12}{:>12}{:>26}{:>12}",
        "", "Total time", "API calls", "Some app had no Ready pod", "Such apps"
    );
    for (name, contender) in contenders {
        let Figures { total, calls, downtime, apps_down } = measure(contender, &davit).await?;
        let [total, downtime] = [total, downtime].map(|time| format!("{:.1} s", time.as_secs_f64()));
        println!("{name:27}{total:>12}{calls:>12}{downtime:>26}{apps_down:>12}");
    }
    Ok(())
}

async fn measure(contender: Contender, binary: &Path) -> Result<Figures> {
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: true }).await?;
    let (api, machines) = (cluster.api()?, Machine::pool("old", NODES));
    install_crds(&cluster, binary).await?;
    let kubelets = Kubelets::new(api.client.clone(), std::sync::Arc::new(Timestamp::now), KUBELETS);
    let work = async {
        kubelets.boot(&machines).await?;
        deploy(&api).await?;
        kubelets.boot(&Machine::pool("new", SPARE_NODES)).await?;
        empty(contender, &cluster, binary, &machines).await
    };
    tokio::select! {
        figures = work => figures,
        () = kubelets.clone().run() => unreachable!("kubelets run until they are dropped"),
    }
}

pub async fn deploy(api: &Api) -> Result<()> {
    for number in 0..SINGLES + BUDGETED {
        let app = Workload::new("default", &format!("app-{number}"));
        let mut deployment = app.deployment(if number < SINGLES { 1 } else { 3 });
        deployment["metadata"]["annotations"] = json!({"davit.dev/surge": "true"});
        api.create(&deployment).await?;
        if number >= SINGLES {
            api.create(&app.budget(2)).await?;
        }
    }
    await_pods(api).await
}

pub async fn await_pods(api: &Api) -> Result<()> {
    within(LIMIT, "each app to have its pods, all Ready", || async {
        sleep(Duration::from_millis(500)).await;
        let pods = api.list("/api/v1/namespaces/default/pods").await?;
        ensure!(
            pods.len() == PODS && pods.iter().all(davit_lab::object::is_ready),
            "there are {}",
            pods.len()
        );
        Ok(())
    })
    .await
}

async fn empty(
    contender: Contender,
    cluster: &Cluster,
    binary: &Path,
    machines: &[Machine],
) -> Result<Figures> {
    let (api, home) = (cluster.api()?, Scratch::new()?);
    let kubeconfig = |token: &str| cluster.kubeconfig_text(&cluster.url(), token, CONTENDER);
    let person = grant(cluster, CONTENDER, "person", json!([rule("*", "*", "*")])).await?;
    let person = home.write("kubeconfig", &kubeconfig(&person))?;
    let with = |mut command: Command, arguments: &[&str]| {
        command.env_clear().env("HOME", home.path()).env("KUBECONFIG", &person).args(arguments);
        command
    };
    let kubectl =
        |target: &str| Ok(with(tools::KUBECTL.command()?, &["drain", target, "--ignore-daemonsets"]));
    let mut controller = None;
    let guard = match contender {
        Contender::KubectlGuarded | Contender::KubectlGuardedInParallel => {
            Some(Guard::install(cluster, CONTENDER).await?)
        }
        _ => None,
    };
    if let Some(guard) = &guard {
        controller = Some(guard.start(&api, Launch::new(binary, kubeconfig(&guard.token))).await?);
    }
    let commands = match contender {
        Contender::Kubectl | Contender::KubectlGuarded => vec![kubectl("--selector=pool=old")?],
        Contender::KubectlInParallel | Contender::KubectlGuardedInParallel => {
            machines.iter().map(|machine| kubectl(&machine.name)).collect::<Result<_>>()?
        }
        Contender::Davit | Contender::DavitSurging => {
            let launch = Launch::new(binary, kubeconfig(&install_rbac(cluster, CONTENDER).await?));
            controller =
                Some(launch.arg(format!("--surge={}", contender == Contender::DavitSurging)).start().await?);
            vec![with(Command::new(binary), &["drain", "--selector=pool=old", "--wait"])]
        }
    };
    let availability = Availability::start(&api, "/api/v1/pods").await;
    // This pause lets the set-up's load pass.
    sleep(Duration::from_secs(3)).await;

    let (start, began) = (Timestamp::now(), Instant::now());
    timeout(LIMIT, try_join_all(commands.into_iter().map(succeed))).await??;
    let total = began.elapsed();
    await_pods(&api).await?;
    let pods = api.list("/api/v1/pods").await?;
    let has_moved = |pod: &serde_json::Value| {
        pod["spec"]["nodeName"].as_str().is_some_and(|node| node.starts_with("new"))
    };
    ensure!(pods.iter().all(has_moved), "the nodes are not empty");
    drop(controller);

    let own = format!("system:serviceaccount:{CONTENDER}:");
    let calls =
        cluster.audit()?.into_iter().filter(|call| call.user.starts_with(&own) && call.received_at >= start);
    let apps_down = availability.fewest().values().filter(|fewest| **fewest == 0).count();
    Ok(Figures { total, calls: calls.count(), downtime: availability.downtime(), apps_down })
}

pub async fn succeed(mut command: Command) -> Result<()> {
    command.stdin(Stdio::null());
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}
