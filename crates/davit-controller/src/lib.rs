//! The shell around davit's decisions: watches in, plans through, calls out.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

mod access;
pub mod agent;
mod backoff;
pub mod call;
mod control;
mod dry_run;
mod election;
mod executor;
mod intake;
mod notifier;
mod status_poll;
mod tag_census;
mod telemetry;
mod watch;

use std::{pin::pin, sync::Arc};

pub use access::check_access;
use davit_api::request;
use davit_cloud::{Fleet, Queue};
use davit_core::{
    model::{Claim, Key, Node, Pod, PodBudget, Record},
    plan::{Karpenter, Settings},
    view::{Observation, View},
};
pub use executor::perform;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use jiff::Timestamp;
pub use notifier::{PostError, Webhook};
pub use telemetry::Telemetry;
use tokio::sync::mpsc;

use crate::{
    agent::{OwnNode, deputy::deputise},
    control::Control,
    election::{Elector, Tenure},
    watch::{Watcher, Watches},
};

/// Updates that may wait for the control loop. Past this the watches stop reading, and the server holds the rest.
const BACKLOG_MAX: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub settings: Settings,
    /// `None` leads without an election.
    pub election: Option<Election>,
    pub dry_run: bool,
    /// Ask EC2 for scheduled events, beside the queue.
    pub polls_instance_status: bool,
}

#[derive(Clone, Debug)]
pub struct Election {
    pub lease: Key,
    /// Must differ for every process, a restarted one included.
    pub identity: String,
}

/// Wall time. Monotonic time is tokio's, which a simulator can pause.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

/// All that the controller knows of the outside world.
#[derive(Clone)]
pub struct Environment {
    pub client: kube::Client,
    pub queue: Option<Arc<dyn Queue>>,
    pub fleet: Option<Arc<dyn Fleet>>,
    pub webhook: Option<Arc<dyn Webhook>>,
    pub clock: Arc<dyn Clock>,
    /// For jitter.
    pub seed: u64,
    pub telemetry: Arc<Telemetry>,
}

/// Runs the controller until `shutdown`, and then hands the Lease over. It spawns nothing, so dropping it is a crash.
pub async fn run(config: Config, env: Environment, shutdown: impl Future<Output = ()>) {
    run_within(None, config, env, shutdown).await
}

/// With `own`, it is an agent's drain: it sees one node, and leads while nobody holds the Lease.
async fn run_within(
    own: Option<&OwnNode>,
    config: Config,
    env: Environment,
    shutdown: impl Future<Output = ()>,
) {
    let (observe, observations) = mpsc::channel(BACKLOG_MAX);
    let (announce_tenure, tenure) = tokio::sync::watch::channel(Tenure::Standby);
    let watches = Watches::default();
    let election = config.election.as_ref().filter(|_| !config.dry_run);
    let mut elector = election.filter(|_| own.is_none()).map(|election| Elector::new(election.clone(), &env));
    let (view, nodes, pods, records) = match own {
        None => (View::default(), request::all::<Node>(), request::all::<Pod>(), request::all::<Record>()),
        Some(OwnNode { name, records }) => (
            View::partial(),
            request::only::<Node>(&Key::cluster(name.clone())),
            request::pods_on(name),
            records.clone(),
        ),
    };
    {
        let record = |update| Observation::Record(Box::new(update));
        let mut background = FuturesUnordered::<BoxFuture<'_, ()>>::from_iter([
            Watcher::<Node, _>::new(&env, nodes, &watches.nodes, &observe, Observation::Node).run().boxed(),
            Watcher::<Record, _>::new(&env, records, &watches.records, &observe, record).run().boxed(),
            Watcher::<Pod, _>::new(&env, pods, &watches.pods, &observe, Observation::Pod).run().boxed(),
        ]);
        if own.is_none() {
            let budgets = Watcher::new(
                &env,
                request::all::<PodBudget>(),
                &watches.budgets,
                &observe,
                Observation::Budget,
            );
            background.push(budgets.run().boxed());
        }
        if config.settings.karpenter != Karpenter::Off {
            let claims =
                Watcher::new(&env, request::all::<Claim>(), &watches.claims, &observe, Observation::Claim);
            background.push(claims.run().boxed());
        }
        match (&mut elector, election) {
            (Some(elector), _) => background.push(elector.campaign(&announce_tenure).boxed()),
            (None, Some(election)) => {
                background.push(deputise(&election.lease, &env, &announce_tenure).boxed())
            }
            (None, None) => drop(announce_tenure.send_replace(Tenure::Unopposed)),
        }
        let (control, shutdown) = (Control::new(&config, &env, &watches, tenure, view), pin!(shutdown));
        tokio::select! {
            biased;
            _ = background.next() => {}
            () = control.run(observations, shutdown) => {}
        }
    }
    if let Some(elector) = &mut elector {
        elector.resign().await;
    }
}
