//! The worst day: every job at work on a real control plane, while everything around them fails at once.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Api, Availability, Chart, Cloud, Cluster, ClusterOptions, Davit, KubeletOptions, Kubelets, Launch,
    Machine, Process, RECORDS, ROLLOUTS, Workload,
    fleet::GROUP,
    install_account, install_crds, notice,
    object::{condition, is_fenced, is_ready, items, name, phase, taint},
    resize,
    sizing::{self, Sizing},
    sqs::{Outage, Quirks},
    tools, within,
};

const NAMESPACE: &str = "shop";
const PODS: &str = "/api/v1/namespaces/shop/pods";
const NODES: &str = "/api/v1/nodes";
const GROUP_SIZE: usize = 3;
const SPOT_NODES: usize = 12;
/// The outposts are in two zones, which fall silent in turn.
const ZONES: [&str; 2] = ["far-a", "far-b"];
/// Each app, with its pool, its replicas and how many of them its PDB keeps.
const APPS: [(&str, &str, usize, usize); 5] = [
    ("web", "group", 4, 3),
    ("cart", "spot", 12, 8),
    ("cache", "outpost", 6, 0),
    ("sized", "steady", 4, 0),
    ("measured", "steady", 2, 0),
];
const FOREIGN_TAINT: &str = "example.com/theirs";
const LIMIT: Duration = Duration::from_secs(240);
const QUIET: Duration = Duration::from_secs(5);

/// A cluster with davit and its apps running, on which any number of days can be played.
pub struct WorstDay {
    /// The controller's replicas, in the order in which they were started.
    pub controllers: Vec<Davit>,
    /// The davit that runs the recommender and the admission webhook.
    pub sizing: Davit,
    /// An administrator's client.
    pub api: Api,
    _components: [Process; 2],
    cluster: Cluster,
    cloud: Cloud,
    kubelets: Kubelets,
    outposts: Vec<Machine>,
    availability: Availability,
    /// The UIDs of the pods that have no reason to move.
    steady: BTreeSet<String>,
    days: usize,
}

fn spot_machines(day: usize) -> Vec<Machine> {
    (day * SPOT_NODES..(day + 1) * SPOT_NODES).map(|number| Machine::new("spot", number)).collect()
}

fn uids<'a>(pods: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    pods.into_iter().map(|pod| pod["metadata"]["uid"].to_string()).collect()
}

fn is_on(pod: &Value, machines: &[Machine]) -> bool {
    machines.iter().any(|machine| pod["spec"]["nodeName"] == machine.name)
}

fn is_steady(pod: &&Value) -> bool {
    pod["spec"]["nodeSelector"]["pool"] == "steady"
}

impl WorstDay {
    /// Starts the control plane, the machines, the apps, two controllers and the sizing process.
    pub async fn prepare(binary: &Path) -> Result<Self> {
        let cluster = Cluster::start(ClusterOptions { controllers: false, audit: true }).await?;
        let (api, cloud) = (cluster.api()?, Cloud::start(1, Quirks::AWKWARD)?);
        install_crds(&cluster, binary).await?;
        for definition in
            [resize::vpa_definition(), sizing::checkpoint_definition(), sizing::metrics_definition()]
        {
            api.create(&definition).await?;
        }
        let rate = "--kube-api-qps=500 --kube-api-burst=1000";
        let controllers = format!("{rate} --controllers=deployment,replicaset,disruption,podgc");
        let components = [
            cluster.run_component(tools::CONTROLLER_MANAGER, &controllers).await?,
            cluster.run_component(tools::SCHEDULER, rate).await?,
        ];

        let options = KubeletOptions {
            start_time: Duration::from_secs(1),
            heartbeat: Some(Duration::from_secs(2)),
            ..KubeletOptions::default()
        };
        let (kubelets, group) = (Kubelets::spawn(&api, options), Machine::pool("group", GROUP_SIZE));
        let mut outposts = Machine::pool("outpost", 3 * ZONES.len());
        for (machine, zone) in outposts.iter_mut().zip(ZONES.iter().cycle()) {
            machine.labels.insert("topology.kubernetes.io/zone".into(), zone.to_string());
        }
        kubelets
            .boot(&[group.clone(), outposts.clone(), spot_machines(0), Machine::pool("steady", 2)].concat())
            .await?;
        cloud.start_group(&group, &api, &kubelets);

        let sizing = Sizing::install(&cluster, NAMESPACE).await?;
        let chart = Chart::new(NAMESPACE)
            .set("queueURL", "https://lab.invalid/queue")
            .set("nodeHealth.mode", "replace");
        let chart = chart.set("surge", true).set("rollouts.enabled", true).set("resize.enabled", true);
        let token = install_account(&cluster, &chart).await?;
        let pods = deploy(&api).await?;
        let flags = "--node-health=replace --node-monitor-grace-period=30s --node-eviction-rate=1 --surge --rollouts --resize";
        let launch =
            Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &token, NAMESPACE)).cloud(&cloud);
        let launch = launch.args(flags.split(' '));
        let leader = launch.start().await?;
        leader.await_log("Leading.").await?;
        Ok(Self {
            controllers: vec![leader, launch.start().await?],
            sizing: sizing
                .launch(binary, &cluster, &cluster.url())
                .arg("--recommend")
                .arg("--admission")
                .start()
                .await?,
            availability: Availability::start(&api, PODS).await,
            steady: uids(pods.iter().filter(is_steady)),
            _components: components,
            days: 0,
            api,
            cluster,
            cloud,
            kubelets,
            outposts,
        })
    }

    /// Plays one day to its end, and fails if a promise was broken or anything is left undone.
    pub async fn pass(&mut self, kills_leader: bool) -> Result<()> {
        let (day, began) = (self.days, Timestamp::now());
        self.days += 1;
        let (spot, size) = (spot_machines(day), [400, 200][day % 2]);
        let silent: Vec<_> =
            self.outposts.iter().skip(day % ZONES.len()).step_by(ZONES.len()).cloned().collect();
        self.kubelets.boot(&spot_machines(day + 1)).await?;
        // EC2 knows the spot machines to be in no group, so nothing is owed once they have gone.
        self.cloud.fleet().machines.extend(spot.clone());
        self.begin_work(size).await?;

        let theirs = json!({"spec": {"taints": [{"key": FOREIGN_TAINT, "effect": "PreferNoSchedule"}]}});
        for machine in &spot {
            self.api.merge(&machine.node_path(), &theirs).await?;
        }
        for machine in &silent {
            self.kubelets.power_off(&machine.name);
        }
        let notices = |machines: &[Machine]| {
            machines.iter().map(|it| notice::spot(&it.instance_id, Timestamp::now())).collect::<Vec<_>>()
        };
        let (early, late) = spot.split_at(SPOT_NODES / 2);
        self.cloud.send(notices(early));
        self.await_fence("the storm's first fence", "spot").await?;
        self.cloud.queue().outage = Some(Outage::Unreachable);
        self.cloud.send(notices(late));
        if kills_leader {
            self.controllers.remove(0).process.signal("KILL")?;
        }
        self.cluster.restart_api_server().await?;
        sleep(QUIET).await;
        self.cloud.queue().outage = None;

        within(LIMIT, "the storm and the outage to be dealt with", || self.has_fled(&spot, &silent)).await?;
        for machine in &spot {
            self.kubelets.remove(machine).await?;
        }
        self.kubelets.boot(&silent).await?;
        within(LIMIT, "everything to settle", || self.has_settled(size)).await?;
        within(LIMIT, "davit to stop writing", || self.is_quiet()).await?;
        self.kept_promises(began, &silent).await
    }

    /// Returns once the rollout has fenced a node. The resizes begin then.
    async fn begin_work(&self, size: u64) -> Result<()> {
        self.cloud.fleet().group.as_mut().context("there is no group")?.version += 1;
        // Changing the spec makes davit read the group at once. An idle group is otherwise read once a minute.
        let spec = json!({"groups": [GROUP], "maxSurge": 1, "maxAge": format!("{}h", 1000 + self.days)});
        self.api.ensure(&json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeRollout", "metadata": {"name": GROUP}, "spec": spec})).await?;
        self.api.merge(&format!("{ROLLOUTS}/{GROUP}"), &json!({"spec": spec})).await?;
        self.await_fence("the rollout to begin", "").await?;
        for pod in self.api.list(PODS).await?.iter().filter(is_steady) {
            sizing::report(&self.api, pod, size, 300 << 20).await?;
        }
        let status = json!({"status": resize::recommendation(&["main"], size)});
        self.api.merge(&(resize::vpa_path(NAMESPACE, "sized") + "/status"), &status).await?;
        Ok(())
    }

    async fn await_fence(&self, what: &str, prefix: &str) -> Result<()> {
        within(LIMIT, what, || async {
            let nodes = self.api.list(NODES).await?;
            ensure!(
                nodes.iter().any(|node| is_fenced(node) && name(node).starts_with(prefix)),
                "no node is fenced"
            );
            Ok(())
        })
        .await
    }

    async fn has_fled(&self, spot: &[Machine], silent: &[Machine]) -> Result<()> {
        let records = self.api.list(RECORDS).await?;
        for machine in spot {
            let phases: Vec<_> =
                records.iter().filter(|it| it["spec"]["nodeName"] == machine.name).map(phase).collect();
            ensure!(phases == ["Drained"], "the records of {} are {phases:?}", machine.name);
            let node = self.api.get(&machine.node_path()).await?;
            ensure!(
                is_fenced(&node) && taint(&node, FOREIGN_TAINT).is_some(),
                "{} has {}",
                machine.name,
                node["spec"]
            );
        }
        for machine in silent {
            let node = self.api.get(&machine.node_path()).await?;
            let is_evicting = items(&node["spec"]["taints"]).iter().any(|it| it["effect"] == "NoExecute");
            ensure!(is_evicting, "{} has no NoExecute taint", machine.name);
        }
        is_serving_without(&self.api, silent).await.map(drop)
    }

    async fn has_settled(&self, size: u64) -> Result<()> {
        let group = self.cloud.fleet().group.clone().context("there is no group")?;
        let rollout = self.api.get(&format!("{ROLLOUTS}/{GROUP}")).await?;
        let is_rolled =
            group.instances.iter().all(|it| it.version == group.version) && group.desired == GROUP_SIZE;
        ensure!(is_rolled && phase(&rollout) == "UpToDate", "the rollout says {}", rollout["status"]);
        for node in self.api.list(NODES).await? {
            let is_well = condition(&node, "Ready").is_some_and(|ready| ready["status"] == "True");
            ensure!(is_well && node["spec"]["taints"].is_null(), "{} has {}", name(&node), node["spec"]);
        }
        for record in self.api.list(RECORDS).await? {
            ensure!(
                matches!(phase(&record), "Finished" | "Cancelled"),
                "{} is {}",
                name(&record),
                record["status"]
            );
        }
        for pod in
            is_serving_without(&self.api, &[]).await?.iter().filter(|pod| name(pod).starts_with("sized"))
        {
            ensure!(resize::is_settled(pod) && resize::actual(pod) == size, "{} is not resized", name(pod));
        }
        sizing::target(&self.api.get(&resize::vpa_path(NAMESPACE, "measured")).await?)?;
        ensure!(self.cloud.queue().is_empty(), "the queue holds messages");
        Ok(())
    }

    async fn is_quiet(&self) -> Result<()> {
        let since = Timestamp::now();
        sleep(QUIET).await;
        let own = format!("system:serviceaccount:{NAMESPACE}:");
        let stray = self.cluster.audit()?.into_iter().rev().take_while(|call| call.answered_at > since).find(
            |call| {
                let is_routine = call.resource == "leases"
                    || call.resource.starts_with("verticalpodautoscaler")
                    || call.resource.ends_with("reviews");
                call.user.starts_with(&own) && !matches!(&*call.verb, "get" | "list" | "watch") && !is_routine
            },
        );
        ensure!(stray.is_none(), "it sent {stray:?}");
        Ok(())
    }

    async fn kept_promises(&self, began: Timestamp, silent: &[Machine]) -> Result<()> {
        let fewest = self.availability.fewest();
        for (app, _, _, kept) in APPS {
            ensure!(
                fewest[app] >= kept,
                "{app} was down to {} Ready pods, and its PDB keeps {kept}",
                fewest[app]
            );
        }
        let peak = self.cloud.fleet().group.as_ref().map_or(0, |group| group.peak);
        ensure!(peak == GROUP_SIZE + 1, "the group had {peak} machines at once");
        let pods = self.api.list(PODS).await?;
        ensure!(uids(pods.iter().filter(is_steady)) == self.steady, "a healthy pod was removed");
        for event in self
            .api
            .list("/api/v1/events?fieldSelector=reason%3DNodeNotReady,involvedObject.kind%3DNode")
            .await?
        {
            let (node, at) =
                (&event["involvedObject"]["name"], event["metadata"]["creationTimestamp"].as_str());
            let is_old = at.and_then(|at| at.parse::<Timestamp>().ok()).is_some_and(|at| at < began);
            ensure!(is_old || silent.iter().any(|machine| *node == machine.name), "{node} was called silent");
        }
        self.controllers.iter().chain([&self.sizing]).try_for_each(|davit| davit.process.check_running())
    }
}

/// Creates the apps, and returns their pods once all are Ready. davit recommends for `measured`, and resizes `sized`
/// to another recommender's target.
async fn deploy(api: &Api) -> Result<Vec<Value>> {
    for (app, pool, replicas, kept) in APPS {
        let workload =
            Workload::new(NAMESPACE, app).in_pool(pool).sized(100).grace(5).bearing_taints(Some(1));
        let deployment = api.create(&workload.deployment(replicas)).await?;
        api.create(&workload.budget(kept)).await?;
        if pool == "steady" {
            let mut vpa = resize::vpa(&deployment, if app == "sized" { "InPlaceOrRecreate" } else { "Off" });
            vpa["spec"]["recommenders"] =
                json!([{"name": if app == "sized" { "another" } else { "default" }}]);
            api.create(&vpa).await?;
        }
    }
    within(LIMIT, "the apps to run", || is_serving_without(api, &[])).await
}

async fn is_serving_without(api: &Api, machines: &[Machine]) -> Result<Vec<Value>> {
    let pods = api.list(PODS).await?;
    let ready = pods.iter().filter(|pod| is_ready(pod) && !is_on(pod, machines)).count();
    let wanted: usize = APPS.iter().map(|(_, _, replicas, _)| replicas).sum();
    ensure!(ready == wanted, "{ready} of {wanted} pods are Ready");
    Ok(pods)
}
