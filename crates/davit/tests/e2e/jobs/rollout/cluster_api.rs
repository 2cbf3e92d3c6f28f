//! MachineDeployments. The lab plays Cluster API's controllers.

use std::{sync::Arc, time::Duration};

use davit_lab::{
    Cluster, ClusterOptions, Fault, Mirror, Scratch,
    cluster_api::{API_VERSION, BROKEN_VERSION, ClusterApi},
    install_rollout_rbac, minimal_definition,
    object::{condition, is_terminating, name},
};
use jiff::Timestamp;

use super::*;

const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/davit";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// Cluster API's own definition where a copy lies beside the checkout, and otherwise a small one.
fn definition(kind: &str) -> String {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/crds/cluster-api");
    std::fs::read_to_string(format!("{directory}/cluster.x-k8s.io_{}s.yaml", kind.to_lowercase()))
        .unwrap_or_else(|_| {
            eprintln!("Cluster API's {kind} CRD is not at hand, so a minimal definition stands in for it.");
            minimal_definition("cluster.x-k8s.io", "v1beta2", kind, "Namespaced").to_string()
        })
}

pub struct Machines<'a> {
    world: &'a World,
    capi: ClusterApi,
}

impl<'a> Machines<'a> {
    pub async fn install(world: &'a World, management: &Cluster) -> Result<Self> {
        let kinds = ["Cluster", "MachineDeployment", "MachineSet", "Machine", "MachineDrainRule"];
        let template =
            minimal_definition(INFRASTRUCTURE, "v1", "LabMachineTemplate", "Namespaced").to_string();
        for definition in kinds.map(definition).into_iter().chain([template]) {
            management.apply(&definition).await?;
        }
        management.kubectl(&["wait", "--for=condition=Established", "--all", "crd"]).await?;
        let (kubelets, clock) = (world.kubelets.clone(), Arc::new(Timestamp::now));
        let capi = ClusterApi {
            management: management.api()?,
            workload: world.api.clone(),
            kubelets,
            clock,
            pool: world.name.into(),
        };
        capi.install(
            &world.nodes,
            json!({"apiGroup": INFRASTRUCTURE, "kind": "LabMachineTemplate", "name": "lab"}),
        )
        .await?;
        tokio::spawn(capi.clone().run(Duration::from_millis(300)));
        Ok(Self { world, capi })
    }

    pub async fn add_template(&self) -> Result<Value> {
        let metadata = json!({"name": "lab", "namespace": self.world.name});
        let template = json!({"apiVersion": format!("{INFRASTRUCTURE}/v1"), "kind": "LabMachineTemplate", "metadata": metadata});
        Ok(self.capi.management.create(&template).await?)
    }

    pub async fn edit(&self, plural: &str, name: &str, patch: Value) -> Result<()> {
        Ok(self
            .capi
            .management
            .merge(&format!("{}/{name}", self.capi.path(plural)), &patch)
            .await
            .map(drop)?)
    }

    pub async fn annotate(&self, annotations: Value) -> Result<()> {
        self.edit("machinedeployments", "workers", json!({"metadata": {"annotations": annotations}})).await
    }

    pub async fn set_version(&self, version: &str) -> Result<()> {
        self.edit(
            "machinedeployments",
            "workers",
            json!({"spec": {"template": {"spec": {"version": version}}}}),
        )
        .await
    }

    async fn delete(&self, node: usize) -> Result<()> {
        let path = format!("{}/{}", self.capi.path("machines"), self.world.nodes[node].name);
        Ok(self.capi.management.delete(&path).await.map(drop)?)
    }

    async fn await_all(
        &self,
        plural: &str,
        what: &str,
        test: impl Fn(&[Value]) -> bool,
    ) -> Result<Vec<Value>> {
        eventually(&format!("the {plural} {what}"), || async {
            let all = self.capi.management.list(&self.capi.path(plural)).await?;
            ensure!(test(&all), "{}", json!(all));
            Ok(all)
        })
        .await
    }

    pub async fn await_hooked(&self, count: usize) -> Result<()> {
        let hooked = |all: &[Value]| all.iter().filter(|it| annotation(it, HOOK) == "davit").count() == count;
        self.await_all("machines", "to be hooked", hooked).await.map(drop)
    }

    /// Does what Cluster API's own controller would with no limits: a new set of one, and the old set emptied.
    pub async fn roll_by_hand(&self, version: &str) -> Result<()> {
        self.set_version(version).await?;
        let old = self.await_all("machinesets", "to be one", |all| all.len() == 1).await?.remove(0);
        let mut new = old.clone();
        let (labels, owners) = (&old["metadata"]["labels"], &old["metadata"]["ownerReferences"]);
        new["metadata"] = json!({"name": "workers-new", "namespace": self.world.name, "labels": labels, "ownerReferences": owners});
        new["spec"]["replicas"] = 1.into();
        new["spec"]["template"]["spec"]["version"] = version.into();
        self.capi.management.create(&new).await?;
        let has_joined =
            |all: &[Value]| all.len() == 5 && all.iter().all(|it| it["status"]["nodeRef"].is_object());
        self.await_all("machines", "to be five", has_joined).await?;
        self.edit("machinesets", name(&old), json!({"spec": {"replicas": 0}})).await
    }

    async fn await_gone(&self, node: usize) -> Result<()> {
        let is_gone = |all: &[Value]| all.iter().all(|machine| name(machine) != self.world.nodes[node].name);
        self.await_all("machines", "to lose one", is_gone).await.map(drop)
    }

    async fn await_progress(&self, words: &str) -> Result<Value> {
        let says = |all: &[Value]| annotation(&all[0], "davit.dev/rollout-status").contains(words);
        Ok(self.await_all("machinedeployments", &format!("to say {words:?}"), says).await?.remove(0))
    }

    pub async fn await_rolled(&self, version: &str) -> Result<Value> {
        let is_only =
            |all: &[Value]| all.len() == 1 && all[0]["spec"]["template"]["spec"]["version"] == version;
        let set = self.await_all("machinesets", "to be one", is_only).await?.remove(0);
        self.await_progress("UpToDate").await.map(|_| set)
    }
}

fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"]["annotations"][key].as_str().unwrap_or_default()
}

#[tokio::test]
async fn deleted_machines_of_a_separate_management_cluster_are_held_drained_and_let_go() -> Result<()> {
    let world = World::rolling("held", 6).await?;
    let (management, home) = (Cluster::start(ClusterOptions::default()).await?, Scratch::new()?);
    let token = install_rollout_rbac(&management, world.name).await?;
    let kubeconfig =
        home.write("management", &management.kubeconfig_text(&management.url(), &token, world.name))?;
    let flags =
        [format!("--management-kubeconfig={}", kubeconfig.display()), "--management-namespace=held".into()];
    let machines = Machines::install(&world, &management).await?;
    let control_plane = json!({"metadata": {"labels": {"cluster.x-k8s.io/control-plane": ""}}});
    machines.edit("machines", "held-5", control_plane).await?;
    let window = json!({"nodes": 0, "causes": ["Rollout"], "schedule": "* * * * *", "duration": "1h"});
    let policy = world.govern(json!({"budgets": [window, {"nodes": 3}]})).await?;
    let davit = world.start(&["--rollouts", &flags[0], &flags[1]]).await?;
    machines.annotate(json!({"davit.dev/rollout": " Drain\r\n"})).await?;
    let hooked = |all: &[Value]| all.iter().filter(|it| annotation(it, HOOK) == "davit").count();
    machines.await_all("machines", "to be hooked", |all| hooked(all) == 5).await?;

    // A plain scale-down follows the drain rules.
    for (app, drain) in
        [("skipped", json!({"behavior": "Skip"})), ("last", json!({"behavior": "Drain", "order": 5}))]
    {
        let spec = json!({"drain": drain, "pods": [{"selector": {"matchLabels": {"app": app}}}]});
        let rule = json!({"apiVersion": API_VERSION, "kind": "MachineDrainRule", "metadata": {"name": app}, "spec": spec});
        management.api()?.post(&machines.capi.path("machinedrainrules"), &rule).await?;
    }
    for app in [world.app("skipped", 0), world.app("last", 0), world.app("usual", 0).stopping_in(1)] {
        world.run(app).await?;
    }
    machines.delete(0).await?;
    machines.await_gone(0).await?;
    let stopped: Vec<_> =
        world.kubelets.terminations().iter().map(|stop| name(&stop.pod).to_owned()).collect();
    assert_eq!(stopped, ["usual", "last"]);

    // An outdated machine waits for the window, unless it is dead.
    machines.set_version("v1.34.0").await?;
    world.await_node(1, "to repel pods", |node| taint(node, OUTDATED).is_some()).await?;
    world.run_guarded(world.app("stubborn", 1)).await?;
    machines
        .edit("machines", "held-1", json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 2}}}))
        .await?;
    machines.delete(1).await?;
    world.await_phase(1, "Queued").await?;
    await_answer(
        &world,
        &format!("status {}", flags[0]),
        0,
        &["MachineDeployment held/workers: Rolling", "allows no node"],
    )
    .await?;
    world.kubelets.power_off("held-2");
    let dead = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    world.api.merge_by_key("/api/v1/nodes/held-2/status", &dead).await?;
    machines.delete(2).await?;
    machines.await_gone(2).await?;

    // The control plane's machine counts as down, and a drain ends at its time-out.
    machines
        .edit(
            "machines",
            "held-5",
            json!({"metadata": {"annotations": {"pre-drain.delete.hook.machine.cluster.x-k8s.io/etcd": ""}}}),
        )
        .await?;
    machines.delete(5).await?;
    let counts_it = |it: &Value| it["status"]["holders"] == json!([{"node": "held-5", "reason": "Deleting"}]);
    world.await_object(&policy, "to count it", counts_it).await?;
    assert!(!is_fenced(&world.node(1).await?));
    world.api.merge(&policy, &json!({"spec": {"budgets": [{"nodes": 3}]}})).await?;
    machines.await_gone(1).await?;

    davit.process.signal("TERM")?;
    davit.await_exit().await?;
    await_answer(&world, &format!("release {}", flags.join(" ")), 0, &["Released."]).await?;
    machines.await_all("machines", "to be let go", |all| hooked(all) == 0).await?;
    await_no_marks(&world).await
}

#[tokio::test]
async fn a_managed_deployment_is_taken_over_rolled_and_handed_back() -> Result<()> {
    let world = World::rolling("managed", 3).await?;
    let machines = Machines::install(&world, &world.cluster).await?;
    let availability = deploy(&world).await?;
    let _davit = world.start(&["--rollouts"]).await?;
    machines.annotate(json!({"davit.dev/rollout": "managed", PAUSED: "", "team": "a"})).await?;
    machines.await_progress("someone else has paused it").await?;
    machines.annotate(json!({PAUSED: null})).await?;
    machines.await_progress("UpToDate").await?;

    machines.edit("clusters", "workers", json!({"spec": {"paused": true}})).await?;
    linger().await;
    let writes = || world.proxy.calls(|call| call.is_write() && !call.is_for_lease()).len();
    let before = writes();
    machines.set_version("v1.34.0").await?;
    linger().await;
    assert_eq!(writes(), before);
    machines.edit("clusters", "workers", json!({"spec": {"paused": false}})).await?;
    machines.await_progress("LabMachineTemplate lab").await?;

    let mut creates = 0;
    world.proxy.inject(move |call| {
        creates += usize::from(call.is_write() && call.path.ends_with("/machinesets"));
        (creates == 1 && call.is_write() && call.path.ends_with("/machinesets")).then_some(Fault::LoseReply)
    });
    machines.add_template().await?;
    let set = machines.await_rolled("v1.34.0").await?;
    assert_eq!((world.kubelets.terminations().len(), availability.downtime().is_zero()), (2, true));
    assert_eq!([REVISION, "team", PAUSED].map(|key| annotation(&set, key)), ["2", "a", ""]);
    assert_eq!(
        set["metadata"]["labels"]["machine-template-hash"],
        set["spec"]["selector"]["matchLabels"]["machine-template-hash"]
    );
    let template = world
        .api
        .get(&format!("/apis/{INFRASTRUCTURE}/v1/namespaces/managed/labmachinetemplates/lab"))
        .await?;
    assert_eq!(template["metadata"]["ownerReferences"][0]["kind"], "Cluster");
    let is_told = |all: &[Value]| {
        let is_available = condition(&all[0], "Available").is_some_and(|it| it["status"] == "True");
        is_available && all[0]["status"]["phase"] == "Running" && annotation(&all[0], REVISION) == "2"
    };
    machines.await_all("machinedeployments", "to have a status", is_told).await?;

    // A bad template takes no machine away, and going back reuses the set.
    let all = Mirror::start(&world.api, &machines.capi.path("machines")).await;
    machines.set_version(BROKEN_VERSION).await?;
    machines.await_progress("Waiting for machines to be available: 1 more").await?;
    linger().await;
    assert_eq!((all.count(|_| true), all.count(is_terminating)), (4, 0));
    let template = json!({"metadata": {"labels": {"tier": "gold"}}, "spec": {"version": "v1.34.0", "minReadySeconds": 5}});
    let back = json!({"metadata": {"annotations": {"team": null}}, "spec": {"template": template}});
    machines.edit("machinedeployments", "workers", back).await?;
    let reused = machines.await_rolled("v1.34.0").await?;
    let history = format!("{REVISION}-history");
    assert_eq!(
        (name(&reused), [REVISION, &history, "team"].map(|key| annotation(&reused, key))),
        (name(&set), ["4", "2", ""])
    );
    assert_eq!(
        (&reused["metadata"]["labels"]["tier"], &reused["spec"]["template"]["spec"]["minReadySeconds"]),
        (&json!("gold"), &json!(5))
    );

    machines.annotate(json!({"davit.dev/rollout": null})).await?;
    let is_free =
        |all: &[Value]| all.iter().all(|it| !it["metadata"]["annotations"].to_string().contains("davit"));
    machines.await_all("machinedeployments", "to be handed back", is_free).await?;
    machines.await_all("machines", "to be let go", is_free).await?;
    let is_disowned = |all: &[Value]| {
        all.iter().all(|it| !it["metadata"]["managedFields"].to_string().contains(r#""manager":"davit""#))
    };
    machines.await_all("machinedeployments", "to be disowned", is_disowned).await?;
    machines.await_all("machinesets", "to be disowned", is_disowned).await?;

    // Cluster API's own apply can remove again what davit wrote.
    let mut applied = json!({"apiVersion": API_VERSION, "kind": "MachineSet", "spec": reused["spec"]});
    applied["metadata"] = json!({"name": name(&set), "namespace": world.name, "ownerReferences": set["metadata"]["ownerReferences"]});
    applied["spec"]["template"]["spec"].as_object_mut().unwrap().remove("minReadySeconds");
    world.apply("capi-machinedeployment", &applied).await?;
    let left = world.api.get(&format!("{}/{}", machines.capi.path("machinesets"), name(&set))).await?;
    assert!(
        left["spec"]["template"]["spec"]["minReadySeconds"].is_null()
            && left["metadata"]["labels"]["tier"].is_null(),
        "{left}"
    );
    await_no_marks(&world).await
}

#[tokio::test]
async fn a_spot_storm_pauses_a_managed_rollout_and_deleting_the_deployment_hands_it_back() -> Result<()> {
    let world = World::rolling("gale", 3).await?;
    let machines = Machines::install(&world, &world.cluster).await?;
    machines.add_template().await?;
    let _davit = world.start(&["--rollouts"]).await?;
    machines.annotate(json!({"davit.dev/rollout": "managed"})).await?;
    machines.set_version(BROKEN_VERSION).await?;
    machines.await_progress("Waiting for machines to be available").await?;
    storm(&world).await?;
    // The storm's machines are slow to go, and so keep their room.
    for node in ["gale-0", "gale-1"] {
        let hook = json!({"pre-drain.delete.hook.machine.cluster.x-k8s.io/slow": ""});
        machines.edit("machines", node, json!({"metadata": {"annotations": hook}})).await?;
    }
    machines.set_version("v1.34.0").await?;
    machines.await_progress(r#""updated":1"#).await?;
    outlast_storm(&world).await?;
    for node in ["gale-0", "gale-1"] {
        let hook = json!({"pre-drain.delete.hook.machine.cluster.x-k8s.io/slow": null});
        machines.edit("machines", node, json!({"metadata": {"annotations": hook}})).await?;
    }
    machines.await_rolled("v1.34.0").await?;

    let after = json!({"spec": {"rollout": {"after": crate::world::in_seconds(3), "strategy": {"type": "OnDelete"}}}});
    machines.edit("machinedeployments", "workers", after).await?;
    machines.await_progress("Waiting for someone to delete the outdated machines: 3 more").await?;
    let stops = |all: &[Value]| {
        all.iter().filter(|it| annotation(it, "cluster.x-k8s.io/disable-machine-create") == "true").count()
            == 1
    };
    machines.await_all("machinesets", "to stop the old one", stops).await?;

    machines
        .edit(
            "machinedeployments",
            "workers",
            json!({"metadata": {"finalizers": ["cluster.x-k8s.io/machinedeployment"]}}),
        )
        .await?;
    world.api.delete(&machines.capi.deployment_path()).await?;
    machines
        .await_all("machinedeployments", "to be unpaused", |all| annotation(&all[0], PAUSED).is_empty())
        .await
        .map(drop)
}
