//! Lifecycle hooks are held while their node drains, and completed once.

use crate::{
    cluster::{Pod, Readiness},
    disruption::{
        action::DisruptionAction,
        record::{Hook, HookDescription, NoticeOrigin, Phase, Record},
    },
    jobs::{
        Action, Fact, Observation,
        notices::{Intent, Message, Notice, Reading},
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
        Fact::Hook { hook: hook(), look: HookDescription { timeout: seconds(60), has_siblings: false } },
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
fn a_hook_beats_at_half_its_time_out_overrides_no_pdb_and_is_completed_once() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.put_pdb(pdb("a", 0));
    let beats = (0..=100).filter(|second| hook_calls(&mut world, *second) == [HookCall::Heartbeat]);
    assert_eq!(beats.collect::<Vec<_>>(), [30, 60, 90]);
    assert_eq!(world.phase("in"), Phase::Draining);
    world.put_pdb(pdb("a", 1));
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
        let look = HookDescription { timeout: seconds(60), has_siblings: true };
        world.view.observe(Observation::Cloud(Fact::Hook { hook, look }, at(0)));
        let calls = [hook_calls(&mut world, 0), hook_calls(&mut world, 40)].concat();
        assert_eq!(calls, Vec::from_iter(is_completed.then_some(HookCall::Complete)), "{name} {names:?}");
    }
}

#[test]
fn a_drain_that_has_used_half_of_what_aws_allows_a_hook_gets_its_end_as_a_deadline() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.put_pdb(pdb("a", 0));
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
        Fact::Hook { hook: hook(), look: HookDescription { timeout: seconds(60), has_siblings: false } },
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
fn a_rejected_heartbeat_is_sent_again_before_the_hook_runs_out() {
    let mut world = World::with(scale_in(), [pod("a")]);
    world.put_pdb(pdb("a", 0));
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
