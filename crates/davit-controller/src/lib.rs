//! The shell around davit's decisions: watches in, plans through, calls out.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

mod access;
pub mod admission;
pub mod agent;
mod backoff;
pub mod call;
mod clock;
mod control;
mod debounce;
mod dry_run;
mod election;
mod executor;
mod intake;
mod notifier;
mod status_poll;
mod tag_census;
mod telemetry;
mod usage_poll;
mod watch;

use std::{pin::pin, sync::Arc};

pub use access::check_access;
pub use clock::{Clock, ServerClock};
use davit_api::request;
use davit_cloud::{Fleet, Queue};
use davit_core::{
    cluster::{
        Attachment, Autoscaler, Deployment, LimitRange, Machine, Node, NodeClaim, NodeLease, Pdb, Pod,
        ResourceQuota, Service, VolumeClaim,
    },
    disruption::{Ledger, Policy, Record},
    jobs::{
        Settings, View,
        health::HealthMode,
        karpenter::KarpenterMode,
        rollout::{Cluster, DrainRule, MachineDeployment, MachineSet, Namespace, NodeRollout},
        vpa::{Checkpoint, KubeletEviction, Vpa},
    },
    kernel::Key,
};
pub use executor::perform;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
pub use notifier::{PostError, Webhook};
pub use telemetry::Telemetry;
use tokio::sync::mpsc;

use crate::{
    agent::{OwnNode, deputy::deputise},
    control::Control,
    election::{Elector, Leadership},
    watch::Watches,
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
    /// Without `--surge`, still put back the counts that an earlier davit has raised.
    pub restores_surges: bool,
    /// Where Cluster API's objects are looked for. Empty for everywhere.
    pub management_namespace: String,
}

#[derive(Clone, Debug)]
pub struct Election {
    pub lease: Key,
    /// Must differ for every process, a restarted one included.
    pub identity: String,
    pub is_for_sizing: bool,
}

/// All that the controller knows of the outside world.
#[derive(Clone)]
pub struct Environment {
    pub client: kube::Client,
    /// Where Cluster API's objects are, if that is another cluster.
    pub management: Option<kube::Client>,
    pub queue: Option<Arc<dyn Queue>>,
    pub fleet: Option<Arc<dyn Fleet>>,
    pub webhook: Option<Arc<dyn Webhook>>,
    pub clock: Arc<ServerClock>,
    /// For jitter.
    pub seed: u64,
    pub telemetry: Arc<Telemetry>,
    pub desk: admission::RequestChannel,
}

impl Environment {
    fn client_for(&self, is_cluster_api: bool) -> &kube::Client {
        self.management.as_ref().filter(|_| is_cluster_api).unwrap_or(&self.client)
    }
}

/// Runs the controller until `shutdown`, and then hands the Lease over. It spawns nothing, so dropping it is a crash.
pub async fn run(config: Config, env: Environment, shutdown: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = run_within(None, config, env.clone(), shutdown) => {}
        () = clock::keep(&env) => {}
    }
}

/// With `own`, it is an agent's drain: it sees one node, and leads while nobody holds the Lease.
async fn run_within(
    own: Option<&OwnNode>,
    config: Config,
    env: Environment,
    shutdown: impl Future<Output = ()>,
) {
    let (observe, observations) = mpsc::channel(BACKLOG_MAX);
    let (announce_leadership, leadership) = tokio::sync::watch::channel(Leadership::Standby);
    let watches = Watches::new(observe);
    let election = config.election.as_ref().filter(|_| !config.dry_run);
    let mut elector = election.filter(|_| own.is_none()).map(|election| Elector::new(election.clone(), &env));
    let view = if own.is_some() { View::partial() } else { View::default() };
    {
        let mut background = FuturesUnordered::from_iter(sizing_watches(&config.settings, &watches, &env));
        match own {
            Some(OwnNode { name, records }) => background.extend([
                watches.some::<Node>(&env, request::only::<Node>(&Key::cluster(name.clone()))),
                watches.some::<Record>(&env, records.clone()),
                watches.some::<Pod>(&env, request::pods_on(name)),
            ]),
            None if config.settings.vpa.is_sizing_only => {}
            None => background.extend(controller_watches(&config, &watches, &env)),
        }
        match (&mut elector, election) {
            (Some(elector), _) => background.push(elector.campaign(&watches, &announce_leadership).boxed()),
            (None, Some(election)) => {
                background.push(deputise(&election.lease, &env, &watches, &announce_leadership).boxed())
            }
            (None, None) => drop(announce_leadership.send_replace(Leadership::Unopposed)),
        }
        let (control, shutdown) = (Control::new(&config, &env, &watches, leadership, view), pin!(shutdown));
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

fn controller_watches<'a>(
    config: &Config,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<BoxFuture<'a, ()>> {
    let settings = &config.settings;
    let mut all = vec![
        watches.all::<Node>(env),
        watches.all_with_version_check::<Record>(env),
        watches.all::<Pod>(env),
        watches.all::<Pdb>(env),
    ];
    if settings.karpenter != KarpenterMode::Off {
        all.push(watches.all::<NodeClaim>(env));
    }
    if settings.disruption.heeds_policies {
        let ledger = watches.some::<Ledger>(env, request::only::<Ledger>(&settings.disruption.ledger));
        all.extend([watches.all::<Policy>(env), ledger, watches.all::<Service>(env)]);
    }
    if settings.health.mode == HealthMode::Replace {
        all.push(watches.some::<NodeLease>(env, request::node_leases()));
    }
    let follows_volumes = settings.disruption.heeds_policies || settings.health.mode != HealthMode::Off;
    if follows_volumes {
        all.push(watches.all::<Attachment>(env));
    }
    if follows_volumes || settings.disruption.drain.surges {
        all.push(watches.all::<VolumeClaim>(env));
    }
    if settings.disruption.drain.surges {
        all.extend([watches.all::<Deployment>(env), watches.all::<Autoscaler>(env)]);
    } else if config.restores_surges && !config.dry_run {
        let need = ("patch", "apps", "deployments");
        all.push(watches.while_allowed::<Deployment>(env, request::surged::<Deployment>(), need));
        // The recommender has them all.
        if settings.vpa.recommend.is_none() {
            let need = ("patch", "autoscaling", "horizontalpodautoscalers");
            all.push(watches.while_allowed::<Autoscaler>(env, request::surged::<Autoscaler>(), need));
        }
    }
    if settings.rollout.is_on {
        let namespace = &config.management_namespace;
        all.extend([
            watches.all::<NodeRollout>(env),
            watches.all::<Namespace>(env),
            watches.some::<Cluster>(env, request::all_in::<Cluster>(namespace)),
            watches.some::<MachineDeployment>(env, request::all_in::<MachineDeployment>(namespace)),
            watches.some::<MachineSet>(env, request::all_in::<MachineSet>(namespace)),
            watches.some::<Machine>(env, request::all_in::<Machine>(namespace)),
            watches.some::<DrainRule>(env, request::all_in::<DrainRule>(namespace)),
        ]);
    }
    all
}

/// Those of `--resize`, `--recommend` and `--admission`, less any that the controller has anyway.
fn sizing_watches<'a>(
    settings: &Settings,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<BoxFuture<'a, ()>> {
    let (namespace, mut all) = (settings.vpa.scope.only.as_deref().unwrap_or_default(), Vec::new());
    let sizes_pods = settings.vpa.resize.is_some() || settings.vpa.admission.is_some();
    if sizes_pods {
        all.extend([
            watches.some::<LimitRange>(env, request::all_in::<LimitRange>(namespace)),
            watches.some::<ResourceQuota>(env, request::all_in::<ResourceQuota>(namespace)),
        ]);
    }
    if sizes_pods || settings.vpa.recommend.is_some() {
        all.push(watches.some::<Vpa>(env, request::all_in::<Vpa>(namespace)));
    }
    if settings.vpa.recommend.is_some() {
        let evictions = request::all_in::<KubeletEviction>(namespace).with("fieldSelector", "reason=Evicted");
        all.extend([
            watches.some::<Checkpoint>(env, request::all_in::<Checkpoint>(namespace)),
            watches.some::<KubeletEviction>(env, evictions),
        ]);
        all.extend(
            settings.vpa.is_sizing_only.then(|| watches.some::<Pod>(env, request::all_in::<Pod>(namespace))),
        );
        all.extend(
            (!settings.disruption.drain.surges)
                .then(|| watches.some::<Autoscaler>(env, request::all_in::<Autoscaler>(namespace))),
        );
    }
    all
}
