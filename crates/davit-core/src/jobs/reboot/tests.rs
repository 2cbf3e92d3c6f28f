use super::*;
use crate::{
    disruption::DisruptionAction,
    kernel::{Outcome, time::seconds},
    testing::*,
};

fn agent(id: &str) -> RebootAgent {
    RebootAgent { id: id.into(), reboots: true, has_sentinel: Some(false), ..RebootAgent::default() }
}

/// The node `n`, drained and with an order to reboot.
fn ordered() -> World {
    let mut world = World::with(manual(), []);
    world.settle();
    let order = WorkOrder {
        record: "manual".into(),
        boot_id: "boot-1".into(),
        expires_at: at(900),
        since: at(0),
        ..WorkOrder::default()
    };
    world.edit_node(|node| node.maintenance = node.maintenance.with_order(Some(order)));
    world
}

fn step(world: &World, agent: &RebootAgent, pods: &[Pod]) -> RebootStep {
    plan_reboot(agent, world.node(), world.view.records().named(&"manual".into()), pods, world.now)
}

/// Makes the agent's writes, and returns the step that follows them.
fn act(world: &mut World, agent: &RebootAgent) -> RebootStep {
    for _ in 0..3 {
        match step(world, agent, &[]) {
            RebootStep::Write(action) => world.finish(&action, Outcome::Applied),
            other => return other,
        }
    }
    panic!("the agent keeps writing");
}

#[test]
fn an_order_is_claimed_before_the_reboot_and_carried_out_once() {
    let (mut world, mut first) = (ordered(), agent("first"));
    assert!(matches!(step(&world, &first, &[]), RebootStep::Write(_)));
    let RebootStep::Reboot(order) = act(&mut world, &first) else { panic!("no reboot") };
    first.last_run = Some(Run { order, error: None });
    assert_eq!(act(&mut world, &first), RebootStep::Idle);
    assert_eq!(act(&mut world, &agent("restarted")), RebootStep::Idle);
}

#[test]
fn an_order_for_an_earlier_boot_or_past_its_time_is_ignored() {
    let mut world = ordered();
    world.edit_node(|node| node.boot_id = Some("boot-2".into()));
    assert_eq!(act(&mut world, &agent("a")), RebootStep::Idle);
    let mut world = ordered();
    world.advance_to(900);
    assert_eq!(act(&mut world, &agent("a")), RebootStep::Idle);
}

#[test]
fn the_fence_and_the_drain_are_checked_again_after_the_claim() {
    let spoil: [fn(&mut World); 2] = [
        |world| world.edit_record("manual", |spec| spec.cancelled = true),
        |world| world.edit_node(|node| (node.cordoned, node.taints) = (false, Vec::new())),
    ];
    for spoil in spoil {
        let mut world = ordered();
        assert!(matches!(act(&mut world, &agent("a")), RebootStep::Reboot(_)));
        spoil(&mut world);
        assert!(matches!(act(&mut world, &agent("a")), RebootStep::Wait(_)));
        assert_eq!(world.node().maintenance.order.as_ref().unwrap().claimed_by, None);
    }
}

#[test]
fn a_pod_that_came_after_the_drain_stops_the_reboot() {
    let mut world = ordered();
    world.edit_node(|node| node.maintenance.agent.reboots = true);
    assert_eq!(step(&world, &agent("a"), &[pod("late")]), RebootStep::Wait("pod app/late to leave".into()));
    let daemon = Pod { belongs_to_node: true, ..pod("daemon") };
    assert!(matches!(step(&world, &agent("a"), &[daemon]), RebootStep::Write(_)));
}

#[test]
fn the_delay_counts_from_the_order() {
    let (mut world, agent) = (ordered(), RebootAgent { delay: seconds(20), ..agent("a") });
    assert_eq!(act(&mut world, &agent), RebootStep::Wait("--reboot-delay".into()));
    world.advance_to(20);
    assert!(matches!(act(&mut world, &agent), RebootStep::Reboot(_)));
}

#[test]
fn a_claimed_order_keeps_the_fence_of_a_cancelled_drain_until_the_new_boot() {
    let mut world = ordered();
    act(&mut world, &agent("a"));
    world.edit_record("manual", |spec| spec.cancelled = true);
    world.settle();
    assert!(world.node().fence().is_some());
    world.edit_node(|node| node.boot_id = Some("boot-2".into()));
    world.settle();
    assert_eq!((world.node().fence(), &world.node().maintenance.order), (None, &None));
}

#[test]
fn an_order_that_nobody_has_claimed_goes_in_the_write_that_lifts_the_fence() {
    let mut world = ordered();
    world.edit_record("manual", |spec| spec.cancelled = true);
    let actions = world.plan().actions;
    let Some(DisruptionAction::Unfence { change, .. }) = actions[0].as_shared() else {
        panic!("{actions:?}")
    };
    assert_eq!(change.maintenance.as_ref().unwrap().order, None);
}

#[test]
fn a_sentinel_keeps_the_boot_in_which_it_appeared_until_it_has_gone() {
    let mut world = World::new();
    let see = |world: &mut World, is_there| {
        act(world, &RebootAgent { has_sentinel: is_there, ..agent("a") });
        world.node().maintenance.agent.sentinel.clone()
    };
    assert_eq!(see(&mut world, Some(true)).unwrap(), "boot-1");
    world.edit_node(|node| node.boot_id = Some("boot-2".into()));
    assert_eq!(see(&mut world, None).unwrap(), "boot-1");
    assert_eq!(see(&mut world, Some(true)).unwrap(), "boot-1");
    assert_eq!(see(&mut world, Some(false)), None);
    assert_eq!(see(&mut world, Some(true)).unwrap(), "boot-2");
}
