//! Lifecycle hooks, scheduled maintenance and Karpenter's nodes.

use crate::{
    cluster::{Marker, NodeClaim, Pod, Readiness},
    disruption::{
        action::{DisruptionAction, Revision},
        record::{Hook, HookLook, NoticeOrigin, Phase, Record},
    },
    jobs::{
        Action, Fact, Observation,
        karpenter::KarpenterMode,
        notices::{Intent, Message, Notice, Reading, store_notice},
    },
    kernel::{Cause, History, HookCall, Outcome, Refusal, Step, Subject, Update, time::seconds},
    testing::*,
};

fn hook() -> Hook {
    Hook { group: "g".into(), name: "h".into(), token: None }
}

fn scale_in() -> Record {
    let mut record = record("in", Cause::ScaleIn, None);
    (record.spec.hook, record.spec.provider_id) = (Some(hook()), Some("aws:///zone-a/i-1".into()));
    record.spec.notice = Some(NoticeOrigin { time: at(0), ..NoticeOrigin::default() });
    record
}

/// Settles with a hook whose time-out is 60 s, and returns the other calls to it.
fn hook_calls(world: &mut World, second: i64) -> Vec<HookCall> {
    world.advance_to(second);
    world.view.observe(Observation::Cloud(
        Fact::Hook { hook: hook(), look: HookLook { timeout: seconds(60), has_siblings: false } },
        world.now,
    ));
    let calls = world.settle().into_iter();
    calls
        .filter_map(|action| {
            if let Action::Disruption(DisruptionAction::Hook { call, .. }) = action {
                Some(call)
            } else {
                None
            }
        })
        .collect()
}

#[test]
fn a_hook_beats_at_half_its_time_out_overrides_no_budget_and_is_completed_once() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.put_pdb(budget("a", 0));
    let beats = (0..=100).filter(|second| hook_calls(&mut world, *second) == [HookCall::Heartbeat]);
    assert_eq!(beats.collect::<Vec<_>>(), [30, 60, 90]);
    assert_eq!(world.phase("in"), Phase::Draining);
    world.put_pdb(budget("a", 1));
    assert_eq!(hook_calls(&mut world, 101), [HookCall::Complete]);
    assert_eq!(hook_calls(&mut world, 110), []);
    world.history = History::new(at(500));
    assert_eq!(hook_calls(&mut world, 500), [], "a successor sees that it is released");
}

#[test]
fn of_a_groups_several_hooks_only_one_that_is_named_for_a_drain_or_by_the_user_is_completed() {
    for (name, names, is_completed) in [
        ("backup", &[][..], false),
        ("month-end", &[], false),
        ("Node_Term-hook", &[], true),
        ("prod-NTH", &[], true),
        ("backup", &["backup"], true),
        ("backup", &["*"], true),
        ("drain", &["other"], false),
    ] {
        let (hook, mut record) = (Hook { name: name.into(), ..hook() }, scale_in());
        record.spec.hook = Some(hook.clone());
        let mut world = World::with(record, []);
        world.settings.disruption.hooks.names = names.iter().map(|name| name.to_string()).collect();
        let look = HookLook { timeout: seconds(60), has_siblings: true };
        world.view.observe(Observation::Cloud(Fact::Hook { hook, look }, at(0)));
        let calls = [hook_calls(&mut world, 0), hook_calls(&mut world, 40)].concat();
        assert_eq!(calls, Vec::from_iter(is_completed.then_some(HookCall::Complete)), "{name} {names:?}");
    }
}

#[test]
fn a_drain_that_has_used_half_of_what_aws_allows_a_hook_gets_its_end_as_a_deadline() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.put_pdb(budget("a", 0));
    for (second, deadline) in [(2999, None), (3000, Some(at(6000)))] {
        hook_calls(&mut world, second);
        assert_eq!(world.record("in").spec.deadline, deadline);
    }
}

#[test]
fn a_pod_that_arrives_during_the_delay_puts_the_completion_off() {
    let mut world = World::with(scale_in(), []);
    world.settings.disruption.hooks.completion_delay = seconds(10);
    assert_eq!(hook_calls(&mut world, 0), []);
    world.put_pod(Pod { grace_ends: Some(at(40)), ..pod("late") });
    assert_eq!(hook_calls(&mut world, 10), []);
}

#[test]
fn every_hook_of_a_node_is_completed_and_a_failure_is_retried() {
    let mut world = World::with(scale_in(), []);
    world.put_record(Record { meta: meta("", "second"), ..scale_in() });
    world.view.observe(Observation::Cloud(
        Fact::Hook { hook: hook(), look: HookLook { timeout: seconds(60), has_siblings: false } },
        at(0),
    ));
    world.settle_with(failing(Step::Hook(HookCall::Complete), Outcome::Unknown("lost".into())));
    assert_eq!(hook_calls(&mut world, 5), [HookCall::Complete, HookCall::Complete]);
}

#[test]
fn the_hook_of_a_node_that_vanishes_undrained_is_completed_only_if_that_is_allowed() {
    for is_allowed in [false, true] {
        let mut world = World::with(scale_in(), []);
        world.settings.disruption.hooks.completes_without_node = is_allowed;
        world.view.observe(Observation::Node(Update::Missing(meta("", "n"))));
        assert_eq!(hook_calls(&mut world, 0).len(), usize::from(is_allowed));
        assert_eq!(world.phase("in"), Phase::Finished);
    }
}

#[test]
fn a_launch_is_not_completed_for_a_node_that_has_never_said_it_is_ready() {
    let notice =
        Notice { instance: "i-1".into(), intent: Intent::Launch, hook: Some(hook()), ..Notice::default() };
    let mut world = World::new();
    world.subject = Subject::Message("m".into());
    world.edit_node(|node| node.readiness = Readiness::default());
    let reading = Reading::Notices(vec![notice]);
    world.view.receive(Message {
        id: "m".into(),
        receipt: Some("r".into()),
        sent_at: at(0),
        received_at: at(0),
        reading,
    });
    assert_eq!(hook_calls(&mut world, 900), []);
    world.edit_node(|node| node.readiness = Readiness::Ready);
    assert_eq!(hook_calls(&mut world, 901), [HookCall::Complete], "though the queue has dropped the message");
}

#[test]
fn maintenance_drains_at_its_lead_time_and_a_budget_keeps_half_of_that() {
    let mut world = World::with(
        record("m", Cause::ScheduledMaintenance, Some(100_000)),
        [with(pod("a"), |it| it.grace = seconds(3600))],
    );
    world.put_pdb(budget("a", 0));
    world.settle();
    assert_eq!(
        (world.phase("m"), world.node().cordoned, world.plan().timer.wake_at),
        (Phase::Scheduled, false, Some(at(98_200)))
    );
    world.advance_to(99_099);
    assert_eq!((pod_steps(&world.settle()).len(), world.node().cordoned), (0, true));
    world.advance_to(99_100);
    assert_eq!(pod_steps(&world.settle()), ["mark a", "delete a"]);
}

#[test]
fn a_node_is_given_back_when_its_maintenance_is_postponed_or_its_window_closes() {
    let mut world = World::with(record("m", Cause::ScheduledMaintenance, Some(600)), []);
    world.settle();
    world.edit_record("m", |spec| (spec.deadline, spec.window_end) = (Some(at(9000)), Some(at(9900))));
    for (second, phase) in [(1, Phase::Scheduled), (9899, Phase::Drained), (9900, Phase::Finished)] {
        world.advance_to(second);
        world.settle();
        assert_eq!((world.phase("m"), world.node().cordoned), (phase, phase == Phase::Drained));
    }
}

#[test]
fn an_events_notices_end_the_same_in_any_order() {
    let notice = |time, deadline: Option<i64>| Notice {
        intent: if deadline.is_some() { Intent::Disrupt } else { Intent::Withdraw },
        deadline: deadline.map(at),
        identity: Some("event".into()),
        origin: NoticeOrigin { time: at(time), channel: Some("queue".into()), ..NoticeOrigin::default() },
        ..Notice::default()
    };
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut notices, is_closed) =
            (vec![notice(1, Some(5000)), notice(2, Some(7000)), notice(3, Some(5000))], rng.bool());
        notices.extend(is_closed.then(|| notice(4, None)));
        notices.extend(notices.clone());
        rng.shuffle(&mut notices);
        let (mut world, name) = (World::new(), notices[0].record_name());
        for notice in &notices {
            if let Some(action) =
                store_notice(&name.clone().into(), notice, world.node(), world.view.records().named(&name))
            {
                assert!(
                    is_closed
                        || !matches!(
                            action,
                            Action::Disruption(DisruptionAction::ReviseRecord {
                                revision: Revision::Cancel,
                                ..
                            })
                        )
                );
                world.finish(&action, Outcome::Applied);
            }
        }
        let spec = &world.record(&name).spec;
        assert!(
            if is_closed { spec.cancelled } else { spec.deadline == Some(at(5000)) },
            "seed {seed}: {spec:?}"
        );
    }
}

fn claimed(mode: KarpenterMode, record: Record) -> World {
    let mut world = World::with(record, [Pod { reads_annotations: true, ..pod("a") }]);
    world.settings.karpenter = mode;
    world.view.observe(Observation::NodeClaim(Update::Changed(NodeClaim {
        meta: meta("", "c"),
        instance: Some("i-1".into()),
        ..NodeClaim::default()
    })));
    world
}

#[test]
fn a_claim_is_deleted_only_in_replace_mode_and_only_after_the_pods_have_been_told() {
    for mode in [KarpenterMode::Assist, KarpenterMode::Replace] {
        let mut world = claimed(mode, spot());
        let mut steps_at = |second| {
            world.advance_to(second);
            let actions = world.settle();
            (
                pod_steps(&actions),
                actions
                    .iter()
                    .any(|action| matches!(action, Action::Disruption(DisruptionAction::DeleteClaim { .. }))),
            )
        };
        assert_eq!(steps_at(0), (vec!["annotate a".into()], false));
        assert_eq!(steps_at(1), (Vec::new(), mode == KarpenterMode::Replace));
        assert_eq!(steps_at(84), (Vec::new(), false));
        assert_eq!(steps_at(85), (vec!["evict a".into()], false));
    }
}

#[test]
fn a_manual_drain_of_karpenters_node_is_davits_own_and_keeps_the_machine() {
    let mut world = claimed(KarpenterMode::Replace, manual());
    world.settle();
    world.advance_to(1);
    let actions = world.settle();
    assert_eq!(pod_steps(&actions), ["evict a"]);
    assert!(
        !actions
            .iter()
            .any(|action| matches!(action, Action::Disruption(DisruptionAction::DeleteClaim { .. })))
    );
}

fn deletes_claim(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Disruption(DisruptionAction::DeleteClaim { .. })))
}

#[test]
fn voluntary_work_ends_karpenters_machine_only_once_davit_has_drained_it() {
    let mut world = claimed(KarpenterMode::Replace, record("advice", Cause::Rebalance, None));
    world.settings.disruption.causes.drain_on_rebalance = true;
    world.put_pod(with(pod("a"), |it| it.marker = Some(Marker::DoNotDisrupt { key: "marker", until: None })));
    let held = world.settle();
    assert!(world.node().cordoned && pod_steps(&held).is_empty() && !deletes_claim(&held));
    world.put_pod(pod("a"));
    world.put_pdb(budget("a", 0));
    assert!(!deletes_claim(&world.settle()));
    world.put_pdb(budget("a", 1));
    let actions = world.settle();
    assert!(pod_steps(&actions) == ["evict a"] && deletes_claim(&actions));
}

#[test]
fn a_pod_whose_grace_would_outlast_the_node_is_evicted_before_karpenter_can_give_it_all() {
    let mut world = claimed(KarpenterMode::Replace, spot());
    world.put_pod(with(pod("a"), |it| it.grace = seconds(600)));
    world.put_pod(pod("b"));
    let actions = world.settle();
    let eviction = actions
        .iter()
        .position(|it| matches!(it, Action::Disruption(DisruptionAction::Evict { .. })))
        .unwrap();
    assert!(pod_steps(&actions) == ["evict a"] && deletes_claim(&actions[eviction..]));
}

#[test]
fn once_karpenter_is_evicting_such_a_pod_gets_no_pause_to_read_why() {
    let mut world = claimed(KarpenterMode::Assist, spot());
    world.put_pod(Pod { reads_annotations: true, ..with(pod("a"), |it| it.grace = seconds(600)) });
    assert_eq!(pod_steps(&world.settle()), ["annotate a"]);
    let claim = world.view.node_claim_of(world.node()).unwrap().clone();
    world.put("", &claim.meta.key.name.clone(), |meta| NodeClaim { meta, is_deleting: true, ..claim });
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_node_that_is_drained_for_a_person_is_kept_from_its_autoscaler_until_it_is_given_back() {
    for (label, is_karpenters) in [("karpenter.sh/nodepool", true), ("other", false)] {
        let mut world = World::with(manual(), [pod("a")]);
        world.edit_node(|node| node.labels = [(label, "")].into_iter().collect());
        let settings =
            |world: &World| (world.node().has_karpenter_setting, world.node().has_scale_down_setting);
        world.settle();
        assert_eq!(settings(&world), (is_karpenters, !is_karpenters));
        world.delete::<Record>("", "manual");
        world.settle();
        assert_eq!(settings(&world), (false, false));
    }
    let mut world = World::with(manual(), [pod("a")]);
    world.edit_node(|node| node.has_scale_down_setting = true);
    world.settle();
    world.delete::<Record>("", "manual");
    world.settle();
    assert!(world.node().has_scale_down_setting);
}

#[test]
fn a_rejected_heartbeat_is_sent_again_before_the_hook_runs_out() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.put_pdb(budget("a", 0));
    hook_calls(&mut world, 0);
    world.advance_to(30);
    world.settle_with(failing(Step::Hook(HookCall::Heartbeat), refused(Refusal::Denied)));
    assert_eq!(hook_calls(&mut world, 40), [HookCall::Heartbeat]);
}

#[test]
fn a_hook_that_is_read_after_its_machine_is_back_from_the_warm_pool_drains_nothing() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.edit_node(|node| node.readiness_since = Some(at(900)));
    world.advance_to(1000);
    let is_over = failing(Step::Hook(HookCall::Heartbeat), refused(Refusal::Outdated));
    assert_eq!(pod_steps(&world.settle_with(is_over)), NOTHING);
    assert_eq!(world.phase("in"), Phase::Finished);
}

#[test]
fn a_node_that_flaps_under_its_hook_has_not_come_back() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.edit_node(|node| node.readiness_since = Some(at(40)));
    world.advance_to(45);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn maintenance_that_is_postponed_after_its_record_finished_gets_a_new_one() {
    let notice = Notice {
        instance: "i-1".into(),
        cause: Cause::ScheduledMaintenance,
        deadline: Some(at(90_000)),
        origin: NoticeOrigin { time: at(0), ..NoticeOrigin::default() },
        ..Notice::default()
    };
    let name = notice.record_name();
    let mut finished = record(&name, Cause::ScheduledMaintenance, Some(-100));
    (finished.status.phase, finished.meta.uid) = (Some(Phase::Finished), "old".into());
    let mut world = World::with(finished, []);
    world.subject = Subject::Message("m".into());
    let reading = Reading::Notices(vec![notice]);
    world.view.receive(Message {
        id: "m".into(),
        receipt: None,
        sent_at: at(0),
        received_at: at(0),
        reading,
    });
    world.settle();
    assert_eq!(
        (world.record(&name).spec.deadline, world.record(&name).has_ended()),
        (Some(at(90_000)), false)
    );
}
