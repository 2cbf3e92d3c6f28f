//! The in-memory server and the real kube-apiserver give the same answers.
//!
//! One script runs against each, with requests from davit's own builders. The two transcripts,
//! less what must differ (UIDs, versions, times and defaults), must be equal.

mod admission;
mod health;
mod resizes;
mod rollouts;
mod script;
mod session;

use anyhow::Result;
use davit_lab::{
    Api, CLAIMS, Cluster, ClusterOptions, POLICIES, RECORDS, ROLLOUTS, eventually, minimal_claim_definition,
    minimal_definition,
};
use session::Session;

#[tokio::test]
async fn the_in_memory_server_answers_as_the_real_one_does() -> Result<()> {
    let cluster = Cluster::start(ClusterOptions::default()).await?;
    let real = cluster.api()?;
    real.create_namespace(session::NAMESPACE).await?;
    for definition in davit_api::crd::definitions() {
        real.create(&definition).await?;
    }
    real.create(&minimal_claim_definition()).await?;
    real.create(&minimal_definition("cluster.x-k8s.io", "v1beta2", "MachineSet", "Namespaced")).await?;
    for path in [RECORDS, POLICIES, ROLLOUTS, CLAIMS, "/apis/cluster.x-k8s.io/v1beta2/machinesets"] {
        eventually("the CRD to be served", || async { Ok(real.list(path).await.map(drop)?) }).await?;
    }

    let real = script::play(Session::new(real)).await?;
    let simulated = script::play(Session::new(Api::new(davit_sim::empty_server()))).await?;
    let differences: Vec<_> = real
        .iter()
        .zip(&simulated)
        .filter(|(real, simulated)| real != simulated)
        .map(|((step, real), (_, simulated))| format!("{step}\n  real      {real}\n  simulated {simulated}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(real.len(), simulated.len());
    println!("{} answers agree", real.len());
    Ok(())
}
