//! What `davit run` and `davit agent` both begin with: logs, signals, the cluster, metrics and probes.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use davit_controller::{Clock, Environment, Telemetry};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};

use crate::{cluster::ClusterArgs, flags, http_server, logging};

const METRICS_PORT: u16 = 9092;
const PROBES_PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct DaemonArgs {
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

pub struct Daemon {
    /// With the cluster, and no cloud yet.
    pub env: Environment,
    pub metrics: SocketAddr,
    pub probes: SocketAddr,
    /// Ends at SIGTERM or SIGINT.
    pub shutdown: BoxFuture<'static, ()>,
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl DaemonArgs {
    pub async fn start(&self, cluster: &ClusterArgs) -> Result<Daemon> {
        logging::start(&self.log);
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let shutdown = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let client = cluster.connect().await?;
        let telemetry = Arc::new(Telemetry::default());
        let (metrics, probes) = self.serve(&telemetry).await?;
        let env = Environment {
            client,
            queue: None,
            fleet: None,
            clock: Arc::new(SystemClock),
            seed: fastrand::u64(..),
            telemetry,
        };
        Ok(Daemon { env, metrics, probes, shutdown: shutdown.boxed() })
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
