//! `davit run`: wires the controller to the real world.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use davit_cloud::{Queue, Sqs, SqsOptions};
use davit_controller::{Clock, Config, Election, Environment, Telemetry};
use davit_core::{model::Key, plan::Settings, selector::Selector};
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

use crate::{cluster::ClusterArgs, flags, http_server, logging};

const METRICS_PORT: u16 = 9092;
const PROBES_PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct RunArgs {
    /// The SQS queue that EC2's notices arrive on. Without it, only hand-written NodeDisruptions are drained
    #[arg(long, value_name = "URL", value_parser = flags::url, help_heading = "Notices")]
    queue_url: Option<String>,
    /// The queue's region. By default the one in its URL, then the AWS SDK's
    #[arg(long, value_name = "REGION", value_parser = flags::object_name, help_heading = "Notices")]
    aws_region: Option<String>,
    /// Where to reach AWS, in place of its public endpoints. AWS_ENDPOINT_URL works too
    #[arg(long, value_name = "URL", value_parser = flags::url, help_heading = "Notices")]
    aws_endpoint: Option<String>,
    /// Drain a node on a rebalance recommendation, instead of only recording it
    #[arg(long, help_heading = "Notices")]
    enable_rebalance_draining: bool,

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
    let env = Environment {
        client,
        queue: args.queue().await?,
        clock: Arc::new(SystemClock),
        seed: fastrand::u64(..),
        telemetry,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), queue = args.queue_url, dry_run = args.dry_run, %metrics, %probes, "Starting.");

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
                own_pod: pod_name.as_deref().map(|name| key(&self.pod_namespace, name)),
            },
            election: self.leader_elect.then(|| Election {
                lease: key(&self.leader_elect_resource_namespace, &self.leader_elect_resource_name),
                identity: format!("{}_{:016x}", pod_name.as_deref().unwrap_or("davit"), fastrand::u64(..)),
            }),
            dry_run: self.dry_run,
        }
    }

    async fn queue(&self) -> Result<Option<Arc<dyn Queue>>> {
        let Some(queue_url) = self.queue_url.clone() else { return Ok(None) };
        let options =
            SqsOptions { queue_url, region: self.aws_region.clone(), endpoint: self.aws_endpoint.clone() };
        Ok(Some(Arc::new(Sqs::connect(options).await?)))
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
