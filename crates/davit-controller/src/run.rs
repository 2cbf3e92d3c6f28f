//! Starts the watches, the election and the control loop, and stops them in order.

use std::pin::pin;

use davit_core::jobs::View;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;

use crate::{
    Config, Environment,
    control::Control,
    disruption::OwnNode,
    jobs,
    runtime::{
        clock,
        election::{Elector, Leadership, lead_while_vacant},
        watch::Watches,
    },
};

/// Updates that may wait for the control loop. Past this the watches stop reading, and the server holds the rest.
const BACKLOG_MAX: usize = 256;

/// Runs the controller until `shutdown`, and then hands the Lease over. It spawns nothing, so dropping it is a crash.
pub async fn run(config: Config, env: Environment, shutdown: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = run_within(None, config, env.clone(), shutdown) => {}
        () = clock::synchronize(&env) => {}
    }
}

/// With `own`, the controller runs inside an agent: it sees one node, and leads while nobody holds the Lease.
pub(crate) async fn run_within(
    own: Option<&OwnNode>,
    config: Config,
    env: Environment,
    shutdown: impl Future<Output = ()>,
) {
    let (observe, observations) = mpsc::channel(BACKLOG_MAX);
    let (announce_leadership, leadership) = tokio::sync::watch::channel(Leadership::Standby);
    let watches = Watches::new(observe);
    let election = if config.dry_run { None } else { config.election.as_ref() };
    let mut elector = match (election, own) {
        (Some(election), None) => {
            Some(Elector::new(election.clone(), config.settings.publish(&election.identity), &env))
        }
        _ => None,
    };
    let view = if own.is_some() { View::partial() } else { View::default() };
    {
        let mut background = FuturesUnordered::from_iter(jobs::watches(&config, own, &watches, &env));
        match (&mut elector, election) {
            (Some(elector), _) => background.push(elector.campaign(&watches, &announce_leadership).boxed()),
            (None, Some(election)) => background
                .push(lead_while_vacant(&election.lease, &env, &watches, &announce_leadership).boxed()),
            (None, None) => {
                announce_leadership.send_replace(Leadership::Unopposed);
            }
        }
        let control = Control::new(&config, &env, &watches, leadership, view);
        let shutdown = pin!(shutdown);
        tokio::select! {
            biased;
            _ = background.next() => {}
            () = jobs::run_on_every_replica(&config.settings, &env) => {}
            () = control.run(observations, shutdown) => {}
        }
    }
    if let Some(elector) = &mut elector {
        elector.resign().await;
    }
}
