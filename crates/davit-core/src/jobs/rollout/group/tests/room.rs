//! An instance whose drain cannot start or cannot finish holds up no other.

use super::*;

fn leaving(rolling: &Rolling) -> Vec<String> {
    let leavers = rolling.world.rollout().status.groups.iter().flat_map(|state| &state.leaving);
    leavers.map(|leaver| leaver.instance.to_string()).collect()
}

/// The oldest instance is the only one that is large enough for its pod, but for `n4` if that has `spare` cores.
fn with_large_pod(spare: u32) -> Rolling {
    let mut rolling = Rolling::new(0, 1);
    let world = &mut rolling.world;
    world.settings.disruption.heeds_policies = true;
    for (number, cores) in [8, 2, 2, 2, spare].into_iter().enumerate() {
        world.resize_node(number, cores);
    }
    world.put_pod(needing(6, "gpu", "big", 0));
    // No drain finishes, so the first choice stays to be seen.
    (0..5).for_each(|number| world.put_pdb(pdb(&format!("p{number}"), 0)));
    world.put_pdb(pdb("gpu", 0));
    rolling
}

#[test]
fn an_instance_that_lacks_room_is_passed_over() {
    for (spare, first) in [(8, "i-0"), (2, "i-1")] {
        let mut rolling = with_large_pod(spare);
        rolling.pass(5);
        assert_eq!(leaving(&rolling), [first]);
    }
}

#[test]
fn an_instance_that_comes_to_lack_room_while_it_is_queued_yields_its_place() {
    let mut rolling = with_large_pod(8);
    rolling.world.put_policy("all", json!({"budgets": [{"nodes": 0}]}));
    rolling.pass(5);
    assert_eq!(leaving(&rolling), ["i-0"]);
    rolling.world.resize_node(4, 2);
    rolling.world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    rolling.pass(10);
    assert_eq!(leaving(&rolling), ["i-1"]);
}

#[test]
fn an_instance_whose_drain_is_stuck_is_given_back_and_goes_last() {
    let mut rolling = Rolling::new(1, 0);
    rolling.world.settings.disruption.heeds_policies = true;
    rolling.world.put_policy("all", json!({"budgets": [{"nodes": 5}]}));
    rolling.world.put_pdb(pdb("p0", 0));
    rolling.pass(20);
    assert_eq!((leaving(&rolling), rolling.terminated()), (vec!["i-0".into()], 0));
    rolling.pass(100);
    assert_eq!((leaving(&rolling), rolling.terminated()), (vec!["i-0".into()], 4));
    rolling.world.put_pdb(pdb("p0", 1));
    rolling.pass(20);
    rolling.assert_rolled(5);
    assert!(rolling.world.rollout().status.groups.iter().all(|state| state.deferred.is_empty()));
}
