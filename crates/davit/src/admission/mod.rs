//! The admission webhooks: `--admission` gives new pods their size, and `--guard-evictions` reviews evictions. They
//! share a server and its certificates, and every replica serves them.

mod certificates;
mod reconciler;
mod registration;
mod removal;
mod server;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use davit_controller::Environment;
use davit_core::jobs::Settings;
use tokio::sync::watch;

pub use self::removal::Leftover;
use self::{reconciler::Reconciler, registration::Webhook};
use crate::args::run::RunArgs;

/// Serves the webhooks that are on until the process ends, or waits for ever. It returns only if it cannot listen.
pub async fn run(run: &RunArgs, settings: &Settings, env: &Environment) -> Result<()> {
    let (args, sizes) = (&run.admission, settings.vpa.admission.is_some());
    let sizing = sizes.then_some(Webhook::Sizing(&settings.vpa.scope));
    let webhooks: Vec<_> = sizing.into_iter().chain(settings.guard.is_on.then_some(Webhook::Guard)).collect();
    if webhooks.is_empty() {
        return std::future::pending().await;
    }
    let address = SocketAddr::new(run.daemon.servers.bind_address, args.admission_port);
    let (publish, tls) = watch::channel(None);
    server::serve(address, tls, env.clone(), sizes)
        .with_context(|| format!("Cannot listen on {address}; check --admission-port"))?;
    let lease = sizes.then(|| run.vpa.resize.lease());
    Reconciler { args, env, webhooks, lease, publish }.run().await;
    Ok(())
}
