//! `davit run`: wires the controller to the real world.

mod aws;

use anyhow::Result;
use davit_core::jobs::notify::MachineIdentity;

use crate::{
    admission,
    args::{cluster::ClusterArgs, run::RunArgs},
    daemon::Daemon,
};

/// Runs the controller, and the admission webhooks beside it, until SIGTERM or SIGINT.
pub async fn run(cluster: &ClusterArgs, args: RunArgs) -> Result<()> {
    args.check()?;
    let webhook = args.webhook.connect(MachineIdentity::default())?;
    let Daemon { mut env, metrics, probes, shutdown } =
        Daemon::start(&args.daemon, cluster, args.disruption.events.nth_names).await?;
    let config = args.config(env.client.default_namespace());
    env.webhook = webhook;
    env.prometheus = args.gates.connect()?;
    env.usage_history = args.vpa.recommend.connect()?;
    env.management = args.management.connect().await?;
    if !args.vpa.sizing_only {
        (env.queue, env.fleet) = aws::connect(&args.notices, config.dry_run).await?;
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), queue = args.notices.queue_url, dry_run = config.dry_run, %metrics, %probes, "Starting.");
    tokio::select! {
        () = davit_controller::run(config.clone(), env.clone(), shutdown) => {}
        () = davit_controller::check_access(&config, &env) => {}
        result = admission::run(&args, &config.settings, &env) => result?,
    }
    Ok(())
}
