//! The order in which pods leave, and when a deadline overrides it or a PDB.

use crate::{
    cluster::{Pod, PodPhase, Readiness, Toleration},
    disruption::{
        action::{DisruptionAction, Grace},
        record::{BlockerReason, Phase, Record},
    },
    jobs::{Action, Observation},
    kernel::{Cause, FencePart, Key, Meta, Outcome, Refusal, Step, Update, time::seconds},
    testing::*,
    whatif::forecast,
};

fn held(record: Record, pod: Pod) -> World {
    let pdb = pdb(&pod.meta.key.name, 0);
    let mut world = World::with(record, [pod]);
    world.put_pdb(pdb);
    world
}

/// The first second at which the pod is deleted.
fn deletion_second(mut world: World) -> Option<i64> {
    (0..400).find(|second| {
        world.advance_to(*second);
        pod_steps(&world.settle()).contains(&"delete a".into())
    })
}

#[test]
fn ordinary_pods_go_first_then_critical_ones_then_davits_own() {
    let pods = [
        pod("a-own"),
        Pod { critical: true, ..pod("b-dns") },
        pod("c-web"),
        Pod { belongs_to_node: true, ..pod("d-daemon") },
        Pod { phase: PodPhase::Finished, ..pod("e-job") },
    ];
    let mut world = World::with(manual(), pods);
    world.settings.disruption.drain.own_pod = Some(Key::new("app", "a-own"));
    assert_eq!(pod_steps(&world.settle()), ["evict c-web", "evict b-dns", "evict a-own"]);
    assert_eq!(world.phase("manual"), Phase::Drained);
    assert_eq!(world.record("manual").status.pods_total, Some(3));
}

#[test]
fn a_critical_pod_waits_for_a_terminating_one_only_until_its_delete_time() {
    let mut world = World::with(
        spot(),
        [Pod { grace_ends: Some(at(119)), ..pod("a") }, Pod { critical: true, ..pod("b") }],
    );
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    world.advance_to(85);
    assert_eq!(pod_steps(&world.settle()), ["evict b"]);
}

#[test]
fn a_held_pod_holds_up_none_of_its_wave_and_is_retried_only_when_its_pdb_has_room() {
    let mut world = held(manual(), pod("a"));
    world.settings.disruption.drain.own_pod = Some(Key::new("app", "own"));
    [pod("own"), pod("b")].into_iter().for_each(|pod| world.put_pod(pod));
    assert_eq!(pod_steps(&world.settle()), ["evict b"]);
    world.advance_to(3600);
    world.settle();
    assert_eq!(world.plan().actions, []);
    let blockers = world.record("manual").status.blockers.clone().unwrap();
    assert_eq!((blockers.len(), &*blockers[0].pod, &*blockers[0].budgets[0]), (1, "app/a", "app/a"));

    world.view.take_outdated();
    world.put_pdb(pdb("a", 1));
    assert!(world.view.take_outdated().contains(&world.subject));
    assert_eq!(pod_steps(&world.settle()), ["evict a", "evict own"]);
}

#[test]
fn a_pdb_gives_way_five_seconds_before_the_last_moment_for_full_grace() {
    assert_eq!(deletion_second(held(spot(), pod("a"))), Some(85));
}

#[test]
fn a_pdb_keeps_the_first_half_of_the_notice_however_long_the_grace() {
    assert_eq!(deletion_second(held(spot(), with(pod("a"), |it| it.grace = seconds(i64::MAX)))), Some(60));
}

#[test]
fn the_earliest_of_several_deadlines_binds() {
    let mut world = held(record("later", Cause::ScheduledMaintenance, Some(300)), pod("a"));
    world.put_record(spot());
    world.put_record(record("stopped", Cause::InstanceStopped, Some(-5)));
    world.settle();
    assert_eq!(world.node().own_taint().unwrap().value, "SpotInterruption");
    assert_eq!(deletion_second(world), Some(85));
}

#[test]
fn a_deadline_added_later_gives_the_pdb_half_of_what_is_left() {
    let mut world = held(Record { meta: Meta { created: at(-900), ..manual().meta }, ..manual() }, pod("a"));
    world.edit_record("manual", |spec| (spec.deadline, spec.force) = (Some(at(40)), true));
    assert_eq!(deletion_second(world), Some(20));
}

#[test]
fn no_pdb_gives_way_without_a_deadline_that_came_in_time() {
    for record in [
        manual(),
        record("late", Cause::SpotInterruption, Some(0)),
        record("unforced", Cause::Manual, Some(120)),
    ] {
        assert_eq!(deletion_second(held(record, pod("a"))), None);
    }
    let mut world = held(spot(), pod("a"));
    world.settings.disruption.drain.overrides_pdbs = false;
    assert_eq!(deletion_second(world), None);
}

#[test]
fn grace_is_cut_to_the_time_left_and_is_never_zero() {
    let grace = |wanted, deadline: Option<i64>| {
        Grace { wanted: seconds(wanted), deadline: deadline.map(at), next_deadline: None }.seconds_at(at(0))
    };
    assert_eq!([grace(30, Some(120)), grace(300, Some(120)), grace(300, None)], [30, 120, 300]);
    assert_eq!([grace(0, None), grace(30, Some(0)), grace(30, Some(-9))], [1, 1, 1]);
}

#[test]
fn a_pod_that_listens_is_told_a_second_before_it_is_evicted() {
    let mut world = World::with(spot(), [Pod { reads_annotations: true, ..pod("a") }, pod("b")]);
    assert_eq!(pod_steps(&world.settle()), ["annotate a", "evict b"]);
    let warning = world.view.pods().last_seen().get(&Key::new("app", "a")).unwrap().warning.clone().unwrap();
    assert_eq!(
        (warning.cause.as_deref(), warning.deadline.as_deref()),
        (Some("SpotInterruption"), Some("2027-01-15T08:02:00Z"))
    );
    assert_eq!(world.plan().timer.wake_at, Some(at(1)));
    world.advance_to(1);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_refused_annotation_does_not_cost_the_eviction() {
    let mut world = World::with(spot(), [Pod { reads_annotations: true, ..pod("a") }]);
    assert_eq!(pod_steps(&world.settle_with(failing(Step::Annotate, refused(Refusal::Denied)))), ["evict a"]);
}

#[test]
fn a_late_pod_is_caught_unless_it_was_let_through_the_fence() {
    let tolerant = |name| {
        with(Pod { bound_at: at(0), ..pod(name) }, |it| {
            it.tolerations = vec![Toleration { operator: "Exists".into(), ..Toleration::default() }]
        })
    };
    let mut world = World::with(manual(), [tolerant("resident")]);
    assert_eq!(pod_steps(&world.settle()), ["evict resident"]);
    world.advance_to(10);
    world.put_pod(tolerant("replacement"));
    world.put_pod(Pod { bound_at: at(1), ..pod("late") });
    assert_eq!(pod_steps(&world.settle()), ["evict late"]);
    assert_eq!(world.phase("manual"), Phase::Drained);
    assert_eq!(world.record("manual").status.tolerating_pods, Some(vec!["app/replacement".into()]));
}

#[test]
fn an_overdue_pod_counts_as_gone_only_on_an_unreachable_node() {
    let mut world = World::with(manual(), [Pod { grace_ends: Some(at(10)), ..pod("a") }]);
    world.advance_to(70);
    world.settle();
    assert_eq!(
        world.record("manual").status.blockers.as_ref().unwrap()[0].reason,
        BlockerReason::StuckTerminating
    );
    world.edit_node(|node| node.readiness = Readiness::Unreachable);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert_eq!(world.phase("manual"), Phase::Drained);
}

#[test]
fn an_empty_view_is_not_drained_until_a_live_list_agrees() {
    let mut world = World::with(manual(), []);
    world.settle_with(failing(Step::ListPods, Outcome::Unknown("lost".into())));
    assert_eq!(world.phase("manual"), Phase::Draining);
    world.settle();
    assert_eq!(world.phase("manual"), Phase::Drained);
}

#[test]
fn only_the_watch_proves_by_a_pods_end_that_it_is_past_the_fence() {
    let namesake = Meta { uid: "heir".into(), version: 1 << 40, ..meta("app", "a") };
    for (end, phase) in [
        (Update::Deleted(Meta { version: 1 << 40, ..meta("app", "a") }), Phase::Drained),
        (Update::Missing(meta("app", "a")), Phase::Draining),
        (Update::Fetched(Pod { meta: namesake, node: None, ..pod("a") }), Phase::Draining),
    ] {
        let mut world = World::with(spot(), [pod("a")]);
        let lists_fail = failing(Step::ListPods, Outcome::Unknown("lost".into()));
        let is_eviction =
            |action: &Action| matches!(action, Action::Disruption(DisruptionAction::Evict { .. }));
        world.settle_with(|action| is_eviction(action).then(|| Outcome::Unknown("lost".into())));
        let eviction = world.plan().actions.into_iter().find(is_eviction).unwrap();
        world.history.note(eviction.key(), Outcome::Applied, world.now);
        world.view.observe(Observation::Pod(end));
        world.settle_with(lists_fail);
        assert_eq!(world.phase("spot"), phase);
    }
}

#[test]
fn after_a_restore_a_nodes_pods_are_listed_before_any_is_evicted() {
    let mut world = World::with(spot(), [pod("a")]);
    world.view.observe(Observation::Pod(Update::Failed("gone back".into())));
    world.view.observe(Observation::Pod(Update::Rewound));
    let fence = world
        .plan()
        .actions
        .into_iter()
        .find(|action| matches!(action, Action::Disruption(DisruptionAction::Fence { .. })));
    world.finish(&fence.unwrap(), Outcome::Applied);
    assert_eq!(pod_steps(&world.plan().actions), NOTHING);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn no_pod_is_removed_on_a_stale_view() {
    let mut world = World::with(record("scale-in", Cause::ScaleIn, None), [pod("a")]);
    world.now = at(25);
    let reads_fail = failing(Step::ReadCause, Outcome::Unknown("lost".into()));
    assert_eq!(pod_steps(&world.settle_with(reads_fail)), NOTHING);
    assert!(world.plan().timer.awaits_view);
    world.advance_to(26);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_failing_fence_holds_the_drain_for_only_half_the_notice() {
    let lost = failing(Step::Fence(FencePart::Whole), Outcome::Unknown("lost".into()));
    let mut world = World::with(spot(), [pod("a")]);
    assert_eq!(pod_steps(&world.settle_with(&lost)), NOTHING);
    world.advance_to(60);
    assert_eq!(pod_steps(&world.settle_with(&lost)), ["evict a"]);
    assert_eq!(world.phase("spot"), Phase::Draining);
}

#[test]
fn a_forecast_tells_the_whole_drain_with_its_times() {
    let mut world = held(spot(), pod("a"));
    world.put_pod(pod("b"));
    let steps = forecast(&world.view, &world.settings, &world.subject, at(0));
    let timed =
        steps.into_iter().flat_map(|(time, action)| pod_steps(&[action]).pop().map(|step| (time, step)));
    assert_eq!(
        timed.collect::<Vec<_>>(),
        [(at(0), "evict b".into()), (at(85), "mark a".into()), (at(85), "delete a".into())]
    );
}

#[test]
fn a_drain_that_begins_long_after_its_deadline_overrides_nothing() {
    let mut world = held(spot(), pod("a"));
    for second in [421, 500] {
        world.advance_to(second);
        assert_eq!(pod_steps(&world.settle()), NOTHING);
    }
}

#[test]
fn a_slow_clock_does_not_enforce_a_deadline_that_is_older_than_its_record() {
    let mut world = held(Record { meta: Meta { created: at(9), ..manual().meta }, ..manual() }, pod("a"));
    world.edit_record("manual", |spec| (spec.deadline, spec.force) = (Some(at(8)), true));
    assert_eq!(deletion_second(world), None);
}
