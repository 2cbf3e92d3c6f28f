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

/// A process that logs, serves its metrics and probes, and has a client of the cluster.
pub struct Daemon {
    /// The outside world, with the cluster and no cloud yet.
    pub env: Environment,
    /// Where metrics are served, or "off".
    pub metrics: String,
    /// Where probes are served, or "off".
    pub probes: String,
    /// This future ends at SIGTERM or SIGINT.
    pub shutdown: BoxFuture<'static, ()>,
}

impl Daemon {
    /// Starts the log, then connects and listens. With `nth_names`, metrics and probes take
    /// aws-node-termination-handler's form.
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
        let metrics = describe(addresses.metrics);
        let probes = describe(addresses.probes);
        let env = Environment {
            client,
            management: None,
            queue: None,
            fleet: None,
            webhook: None,
            prometheus: None,
            usage_history: None,
            clock: Arc::new(ServerClock::new(SystemClock)),
            seed: fastrand::u64(..),
            telemetry,
            requests: Default::default(),
            unstored_asks: Default::default(),
        };
        Ok(Self { env, metrics, probes, shutdown: shutdown.boxed() })
    }
}
