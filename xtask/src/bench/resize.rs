//! `cargo xtask bench resize`: the time to resize 1,000 pods, beside the same patches sent with no controller.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Api, Cluster, ClusterOptions, KubeletOptions, Kubelets, Launch, Machine, Workload, grant, install_crds,
    install_resize_rbac, object::name, resize, rule, within,
};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::field::CONTENDER;
use crate::cargo::DavitBinary;

const NODES: usize = 20;
const WORKLOADS: usize = 100;
const REPLICAS: usize = 10;
const PODS: usize = WORKLOADS * REPLICAS;
const ROUNDS: usize = 10;
/// The bare patches are sent as many at a time as davit sends its calls.
const CALLS_IN_FLIGHT: usize = 64;
const LIMIT: Duration = Duration::from_secs(300);

pub async fn run(davit: DavitBinary) -> Result<()> {
    let binary = davit.or_build_in("release")?;
    let (floor, _) = measure(None).await?;
    let (time, mut firsts) = measure(Some(&binary)).await?;
    firsts.sort_by(f64::total_cmp);
    println!("{PODS} pods in {WORKLOADS} workloads, until the last resize is accepted");
    println!("  Bare patches  {floor:.2} s\n  davit         {time:.2} s, {:.2} times that", time / floor);
    let [median, slowest] = [ROUNDS / 2, ROUNDS - 1].map(|place| firsts[place] * 1000.0);
    println!(
        "From a recommendation to its first pod, in {ROUNDS} rounds: median {median:.0} ms, slowest {slowest:.0} ms"
    );
    Ok(())
}

async fn at_once<T>(
    items: impl IntoIterator<Item = T>,
    call: impl AsyncFn(T) -> Result<Value>,
) -> Result<Vec<Value>> {
    stream::iter(items).map(|item| call(item)).buffered(CALLS_IN_FLIGHT).try_collect().await
}

async fn deploy(api: &Api, machines: &[Machine]) -> Result<Vec<Value>> {
    let workload = |number: usize| Workload::new(CONTENDER, &format!("app-{number}")).sized(100);
    let owners = at_once(0..WORKLOADS, async |number| {
        let owner = api.create(&workload(number).stateful_set(REPLICAS)).await?;
        api.create(&resize::vpa(&owner, "InPlaceOrRecreate")).await?;
        Ok(owner)
    })
    .await?;
    at_once(0..PODS, async |number| {
        let (mut pod, owner) = (workload(number / REPLICAS).on(&machines[number % NODES].name).pod(), &owners[number / REPLICAS]);
        pod["metadata"]["name"] = format!("pod-{number}").into();
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name(owner), "uid": owner["metadata"]["uid"], "controller": true}]);
        Ok(api.create(&pod).await?)
    })
    .await
}

/// Waits until every pod has this size. It lists seldom, so as to leave the cores to the contender.
async fn await_size(api: &Api, millicores: u64) -> Result<()> {
    within(LIMIT, "every pod to have its size", || async {
        sleep(Duration::from_secs(15)).await;
        ensure!(
            api.list("/api/v1/pods").await?.iter().all(|pod| resize::actual(pod) == millicores),
            "some lag"
        );
        Ok(())
    })
    .await
}

/// The seconds from `since` to each resize that was accepted.
fn resizes(cluster: &Cluster, since: Timestamp) -> Result<impl Iterator<Item = f64>> {
    let calls =
        cluster.audit()?.into_iter().filter(|call| call.resource == "pods/resize" && call.code == 200);
    Ok(calls.map(move |call| call.answered_at.duration_since(since).as_secs_f64()).filter(|time| *time > 0.0))
}

/// Returns the time for all pods, and davit's times to a first one. With no binary, it measures the bare patches.
async fn measure(binary: Option<&Path>) -> Result<(f64, Vec<f64>)> {
    let cluster = Cluster::start(ClusterOptions { controllers: false, audit: true }).await?;
    let (api, machines) = (cluster.api()?, Machine::pool("node", NODES));
    api.create(&resize::vpa_definition()).await?;
    let token = match binary {
        Some(binary) => {
            install_crds(&cluster, binary).await.and(install_resize_rbac(&cluster, CONTENDER).await)?
        }
        None => {
            grant(&cluster, CONTENDER, CONTENDER, json!([rule("", "nodes pods/resize", "list patch")]))
                .await?
        }
    };
    let kubelets = Kubelets::new(
        api.client.clone(),
        std::sync::Arc::new(Timestamp::now),
        KubeletOptions { heartbeat: None, ..KubeletOptions::default() },
    );
    kubelets.boot(&machines).await?;
    let recommend = async |number: usize, millicores: u64| {
        let path = resize::vpa_path(CONTENDER, &format!("app-{number}")) + "/status";
        anyhow::Ok(api.merge(&path, &json!({"status": resize::recommendation(&["main"], millicores)})).await?)
    };
    let work = async {
        let pods = deploy(&api, &machines).await?;
        let kubeconfig = cluster.kubeconfig_text(&cluster.url(), &token, CONTENDER);
        let davit = match binary {
            Some(binary) => Some(Launch::new(binary, kubeconfig).arg("--resize").start().await?),
            None => None,
        };
        await_size(&api, 100).await?;
        let (own, patch) = (
            cluster.api_as(Some(&token))?,
            json!({"spec": {"containers": [{"name": "main", "resources": resize::resources(300)}]}}),
        );
        let began = Timestamp::now();
        match davit {
            Some(_) => at_once(0..WORKLOADS, async |number| recommend(number, 300).await).await?,
            None => {
                let path = |pod: &Value| format!("/api/v1/namespaces/{CONTENDER}/pods/{}/resize", name(pod));
                at_once(&pods, async |pod| Ok(own.merge_by_key(&path(pod), &patch).await?)).await?
            }
        };
        await_size(&api, 300).await?;
        let (all, mut firsts) = (resizes(&cluster, began)?.fold(0.0, f64::max), Vec::new());
        sleep(Duration::from_secs(10)).await;
        if davit.is_none() {
            return Ok((all, firsts));
        }
        for number in 0..ROUNDS {
            let began = Timestamp::now();
            recommend(number, 500).await?;
            sleep(Duration::from_secs(2)).await;
            firsts.push(resizes(&cluster, began)?.reduce(f64::min).context("no pod was resized in 2 s")?);
        }
        Ok((all, firsts))
    };
    tokio::select! {
        figures = work => figures,
        () = kubelets.clone().run() => unreachable!("kubelets run until they are dropped"),
    }
}
