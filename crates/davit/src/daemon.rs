//! What `davit run` and `davit agent` both begin with: logs, signals, the cluster, metrics and probes.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use davit_controller::{Environment, ServerClock, Telemetry};
use futures::{FutureExt, future::BoxFuture};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cluster::{ClusterArgs, SystemClock},
    flags,
    http_server::{self, Pages},
    logging,
};

const METRICS_PORT: u16 = 9092;
const PROBES_PORT: u16 = 8080;

#[derive(clap::Args)]
pub struct DaemonArgs {
    #[command(flatten)]
    log: logging::LogArgs,
    /// The address that metrics and probes are served on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0", value_parser = flags::parsed::<IpAddr>)]
    pub bind_address: IpAddr,
    /// The port for /metrics; 0 picks a free one. By default 9092, or a free one if that is taken
    #[arg(long, value_name = "PORT", value_parser = flags::parsed::<u16>)]
    prometheus_server_port: Option<u16>,
    /// The port for /healthz and /readyz; 0 picks a free one. By default 8080, or a free one if that is taken
    #[arg(long, value_name = "PORT", value_parser = flags::parsed::<u16>)]
    probes_server_port: Option<u16>,
    /// Listen on the port for metrics
    #[arg(long, default_value = "true")]
    enable_prometheus_server: bool,
    /// Listen on the port for probes
    #[arg(long, default_value = "true")]
    enable_probes_server: bool,
    /// Another path for /healthz
    #[arg(long, value_name = "PATH", default_value = "/healthz", value_parser = path)]
    probes_server_endpoint: String,
    /// Logged at start-up.
    #[arg(skip)]
    pub remarks: Vec<String>,
}

fn path(value: &str) -> Result<String, &'static str> {
    let path = flags::trimmed(value);
    if path.starts_with('/') { Ok(path.into()) } else { Err("a path begins with /") }
}

pub struct Daemon {
    /// With the cluster, and no cloud yet.
    pub env: Environment,
    /// Where each is served, or "off".
    pub metrics: String,
    pub probes: String,
    /// Ends at SIGTERM or SIGINT.
    pub shutdown: BoxFuture<'static, ()>,
}

impl DaemonArgs {
    pub async fn start(&self, cluster: &ClusterArgs, nth_names: bool) -> Result<Daemon> {
        logging::start(&self.log);
        self.remarks.iter().for_each(|remark| tracing::warn!("{remark}"));
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let shutdown = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let client = cluster.connect().await?;
        let has_nth_metrics = nth_names && self.enable_prometheus_server;
        let telemetry =
            Arc::new(if has_nth_metrics { Telemetry::with_nth_metrics() } else { Telemetry::default() });
        let pages = Pages {
            telemetry: telemetry.clone(),
            liveness_path: self.probes_server_endpoint.clone(),
            nth_names,
        };
        let addresses = self.serve(&Arc::new(pages))?;
        let [metrics, probes] =
            addresses.map(|address| address.map_or("off".into(), |address| address.to_string()));
        let env = Environment {
            client,
            management: None,
            queue: None,
            fleet: None,
            webhook: None,
            clock: Arc::new(ServerClock::new(SystemClock)),
            seed: fastrand::u64(..),
            telemetry,
            requests: Default::default(),
        };
        Ok(Daemon { env, metrics, probes, shutdown: shutdown.boxed() })
    }

    /// Returns the addresses of the metrics and of the probes.
    fn serve(&self, pages: &Arc<Pages>) -> Result<[Option<SocketAddr>; 2]> {
        let listen = |chosen: Option<u16>, default: u16, flag: &str| {
            let on = |port| http_server::serve(SocketAddr::new(self.bind_address, port), pages.clone());
            let mut bound = on(chosen.unwrap_or(default));
            // Two replicas on one machine is how people first try a failover.
            if bound.is_err() && chosen.is_none() {
                bound = on(0).inspect(|address| {
                    tracing::warn!("Port {default} is taken, so {address} is used; choose one with {flag}.")
                });
            }
            bound.with_context(|| format!("Check --bind-address and {flag}"))
        };
        let metrics = match self.enable_prometheus_server {
            true => Some(listen(self.prometheus_server_port, METRICS_PORT, "--prometheus-server-port")?),
            false => None,
        };
        let probes = match metrics.filter(|metrics| self.probes_server_port == Some(metrics.port())) {
            _ if !self.enable_probes_server => None,
            Some(shared) => Some(shared),
            None => Some(listen(self.probes_server_port, PROBES_PORT, "--probes-server-port")?),
        };
        Ok([metrics, probes])
    }
}
