//! `cargo xtask lab`

use std::time::Duration;

use anyhow::Result;
use davit_lab::{
    AWS_ENVIRONMENT, Cloud, Cluster, ClusterOptions, KubeletOptions, Kubelets, Machine, Workload,
    install_crds, sqs::Quirks, tools,
};

use crate::cargo::DavitBinary;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many nodes to register
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: u16,
    #[command(flatten)]
    davit: DavitBinary,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let davit = arguments.davit.or_build()?;
    eprintln!("Starting a control plane");
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    install_crds(&cluster, &davit).await?;
    let api = cluster.api()?;
    let options = KubeletOptions { stop_time: Duration::from_secs(2), ..KubeletOptions::default() };
    Kubelets::spawn(&api, options).boot(&Machine::pool("node", arguments.nodes.into())).await?;
    let web = Workload::new("default", "web");
    api.create(&web.deployment(10)).await?;
    api.create(&web.budget(8)).await?;
    let cloud = Cloud::start(0, Quirks::default())?;

    println!("# The cluster is up until Ctrl-C. In another shell:");
    println!("export KUBECONFIG='{}'", cluster.kubeconfig().display());
    for (key, value) in AWS_ENVIRONMENT {
        println!("export {key}={value}");
    }
    println!("export AWS_ENDPOINT_URL={}", cloud.endpoint());
    println!("'{}' get nodes", tools::KUBECTL.path()?.display());
    println!("'{}' run --bind-address 127.0.0.1 --queue-url {}", davit.display(), cloud.queue_url());
    loop {
        cluster.check_running()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
