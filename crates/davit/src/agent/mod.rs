//! `davit agent`: wires the agent to the real world.

mod host;
mod transport;

use anyhow::Result;
use davit_controller::{
    Environment,
    agent::{Agent, is_in_cloud, run_rebooter},
};
use davit_core::jobs::notify::MachineIdentity;

pub use self::{
    host::{Machine, OnHostArgs, Sentinel, exec_on_host},
    transport::MetadataUrl,
};
use crate::{
    args::{
        agent::{AgentArgs, Cloud},
        cluster::ClusterArgs,
    },
    daemon::Daemon,
};

/// Runs the agent until SIGTERM or SIGINT.
pub async fn run(cluster: &ClusterArgs, args: AgentArgs) -> Result<()> {
    let Daemon { env, metrics, probes, mut shutdown } =
        Daemon::start(&args.daemon, cluster, args.disruption.events.nth_names).await?;
    // A bad template stops start-up, however long the Node or the metadata service takes.
    args.check()?;
    let dry_run = args.disruption.dry_run;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = args.node_name, drain = args.drain, dry_run, %metrics, %probes, "Starting.");
    let Some(reboots) = args.reboots.config(&args.node_name, dry_run) else {
        anyhow::ensure!(
            args.cloud_provider != Some(Cloud(None)),
            "With --cloud-provider=none the agent has nothing to do; add --reboot."
        );
        return follow_notices(&args, env, shutdown).await;
    };
    // An agent that reboots is of use on bare metal too, where there is no metadata service to ask.
    let notices = async {
        let has_cloud = match args.cloud_provider {
            Some(Cloud(provider)) => provider.is_some(),
            None => tokio::select! {
                has_cloud = is_in_cloud(&args.node_name, &env) => has_cloud,
                () = &mut shutdown => return Ok(()),
            },
        };
        if has_cloud {
            return follow_notices(&args, env.clone(), shutdown).await;
        }
        shutdown.await;
        Ok(())
    };
    tokio::select! {
        result = notices => result,
        () = run_rebooter(&reboots, &env) => Ok(()),
    }
}

/// Records the metadata service's notices until `shutdown`.
async fn follow_notices(
    args: &AgentArgs,
    mut env: Environment,
    mut shutdown: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    let mut config = args.config(env.client.default_namespace());
    let notifies = args.webhook.connect(MachineIdentity::default())?.is_some() && args.drain;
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
