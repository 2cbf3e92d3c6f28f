//! Replacements before another tool's evictions.

use super::*;

#[test]
fn a_pod_whose_turn_runs_out_still_gets_its_replacement_for_a_while() {
    let mut world = surging(&[0]);
    world.put_policy("all", json!({"paused": true}));
    world.call("old0");
    assert_eq!((world.keep_calling("old0", 470), world.replicas()), ("Turn", 1));
    assert_eq!((world.keep_calling("old0", 240), world.replicas()), ("Replacement", 2));
    assert_eq!(world.keep_calling("old0", 10), "HoldRanOut");
}

#[test]
fn an_app_gets_its_replacement_first_and_its_count_back() {
    let mut world = surging(&[0]);
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2));
    world.put_pod(Pod { ready: false, ..replica("new", 1) });
    assert_eq!(world.call("old0"), "Replacement");
    world.put_pod(replica("new", 1));
    assert_eq!(world.call("old0"), "Clear");
    world.delete::<Pod>("app", "old0");
    world.put_pod(Pod { ready: false, ..replica("surplus", 1) });
    assert!(pod_steps(&world.settle()).is_empty());
    assert_eq!(world.replicas(), 1);
}

#[test]
fn asking_for_every_new_pod_never_takes_an_app_past_twice_its_size() {
    let mut rng = fastrand::Rng::with_seed(18);
    for size in 1..=3 {
        let mut world = surging(&vec![0; size]);
        for round in 0..30 {
            let names: Vec<_> =
                world.view.pods().last_seen().iter().map(|pod| pod.meta.key.name.clone()).collect();
            world.call(rng.choice(&names).unwrap());
            if names.len() < world.replicas() as usize {
                world.put_pod(replica(&format!("new{round}"), rng.usize(..4)));
            }
        }
        assert_eq!(world.replicas() as usize, 2 * size);
    }
}

#[test]
fn a_surge_survives_an_autoscaler_that_gives_up_and_is_undone_when_it_has_stopped_for_good() {
    let mut world = surging(&[0]);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.close(0, "ToBeDeletedByClusterAutoscaler");
    assert_eq!(world.keep_calling("old0", 120), "Replacement");
    world.change(0, |node| node.taints.clear());
    world.put_pod(replica("new", 1));
    world.pass(600);
    world.settle();
    assert_eq!(
        (world.evictions(0).status.phase, world.replicas(), world.view.slots().len()),
        (Some(Phase::Noted), 2, 0)
    );

    world.close(0, "ToBeDeletedByClusterAutoscaler");
    assert_eq!((world.call("old0"), world.view.slots().len()), ("Clear", 1));
    world.change(0, |node| node.taints.clear());
    world.pass(900);
    world.settle();
    assert_eq!((world.evictions(0).status.phase, world.replicas()), (Some(Phase::Finished), 1));
}

#[test]
fn a_caller_that_comes_back_just_after_its_surge_was_undone_gets_another() {
    let mut world = surging(&[0]);
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2));
    world.pass(9);
    world.call("old0");
    world.pass(52);
    world.settle();
    assert_eq!(world.replicas(), 1);
    world.pass(4);
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2));
    assert_eq!(world.evictions(0).status.hold_ends_at, Some(at(65 + 12 * 60)));
}
