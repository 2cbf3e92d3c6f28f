//! `--admission`: the webhook that gives new pods their size. Every replica serves it.

mod certificates;
mod reconciler;
mod registration;
mod server;

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use davit_controller::Environment;
use tokio::sync::watch;

use self::reconciler::Reconciler;
use crate::args::vpa::VpaArgs;

/// Serves the webhook until the process ends, or waits for ever without `--admission`. It returns only if it cannot listen.
pub async fn run(vpa: &VpaArgs, host: IpAddr, env: &Environment) -> Result<()> {
    let args = &vpa.admission;
    if !args.admission {
        return std::future::pending().await;
    }
    let address = SocketAddr::new(host, args.admission_port);
    let (publish, tls) = watch::channel(None);
    server::serve(address, tls, env.clone())
        .with_context(|| format!("Cannot listen on {address}; check --admission-port"))?;
    Reconciler { args, env, scope: &vpa.scope(), lease: vpa.resize.lease(), publish }.run().await;
    Ok(())
}
