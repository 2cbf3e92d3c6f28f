//! The settings that came from aws-node-termination-handler.

use crate::{
    cluster::{ConditionType, EXCLUSION_LABEL, Node, Pod, Readiness, Taint},
    disruption::{BlockerReason, DisruptionAction, Hook, NoticeOrigin, Phase, Record},
    jobs::{Action, Settings},
    kernel::{Cause, Event, Outcome, time::seconds},
    testing::*,
};

const SPOT_TAINT: &str = "aws-node-termination-handler/spot-itn";

fn noticed(name: &str, cause: Cause, kind: &str, channel: &str) -> Record {
    let mut record = record(name, cause, None);
    record.spec.provider_id = Some("aws:///zone-a/i-1".into());
    let (channel, id) = (Some(channel.into()), Some("ab".into()));
    record.spec.notice =
        Some(NoticeOrigin { kind: kind.into(), time: at(-1), channel, id, ..NoticeOrigin::default() });
    record
}

fn spot_notice() -> Record {
    noticed("spot", Cause::SpotInterruption, "spot", "queue")
}

fn under_nth(record: Record, pods: impl IntoIterator<Item = Pod>) -> World {
    let mut world = World::with(record, pods);
    (world.settings.nth_names, world.settings.disruption.heeds_policies) = (true, false);
    world
}

fn taints(world: &World) -> Vec<String> {
    world
        .node()
        .taints
        .iter()
        .map(|taint| format!("{}={}:{}", taint.key, taint.value, taint.effect))
        .collect()
}

/// Settles, and returns each event once.
fn events(world: &mut World) -> Vec<Event> {
    let mut told: Vec<Event> = Vec::new();
    for _ in 0..100 {
        let plan = world.plan();
        for event in plan.events {
            if told.iter().all(|known| known.name() != event.name()) {
                told.push(event);
            }
        }
        let Some(action) = plan.actions.first() else { return told };
        world.finish(action, world.servers_answer(action));
    }
    panic!("it never settles: {:?}", world.plan().actions);
}

fn posted(events: &[Event]) -> Vec<&str> {
    events.iter().filter(|event| !event.options.is_withheld).map(Event::reason).collect()
}

#[test]
fn nths_marks_are_set_in_one_write_and_lifted_under_any_settings() {
    let mut world = under_nth(noticed("m", Cause::ScheduledMaintenance, "maintenance", "imds"), []);
    world.settings.disruption.fence.taint_effect = "PreferNoSchedule";
    let open = world.node().clone();
    world.finish(&world.plan().actions[0], Outcome::Applied);
    assert_eq!(taints(&world), ["aws-node-termination-handler/scheduled-maintenance=ab:PreferNoSchedule"]);
    let labels = [
        ("aws-node-termination-handler/action", "UncordonAfterReboot"),
        ("aws-node-termination-handler/action-time", "1800000000"),
        ("aws-node-termination-handler/event-id", "ab"),
        (EXCLUSION_LABEL, "aws-node-termination-handler"),
    ];
    assert_eq!(world.node().labels, labels.into_iter().collect());
    assert!(
        world
            .settle()
            .iter()
            .all(|action| !matches!(action, Action::Disruption(DisruptionAction::Fence { .. })))
    );

    world.settings = Settings::default();
    world.edit_record("m", |spec| spec.cancelled = true);
    world.settle();
    assert_eq!(Node { meta: open.meta.clone(), ..world.node().clone() }, open);
}

#[test]
fn a_switch_of_names_in_mid_drain_replaces_the_marks() {
    let mut world = under_nth(spot_notice(), []);
    world.settle();
    assert_eq!(taints(&world), [format!("{SPOT_TAINT}=spot-itn-event-6162:NoSchedule")]);
    world.settings.nth_names = false;
    world.settle();
    assert_eq!(taints(&world), ["davit.dev/disruption=SpotInterruption:NoSchedule"]);
    assert_eq!(world.node().labels.get(EXCLUSION_LABEL), Some("davit"));
}

#[test]
fn marks_that_nth_left_are_never_lifted_even_if_davit_would_have_set_the_same() {
    let mut world = under_nth(spot_notice(), [pod("a")]);
    world.edit_node(|node| {
        node.cordoned = true;
        node.taints = vec![Taint::no_schedule(SPOT_TAINT, "spot-itn-event-6162")];
        node.labels = [(EXCLUSION_LABEL, "aws-node-termination-handler")].into_iter().collect();
    });
    let left = world.node().clone();
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
    world.edit_record("spot", |spec| spec.cancelled = true);
    world.settle();
    assert_eq!(Node { meta: left.meta.clone(), ..world.node().clone() }, left);
}

#[test]
fn a_lost_note_still_knows_nths_taint_for_davits() {
    let mut world = under_nth(spot_notice(), []);
    world.settle();
    world.edit_node(|node| node.note = None);
    world.edit_record("spot", |spec| spec.cancelled = true);
    world.settle();
    assert_eq!(
        (taints(&world).len(), world.node().cordoned, world.node().labels.iter().count()),
        (0, false, 0)
    );
}

#[test]
fn cordon_only_completes_the_hook_with_the_pods_in_place_but_a_person_still_drains() {
    let mut record = noticed("in", Cause::ScaleIn, "scale-in", "queue");
    record.spec.hook = Some(Hook::default());
    let mut world = under_nth(record, [pod("a")]);
    world.settings.disruption.hooks.heartbeat_until = seconds(0);
    (world.settings.disruption.causes.cordon_only, world.settings.disruption.fence.taint_node) =
        (true, false);
    assert_eq!(posted(&events(&mut world)), ["ASGLifecycle", "PreDrain", "Cordon", "PostDrain"]);
    world.advance_to(2);
    world.settle();
    assert!(world.record("in").status.released_at.is_some());
    let node = world.node();
    assert_eq!((node.cordoned, node.taints.len(), node.labels.get(EXCLUSION_LABEL)), (true, 0, None));
    assert!(
        node.lifecycle_conditions
            .iter()
            .all(|condition| condition.holds == (condition.kind == ConditionType::MaintenancePlanned))
    );
    world.put_record(manual());
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_node_cordoned_for_a_rebalance_is_drained_by_the_next_notice() {
    let mut world = under_nth(noticed("r", Cause::Rebalance, "rebalance", "imds"), [pod("a")]);
    world.settings.disruption.causes.cordon_on_rebalance = true;
    assert_eq!(posted(&events(&mut world)), ["RebalanceRecommendation", "PreDrain", "Cordon"]);
    world.put_record(noticed("s", Cause::ScaleIn, "scale-in", "imds"));
    let mut reasons: Vec<_> = posted(&events(&mut world)).into_iter().map(str::to_owned).collect();
    reasons.sort();
    assert_eq!(reasons, ["ASGLifecycle", "CordonAndDrain", "PodEviction", "PreDrain"]);
    assert_eq!((taints(&world).len(), world.view.pods().last_seen().iter().count()), (2, 0));
}

#[test]
fn out_of_service_waits_for_proof_and_goes_if_the_machine_is_back() {
    let is_tainted = |world: &mut World| {
        world.settle();
        taints(world).contains(&"node.kubernetes.io/out-of-service=nodeshutdown:NoExecute".into())
    };
    let silent = |kind, channel, edit: fn(&mut World)| {
        let mut record = noticed("r", Cause::InstanceStopped, kind, channel);
        record.spec.notice.as_mut().unwrap().action = Some(kind.into());
        let mut world = World::with(record, []);
        world.settings.disruption.fence.out_of_service_taint = true;
        world.edit_node(|node| node.readiness = Readiness::Unreachable);
        edit(&mut world);
        world
    };
    for kind in ["stopping", "stopped", "shutting-down", "spot"] {
        assert!(!is_tainted(&mut silent(kind, "queue", |_| ())), "{kind}");
    }
    assert!(!is_tainted(&mut silent("terminated", "imds", |_| ())));
    assert!(!is_tainted(&mut silent("terminated", "queue", |world| world
        .settings
        .disruption
        .fence
        .out_of_service_taint = false)));
    let replace =
        |world: &mut World| world.edit_node(|node| node.provider_id = Some("aws:///zone-a/i-2".into()));
    assert!(!is_tainted(&mut silent("terminated", "queue", replace)));

    let mut world = silent("terminated", "queue", |_| ());
    assert!(is_tainted(&mut world));
    world.edit_node(|node| node.readiness = Readiness::Ready);
    assert!(!is_tainted(&mut world));
}

#[test]
fn protected_pods_block_the_drain_and_the_others_leave() {
    let daemon = Pod { is_daemon: true, belongs_to_node: true, ..pod("daemon") };
    let mut world = World::with(spot(), [daemon, Pod { has_local_data: true, ..pod("cache") }, pod("a")]);
    (
        world.settings.disruption.drain.ignores_daemon_sets,
        world.settings.disruption.drain.deletes_local_data,
    ) = (false, false);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
    world.advance_to(119);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    let status = &world.record("spot").status;
    let reasons: Vec<_> = status.blockers.iter().flatten().map(|blocker| blocker.reason).collect();
    assert_eq!((status.phase, reasons), (Some(Phase::Draining), vec![BlockerReason::Protected; 2]));
}

#[test]
fn the_set_grace_replaces_the_pods_and_is_never_zero() {
    for (set, sent) in [(5, 5), (0, 1), (600, 120)] {
        let mut world = World::with(spot(), [pod("a")]);
        world.settings.disruption.drain.pod_grace = Some(seconds(set));
        let grace = |action| {
            if let Action::Disruption(DisruptionAction::Evict { grace, .. }) = action {
                Some(grace.seconds_at(at(0)))
            } else {
                None
            }
        };
        assert_eq!(world.settle().into_iter().find_map(grace), Some(sent));
    }
}

#[test]
fn a_slow_drain_is_reported_as_nths_error_and_goes_on() {
    let mut world = under_nth(spot_notice(), [pod("a")]);
    world.settings.disruption.drain.node_grace = Some(seconds(60));
    world.settings.disruption.events.annotations.insert("team".into(), "ops".into());
    world.put_pdb(pdb("a", 0));
    world.settle();
    assert_eq!(world.plan().timer.wake_at.map(|time| time <= at(60)), Some(true));
    assert_eq!(posted(&world.plan().events), NOTHING);
    world.advance_to(60);
    let told = world.plan().events;
    assert_eq!(posted(&told), ["CordonAndDrainError"]);
    let annotations = &told.last().unwrap().options.annotations;
    assert_eq!((&*annotations["team"], &*annotations["instance-id"]), ("ops", "i-1"));
    world.settings.disruption.events.are_emitted = false;
    assert_eq!((posted(&world.plan().events).len(), world.plan().events.len()), (0, 2));
    world.put_pdb(pdb("a", 1));
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}
