//! The cluster that `cargo xtask lab` leaves up, and that `docs/tutorial.md` is written for.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    AWS_ENVIRONMENT, Cloud, Cluster, ClusterOptions, KubeletOptions, Kubelets, Machine, Workload, eventually,
    install_crds, sqs::Quirks, tools,
};

const REPLICAS: usize = 10;

/// A control plane with davit's CRDs, some nodes, an app named `web` and a queue. davit itself is not started.
pub struct Playground {
    /// The control plane, which stops when this is dropped.
    pub cluster: Cluster,
    cloud: Cloud,
}

impl Playground {
    /// How many nodes the tutorial expects.
    pub const NODES: u16 = 5;
    /// Where the settings for a shell go, from the root of the checkout.
    pub const SETTINGS_FILE: &str = "target/lab.env";
    /// How many Ready pods the app's PodDisruptionBudget asks for.
    pub const MIN_AVAILABLE: usize = 9;

    /// Returns once every pod of the app is Ready.
    pub async fn start(davit: &Path, nodes: u16) -> Result<Self> {
        let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
        install_crds(&cluster, davit).await?;
        let programs = cluster.directory().join("bin");
        fs::create_dir(&programs)?;
        symlink(davit, programs.join("davit"))?;
        symlink(tools::KUBECTL.path()?, programs.join("kubectl"))?;

        let api = cluster.api()?;
        let options = KubeletOptions { stop_time: Duration::from_secs(2), ..KubeletOptions::default() };
        Kubelets::spawn(&api, options).boot(&Machine::pool("node", nodes.into())).await?;
        // An even spread gives every reader the same number of pods on each node.
        let spread = json!([{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": {"app": "web"}},
        }]);
        let web = Workload::new("default", "web").with("topologySpreadConstraints", spread);
        api.create(&web.deployment(REPLICAS)).await?;
        api.create(&web.budget(Self::MIN_AVAILABLE)).await?;
        eventually("the app to be Ready", || async {
            let pdb = api.get("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web").await?;
            ensure!(pdb["status"]["currentHealthy"] == REPLICAS, "{}", pdb["status"]);
            Ok(())
        })
        .await?;
        Ok(Self { cluster, cloud: Cloud::start(0, Quirks::default())? })
    }

    /// Writes a file under `root` that points a shell's `kubectl` and `davit` at this cluster and its queue.
    pub fn write_settings(&self, root: &Path) -> Result<()> {
        let kubeconfig = self.cluster.kubeconfig().display().to_string();
        let (endpoint, queue) = (self.cloud.endpoint(), self.cloud.queue_url());
        let own = [
            ("KUBECONFIG", kubeconfig.as_str()),
            // With the file named outright, davit can fall back on no other cluster once the lab has stopped.
            ("DAVIT_KUBECONFIG", &kubeconfig),
            ("DAVIT_BIND_ADDRESS", "127.0.0.1"),
            ("DAVIT_QUEUE_URL", &queue),
            ("AWS_ENDPOINT_URL", &endpoint),
        ];
        let programs = self.cluster.directory().join("bin").display().to_string();
        let mut text = format!("export PATH={}:\"$PATH\"\n", quoted(&programs));
        for (name, value) in own.into_iter().chain(AWS_ENVIRONMENT) {
            text += &format!("export {name}={}\n", quoted(value));
        }
        let path = root.join(Self::SETTINGS_FILE);
        fs::create_dir_all(path.parent().context("the file has no directory")?)?;
        fs::write(&path, text).with_context(|| format!("writing {}", path.display()))
    }
}

fn quoted(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}
