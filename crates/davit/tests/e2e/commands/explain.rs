//! `davit explain`: why a node is not draining.

use anyhow::Result;
use davit_lab::object::is_fenced;
use jiff::SignedDuration;
use serde_json::json;

use super::{NEEDS_ATTENTION, ask, await_answer, hold, own_cluster};
use crate::world::{World, time};

#[tokio::test]
async fn explain_gives_a_real_pdbs_arithmetic_and_the_time_of_the_override() -> Result<()> {
    let world = World::new("explained", 1).await?;
    world.run_guarded(world.app("db", 0).grace(30)).await?;
    let _davit = world.start(&[]).await?;
    let deadline = world.reclaim_in(0, 3600);
    world.await_blocked(0, 1).await?;

    let phrases = [
        "held up by 1 pod",
        "explained/db has 1 of 1 pod healthy and requires 1, so it allows 0 disruptions",
        "`kubectl -n explained edit pdb db`",
    ];
    await_answer(&world, "explain node/Explained-0", NEEDS_ATTENTION, &phrases).await?;
    let data = ask(&world, &format!("explain {} -o json", world.nodes[0].instance_id)).await?.json();
    assert_eq!(data["blockers"][0]["reason"], "DisruptionBudget");
    assert_eq!(time(&data["blockers"][0]["overrideAt"]), deadline - SignedDuration::from_secs(35));

    world.relax_pdb("db").await?;
    await_answer(&world, "explain explained-0", 0, &["Node explained-0 is drained."]).await?;
    let typo = ask(&world, "explain explaind-0").await?;
    assert!(typo.code == 1 && typo.err.contains("did you mean explained-0?"), "{typo:?}");
    Ok(())
}

#[tokio::test]
async fn explain_goes_by_the_flags_of_the_controller_for_as_long_as_it_runs() -> Result<()> {
    let world = own_cluster("flagged", 1).await?;
    hold(&world, "db", 0).await?;
    let davit = world.start(&["--override-pdbs=false"]).await?;
    world.reclaim_in(0, 3600);
    let phrases = ["Blocked: flagged/db", "--override-pdbs=false, so no deadline overrides this."];
    let answer = await_answer(&world, "explain flagged-0", NEEDS_ATTENTION, &phrases).await?;
    assert_eq!(answer.err, "");

    davit.process.signal("TERM")?;
    let phrases = ["was given up", "davit deletes it past the budget at"];
    let answer = await_answer(&world, "explain flagged-0", NEEDS_ATTENTION, &phrases).await?;
    assert_eq!(answer.err, "Assuming the default flags, because no controller holds a Lease.\n");
    Ok(())
}

#[tokio::test]
async fn explain_names_a_selector_that_misses_and_a_fence_that_is_refused() -> Result<()> {
    let world = own_cluster("unexplained", 2).await?;
    world.run(world.app("web", 1)).await?;
    world.api.merge(&world.nodes[0].node_path(), &json!({"metadata": {"labels": {"pool": "other"}}})).await?;
    let refused = world.nodes[1].node_path();
    world.proxy.inject(move |call| {
        (call.is_write() && call.path == refused).then_some(davit_lab::Fault::Refuse(422))
    });
    let _davit = world.start(&[]).await?;
    await_answer(&world, "explain unexplained-0", 0, &["no live NodeDisruption"]).await?;
    world.drain_by_hand(0).await?;
    world.drain_by_hand(1).await?;

    let phrases = ["could not be fenced", "Could not ", "evicts nothing until it is", "unexplained/web"];
    await_answer(&world, "explain unexplained-1", NEEDS_ATTENTION, &phrases).await?;
    let phrases = ["no controller has picked up", "Controller: alive", "--node-selector", "pool=other"];
    await_answer(&world, "explain unexplained-0", NEEDS_ATTENTION, &phrases).await?;
    await_answer(
        &world,
        "status",
        NEEDS_ATTENTION,
        &["the fence is refused", "no controller has picked it up"],
    )
    .await?;
    assert!(!is_fenced(&world.node(0).await?) && !is_fenced(&world.node(1).await?));
    Ok(())
}
