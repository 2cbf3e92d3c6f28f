//! The spot storm: a hundred nodes full of guarded Deployments, all reclaimed at once.

use std::{fmt, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Api, Cloud, Kubelets, Machine, Mirror, RECORDS, Workload, notice,
    object::{is_fenced, is_serving, phase},
    within,
};

const NAMESPACE: &str = "shop";
const SET_UP_LIMIT: Duration = Duration::from_secs(600);

/// A cluster that is ready for the storm, and the watches that tell its progress.
pub struct Storm {
    /// The machines that the storm reclaims.
    pub spot: Vec<Machine>,
    records: Mirror,
    nodes: Mirror,
    pods: Mirror,
}

/// How far the storm has got, as the API server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    /// How many NodeDisruptions exist.
    pub records: usize,
    /// How many nodes have both the cordon and davit's taint.
    pub fenced: usize,
    /// How many NodeDisruptions are in the phase `Drained`.
    pub drained: usize,
    /// How many pods are still bound to a spot node, terminating ones included.
    pub pods_on_spot_nodes: usize,
    /// How many pods are running on a spare node.
    pub pods_moved: usize,
}

impl Storm {
    /// How many nodes are reclaimed.
    pub const SPOT_NODES: usize = 100;
    /// How many nodes stay, to take the pods.
    pub const SPARE_NODES: usize = 10;
    /// How many apps run on the spot nodes.
    pub const DEPLOYMENTS: usize = 20;
    /// How many pods each app has.
    pub const REPLICAS: usize = 10;
    /// How many pods of each app its PDB keeps.
    pub const MIN_AVAILABLE: usize = 7;
    /// How many pods must move in all.
    pub const PODS: usize = Self::DEPLOYMENTS * Self::REPLICAS;

    /// Fills the spot nodes, then adds the spares. It needs the CRDs, the controllers and running kubelets.
    pub async fn prepare(api: &Api, kubelets: &Kubelets) -> Result<Self> {
        let spot = Machine::pool("spot", Self::SPOT_NODES);
        kubelets.boot(&spot).await?;
        api.create_namespace(NAMESPACE).await?;
        for number in 0..Self::DEPLOYMENTS {
            let app = Workload::new(NAMESPACE, &format!("app-{number}"));
            api.create(&app.deployment(Self::REPLICAS)).await?;
            api.create(&app.budget(Self::MIN_AVAILABLE)).await?;
        }
        within(SET_UP_LIMIT, "the Deployments to start", || async {
            let pdbs = api.list("/apis/policy/v1/poddisruptionbudgets").await?;
            let full = pdbs.iter().all(|pdb| pdb["status"]["currentHealthy"] == Self::REPLICAS);
            ensure!(full, "some pods are not Ready");
            Ok(())
        })
        .await?;
        kubelets.boot(&Machine::pool("spare", Self::SPARE_NODES)).await?;
        Ok(Self {
            spot,
            records: Mirror::start(api, RECORDS).await,
            nodes: Mirror::start(api, "/api/v1/nodes").await,
            pods: Mirror::start(api, "/api/v1/pods").await,
        })
    }

    /// Sends every spot node's notice.
    pub fn strike(&self, cloud: &Cloud) {
        let now = Timestamp::now();
        cloud.send(self.spot.iter().map(|machine| notice::spot(&machine.instance_id, now)));
    }

    /// Counts from the watches' copies, so it makes no call.
    pub fn progress(&self) -> Progress {
        let on_spot =
            |pod: &Value| pod["spec"]["nodeName"].as_str().is_some_and(|node| node.starts_with("spot-"));
        Progress {
            records: self.records.count(|_| true),
            fenced: self.nodes.count(is_fenced),
            drained: self.records.count(|record| phase(record) == "Drained"),
            pods_on_spot_nodes: self.pods.count(on_spot),
            pods_moved: self.pods.count(|pod| is_serving(pod) && !on_spot(pod)),
        }
    }
}

impl Progress {
    /// One record for each spot node, every one of them empty, and every pod running elsewhere.
    pub const SURVIVED: Self = Self {
        records: Storm::SPOT_NODES,
        fenced: Storm::SPOT_NODES,
        drained: Storm::SPOT_NODES,
        pods_on_spot_nodes: 0,
        pods_moved: Storm::PODS,
    };
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, fenced, drained, pods_on_spot_nodes, pods_moved } = self;
        write!(f, "recorded {records:3}  fenced {fenced:3}  drained {drained:3}  ")?;
        write!(f, "pods left {pods_on_spot_nodes:3}  pods moved {pods_moved:3}")
    }
}
