//! The plain HTTP servers for metrics and probes, and the listener that they share with the admission webhook.

pub mod listener;
mod pages;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use davit_controller::Telemetry;

use self::pages::Pages;
use crate::args::daemon::ServerArgs;

/// The default ports are aws-node-termination-handler's.
const METRICS_PORT: u16 = 9092;
const PROBES_PORT: u16 = 8080;

/// Where each server listens, or `None` if it is turned off. Both serve every path.
pub struct Addresses {
    /// The address that is meant for `/metrics`.
    pub metrics: Option<SocketAddr>,
    /// The address that is meant for `/healthz` and `/readyz`.
    pub probes: Option<SocketAddr>,
}

/// Starts the servers that the flags ask for. They run until the process ends.
pub fn start(args: &ServerArgs, telemetry: Arc<Telemetry>, nth_names: bool) -> Result<Addresses> {
    let pages = Arc::new(Pages { telemetry, liveness_path: args.probes_server_endpoint.clone(), nth_names });
    let listen = |chosen: Option<u16>, default: u16, flag: &str| {
        let on = |port| pages::serve(SocketAddr::new(args.bind_address, port), pages.clone());
        let mut bound = on(chosen.unwrap_or(default));
        // Two replicas on one machine is how people first try a failover.
        if bound.is_err() && chosen.is_none() {
            bound = on(0).inspect(|address| {
                tracing::warn!("Port {default} is taken, so {address} is used; choose one with {flag}.")
            });
        }
        bound.with_context(|| format!("Check --bind-address and {flag}"))
    };
    let metrics = if args.enable_prometheus_server {
        Some(listen(args.prometheus_server_port, METRICS_PORT, "--prometheus-server-port")?)
    } else {
        None
    };
    let probes = if !args.enable_probes_server {
        None
    } else if metrics.is_some_and(|metrics| args.probes_server_port == Some(metrics.port())) {
        metrics
    } else {
        Some(listen(args.probes_server_port, PROBES_PORT, "--probes-server-port")?)
    };
    Ok(Addresses { metrics, probes })
}
