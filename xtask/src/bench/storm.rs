//! `cargo xtask bench storm`: how fast many reclaimed nodes are fenced and drained, beside a floor of the same writes
//! sent with no controller.
//!
//! Each contender gets a new API server with no controller manager or scheduler, and a run is cut off after 120 s.
//! davit's API calls are every request in the audit log until every record is Drained.

use std::{
    env,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Launch, RECORDS, follow, install_crds, install_rbac,
    object::{TAINT, name, phase},
};
use futures::{StreamExt, TryStreamExt, future, stream};
use serde_json::{Value, json};

use super::{
    field::{CONTENDER, Field, Figures, LIMIT, Size, Times, each_node},
    peer,
};
use crate::cargo::{self, DavitBinary};

const FLOOR_CALLS_IN_FLIGHT: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    davit: DavitBinary,
    #[command(flatten)]
    size: Size,
    /// Also measure this aws-node-termination-handler binary
    #[arg(long, value_name = "PATH", value_parser = cargo::existing_file)]
    peer: Option<PathBuf>,
    /// Flags for the peer, such as --workers=500
    #[arg(last = true, requires = "peer")]
    peer_flags: Vec<String>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Some(davit) = arguments.davit.path else {
        return rerun_optimised();
    };
    if cfg!(debug_assertions) {
        eprintln!("warning: this xtask is a debug build, which slows the floor and the kubelets");
    }
    eprintln!("Measuring the floor");
    let mut columns = vec![("floor", measure_floor(arguments.size).await?)];
    eprintln!("Measuring {}", davit.display());
    columns.push(("davit", measure_davit(&davit, arguments.size).await?));
    if let Some(peer) = arguments.peer {
        eprintln!("Measuring {}", peer.display());
        columns.push(("peer", peer::measure(&peer, &arguments.peer_flags, arguments.size).await?));
    }
    report(&columns, arguments.size);
    ensure!(columns[1].1.finished, "davit did not drain every node in {} s", LIMIT.as_secs());
    Ok(())
}

/// xtask sends the floor's calls, so it must be as optimised as davit.
fn rerun_optimised() -> Result<()> {
    let ([xtask], [davit]) = (cargo::build("sim", ["xtask"])?, cargo::build("release", ["davit"])?);
    let mut again = Command::new(xtask);
    again.args(["bench", "storm", "--davit"]).arg(davit).args(env::args_os().skip(3));
    Err(again.exec()).context("starting the optimised xtask")
}

async fn measure_floor(size: Size) -> Result<Figures> {
    let field = Field::prepare(size).await?;
    let token = install_rbac(&field.cluster, CONTENDER).await?;
    let api = &field.cluster.api_as(Some(&token))?;
    // These calls open the connections, so that the floor does not include the handshakes.
    future::try_join_all((0..FLOOR_CALLS_IN_FLIGHT).map(|_| api.get("/version"))).await?;

    let taint = json!({"key": TAINT, "value": "SpotInterruption", "effect": "NoSchedule"});
    let fence = &json!({"spec": {"unschedulable": true, "taints": [taint]}});
    let evict = async |pod: &Value| {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name(pod)},
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        });
        let path = format!("/api/v1/namespaces/default/pods/{}/eviction", name(pod));
        api.post(&path, &eviction).await.map(drop)
    };
    let work = async {
        let fences = stream::iter(&field.machines)
            .map(|machine| async move { api.merge(&machine.node_path(), fence).await.map(drop) });
        fences.buffer_unordered(FLOOR_CALLS_IN_FLIGHT).try_collect::<()>().await?;
        let evictions = stream::iter(&field.pods).map(&evict);
        Ok(evictions.buffer_unordered(FLOOR_CALLS_IN_FLIGHT).try_collect().await?)
    };
    field.measure(work).await
}

async fn measure_davit(binary: &Path, size: Size) -> Result<Figures> {
    let field = Field::prepare(size).await?;
    install_crds(&field.cluster, binary).await?;
    let token = install_rbac(&field.cluster, CONTENDER).await?;
    let kubeconfig = field.cluster.kubeconfig_text(&field.cluster.url(), &token, CONTENDER);
    let davit = Launch::new(binary, kubeconfig).cloud(&field.cloud).start().await?;
    field.await_receiver().await?;
    let work = async {
        field.send_notices();
        each_node(size.nodes, follow(&field.api, RECORDS), |record| phase(record) == "Drained", || ()).await;
        Ok(())
    };
    let figures = field.measure(work).await?;
    Ok(Figures { peak_memory_kib: Some(davit.process.peak_memory_kib()?), ..figures })
}

fn report(columns: &[(&str, Figures)], size: Size) {
    let row = |title: &str, cell: &dyn Fn(&str, &Figures) -> String| {
        let cells = columns.iter().map(|(who, figures)| format!("{:>23}", cell(who, figures)));
        println!("{title:18}{}", cells.collect::<String>());
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("\n{} nodes and {} pods, on {cores} cores\n", size.nodes, size.pods());
    row("", &|who, _| who.to_owned());
    row("Last node fenced", &|_, figures| last(&figures.fenced, size.nodes));
    row("Last pod evicted", &|_, figures| last(&figures.evicted, size.pods()));
    row("API calls", &|_, figures| figures.calls.values().sum::<usize>().to_string());
    row("Peak memory", &|_, figures| match figures.peak_memory_kib {
        Some(kib) => format!("{:.1} MiB", kib as f64 / 1024.0),
        None => "-".to_owned(),
    });
    for (who, figures) in columns {
        println!("\nCalls from {who}");
        for (call, count) in &figures.calls {
            println!("{count:7}  {call}");
        }
    }
}

fn last(times: &Times, wanted: usize) -> String {
    match times.iter().max() {
        Some(last) if times.len() >= wanted => format!("{:.2} s", last.as_secs_f64()),
        _ => format!("{} of {wanted} in {} s", times.len(), LIMIT.as_secs()),
    }
}
