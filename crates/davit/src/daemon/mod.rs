//! What `davit run` and `davit agent` both begin with: logs, signals, the cluster, metrics and probes.

pub mod logging;

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use davit_controller::{Environment, ServerClock, Telemetry};
use futures::{FutureExt, future::BoxFuture};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    args::{cluster::ClusterArgs, daemon::DaemonArgs},
    cluster::SystemClock,
    http_server,
};

pub struct Daemon {
    /// With the cluster, and no cloud yet.
    pub env: Environment,
    /// Where each is served, or "off".
    pub metrics: String,
    pub probes: String,
    /// Ends at SIGTERM or SIGINT.
    pub shutdown: BoxFuture<'static, ()>,
}

impl Daemon {
    pub async fn start(args: &DaemonArgs, cluster: &ClusterArgs, nth_names: bool) -> Result<Self> {
        logging::start(&args.log);
        for remark in &args.remarks {
            tracing::warn!("{remark}");
        }
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let shutdown = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        let client = cluster.connect().await?;
        let has_nth_metrics = nth_names && args.servers.enable_prometheus_server;
        let telemetry =
            Arc::new(if has_nth_metrics { Telemetry::with_nth_metrics() } else { Telemetry::default() });
        let addresses = http_server::start(&args.servers, telemetry.clone(), nth_names)?;
        let describe =
            |address: Option<SocketAddr>| address.map_or("off".into(), |address| address.to_string());
        let (metrics, probes) = (describe(addresses.metrics), describe(addresses.probes));
        let env = Environment {
            client,
            management: None,
            queue: None,
            fleet: None,
            webhook: None,
            clock: Arc::new(ServerClock::new(SystemClock)),
            seed: fastrand::u64(..),
            telemetry,
            desk: Default::default(),
        };
        Ok(Self { env, metrics, probes, shutdown: shutdown.boxed() })
    }
}
