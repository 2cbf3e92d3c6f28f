//! When a node is called silent, and what then happens to its conditions and its pods.

use super::*;

#[test]
fn a_node_is_silent_at_the_end_of_its_grace_and_only_after_a_live_read() {
    let mut world = with_health(3, 1).on_premises();
    world.put_pod(tolerating("a", 0, &[("", None)]));
    assert_eq!(steps(&world.live(49, 1..3)), []);
    world.advance_to(50);
    let unanswered = failing(Step::Health(HealthStep::ReadLease), Outcome::Unknown("no answer".into()));
    assert_eq!(world.settle_with(unanswered), []);
    use HealthStep::*;
    assert_eq!(steps(&world.settle()), [ReadLease, MarkSilent, Update, MarkUnready, Retaint]);
    assert_eq!(world.taints(0), ["unreachable:NoSchedule", UNREACHABLE]);

    world.report(0, "Ready", ConditionStatus::True);
    world.settle();
    assert_eq!(world.taints(0), NOTHING);
}

#[test]
fn neither_a_stalled_watch_nor_a_clock_condemns_a_node() {
    // The live read finds the renewal that the watch has not delivered, on a clock that was set back.
    let mut world = with_health(2, 1).on_premises();
    world.live(49, [1]);
    world.advance_to(50);
    let read = world.plan_for(&Subject::Health("n0".into())).actions.remove(0);
    world.put(NODE_LEASE_NAMESPACE, "n0", |meta| NodeLease { meta, renewed_at: Some(at(-3600)) });
    world.finish(&read, Outcome::Applied);
    assert_eq!(world.settle(), []);

    // The API server was away, or davit's own clock has jumped.
    for has_jumped in [false, true] {
        let mut world = with_health(2, 1).on_premises();
        world.view.set_time(at(20), has_jumped);
        if !has_jumped {
            world.view.set_time(at(30), false);
            world.view.observe(Observation::Node(Update::Current(at(30))));
        }
        world.advance_to(if has_jumped { 20 } else { 30 });
        assert_eq!(steps(&world.live(69, [])), []);
        assert!(steps(&world.live(80, [])).contains(&HealthStep::MarkSilent));
    }
}

#[test]
fn a_node_that_never_posts_its_status_is_silent_whatever_its_lease_does() {
    let mut world = with_health(2, 1).on_premises();
    world.change(0, |node| (node.conditions, node.readiness) = (Vec::new(), Readiness::NotReady));
    assert_eq!(world.live(59, 0..2), []);
    let is_never_updated = |action: &Action| matches!(action, Action::Health(HealthAction::MarkSilent { conditions, .. }) if conditions.contains(&("Ready", false)));
    assert!(world.live(60, 0..2).iter().any(is_never_updated));
}

#[test]
fn pods_are_marked_from_the_nodes_state_a_few_at_a_time_until_it_speaks() {
    let mut world = with_health(2, 1).on_premises();
    (0..40).for_each(|number| world.put_pod(tolerating(&format!("p{number:02}"), 0, &[("", None)])));
    world.report(0, "Ready", ConditionStatus::False);
    assert!(
        !steps(&world.live(50, [1])).is_empty() && world.view.pods().last_seen().iter().all(|pod| !pod.ready)
    );

    // A successor finds the job half done, and one pod's writes keep failing.
    (0..40).for_each(|number| world.put_pod(tolerating(&format!("p{number:02}"), 0, &[("", None)])));
    assert_eq!(world.plan_for(&Subject::Health("n0".into())).actions.len(), 16);
    let is_early = |action: &Action| matches!(action, Action::Health(it) if *it.target().1.key.name < *"p20");
    world.settle_with(|action| is_early(action).then(|| refused(Refusal::Denied)));
    assert_eq!(world.view.pods().last_seen().iter().filter(|pod| pod.ready).count(), 20);
    world.advance_to(51);
    world.renew(0);
    assert_eq!(world.settle(), []);
}

#[test]
fn a_lease_whose_version_has_gone_back_is_still_heard() {
    let mut world = with_health(2, 1).on_premises();
    world.live(49, [1]);
    world.advance_to(50);
    let read = world.plan_for(&Subject::Health("n0".into())).actions.remove(0);
    let restored = NodeLease { meta: meta(NODE_LEASE_NAMESPACE, "n0"), renewed_at: Some(at(45)) };
    world.view.observe(Observation::NodeLease(Update::Fetched(restored)));
    world.finish(&read, Outcome::Applied);
    assert_eq!(world.settle(), []);
}

#[test]
fn a_node_that_a_backup_calls_dead_keeps_its_pods_until_it_is_heard_to_be_silent() {
    for is_alive in [true, false] {
        let mut world = with_health(2, 1).on_premises();
        world.put_pod(tolerating("a", 0, &[("", Some(300))]));
        world.report(0, "Ready", ConditionStatus::Unknown);
        let time_added = Some(at(-900).to_string());
        world.change(0, |node| {
            node.taints = vec![Taint { time_added, ..no_execute("node.kubernetes.io/unreachable") }]
        });
        world.view.set_time(world.now, true);
        let alive = usize::from(!is_alive)..2;
        world.live(24, alive.clone());
        assert!(world.pod("a").is_some_and(Pod::is_serving));
        world.live(25, alive);
        assert_eq!(world.is_deleted("a"), !is_alive);
    }
}
