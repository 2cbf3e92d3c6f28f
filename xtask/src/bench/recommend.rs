//! `cargo xtask bench recommend`: the time of a recommender's pass, and of the admission webhook's answers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use davit_lab::{
    Cluster, ClusterOptions, Workload, resize,
    sizing::{self, Sizing},
};
use serde_json::json;

use super::field::CONTENDER;
use crate::cargo::{self, DavitBinary};

const REVIEWS: usize = 5000;

pub async fn run(davit: DavitBinary) -> Result<()> {
    let binary = davit.or_build_in("release")?;
    let pass =
        cargo::command().args(["bench", "--quiet", "--package=davit-core", "--bench=recommend"]).status()?;
    ensure!(pass.success(), "the pass could not be measured");

    let cluster = Cluster::start(ClusterOptions::default()).await?;
    let (api, workload) = (cluster.api()?, Workload::new(CONTENDER, "web").sized(100));
    api.create(&resize::vpa_definition()).await?;
    let sizing = Sizing::install(&cluster, CONTENDER).await?;
    let owner = api.create(&workload.stateful_set(0)).await?;
    api.create(&resize::vpa(&owner, "Initial")).await?;
    api.merge(
        &(resize::vpa_path(CONTENDER, "web") + "/status"),
        &json!({"status": resize::recommendation(&["main"], 300)}),
    )
    .await?;
    let _davit = sizing.launch(&binary, &cluster, &cluster.url()).arg("--admission").start().await?;
    tokio::time::sleep(Duration::from_secs(5)).await;

    let mut pod = workload.pod();
    let variables =
        (0..100).map(|number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(48)}));
    pod["spec"]["containers"][0]["env"] = variables.collect();
    let (client, review, mut times) = (sizing.client(&api).await?, sizing::review(&pod, &owner), Vec::new());
    for _ in 0..REVIEWS {
        let began = Instant::now();
        let answer = client.post("/", &review).await?;
        times.push(began.elapsed());
        ensure!(answer["response"]["patch"].is_string(), "a pod was not sized: {answer}");
    }
    times.sort();
    let ([median, high, slowest], size) =
        ([REVIEWS / 2, REVIEWS * 99 / 100, REVIEWS - 1].map(|place| times[place]), review.to_string().len());
    println!(
        "{REVIEWS} reviews of {size} bytes in turn, over TLS: median {median:.2?}, 99th percentile {high:.2?}, slowest {slowest:.2?}"
    );
    Ok(())
}
