//! What the controller is started with: its configuration, and its connections to the outside world.

use std::sync::Arc;

use davit_cloud::{Fleet, Queue};
use davit_core::{jobs::Settings, kernel::Key};
use tokio::sync::Notify;

use crate::{Prometheus, ServerClock, Telemetry, UsageHistory, Webhook, runtime::requests::RequestChannel};

/// What the flags ask of the controller.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The settings that plans depend on.
    pub settings: Settings,
    /// With `None`, the process leads without an election.
    pub election: Option<Election>,
    /// Log what would be done, and write nothing.
    pub dry_run: bool,
    /// Ask EC2 for scheduled events, beside the queue.
    pub polls_instance_status: bool,
    /// Without `--surge`, still put back the counts that an earlier davit has raised.
    pub restores_surges: bool,
    /// The namespace in which Cluster API's objects are watched, or empty for all namespaces.
    pub management_namespace: String,
}

/// How this process takes part in leader election.
#[derive(Clone, Debug)]
pub struct Election {
    /// The Lease that the leader holds.
    pub lease: Key,
    /// The holder's name in the Lease. It must differ for every process, a restarted one included.
    pub identity: String,
    /// Marks the Lease as that of a process that only sizes pods, and drains no node.
    pub is_for_sizing: bool,
}

/// All that the controller knows of the outside world. The simulator puts its own stand-ins here.
#[derive(Clone)]
pub struct Environment {
    /// The client for the cluster whose nodes are drained.
    pub client: kube::Client,
    /// The client for the cluster with Cluster API's objects, if that is another one.
    pub management: Option<kube::Client>,
    /// The queue that the cloud's notices arrive on, if there is one.
    pub queue: Option<Arc<dyn Queue>>,
    /// EC2 and Auto Scaling, if this process may call them.
    pub fleet: Option<Arc<dyn Fleet>>,
    /// Where notifications are posted, if anywhere.
    pub webhook: Option<Arc<dyn Webhook>>,
    /// What answers the gates' queries, if anything.
    pub prometheus: Option<Arc<dyn Prometheus>>,
    /// What has the history of containers with no checkpoint, if anything.
    pub usage_history: Option<Arc<dyn UsageHistory>>,
    /// The API server's time, which every decision goes by.
    pub clock: Arc<ServerClock>,
    /// Seeds the jitter of retries, so that a simulated run can be repeated.
    pub seed: u64,
    /// The metrics and the state of the probes, which the HTTP server also reads.
    pub telemetry: Arc<Telemetry>,
    /// How the admission webhooks reach the control loop's view.
    pub requests: RequestChannel,
    /// Wakes the task that stores what the guard was asked.
    pub unstored_asks: Arc<Notify>,
}

impl Environment {
    pub(crate) fn client_for(&self, is_cluster_api: bool) -> &kube::Client {
        match &self.management {
            Some(management) if is_cluster_api => management,
            _ => &self.client,
        }
    }
}
