//! What is kept as pods go and come back, and which disruption is blamed.

use super::*;
use crate::{
    cluster::{Deployment, OwnerSnapshot, PLACEHOLDER_LABEL, Readiness, Scale, SurgeNote, Workload},
    disruption::{DisruptionAction, Phase},
    jobs::Fact,
    kernel::Cause,
};

fn web(nodes: &[&str]) -> Vec<Pod> {
    (0..).zip(nodes).map(|(number, node)| replica("web", number, node)).collect()
}

/// Each app that the metrics name, with its cause.
fn named(world: &World) -> Vec<String> {
    let apps = world.plan_for(&Subject::Shortages).summary.disruption.apps.unwrap_or_default();
    apps.worst.iter().map(|it| format!("{}: {}", it.workload.name, it.culprits[0])).collect()
}

/// Answers the read of an owner that is due, and returns whether one was.
fn answer(world: &mut World, second: i64, found: OwnerSnapshot) -> bool {
    world.advance_to(second);
    let Some(Action::Disruption(DisruptionAction::ReadOwner { owner, .. })) =
        world.plan_for(&Subject::Shortages).actions.pop()
    else {
        return false;
    };
    world.view.observe(Observation::Cloud(Fact::Owner { owner, look: Arc::new(found) }, world.now));
    true
}

fn wants(replicas: u32) -> OwnerSnapshot {
    OwnerSnapshot::Found(Workload { replicas: Some(replicas), ..Workload::default() })
}

#[test]
fn an_app_is_followed_until_it_is_back_though_its_node_and_its_drain_are_gone() {
    let mut world = fenced(spot(), web(&["n", "n"]));
    world.evict_at(1, "web-0");
    world.evict_at(3, "web-1");
    world.create_at(3, "web", 2);
    world.create_at(3, "web", 3);
    assert_eq!(world.stored_at(5, "spot"), ["web short 1- down 3-"]);
    assert_eq!(named(&world), ["web: SpotInterruption of n"]);

    world.view.observe(Observation::Node(Update::Missing(world.node().meta.clone())));
    world.settle();
    assert_eq!(world.phase("spot"), Phase::Finished);
    world.ready_at(20, "web-2");
    world.ready_at(40, "web-3");
    assert_eq!(world.stored_at(45, "spot"), ["web short 1-40 down 3-20"]);
    assert_eq!((named(&world), world.view.followed_count()), (Vec::new(), 0));
}

#[test]
fn an_outage_that_an_overloaded_server_delivers_all_at_once_is_not_lost() {
    let mut world = fenced(spot(), web(&["n"]));
    world.edit_pod(30, "web-0", |pod| *pod = terminating(pod.clone(), 10));
    world.put_pod(replacement("web", 1, 10, 29));
    assert_eq!(world.stored_at(35, "spot"), ["web short 10-30 down 10-30"]);
}

#[test]
fn an_app_is_not_blamed_on_the_disruption_for_troubles_of_its_own() {
    let mut world = fenced(manual(), web(&["n", "n", "other", "other"]));
    world.edit_pod(1, "web-1", |pod| (pod.ready, pod.ready_since) = (false, at(1)));
    world.evict_at(10, "web-0");
    world.create_at(10, "web", 4);
    world.ready_at(20, "web-4");
    world.evict_at(30, "web-2");
    assert_eq!(world.stored_at(40, "manual"), ["web short 10-20"]);
}

#[test]
fn each_round_of_a_drain_adds_to_what_is_stored() {
    let mut world = fenced(manual(), web(&["n", "n"]));
    for (round, second) in [(0, 10), (1, 500)] {
        world.evict_at(second, &format!("web-{round}"));
        world.create_at(second, "web", round + 2);
        world.ready_at(second + 5, &format!("web-{}", round + 2));
        world.stored_at(second + 9, "manual");
    }
    assert_eq!(world.stored_at(600, "manual"), ["web short 10-15 short 500-505"]);
}

#[test]
fn a_bare_pod_is_gone_for_good_and_daemons_jobs_and_placeholders_are_no_apps() {
    let job = Pod { owner: Some(Arc::new(Owner::new("app", "Job", "job"))), ..pod("job") };
    let daemon = Pod { belongs_to_node: true, ..replica("daemon", 0, "n") };
    let placeholder = Pod { labels: [(PLACEHOLDER_LABEL, "x")].into_iter().collect(), ..pod("room") };
    let mut world = fenced(spot(), [pod("bare"), job, daemon, placeholder]);
    for name in ["bare", "job", "daemon-0", "room"] {
        world.evict_at(1, name);
    }
    assert_eq!(world.stored_at(5, "spot"), ["bare gone"]);
}

#[test]
fn a_delete_past_a_pdb_and_a_cut_grace_are_noted() {
    let mut world = fenced(spot(), ["held", "open", "slow"].map(|app| replica(app, 0, "n")));
    world.put_pdb(pdb("held-0", 0));
    world.put_pdb(pdb("open-0", 1));
    world
        .edit_pod(1, "held-0", |pod| *pod = Pod { is_deleted_by_davit: true, ..terminating(pod.clone(), 1) });
    world.evict_at(1, "open-0");
    world.edit_pod(1, "slow-0", |pod| (pod.grace_ends, pod.grace_given) = (Some(at(10)), 9));
    assert_eq!(
        world.stored_at(5, "spot"),
        ["held short 1- down 1- pdb", "open short 1- down 1-", "slow short 1- down 1- grace"]
    );
}

#[test]
fn a_pod_that_is_only_found_gone_is_not_said_to_have_passed_its_pdb() {
    let mut world = fenced(spot(), web(&["n"]));
    world.put_pdb(pdb("web-0", 0));
    world.remove_at(1, "web-0");
    assert_eq!(world.stored_at(5, "spot"), ["web short 1- down 1-"]);
}

#[test]
fn a_pod_that_had_its_replacement_first_costs_nothing() {
    let mut world = fenced(manual(), web(&["n", "other"]));
    let note = Some(SurgeNote { original: 1, surged: 2, ready: 1, ..SurgeNote::default() });
    let scale = Scale { value: 2, note, ..Scale::default() };
    let deployment = Deployment { meta: meta("app", "web"), scale, ..Deployment::default() };
    world.view.observe(Observation::Deployment(Update::Changed(deployment)));
    world.evict_at(1, "web-0");
    assert_eq!(world.stored_at(5, "manual"), ["web"]);
}

#[test]
fn a_span_ends_when_the_app_was_scaled_down_or_deleted() {
    for found in [wants(0), OwnerSnapshot::Missing] {
        let mut world = fenced(manual(), web(&["n"]));
        world.evict_at(1, "web-0");
        world.create_at(1, "web", 1);
        assert!(!answer(&mut world, 50, found.clone()), "it is starting a pod, so it wants one");
        world.remove_at(60, "web-1");
        assert!(answer(&mut world, 65, found));
        assert_eq!(world.stored_at(70, "manual"), ["web short 1-60 down 1-60"]);
    }
}

#[test]
fn an_app_that_cannot_create_its_pods_stays_down_and_is_asked_ever_less_often() {
    let mut world = fenced(manual(), web(&["n"]));
    world.evict_at(1, "web-0");
    let reads = (1..3600).filter(|second| answer(&mut world, *second, wants(1))).count();
    assert!((5..20).contains(&reads), "{reads}");
    assert_eq!(world.stored_at(3600, "manual"), ["web short 1- down 1-"]);
}

#[test]
fn with_no_permission_to_read_owners_an_app_that_makes_no_pod_for_a_minute_wants_none() {
    let mut world = fenced(spot(), web(&["n"]));
    world.view.leave_owners_unread();
    world.evict_at(1, "web-0");
    world.create_at(1, "web", 1);
    world.remove_at(10, "web-1");
    assert!(!answer(&mut world, 60, wants(0)));
    assert_eq!(world.stored_at(60, "spot"), ["web short 1- down 1-"]);
    world.advance_to(70);
    assert_eq!(world.stored_at(75, "spot"), ["web short 1-10 down 1-10"]);
}

#[test]
fn the_pods_of_a_deleted_node_are_blamed_on_its_record_when_they_are_collected() {
    let mut world = World::with(spot(), web(&["n"]));
    world.view.observe(Observation::Node(Update::Missing(world.node().meta.clone())));
    world.settle();
    world.remove_at(50, "web-0");
    assert_eq!(world.stored_at(52, "spot"), ["web short 50- down 50-"]);
}

#[test]
fn a_node_that_dies_is_in_the_metrics_at_once_and_in_the_record_of_its_repair_later() {
    let mut world = World::new();
    world.put_pod(replica("web", 0, "n"));
    world.edit_node(|node| (node.readiness, node.readiness_since) = (Readiness::Unreachable, Some(at(0))));
    world.edit_pod(1, "web-0", |pod| {
        (pod.ready, pod.is_marked_unready, pod.ready_since) = (false, true, at(1))
    });
    world.put_record(manual());
    assert_eq!(named(&world), ["web: Unhealthy of n"]);
    world.remove_at(301, "web-0");
    world.create_at(301, "web", 1);
    world.ready_at(310, "web-1");
    world.advance_to(600);
    world.put_record(record("repair", Cause::Unhealthy, None));
    assert_eq!(world.stored_at(605, "repair"), ["web short 1-310 down 1-310"]);
    assert_eq!(world.stored_at(605, "manual"), NOTHING);
}

#[test]
fn disruptions_share_the_blame_only_if_they_strike_together() {
    for (second, expected) in [(10, "web short 10-"), (200, "web short 200-205")] {
        let mut world = fenced(spot(), web(&["n", "other", "far"]));
        let mut later = record("later", Cause::SpotInterruption, Some(900));
        (later.spec.node_name, later.spec.node_uid) = (Some("other".into()), None);
        world.put_record(later);
        world.evict_at(1, "web-0");
        world.create_at(1, "web", 3);
        world.evict_at(second, "web-1");
        world.create_at(second, "web", 4);
        world.ready_at(second + 5, "web-4");
        assert_eq!(world.stored_at(300, "later"), [expected]);
        assert_eq!(world.stored_at(300, "spot"), ["web short 1-"]);
    }
}

#[test]
fn the_spans_hold_every_second_that_an_app_was_short_or_down_and_no_other() {
    for seed in 0..100 {
        let (mut random, size) = (fastrand::Rng::with_seed(seed), 1 + seed as u32 % 5);
        let mut world = fenced(spot(), web(&vec!["n"; size as usize]));
        let (mut taken, mut back, mut expected) = (0, 0, (0, 0));
        for second in 1..40 {
            match random.u8(..4) {
                0 if taken < size => {
                    world.evict_at(second, &format!("web-{taken}"));
                    world.create_at(second, "web", 10 + taken);
                    taken += 1;
                }
                1 if back < taken => {
                    world.ready_at(second, &format!("web-{}", 10 + back));
                    back += 1;
                }
                2 => drop(world.stored_at(second, "spot")),
                _ => {}
            }
            expected = (expected.0 + i64::from(taken - back == size), expected.1 + i64::from(back < taken));
        }
        world.stored_at(45, "spot");
        let totals = crate::disruption::workload_totals(world.view.records().iter(), at(0)..at(40), at(45));
        let found =
            totals.first().map_or((0, 0), |it| (it.down_for().as_secs(), it.degraded_for().as_secs()));
        assert_eq!(found, expected, "seed {seed}");
    }
}
