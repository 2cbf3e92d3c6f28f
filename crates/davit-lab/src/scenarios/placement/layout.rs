//! A small cluster that follows from a seed: its nodes, its apps, and the nodes that are to be drained.

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    app::{App, NAMESPACES},
    constraint::Constraint,
    rules,
};
use crate::{Machine, object::name};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const GPU: &str = "example.com/gpu";
pub const DRIVER: &str = "disk.example.com";

/// Draws from a seed.
pub struct Dice(Rng);

impl Dice {
    pub fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    pub fn between(&mut self, least: usize, most: usize) -> usize {
        self.0.usize(least..=most)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        self.0.shuffle(items);
    }
}

/// What a whole cluster has or lacks.
pub struct Features {
    pub gpus: bool,
    pub dedicated_nodes: bool,
    pub few_pods: bool,
    pub attach_limits: bool,
    pub priorities: bool,
    /// One DaemonSet runs on every node.
    pub agent: bool,
    /// The drain starts a replacement first where it can, and one namespace has a quota.
    pub surge: bool,
    /// Pods that found no node before the drain stay Pending. Otherwise their apps are scaled down.
    pub backlog: bool,
    /// Evicted pods are still terminating when their replacements are first tried.
    pub slow_exits: bool,
}

/// One cluster.
pub struct Layout {
    pub seed: u64,
    pub features: Features,
    pub nodes: Vec<Value>,
    pub csi_nodes: Vec<Value>,
    pub apps: Vec<App>,
}

impl Layout {
    /// The cluster, and the dice for what is left to chance in its drain. Its apps ask for between a quarter of its CPU
    /// and `fill_max` percent.
    pub fn generate(seed: u64, fill_max: u8) -> (Self, Dice) {
        let mut dice = Dice(Rng::with_seed(seed));
        let features = Features {
            gpus: dice.percent(35),
            dedicated_nodes: dice.percent(35),
            few_pods: dice.percent(20),
            attach_limits: dice.percent(40),
            priorities: dice.percent(20),
            agent: dice.percent(25),
            surge: dice.percent(12),
            backlog: dice.percent(12),
            slow_exits: dice.percent(50),
        };
        let (nodes, csi_nodes, apps) = Default::default();
        let mut layout = Self { seed, features, nodes, csi_nodes, apps };
        let millicores = layout.add_nodes(&mut dice);
        layout.add_apps(millicores * dice.between(25, fill_max.max(25).into()) / 100, &mut dice);
        (layout, dice)
    }

    /// Returns their CPU, in millicores.
    fn add_nodes(&mut self, dice: &mut Dice) -> usize {
        let (count, zones, mut millicores) = (dice.between(5, 9), dice.pick(&[2, 3, 3]), 0);
        for number in 0..count {
            let machine = Machine::new(&format!("s{}", self.seed), number);
            let mut node = machine.in_zone(["a", "b", "c"][number % zones]).node(1, Timestamp::now());
            let labels = &mut node["metadata"]["labels"];
            labels["disk"] = dice.pick(&["ssd", "ssd", "hdd"]).into();
            // As text, 10 would come before 9.
            labels["generation"] = dice.between(7, 12).to_string().into();
            if dice.percent(75) {
                labels["rack"] = dice.pick(&["r1", "r2", "r3"]).into();
            }
            let cores = dice.pick(&[2, 4, 4, 8]);
            millicores += cores * 1000;
            let mut room = json!({
                "cpu": format!("{}m", cores * 1000 - dice.pick(&[0, 70, 100])),
                "memory": format!("{}Gi", cores * dice.pick(&[2, 4])),
                "ephemeral-storage": dice.pick(&["20Gi", "50G"]),
                "pods": if self.features.few_pods { dice.between(4, 10) } else { 110 }.to_string(),
            });
            let mut taints = Vec::new();
            if self.features.gpus && (number == 0 || dice.percent(20)) {
                room[GPU] = dice.pick(&["1", "2", "4"]).into();
                if dice.percent(50) {
                    taints.push(json!({"key": GPU, "effect": "NoSchedule"}));
                }
            } else if self.features.dedicated_nodes && (number == 1 || dice.percent(15)) {
                labels["dedicated"] = "batch".into();
                let effect = dice.pick(&["NoSchedule", "NoExecute"]);
                taints.push(json!({"key": "dedicated", "value": "batch", "effect": effect}));
            } else if dice.percent(10) {
                taints.push(json!({"key": "old", "effect": "PreferNoSchedule"}));
            }
            node["spec"]["taints"] = taints.into();
            node["status"]["capacity"] = room.clone();
            node["status"]["allocatable"] = room;
            if self.features.attach_limits {
                let allocatable = json!({"count": dice.between(1, 3)});
                self.csi_nodes.push(json!({
                    "apiVersion": "storage.k8s.io/v1",
                    "kind": "CSINode",
                    "metadata": {"name": name(&node)},
                    "spec": {"drivers": [{"name": DRIVER, "nodeID": name(&node), "allocatable": allocatable}]},
                }));
            }
            self.nodes.push(node);
        }
        millicores
    }

    fn add_apps(&mut self, millicores: usize, dice: &mut Dice) {
        let (mut asked, mut pods) = (0, 0);
        while asked < millicores && pods < 9 * self.nodes.len() {
            let name = format!("s{}-app{}", self.seed, self.apps.len());
            let app = match self.apps.last() {
                Some(last) if !last.is_stateful && dice.percent(12) => last.canary(name, dice),
                _ => {
                    let mut app = App::generate(name, self, dice);
                    rules::add(&mut app, self, dice);
                    app
                }
            };
            asked += app.replicas * app.millicores;
            pods += app.replicas;
            self.apps.push(app);
        }
        let repelled: Vec<_> = self.apps.iter().filter_map(|app| app.repels.clone()).collect();
        for app in self.apps.iter_mut().filter(|app| repelled.contains(&app.label)) {
            app.constraints.insert(Constraint::Repelled);
        }
    }

    /// One node, two nodes or a zone. Nodes that run nothing come last.
    pub fn choose_drained(&self, is_in_use: impl Fn(&str) -> bool, dice: &mut Dice) -> Vec<&str> {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        dice.shuffle(&mut nodes);
        nodes.sort_by_key(|node| !is_in_use(name(node)));
        let zone = &nodes[0]["metadata"]["labels"][ZONE];
        match dice.between(1, 4) {
            1 => nodes.retain(|node| node["metadata"]["labels"][ZONE] == *zone),
            2 => nodes.truncate(2),
            _ => nodes.truncate(1),
        }
        nodes.into_iter().map(name).collect()
    }

    /// Any node's value for this label.
    pub fn any_label(&self, key: &str, dice: &mut Dice) -> Value {
        self.nodes[dice.between(0, self.nodes.len() - 1)]["metadata"]["labels"][key].clone()
    }

    /// The DaemonSet, if the cluster has one.
    pub fn agent(&self) -> Option<App> {
        self.features.agent.then(|| App::agent(format!("s{}-agent", self.seed), self.nodes.len()))
    }
}

/// What all of the clusters have in common.
pub fn shared_objects() -> Vec<Value> {
    let namespace = |(name, team)| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}});
    let class = |(name, value, policy)| {
        json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": value,
            "preemptionPolicy": policy,
        })
    };
    let classes = [
        ("low", -5, "PreemptLowerPriority"),
        ("high", 1000, "PreemptLowerPriority"),
        ("polite", 500, "Never"),
    ];
    let sandbox = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "sandbox"},
        "handler": "sandbox",
        "overhead": {"podFixed": {"cpu": "250m", "memory": "512Mi"}},
    });
    NAMESPACES.map(namespace).into_iter().chain(classes.map(class)).chain([sandbox]).collect()
}
