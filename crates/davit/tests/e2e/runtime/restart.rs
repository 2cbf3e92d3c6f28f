//! An upgrade while nodes drain.

use anyhow::Result;
use davit_lab::object::{is_fenced, name};
use jiff::Timestamp;

use crate::world::{Running, World};

/// Replaces a replica as a Deployment does: the new one is ready before the old one is stopped.
async fn replace(world: &World, old: Running) -> Result<Running> {
    let new = world.start(&[]).await?;
    old.process.signal("TERM")?;
    assert!(old.await_exit().await?.success());
    Ok(new)
}

#[tokio::test]
async fn a_rolling_restart_in_mid_drain_lifts_no_fence_loses_no_notice_and_overrides_no_pdb() -> Result<()> {
    let world = World::new("rolling", 3).await?;
    world.run_guarded(world.app("db", 0)).await?;
    for node in 0..3 {
        world.run(world.app(&format!("web-{node}"), node).stopping_in(2)).await?;
    }
    let leader = world.start(&[]).await?;
    world.reclaim_in(0, 3600);
    let before = world.await_blocked(0, 1).await?;
    let standby = world.start(&[]).await?;
    let restart = Timestamp::now();

    // The leader is replaced first, so that the Lease can change hands twice.
    world.reclaim_in(1, 3600);
    world.await_node(1, "to be fenced", is_fenced).await?;
    let _first = replace(&world, leader).await?;
    world.reclaim_in(2, 3600);
    let _second = replace(&world, standby).await?;
    world.await_phase(1, "Drained").await?;
    world.await_phase(2, "Drained").await?;
    assert!(world.is_spared("db").await);

    world.relax_pdb("db").await?;
    let after = world.await_phase(0, "Drained").await?;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(after["status"]["fencedAt"], before["status"]["fencedAt"]);
    let node = world.nodes[0].node_path();
    let rewrites = world.proxy.calls(|call| call.is_write() && call.path == node && call.at > restart);
    assert!(rewrites.is_empty(), "{rewrites:?}");
    assert!(world.proxy.calls(|call| call.method == "DELETE").is_empty());
    let mut stopped: Vec<_> =
        world.kubelets.terminations().iter().map(|stop| name(&stop.pod).to_owned()).collect();
    stopped.sort();
    assert_eq!(stopped, ["db", "web-0", "web-1", "web-2"]);
    for node in 0..3 {
        assert_eq!(world.records(node).await?.len(), 1);
        assert!(is_fenced(&world.node(node).await?));
    }
    world.await_empty_queue().await
}
