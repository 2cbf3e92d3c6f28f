//! A control plane and a Prometheus, in which nothing runs while davit is measured.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use davit_lab::{
    Cluster, ClusterOptions, KubeletOptions, Kubelets, Machine, Prometheus, object::is_ready, tools, within,
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

const PODS_PER_NODE: usize = 20;
const LIMIT: Duration = Duration::from_secs(600);

pub struct Stage {
    pub cluster: Cluster,
    pub prometheus: Prometheus,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::start(ClusterOptions::default()).await?;
        Ok(Self { cluster, prometheus: Prometheus::with_history(&[]).await? })
    }

    /// Creates workloads of one replica, and returns their pods once they run.
    ///
    /// The real controllers make the pods, so that their names and owners are real, and are then stopped.
    pub async fn deploy(&self, workloads: Vec<Value>) -> Result<Vec<Value>> {
        let (api, count) = (self.cluster.api()?, workloads.len());
        let namespaces = workloads.iter().filter_map(|workload| workload["metadata"]["namespace"].as_str());
        for namespace in namespaces.collect::<BTreeSet<_>>() {
            api.create_namespace(namespace).await?;
        }
        let options = KubeletOptions { heartbeat: None, ..KubeletOptions::default() };
        let kubelets = Kubelets::new(api.client.clone(), Arc::new(Timestamp::now), options);
        let machines = Machine::pool("node", count.div_ceil(PODS_PER_NODE));
        kubelets.boot(&machines).await?;
        let flags =
            "--controllers=deployment,replicaset,statefulset --kube-api-qps=500 --kube-api-burst=1000";
        let _controllers = self.cluster.run_component(tools::CONTROLLER_MANAGER, flags).await?;
        let create = async |(mut workload, machine): (Value, &Machine)| {
            workload["spec"]["template"]["spec"]["nodeName"] = machine.name.clone().into();
            api.create(&workload).await.map(drop)
        };
        let placed = stream::iter(workloads.into_iter().zip(machines.iter().cycle()));
        placed.map(create).buffered(16).try_collect::<()>().await?;
        let running = within(LIMIT, "the pods to run", || async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let pods = api.list("/api/v1/pods").await?;
            let ready = pods.iter().filter(|pod| is_ready(pod)).count();
            ensure!(ready == count, "{ready} of {count} do");
            Ok(pods)
        });
        tokio::select! {
            pods = running => pods,
            () = kubelets.run() => unreachable!("kubelets run until they are dropped"),
        }
    }
}

/// The name of the workload that a pod of the stage belongs to.
pub fn workload_of(pod: &Value) -> &str {
    pod["metadata"]["labels"]["app"].as_str().unwrap_or_default()
}
