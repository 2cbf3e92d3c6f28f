//! `cargo xtask demo rightsize`: a week of history becomes a report, and the report becomes resized pods.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Availability, Cluster, Davit, KubeletOptions, Kubelets, Launch, Machine, Prometheus, Rightsize,
    Workload, eventually,
    history::{MIB, Monitoring, PodLife, Shape, Trace, Usage, WEEK, now},
    install_resize_rbac,
    object::{is_ready, name},
    resize,
    sizing::{self, Sizing},
};
use serde_json::Value;

const NAMESPACE: &str = "shop";
const PODS: &str = "/api/v1/namespaces/shop/pods";
const PAGE: &str = "target/rightsize.html";
const REPLICAS: usize = 2;

struct App {
    name: &'static str,
    /// What it asks for, in millicores and mebibytes.
    requests: (u64, u64),
    shape: Shape,
    size: Usage,
}

/// The first two ask for too much, the third for too little, and the last for the wrong mix.
const APPS: [App; 4] = [
    App { name: "web", requests: (2000, 2048), shape: Shape::Daily, size: Usage::new(0.5, 500.0 * MIB) },
    App { name: "reports", requests: (1500, 4096), shape: Shape::Bursty, size: Usage::new(0.4, 600.0 * MIB) },
    App { name: "search", requests: (400, 512), shape: Shape::Steady, size: Usage::new(0.6, 750.0 * MIB) },
    App { name: "cache", requests: (1000, 512), shape: Shape::Leaking, size: Usage::new(0.2, 400.0 * MIB) },
];

/// The usage of each pod, by its name.
type Traces = BTreeMap<String, Trace>;

pub async fn run(binary: &Path, cluster: &Cluster) -> Result<()> {
    println!("Starting {} apps of {REPLICAS} pods, and a Prometheus that has their last week", APPS.len());
    let api = cluster.api()?;
    let kubelets = Kubelets::spawn(&api, KubeletOptions::default());
    kubelets.boot(&Machine::pool("node", 2)).await?;
    let before = deploy(&api).await?;
    let prometheus = Prometheus::with_history(&[]).await?;
    let traces = backfill(&prometheus, &before).await?;

    let rightsize = async |flags: &str| {
        println!("\n$ davit rightsize --prometheus-address {} {flags}", prometheus.url());
        let arguments: Vec<_> = flags.split_whitespace().collect();
        anyhow::Ok(Rightsize::run(binary, cluster, &prometheus.url(), &arguments).await?.output)
    };
    print!("{}", rightsize("-n shop").await?);
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(PAGE);
    fs::create_dir_all(page.with_file_name(""))?;
    fs::write(page, rightsize("-n shop -o html").await?)?;
    println!("The page is in {PAGE}");
    let vpas = rightsize("-n shop -o vpa --update-mode InPlaceOrRecreate").await?;

    println!("Installing the VPA's CRDs, and applying the VPAs that this printed");
    for definition in
        [resize::vpa_definition(), sizing::checkpoint_definition(), sizing::metrics_definition()]
    {
        api.create(&definition).await?;
    }
    eventually("the VPAs to be accepted", || cluster.apply(&vpas)).await?;
    let availability = Availability::start(&api, PODS).await;
    let [recommender, _resizer] = start_davit(binary, cluster, &prometheus).await?;
    super::narrate(&recommender, async || progress(&api, &traces).await).await?;

    print_sizes(&before, &api.list(PODS).await?)?;
    let (fewest, evicted) = (availability.fewest().into_values().min(), kubelets.terminations().len());
    println!("  Fewest Ready pods in any app: {} of {REPLICAS}", fewest.unwrap_or(0));
    println!("  Pods evicted: {evicted}");
    ensure!(fewest == Some(REPLICAS) && evicted == 0, "a pod was disrupted");
    Ok(())
}

/// Creates the apps, and returns their pods once they are Ready.
async fn deploy(api: &Api) -> Result<Vec<Value>> {
    api.create_namespace(NAMESPACE).await?;
    for App { name, requests: (millicores, mebibytes), .. } in APPS {
        let workload = Workload::new(NAMESPACE, name).sized(millicores).with_memory(mebibytes);
        api.create(&workload.deployment(REPLICAS)).await?;
    }
    eventually("the pods to run", || async {
        let pods = api.list(PODS).await?;
        ensure!(pods.len() == APPS.len() * REPLICAS && pods.iter().all(is_ready), "not yet");
        Ok(pods)
    })
    .await
}

async fn backfill(prometheus: &Prometheus, pods: &[Value]) -> Result<Traces> {
    let (end, mut traces, mut lives) = (now(), Traces::new(), Vec::new());
    for (seed, pod) in (0..).zip(pods) {
        let app = app_of(pod)?;
        let trace = Trace::new(app.shape, seed, end - WEEK).sized(app.size);
        lives.push(PodLife::of(pod, end - WEEK..end)?.with(trace.container("main")));
        traces.insert(name(pod).to_owned(), trace);
    }
    prometheus.backfill(Monitoring::prometheus_stack().series(&lives)).await?;
    Ok(traces)
}

/// Starts the recommender and the resizer.
async fn start_davit(binary: &Path, cluster: &Cluster, prometheus: &Prometheus) -> Result<[Davit; 2]> {
    println!(
        "\nStarting davit run --resize, and davit run --sizing-only --recommend --admission --storage=prometheus, \
         with hours cut to seconds"
    );
    let (sizing, token) =
        (Sizing::install(cluster, NAMESPACE).await?, install_resize_rbac(cluster, NAMESPACE).await?);
    let recommender = sizing
        .launch(binary, cluster, &cluster.url())
        .args(["--recommend", "--admission", "--storage=prometheus"])
        .arg(format!("--prometheus-address={}", prometheus.url()));
    let resizer = Launch::new(binary, cluster.kubeconfig_text(&cluster.url(), &token, NAMESPACE)).args([
        "--resize",
        "--shrink-soak-time=5s",
        "--in-recommendation-bounds-eviction-lifetime-threshold=0",
    ]);
    Ok([recommender.start().await?, resizer.start().await?])
}

/// Gives the metrics API each pod's usage of now, and tells how many pods have their size.
async fn progress(api: &Api, traces: &Traces) -> Result<(String, bool)> {
    let (pods, mut advised, mut sized) = (api.list(PODS).await?, 0, 0);
    // davit leaves a pod alone that is within a tenth of its target.
    let is_near = |actual: u64, target: u64| actual.abs_diff(target) * 10 <= target;
    for pod in &pods {
        let used = traces.get(name(pod)).context("a pod was replaced")?.at(now());
        sizing::report(api, pod, (used.cores * 1000.0) as u64, used.bytes as u64).await?;
        let vpa = api.get(&resize::vpa_path(NAMESPACE, app_of(pod)?.name)).await?;
        let Ok((millicores, bytes)) = sizing::target(&vpa) else { continue };
        advised += 1;
        if is_near(resize::actual(pod), millicores) && is_near(resize::actual_mebibytes(pod), bytes >> 20) {
            sized += 1;
        }
    }
    Ok((
        format!("Of {} pods, {advised} have a target, and {sized} have that size", pods.len()),
        sized == pods.len(),
    ))
}

fn print_sizes(before: &[Value], after: &[Value]) -> Result<()> {
    let size = |pod: &Value| format!("{:>5}m {:>5}Mi", resize::actual(pod), resize::actual_mebibytes(pod));
    println!("\n  {:26}{:>14}  {:>14}", "Pod", "Before", "After");
    for old in before {
        let new = after.iter().find(|pod| name(pod) == name(old)).context("a pod was replaced")?;
        println!("  {:26}{}  {}", name(old), size(old), size(new));
    }
    Ok(())
}

fn app_of(pod: &Value) -> Result<&'static App> {
    APPS.iter().find(|app| pod["metadata"]["labels"]["app"] == app.name).context("a pod belongs to no app")
}
