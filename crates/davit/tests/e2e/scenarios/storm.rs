//! The storm, with everything going wrong at once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use davit_lab::{
    Api, Call, Cloud, Cluster, ClusterOptions, Fault, KubeletOptions, Kubelets, Launch, Machine, Progress,
    Proxy, Storm, eventually, install_crds, install_rbac,
    object::{items, taint},
    sqs::Quirks,
    status_code, within,
};
use serde_json::json;

use crate::world::{MACHINE, Running, binary};

const LIMIT: Duration = Duration::from_secs(300);

#[tokio::test]
async fn a_storm_survives_a_rival_writer_a_faulty_network_and_a_killed_leader() -> Result<()> {
    let _all_of_it = MACHINE.write().await;
    let cluster = Cluster::start(ClusterOptions { controllers: true, audit: false }).await?;
    install_crds(&cluster, binary()).await?;
    let api = cluster.api()?;
    let storm = Storm::prepare(&api, &Kubelets::spawn(&api, KubeletOptions::default())).await?;
    let (cloud, token) = (Cloud::start(1, Quirks::AWKWARD)?, install_rbac(&cluster, "davit").await?);
    let launch = |proxy: &Proxy| {
        Launch::new(binary(), cluster.kubeconfig_text(&proxy.url(), &token, "davit")).cloud(&cloud)
    };
    let (first, second) = (Proxy::start(&cluster)?, Proxy::start(&cluster)?);
    let leader = Running::start(&launch(&first)).await?;
    await_call(&first, "a leader", |call| call.is_for_lease() && call.is_write() && call.succeeded()).await?;
    let _standby = Running::start(&launch(&second)).await?;

    // The leader is cut off at its fiftieth fence, so that it dies halfway however fast it is.
    let (fences, mut faults) = (Arc::new(AtomicUsize::new(0)), unreliable(1));
    first.inject(move |call| {
        let so_far = fences.fetch_add(usize::from(is_fence(call)), Ordering::SeqCst);
        if so_far >= Storm::SPOT_NODES / 2 { Some(Fault::Hang) } else { faults(call) }
    });
    second.inject(unreliable(2));
    let over = AtomicBool::new(false);
    let weather = async {
        storm.strike(&cloud);
        await_call(&first, "the halfway mark", |call| call.fault == Some(Fault::Hang)).await?;
        leader.process.signal("KILL")?;
        within(LIMIT, "every node to be drained", || async {
            let progress = storm.progress();
            ensure!(progress == Progress::SURVIVED, "{progress}");
            Ok(())
        })
        .await?;
        over.store(true, Ordering::SeqCst);
        Ok(())
    };
    let ((), rounds) = tokio::try_join!(weather, add_taints(&api, &storm.spot, &over))?;

    for machine in &storm.spot {
        let node = api.get(&machine.node_path()).await?;
        let lost: Vec<_> = (0..rounds).filter(|round| taint(&node, &foreign_key(*round)).is_none()).collect();
        assert!(lost.is_empty(), "{} lost the foreign taints {lost:?}", machine.name);
    }
    assert!(
        !second.calls(|call| is_fence(call) && call.succeeded()).is_empty(),
        "the successor had nothing to do"
    );
    for fault in [Fault::Refuse(500), Fault::LoseReply] {
        assert!(second.calls(|call| call.fault == Some(fault)).len() >= 10, "{fault:?} was hardly tried");
    }
    eventually("the queue to empty", || async {
        ensure!(cloud.queue().is_empty(), "messages remain");
        Ok(())
    })
    .await
}

fn is_fence(call: &Call) -> bool {
    call.body["spec"]["unschedulable"] == true
}

/// Refuses a tenth of the writes, and loses the reply to another tenth.
fn unreliable(seed: u64) -> impl FnMut(&Call) -> Option<Fault> {
    let mut rng = fastrand::Rng::with_seed(seed);
    move |call| match rng.u8(..10) {
        0 if call.is_write() => Some(Fault::Refuse(500)),
        1 if call.is_write() => Some(Fault::LoseReply),
        _ => None,
    }
}

async fn await_call(proxy: &Proxy, what: &str, wanted: impl Fn(&Call) -> bool) -> Result<()> {
    eventually(what, || async {
        ensure!(!proxy.calls(&wanted).is_empty(), "no such call yet");
        Ok(())
    })
    .await
}

fn foreign_key(round: usize) -> String {
    format!("example.com/round-{round}")
}

/// Gives every node one more taint in each round, as a careful controller would. Returns the rounds.
async fn add_taints(api: &Api, machines: &[Machine], over: &AtomicBool) -> Result<usize> {
    let mut round = 0;
    while !over.load(Ordering::SeqCst) {
        let added = json!({"key": foreign_key(round), "effect": "PreferNoSchedule"});
        for path in machines.iter().map(Machine::node_path) {
            loop {
                let node = api.get(&path).await?;
                let taints: Vec<_> = items(&node["spec"]["taints"]).iter().chain([&added]).collect();
                let version = &node["metadata"]["resourceVersion"];
                let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}});
                match api.merge(&path, &patch).await {
                    Err(error) if status_code(&error) == Some(409) => {}
                    outcome => break drop(outcome?),
                }
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        round += 1;
    }
    Ok(round)
}
