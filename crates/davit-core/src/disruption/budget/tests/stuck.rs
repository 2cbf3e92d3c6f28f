//! A drain that cannot finish gives its node back while another could go.

use super::*;
use crate::disruption::{Phase, QueueReason};

/// The drain of `n0` is held by a PDB, under a budget of one node.
fn stuck(cause: Cause, mut policy: serde_json::Value) -> World {
    let mut world = World::pool(4);
    policy["budgets"] = json!([{"nodes": 1}]);
    world.put_policy("all", policy);
    world.put_pod(replica("primary", 0));
    world.put_pdb(pdb("web", 0));
    world.ask(0, cause, None);
    assert_eq!(world.fenced(), [0]);
    world.told(0);
    world
}

#[test]
fn a_stuck_drain_gives_way_and_is_tried_again_when_the_slot_is_free() {
    let mut world = stuck(Cause::Manual, json!({}));
    world.ask(1, Cause::Manual, None);
    world.advance_to(119);
    assert_eq!(world.fenced(), [0]);
    world.advance_to(121);
    assert_eq!(world.fenced(), [1]);
    assert_eq!(world.record("r0").status.queue.as_ref().unwrap().reason, QueueReason::Retrying);
    assert!(world.told(0).contains("pod app/primary held the last try up"));

    world.cancel(1);
    assert_eq!(world.fenced(), NONE, "the node stays open for a while");
    world.restart();
    world.put_pdb(pdb("web", 1));
    world.pass(60);
    assert_eq!((world.fenced(), world.phase("r0")), (vec![0], Phase::Drained));
}

#[test]
fn a_stuck_drain_keeps_its_node_if_nobody_could_use_the_slot() {
    let mut world = stuck(Cause::Manual, json!({}));
    world.advance_to(1000);
    assert_eq!(world.fenced(), [0], "nothing is queued");
    world.ask(1, Cause::Manual, None);
    world.change(1, |node| node.do_not_disrupt = Some("a-marker"));
    assert_eq!(world.fenced(), [0], "the other has a hold of its own");
    world.change(1, |node| node.do_not_disrupt = None);
    world.change(2, |node| node.readiness = Readiness::NotReady);
    assert_eq!(world.fenced(), [0], "the budget would still be full");
    world.change(2, |node| node.readiness = Readiness::Ready);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn a_stuck_drain_whose_fence_someone_has_removed_starts_again() {
    let mut world = stuck(Cause::Manual, json!({}));
    world.advance_to(100);
    world.change(0, |node| (node.note, node.taints, node.cordoned) = (None, Vec::new(), false));
    assert_eq!((world.fenced(), world.phase("r0")), (vec![0], Phase::Draining));
}

#[test]
fn a_sick_node_is_not_reopened_and_a_wait_for_jobs_is_not_cut_short() {
    let mut world = stuck(Cause::Unhealthy, json!({}));
    world.ask(1, Cause::Manual, None);
    world.advance_to(1000);
    assert_eq!(world.fenced(), [0]);

    let mut world = stuck(Cause::Manual, json!({"drain": {"waitForJobs": "1h", "stuckTimeout": "10s"}}));
    world.put_pod(Pod { labels: Default::default(), ..of("Job", "batch", "job", 0) });
    world.ask(1, Cause::Manual, None);
    world.advance_to(3599);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn two_stuck_drains_take_turns_ever_more_slowly() {
    let mut world = stuck(Cause::Manual, json!({}));
    world.put_pod(Pod { owner: None, ..replica("other", 1) });
    world.ask(1, Cause::Manual, None);
    let (mut holder, mut turns) = (vec![0], Vec::new());
    for second in (10..=1600).step_by(10) {
        world.advance_to(second);
        let fenced = world.fenced();
        assert_eq!(fenced.len(), 1);
        if std::mem::replace(&mut holder, fenced) != holder {
            turns.push(second);
        }
    }
    let lengths: Vec<_> = turns.windows(2).map(|pair| (pair[1] - pair[0]) / 60).collect();
    assert_eq!(lengths, [2, 4, 4, 8]);
}
