//! `cargo xtask demo resize`: an app's usage rises, and its pods grow in place.

use std::path::Path;

use anyhow::{Result, ensure};
use davit_lab::{
    Cluster, KubeletOptions, Kubelets, Launch, Machine, Workload, eventually, install_resize_rbac,
    object::{is_ready, name},
    resize,
    sizing::{self, Sizing},
};
use serde_json::{Value, json};

const NAMESPACE: &str = "shop";
const PODS: &str = "/api/v1/namespaces/shop/pods";
const BYTES: u64 = 200 << 20;

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!("Starting 2 pods that ask for 100m of CPU, under a VerticalPodAutoscaler");
    let api = cluster.api()?;
    for definition in
        [resize::vpa_definition(), sizing::checkpoint_definition(), sizing::metrics_definition()]
    {
        api.create(&definition).await?;
    }
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&Machine::pool("node", 2)).await?;
    let (sizing, token) =
        (Sizing::install(cluster, NAMESPACE).await?, install_resize_rbac(cluster, NAMESPACE).await?);
    let deployment = api.create(&Workload::new(NAMESPACE, "web").sized(100).deployment(2)).await?;
    api.create(&resize::vpa(&deployment, "InPlaceOrRecreate")).await?;
    let await_pods = async |count: usize| {
        eventually("the pods to run", || async {
            let pods = api.list(PODS).await?;
            ensure!(pods.len() == count && pods.iter().all(is_ready), "not yet");
            Ok(pods)
        })
        .await
    };
    await_pods(2).await?;

    println!(
        "Starting davit run --resize, and davit run --sizing-only --recommend --admission, with hours cut to seconds"
    );
    let recommender =
        sizing.launch(binary, cluster, &cluster.url()).arg("--recommend").arg("--admission").start().await?;
    let launch =
        Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &token, NAMESPACE)).arg("--resize");
    let _resizer = launch.arg("--in-recommendation-bounds-eviction-lifetime-threshold=0").start().await?;
    for used in [120, 500] {
        println!("\nEach pod uses {used}m");
        super::narrate(&recommender, async || {
            let pods = api.list(PODS).await?;
            for pod in &pods {
                sizing::report(&api, pod, used, BYTES).await?;
            }
            let target = sizing::target(&api.get(&resize::vpa_path(NAMESPACE, "web")).await?)
                .map_or(0, |(cpu, _)| cpu);
            let sizes: Vec<_> = pods.iter().map(resize::actual).collect();
            Ok((
                format!("The target is {target}m, and the pods have {sizes:?}"),
                target > used && sizes.iter().all(|it| *it == target),
            ))
        })
        .await?;
    }

    println!("\n$ kubectl scale deployment web --replicas=3");
    api.merge("/apis/apps/v1/namespaces/shop/deployments/web", &json!({"spec": {"replicas": 3}})).await?;
    let how = |pod: &Value| {
        if pod["metadata"]["annotations"]["vpaUpdates"].is_string() { "born" } else { "resized in place" }
    };
    for pod in &await_pods(3).await? {
        println!("  {}  {} at {}m", name(pod), how(pod), resize::actual(pod));
    }
    println!("  Pods evicted: {}", kubelets.terminations().len());
    Ok(())
}
