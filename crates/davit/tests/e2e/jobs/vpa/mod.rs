//! `--resize`, `--recommend` and `--admission`. Each test's davit keeps to the test's namespace.

mod admission;
mod eviction;
mod in_place;
mod labelled;
mod objects;
mod recommender;
mod seeding;
mod shrink;

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Call, Cluster, Workload, eventually,
    object::{is_ready, name},
    resize::{self, actual, is_settled},
    sizing::{self, Sizing},
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    commands::await_answer,
    world::{Running, World, linger},
};

const NOTE: &str = "davit.dev/resize-state";

/// The Vertical Pod Autoscaler's own definitions where a copy lies beside the checkout, and otherwise a small one.
async fn install_definitions(cluster: &Cluster) -> Result<()> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/data/crds/vpa/vpa-v1-crd-gen.yaml");
    let definitions = std::fs::read_to_string(path).unwrap_or_else(|_| {
        eprintln!("The VerticalPodAutoscaler CRD is not at hand, so a minimal definition stands in for it.");
        format!("{}\n---\n{}", resize::vpa_definition(), sizing::checkpoint_definition())
    });
    let api = cluster.api()?;
    api.create(&sizing::metrics_definition()).await?;
    cluster.apply(&definitions).await?;
    eventually("VPAs to be served", || async {
        Ok(api.list("/apis/autoscaling.k8s.io/v1/verticalpodautoscalers").await.map(drop)?)
    })
    .await
}

async fn world(name: &'static str, nodes: usize) -> Result<World> {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let world = World::resizing(name, nodes).await?;
    INSTALLED.get_or_try_init(|| install_definitions(&world.cluster)).await?;
    Ok(world)
}

/// Starts a davit that keeps to the test's namespace, and looks for the webhook's Lease there too.
async fn start(world: &World, flags: &[&str]) -> Result<Running> {
    let own = [
        format!("--vpa-object-namespace={}", world.name),
        format!("--admission-controller-status-lease-namespace={}", world.name),
        "--admission-controller-status-lease-timeout=1h".into(),
        "--resize".into(),
    ];
    world.start(&[&own.each_ref().map(String::as_str)[..], flags].concat()).await
}

async fn start_sizing(world: &World, sizing: &Sizing, flags: &str) -> Result<Running> {
    let launch = sizing.launch(crate::world::binary(), &world.cluster, &world.proxy.url());
    Running::start(&launch.args(flags.split(' '))).await
}

async fn vouch_for_webhook(world: &World) -> Result<()> {
    let metadata = json!({"name": "vpa-admission-controller", "namespace": world.name});
    Ok(world
        .api
        .create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}))
        .await
        .map(drop)?)
}

/// A Deployment with a VPA, both named as the workload is.
struct App<'a> {
    world: &'a World,
    name: String,
    replicas: usize,
}

impl<'a> App<'a> {
    async fn deploy(world: &'a World, workload: Workload, replicas: usize, mode: &str) -> Result<Self> {
        let deployment = world.api.create(&workload.deployment(replicas)).await?;
        world.api.create(&resize::vpa(&deployment, mode)).await?;
        let app = Self { world, name: name(&deployment).into(), replicas };
        app.await_pods("to run", |_| true).await?;
        Ok(app)
    }

    async fn edit_vpa(&self, patch: Value) -> Result<Value> {
        Ok(self.world.api.merge(&resize::vpa_path(self.world.name, &self.name), &patch).await?)
    }

    async fn recommend_for(&self, containers: &[&str], millicores: u64) -> Result<()> {
        let path = resize::vpa_path(self.world.name, &self.name) + "/status";
        Ok(self
            .world
            .api
            .merge(&path, &json!({"status": resize::recommendation(containers, millicores)}))
            .await
            .map(drop)?)
    }

    async fn recommend(&self, millicores: u64) -> Result<()> {
        self.recommend_for(&["main"], millicores).await
    }

    async fn await_vpa(&self, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        self.world.await_object(&resize::vpa_path(self.world.name, &self.name), what, test).await
    }

    /// Has every pod use this much until the target is as given.
    async fn use_until(&self, (millicores, bytes): (u64, u64), target: (u64, u64)) -> Result<Value> {
        let pods = self.await_pods("to run", |_| true).await?;
        eventually(&format!("a target of {target:?}"), || async {
            for pod in &pods {
                sizing::report(&self.world.api, pod, millicores, bytes).await?;
            }
            let vpa = self.world.api.get(&resize::vpa_path(self.world.name, &self.name)).await?;
            ensure!(sizing::target(&vpa)? == target, "{}", vpa["status"]);
            Ok(vpa)
        })
        .await
    }

    /// Waits until the app has as many pods as it should, all Ready and passing `test`.
    async fn await_pods(&self, what: &str, test: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let path = format!("/api/v1/namespaces/{}/pods?labelSelector=app%3D{}", self.world.name, self.name);
        eventually(&format!("the pods of {} {what}", self.name), || async {
            let pods = self.world.api.list(&path).await?;
            ensure!(
                pods.len() == self.replicas && pods.iter().all(|pod| is_ready(pod) && test(pod)),
                "{}",
                json!(pods)
            );
            Ok(pods)
        })
        .await
    }

    async fn await_size(&self, millicores: u64) -> Result<Vec<Value>> {
        self.await_pods(&format!("to have {millicores}m"), |pod| is_settled(pod) && actual(pod) == millicores)
            .await
    }

    async fn await_explanation(&self, code: i32, phrases: &[&str]) -> Result<()> {
        let pod = self.await_pods("to run", |_| true).await?.remove(0);
        await_answer(self.world, &format!("explain Pod/{} -n {}", name(&pod), self.world.name), code, phrases)
            .await
            .map(drop)
    }
}

fn is_resize(call: &Call) -> bool {
    call.path.ends_with("/resize")
}

fn evictions(world: &World) -> usize {
    world.proxy.calls(Call::is_eviction).len()
}

async fn await_event(world: &World, reason: &str, words: &str) -> Result<Value> {
    let path = format!("/api/v1/namespaces/{}/events?fieldSelector=reason%3D{reason}", world.name);
    eventually(&format!("an Event {reason} with {words:?}"), || async {
        let events = world.api.list(&path).await?;
        events
            .iter()
            .find(|event| event["message"].to_string().contains(words))
            .cloned()
            .context(json!(events))
    })
    .await
}
