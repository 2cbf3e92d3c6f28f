//! What `davit plan` says of the order of nodes, of PDBs and of surges.

use serde_json::json;

use super::{Preview, Verdict, preview};
use crate::{
    cluster::{Deployment, Fit, Pdb, Pod},
    kernel::{Cause, NodeName},
    testing::*,
};

fn preview_of(world: &World, numbers: &[usize]) -> Preview {
    let nodes: Vec<NodeName> = numbers.iter().map(|number| format!("n{number}").into()).collect();
    preview(world.view.clone(), &world.settings, &nodes, Cause::Manual, world.now)
}

#[test]
fn the_order_is_the_one_that_the_budgets_would_give() {
    let mut world = World::pool(6);
    assert_eq!(json!(preview_of(&world, &[3, 1, 2]).rounds), json!([["n3"], ["n1"], ["n2"]]));
    world.put_policy("zones", json!({"budgets": [{"nodes": 1, "per": "zone"}]}));
    world.change(5, |node| node.do_not_disrupt = Some("a-marker"));
    let preview = preview_of(&world, &[0, 2, 4, 1, 3, 5]);
    assert_eq!(json!(preview.rounds), json!([["n0", "n1"], ["n2", "n3"], ["n4"]]));
    assert!(preview.waiting[&"n5".into()].contains("a-marker"));
}

#[test]
fn each_pod_disruption_budget_gets_the_verdict_that_its_numbers_give() {
    for (healthy, required, expected, verdict) in [
        (3, 3, 3, Verdict::Never),
        (2, 2, 3, Verdict::Blocks),
        (3, 2, 3, Verdict::Slows),
        (3, 1, 3, Verdict::Allows),
    ] {
        let mut world = World::pool(3);
        (0..3).for_each(|node| world.put_pod(replica(&format!("web{node}"), node)));
        world.put_pdb(Pdb { healthy, required, expected, ..pdb("web", healthy - required) });
        let preview = preview_of(&world, &[0, 1]);
        assert_eq!(preview.pod_disruption_budgets[0].verdict, verdict);
        assert_eq!((preview.workloads[0].ready, preview.workloads[0].leaving), (3, 2));

        world.put_pdb(Pdb { meta: meta("app", "second"), ..pdb("web", 9) });
        assert!(
            preview_of(&world, &[0]).pod_disruption_budgets.iter().all(|pdb| pdb.verdict == Verdict::Never)
        );
    }
}

#[test]
fn a_surge_saves_a_single_replica_unless_its_pdb_rises_with_the_scale() {
    for (is_relative, verdict) in [(false, Verdict::Allows), (true, Verdict::Never)] {
        let mut world = World::pool(2);
        world.settings.disruption.drain.surges = true;
        world.put("app", "web", |meta| Deployment { meta, opts_in: Some(true), ..Deployment::default() });
        world.put_pod(replica("only", 0));
        world.put_pdb(Pdb { healthy: 1, required: 1, expected: 1, is_relative, ..pdb("web", 0) });
        let preview = preview_of(&world, &[0]);
        assert!(preview.workloads[0].surged);
        assert_eq!(preview.pod_disruption_budgets[0].verdict, verdict);
    }
}

#[test]
fn pods_are_placed_with_every_node_closed_and_a_lack_of_room_keeps_the_node() {
    let mut world = tight(&[4, 4, 4]);
    world.put_pod(needing(3, "web", "a", 0));
    world.put_pod(needing(3, "web", "b", 1));
    let verdicts =
        |numbers| preview_of(&world, numbers).placements.iter().map(|it| it.verdict).collect::<Vec<_>>();
    assert_eq!(verdicts(&[0]), [Fit::Fits]);
    assert_eq!(verdicts(&[0, 1]), [Fit::DoesNotFit, Fit::Fits]);

    world.put_pod(needing(3, "db", "c", 2));
    let preview = preview_of(&world, &[2]);
    assert!(preview.rounds.is_empty() && preview.waiting[&"n2".into()].contains("room for pod app/c"));
    assert_eq!((preview.workloads[0].down_seconds, preview.workloads[0].lacks_room), (None, true));
}

#[test]
fn downtime_is_the_time_that_the_pods_took_to_start_unless_a_pdb_keeps_one() {
    let mut world = tight(&[4, 4]);
    for name in ["a", "b"] {
        world.put_pod(Pod { ready_since: at(-988), ..needing(1, "web", name, 0) });
    }
    let times = |world: &World| {
        let preview = preview_of(world, &[0]);
        (preview.workloads[0].down_seconds, preview.workloads[0].degraded_seconds)
    };
    assert_eq!(times(&world), (Some(12), Some(12)));
    world.put_pdb(Pdb { healthy: 2, required: 1, expected: 2, ..pdb("web", 1) });
    assert_eq!(times(&world), (Some(0), Some(24)));
}
