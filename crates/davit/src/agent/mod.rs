//! `davit agent`: wires the agent to the real world.

mod transport;

use anyhow::Result;
use davit_controller::agent::Agent;
use davit_core::jobs::notify::MachineIdentity;

pub use self::transport::MetadataUrl;
use crate::{
    args::{agent::AgentArgs, cluster::ClusterArgs},
    daemon::Daemon,
};

/// Runs the agent until SIGTERM or SIGINT.
pub async fn run(cluster: &ClusterArgs, args: AgentArgs) -> Result<()> {
    let Daemon { mut env, metrics, probes, mut shutdown } =
        Daemon::start(&args.daemon, cluster, args.disruption.events.nth_names).await?;
    let mut config = args.config(env.client.default_namespace());
    // A bad template stops start-up, however long the Node or the metadata service takes.
    let notifies = args.webhook.connect(MachineIdentity::default())?.is_some() && args.drain;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = args.node_name, drain = args.drain, dry_run = config.dry_run, %metrics, %probes, "Starting.");

    let annotates = config.settings.nth_names && config.settings.disruption.events.are_emitted && args.drain;
    let settle = async {
        let agent = Agent::settle(args.agent_config(), &env).await;
        let identity = if notifies || annotates { Some(agent.identity().await) } else { None };
        (agent, identity)
    };
    let (agent, identity) = tokio::select! {
        settled = settle => settled,
        () = &mut shutdown => return Ok(()),
    };
    if let Some(identity) = identity {
        if annotates {
            // NTH puts these two on its Events. The Node itself tells the rest of what NTH puts there.
            let annotations = &mut config.settings.disruption.events.annotations;
            annotations.entry("account-id".into()).or_insert_with(|| identity.account_id.clone());
            annotations.entry("instance-life-cycle".into()).or_insert_with(|| identity.life_cycle.clone());
        }
        env.webhook = args.webhook.connect(identity)?;
    }
    tokio::select! {
        () = agent.run(config.clone(), env.clone(), shutdown) => {}
        () = agent.check_access(&config, &env) => {}
    }
    Ok(())
}
