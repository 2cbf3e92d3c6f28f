//! `davit run`: wires the controller to the real world.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use davit_controller::{Clock, Config, Election, Environment, Telemetry};
use davit_core::{
    model::Key,
    plan::{Karpenter, Settings},
    selector::Selector,
};
use jiff::{SignedDuration, Timestamp};
use tokio::signal::unix::{SignalKind, signal};

use crate::{aws_args::AwsArgs, cluster::ClusterArgs, flags, http_server, logging};

const METRICS_PORT: u16 = 9092;
const PROBES_PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    aws: AwsArgs,
    /// Drain a node on a rebalance recommendation, instead of only recording it
    #[arg(long, help_heading = "Notices")]
    enable_rebalance_draining: bool,

    /// How long before scheduled maintenance its node is drained
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = flags::duration, help_heading = "Notices")]
    maintenance_lead_time: SignedDuration,
    /// On a node that has a NodeClaim: assist leaves eviction to Karpenter, replace also deletes the NodeClaim, and off drains it like any other
    #[arg(long, value_name = "MODE", default_value = "assist", value_parser = karpenter, help_heading = "Drains")]
    karpenter: Karpenter,
    /// Write only to the nodes that this label selector matches, and to their pods and records
    #[arg(long, value_name = "SELECTOR", help_heading = "Drains")]
    node_selector: Option<Selector>,
    /// Log and count what would be done, and write nothing to the cluster, the cloud or the queue
    #[arg(long, help_heading = "Drains")]
    dry_run: bool,
    /// Take a fenced node out of external load balancers
    #[arg(long, default_value = "true", help_heading = "Drains")]
    exclude_from_load_balancers: bool,
    /// Delete a pod that its PodDisruptionBudget still holds, in time to give it its grace before a hard deadline
    #[arg(long, default_value = "true", help_heading = "Drains")]
    override_pdbs: bool,
    /// davit's own pod, which is evicted last. By default $HOSTNAME
    #[arg(long, value_name = "NAME", value_parser = flags::object_name, help_heading = "Drains")]
    pod_name: Option<String>,
    /// That pod's namespace. By default the service account's or the context's
    #[arg(long, value_name = "NAME", value_parser = flags::object_name, help_heading = "Drains")]
    pod_namespace: Option<String>,

    /// Act only while holding a Lease, so that a standby can run beside the leader
    #[arg(long, default_value = "true", help_heading = "Leader election")]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "davit", value_parser = flags::object_name, help_heading = "Leader election")]
    leader_elect_resource_name: String,
    /// The Lease's namespace. By default the service account's or the context's
    #[arg(long, value_name = "NAME", value_parser = flags::object_name, help_heading = "Leader election")]
    leader_elect_resource_namespace: Option<String>,

    #[command(flatten)]
    log: logging::LogArgs,
    /// The address that metrics and probes are served on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0", value_parser = flags::parsed::<IpAddr>)]
    bind_address: IpAddr,
    /// The port for /metrics; 0 picks a free one. By default 9092, or a free one if that is taken
    #[arg(long, value_name = "PORT", value_parser = flags::parsed::<u16>)]
    prometheus_server_port: Option<u16>,
    /// The port for /healthz and /readyz; 0 picks a free one. By default 8080, or a free one if that is taken
    #[arg(long, value_name = "PORT", value_parser = flags::parsed::<u16>)]
    probes_server_port: Option<u16>,
}

fn karpenter(value: &str) -> Result<Karpenter, &'static str> {
    match flags::trimmed(value).to_ascii_lowercase().as_str() {
        "assist" => Ok(Karpenter::Assist),
        "replace" => Ok(Karpenter::Replace),
        "off" => Ok(Karpenter::Off),
        _ => Err("write assist, replace or off"),
    }
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

pub async fn run(cluster: &ClusterArgs, args: RunArgs) -> Result<()> {
    logging::start(&args.log);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = cluster.connect().await?;
    let config = args.config(client.default_namespace());
    let telemetry = Arc::new(Telemetry::default());
    let (metrics, probes) = args.serve(&telemetry).await?;
    let (queue, fleet) = args.aws.connect().await?;
    let env = Environment {
        client,
        queue,
        fleet,
        clock: Arc::new(SystemClock),
        seed: fastrand::u64(..),
        telemetry,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), queue = args.aws.queue_url, dry_run = args.dry_run, %metrics, %probes, "Starting.");

    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    tokio::select! {
        () = davit_controller::run(config.clone(), env.clone(), shutdown) => {}
        () = davit_controller::check_access(&config, &env) => {}
    }
    Ok(())
}

impl RunArgs {
    fn config(&self, default_namespace: &str) -> Config {
        let key = |namespace: &Option<String>, name: &str| {
            Key::new(namespace.as_deref().unwrap_or(default_namespace), name)
        };
        let pod_name = self.pod_name.clone().or_else(|| std::env::var("HOSTNAME").ok());
        Config {
            settings: Settings {
                node_selector: self.node_selector.clone().unwrap_or_default(),
                exclude_from_load_balancers: self.exclude_from_load_balancers,
                override_budgets: self.override_pdbs,
                drain_on_rebalance: self.enable_rebalance_draining,
                maintenance_lead_time: self.maintenance_lead_time,
                karpenter: self.karpenter,
                own_pod: pod_name.as_deref().map(|name| key(&self.pod_namespace, name)),
                ..self.aws.settings()
            },
            election: self.leader_elect.then(|| Election {
                lease: key(&self.leader_elect_resource_namespace, &self.leader_elect_resource_name),
                identity: format!("{}_{:016x}", pod_name.as_deref().unwrap_or("davit"), fastrand::u64(..)),
            }),
            dry_run: self.dry_run,
            polls_instance_status: self.aws.poll_instance_status,
        }
    }

    /// Returns the addresses of the metrics and of the probes.
    async fn serve(&self, telemetry: &Arc<Telemetry>) -> Result<(SocketAddr, SocketAddr)> {
        let listen = async |chosen: Option<u16>, default: u16, flag: &str| {
            let on = |port| http_server::serve(SocketAddr::new(self.bind_address, port), telemetry.clone());
            let mut bound = on(chosen.unwrap_or(default)).await;
            // Two replicas on one machine is how people first try a failover.
            if bound.is_err() && chosen.is_none() {
                bound = on(0).await.inspect(|address| {
                    tracing::warn!("Port {default} is taken, so {address} is used; choose one with {flag}.")
                });
            }
            bound.with_context(|| format!("Check --bind-address and {flag}"))
        };
        let metrics = listen(self.prometheus_server_port, METRICS_PORT, "--prometheus-server-port").await?;
        if self.probes_server_port == Some(metrics.port()) {
            return Ok((metrics, metrics));
        }
        Ok((metrics, listen(self.probes_server_port, PROBES_PORT, "--probes-server-port").await?))
    }
}
