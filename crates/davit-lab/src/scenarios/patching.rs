//! A fleet whose machines can be rebooted: each has the real agent, with a stand-in for its reboot command.
//!
//! That command only appends a line to a file. The lab then ends the agent, and has the stand-in kubelet go down and
//! come back with a new boot ID. Nothing here reboots or signals the machine that the lab runs on.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Api, Chart, Cluster, Kubelets, Launch, Machine, Scratch, eventually, install::agent::install_agents, lock,
};

const POLL: Duration = Duration::from_millis(100);

/// The machines and their agents, which run until this is dropped.
pub struct Patching {
    files: Scratch,
    machines: Machines,
    tokens: BTreeMap<String, String>,
    agents: JoinSet<Result<()>>,
}

/// What reboots a machine, for the agent and for a peer alike.
#[derive(Clone)]
pub struct Machines {
    api: Api,
    kubelets: Kubelets,
    boot_time: Duration,
    reboots: Arc<Mutex<BTreeMap<String, usize>>>,
}

impl Machines {
    /// Machines that are down for `boot_time` in each reboot.
    pub fn new(api: &Api, kubelets: &Kubelets, boot_time: Duration) -> Self {
        Self { api: api.clone(), kubelets: kubelets.clone(), boot_time, reboots: Arc::default() }
    }

    /// Shuts the machine down, as a kubelet that says so first, and returns once it is Ready again.
    pub async fn reboot(&self, machine: &Machine) -> Result<()> {
        *lock(&self.reboots).entry(machine.name.clone()).or_default() += 1;
        self.kubelets.power_off(&machine.name);
        let now = format!("{:.0}", Timestamp::now());
        let ready = json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady", "lastTransitionTime": now});
        let path = format!("{}/status", machine.node_path());
        self.api.merge_by_key(&path, &json!({"status": {"conditions": [ready]}})).await?;
        sleep(self.boot_time).await;
        self.kubelets.boot(std::slice::from_ref(machine)).await
    }
}

impl Patching {
    /// Installs the chart's agent with reboots on, starts one for each machine, and waits until all have reported.
    pub async fn start(
        cluster: &Cluster,
        binary: &Path,
        machines: Machines,
        nodes: &[Machine],
        namespace: &str,
    ) -> Result<Self> {
        let chart = Chart::new(namespace).set("agent.reboot.enabled", true);
        let tokens = install_agents(cluster, &chart, nodes.len()).await?;
        let mut fleet =
            Self { files: Scratch::new()?, machines, tokens: tokens.clone(), agents: JoinSet::new() };
        for node in nodes {
            let token = tokens.get(&node.name).with_context(|| format!("{} has no agent", node.name))?;
            let orders = fleet.file(node, "orders");
            let launch = Launch {
                command: "agent",
                ..Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), token, namespace))
            };
            let launch = launch.args([
                format!("--node-name={}", node.name),
                "--cloud-provider=none".into(),
                format!("--reboot-command=/bin/sh -c 'echo >> {}'", orders.display()),
                format!("--reboot-sentinel={}", fleet.sentinel(node).display()),
                "--period=1s".into(),
            ]);
            fleet.agents.spawn(keep_agent(launch, orders, node.clone(), fleet.machines.clone()));
        }
        let api = &fleet.machines.api;
        let has_reported = async |node: &Machine| {
            let stored = api.get(&node.node_path()).await?;
            ensure!(
                stored["metadata"]["annotations"]["davit.dev/reboot-agent"].is_string(),
                "{} has not",
                node.name
            );
            Ok(())
        };
        eventually("every agent to report", || try_join_all(nodes.iter().map(has_reported))).await?;
        Ok(fleet)
    }

    fn file(&self, node: &Machine, suffix: &str) -> PathBuf {
        self.files.path().join(format!("{}.{suffix}", node.name))
    }

    /// The file that the node's agent takes for its reboot sentinel. No reboot removes it.
    pub fn sentinel(&self, node: &Machine) -> PathBuf {
        self.file(node, "sentinel")
    }

    /// The token of the node's agent.
    pub fn token(&self, node: &Machine) -> &str {
        &self.tokens[&node.name]
    }

    /// How often each machine that has been rebooted has been.
    pub fn reboots(&self) -> BTreeMap<String, usize> {
        lock(&self.machines.reboots).clone()
    }
}

/// Runs the machine's agent, and reboots the machine once for each time that the agent has run its command.
async fn keep_agent(launch: Launch, orders: PathBuf, node: Machine, machines: Machines) -> Result<()> {
    for done in 0.. {
        let agent = launch.spawn()?;
        while !std::fs::metadata(&orders).is_ok_and(|file| file.len() > done) {
            sleep(POLL).await;
        }
        drop(agent);
        machines.reboot(&node).await?;
    }
    Ok(())
}
