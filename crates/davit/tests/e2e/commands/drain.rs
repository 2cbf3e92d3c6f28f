//! `davit drain` and `davit undrain`.

use anyhow::Result;
use davit_lab::{
    Scratch,
    object::{is_cordoned, is_fenced, phase},
};
use serde_json::json;

use super::{Answer, NEEDS_ATTENTION, ask, command};
use crate::world::World;

#[tokio::test]
async fn drain_waits_is_safe_to_repeat_and_undrain_reverses_it() -> Result<()> {
    let world = World::new("cli", 3).await?;
    world.run(world.app("web", 0).stopping_in(1)).await?;
    let _davit = world.start(&[]).await?;

    let typo = ask(&world, "drain cli-0 cil-1").await?;
    assert!(typo.code == 1 && typo.err.contains("did you mean cli-1?"), "{typo:?}");
    assert!(world.records(0).await?.is_empty());
    assert_eq!(ask(&world, "drain --selector=").await?.code, 2);

    assert_eq!(ask(&world, "drain node/CLI-0").await?.code, 0);
    let waited = ask(&world, "drain cli-0 cli-1 --wait").await?;
    assert!(waited.code == 0 && waited.out.ends_with("Drained 2 of 2 nodes.\n"), "{waited:?}");
    assert_eq!(world.records(0).await?.len(), 1);

    world.reclaim(2);
    world.await_phase(2, "Drained").await?;
    let undone = ask(&world, "undrain -l pool=cli").await?;
    assert!(undone.code == NEEDS_ATTENTION && undone.out.contains("cli-2 stays fenced"), "{undone:?}");
    for (node, is_closed) in [(0, false), (1, false), (2, true)] {
        assert_eq!(is_cordoned(&world.node(node).await?), is_closed);
    }
    assert_eq!(ask(&world, "drain cli-0 --wait").await?.code, 0);
    Ok(())
}

#[tokio::test]
async fn a_wait_that_its_own_drained_nodes_block_gives_up_on_the_rest() -> Result<()> {
    let world = World::new("own-block", 3).await?;
    world.govern(json!({"budgets": [{"nodes": 1}]})).await?;
    let _davit = world.start(&[]).await?;
    let answer = ask(&world, "drain -l pool=own-block --wait").await?;
    assert!(answer.code == NEEDS_ATTENTION && answer.out.contains("fill the budget"), "{answer:?}");
    for (node, wanted) in [(0, "Drained"), (1, "Cancelled"), (2, "Cancelled")] {
        assert_eq!(phase(&world.records(node).await?[0]), wanted);
    }
    Ok(())
}

#[tokio::test]
async fn a_time_out_needs_no_terminal_and_a_deadline_needs_a_yes() -> Result<()> {
    let world = World::new("limits", 1).await?;
    world.run_guarded(world.app("db", 0)).await?;
    let _davit = world.start(&[]).await?;
    assert_eq!(ask(&world, "drain limits-0 --timeout 3s").await?.code, 0);
    world.await_message(0, "Given up").await?;
    assert!(!is_cordoned(&world.node(0).await?) && world.is_spared("db").await);

    let scratch = Scratch::new()?;
    let answering = async |reply: &str| {
        let mut command = command(&world.cluster.kubeconfig(), "drain limits-0 --force-after 4s --wait");
        command.stdin(std::fs::File::open(scratch.write("reply", reply)?)?);
        Answer::to(command).await
    };
    for reply in ["", "n\n"] {
        let refused = answering(reply).await?;
        assert!(refused.code == 1 && refused.out.contains("limits/db blocks the drain."), "{refused:?}");
    }
    assert_eq!(world.records(0).await?.len(), 1);
    assert_eq!(answering(" Y\r\n").await?.code, 0);
    assert!(is_fenced(&world.node(0).await?) && !world.is_spared("db").await);
    Ok(())
}
