//! The built-in taints, each zone's rate, and the pods that a NoExecute taint evicts.

use super::*;

#[test]
fn no_schedule_taints_and_beta_labels_follow_the_node() {
    let mut world = with_health(1, 1);
    world.change(0, |node| {
        node.cordoned = true;
        node.labels =
            [("kubernetes.io/os", "linux"), ("beta.kubernetes.io/arch", "kept")].into_iter().collect();
        node.taints =
            ["theirs", "node.kubernetes.io/not-ready"].map(|key| Taint::no_schedule(key, "")).into();
    });
    world.report(0, "DiskPressure", ConditionStatus::True);
    assert_eq!(world.settle().len(), 1);
    assert_eq!(
        world.taints(0),
        ["theirs:NoSchedule", "disk-pressure:NoSchedule", "unschedulable:NoSchedule"]
    );
    let labels = &world.numbered(0).labels;
    assert_eq!(
        [labels.get("beta.kubernetes.io/os"), labels.get("beta.kubernetes.io/arch")],
        [Some("linux"), Some("kept")]
    );
}

#[test]
fn each_zone_taints_at_its_own_rate_the_longest_dead_first_and_a_successor_keeps_the_pace() {
    let mut world = with_health(12, 2).on_premises();
    for (second, number) in [(1, 4), (2, 2), (3, 0), (3, 1)] {
        world.live(second, 0..12);
        world.report(number, "Ready", ConditionStatus::False);
    }
    world.live(10, 0..12);
    let is_tainted = |world: &World| [4, 2, 0, 1].map(|number| world.taints(number).len() == 2);
    assert_eq!(is_tainted(&world), [true, false, false, true]);
    world.history = History::new(world.now);
    world.settle();
    assert_eq!(is_tainted(&world), [true, false, false, true]);
    world.live(11, 0..12);
    assert_eq!(is_tainted(&world), [true, true, false, true]);
}

#[test]
fn a_partly_down_zone_slows_or_stops_and_a_wholly_down_one_does_not() {
    for (large_zone_size, dead, tainted) in [(50, 4, 0), (5, 4, 2), (50, 6, 6), (50, 3, 3)] {
        let mut world = with_health(12, 2).on_premises();
        world.settings.health.large_zone_size = large_zone_size;
        world.live(10, 0..12);
        world.live(170, (0..12).filter(|number| number % 2 == 1 || *number >= dead * 2));
        assert_eq!(world.evicting(), tainted, "{dead} of 6");
    }
}

#[test]
fn no_first_node_slips_past_the_brake_and_pods_may_stay_ready() {
    for keeps_ready in [false, true] {
        let mut world = with_health(9, 3).on_premises();
        world.settings.health.keeps_pods_ready_in_full_disruption = keeps_ready;
        world.put_pod(tolerating("a", 8, &[]));
        // A control-plane node that is left out of the counts hides nothing.
        world.change(0, |node| {
            node.labels = [("node.kubernetes.io/exclude-disruption", "")].into_iter().collect()
        });
        world.live(10, 0..9);
        assert!(!steps(&world.live(100, [0])).contains(&HealthStep::Retaint));
        assert_eq!((world.pod("a").unwrap().ready, world.is_deleted("a")), (keeps_ready, false));

        // The first node back gives the others a grace period to follow.
        world.report(1, "Ready", ConditionStatus::True);
        world.live(149, [0, 1]);
        assert_eq!(world.evicting(), 0);
        world.live(150, [0, 1]);
        assert!(world.evicting() > 0 && !world.pod("a").unwrap().ready);
        world.live(210, [0]);
        assert_eq!(world.evicting(), 0);
    }
}

#[test]
fn a_pods_wait_counts_from_the_taint_or_its_binding_through_a_swap_a_restart_and_an_edit() {
    let mut world = with_health(2, 1).on_premises();
    let both = |count| {
        [("node.kubernetes.io/not-ready", Some(count)), ("node.kubernetes.io/unreachable", Some(count))]
    };
    world.put_pod(tolerating("intolerant", 0, &[]));
    world.put_pod(tolerating("patient", 0, &both(70)));
    world.put_pod(tolerating("first-match", 0, &[("", Some(20)), ("", None)]));
    world.put_pod(tolerating("edited", 0, &both(30)));
    world.put_pod(Pod { bound_at: at(15), ..tolerating("late", 0, &both(70)) });
    world.report(0, "Ready", ConditionStatus::False);
    world.live(10, [1]);
    assert!(
        world.pod("intolerant").is_some_and(|pod| pod.is_disruption_target && pod.grace_ends == Some(at(30)))
    );
    world.put_pod(tolerating("edited", 0, &both(90)));
    for (name, due) in [("first-match", 21), ("patient", 71), ("late", 86), ("edited", 91)] {
        world.live(due - 1, [1]);
        assert!(!world.is_deleted(name), "{name}");
        world.history = History::new(world.now);
        world.live(due, [1]);
        assert!(world.is_deleted(name), "{name}");
    }
    assert!(world.taints(0).contains(&UNREACHABLE.into()) && world.taints(0).len() == 2);
}

#[test]
fn an_undated_taint_counts_from_a_stored_sighting_that_goes_with_it() {
    let mut world = with_health(1, 1);
    world.put_pod(tolerating("a", 0, &[("theirs", Some(20))]));
    for (from, until) in [(0, 15), (16, 36)] {
        world.change(0, |node| node.taints = vec![no_execute("theirs")]);
        world.live(until, [0]);
        assert_eq!(world.numbered(0).health_note.taints_seen["theirs="], at(from));
        assert!(!world.is_deleted("a"));
        if from == 0 {
            world.change(0, |node| node.taints.clear());
            world.live(16, [0]);
        }
    }
    world.live(37, [0]);
    assert!(world.is_deleted("a"));
}

#[test]
fn a_write_by_the_built_in_controllers_is_told_of() {
    let mut world = with_health(1, 1);
    let is_told = |world: &World| {
        let events = world.plan_for(&Subject::Health("n0".into())).events;
        events.iter().any(|event| event.reason == EventReason::BuiltInControllerWrites)
    };
    world.change(0, |node| node.built_in_writes.taints = true);
    assert!(!is_told(&world), "they may own a field from before the switch");
    world.change(0, |node| node.taints = vec![no_execute("node.kubernetes.io/unreachable")]);
    assert!(is_told(&world));
}

#[test]
fn whatever_falls_silent_only_that_is_marked_and_no_zone_outruns_its_rate() {
    for seed in 0..25 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (size, zones) = (rng.usize(2..9), rng.usize(1..4));
        let mut world = with_health(size, zones).on_premises();
        let dies_at: Vec<_> = (0..size).map(|_| rng.i64(0..120)).collect();
        let mut last_taint = vec![-10; zones];
        for second in 1..130 {
            for action in world.live(second, (0..size).filter(|number| second < dies_at[*number])) {
                let Action::Health(action) = action else { continue };
                let number: usize = action.target().1.key.name[1..].parse().unwrap();
                assert!(second >= dies_at[number] + 40, "seed {seed}");
                if let HealthAction::Retaint { zone: Some(_), .. } = action {
                    assert!(
                        second >= std::mem::replace(&mut last_taint[number % zones], second) + 10,
                        "seed {seed}"
                    );
                }
            }
        }
    }
}

#[test]
fn times_in_the_future_keep_no_pod_on_a_dead_node() {
    let (mut world, far) = (with_health(2, 1).on_premises(), at(9_999_999));
    world.put_pod(Pod { bound_at: far, ..tolerating("a", 0, &[("", Some(20))]) });
    world.change(0, |node| {
        node.taints = vec![Taint { time_added: Some(far.to_string()), ..no_execute("theirs") }];
        node.health_note.taints_seen.insert("theirs=".into(), far);
    });
    world.live(20, 0..2);
    assert!(!world.is_deleted("a"));
    world.live(21, 0..2);
    assert!(world.is_deleted("a"));

    world.change(1, |node| node.readiness_since = Some(far));
    world.live(80, [1]);
    assert!(world.taints(0).contains(&UNREACHABLE.into()), "the other node is still a witness");
}

#[test]
fn a_toleration_that_compares_or_that_davit_does_not_know_keeps_its_pod() {
    for (operator, value, key, is_deleted) in [
        ("Gt", "900", "sla", false),
        ("Gt", "950", "sla", true),
        ("Lt", "1000", "sla", false),
        ("Lt", "many", "sla", true),
        ("Between", "1", "sla", false),
        ("Between", "1", "other", true),
    ] {
        let mut world = with_health(3, 1).on_premises();
        let toleration = Toleration {
            key: key.into(),
            operator: operator.into(),
            value: value.into(),
            ..Toleration::default()
        };
        world.put_pod(with(replica("a", 0), |it| it.no_execute_tolerations = vec![toleration]));
        let mut node = world.view.nodes().named(&"n0".into()).unwrap().clone();
        node.taints.push(Taint { value: "950".into(), ..no_execute("sla") });
        world.put_node(node);
        assert_eq!(
            steps(&world.settle()).contains(&HealthStep::Delete),
            is_deleted,
            "{operator} {value} {key}"
        );
    }
}
