//! When davit's own work may start. The tests begin on Friday 15 January 2027, at 08:00 UTC.

use serde_json::json;

use crate::{
    cluster::{Deferral, NotNow, Pod, Readiness},
    kernel::{Cause, WeeklyWindow},
    testing::*,
};

const HOUR: i64 = 3600;

fn deferring(name: &str, windows: &str, not_now: Option<NotNow>) -> Pod {
    let windows = if windows.is_empty() { Ok(Vec::new()) } else { WeeklyWindow::parse_all(windows) };
    let pod = Pod { node: Some("n0".into()), ..pod(name) };
    with(pod, |it| it.deferral = Some(Deferral { windows, not_now }.into()))
}

fn nights() -> World {
    let mut world = World::pool(4);
    let window = json!({"days": ["Mon-Fri"], "start": "22:00", "end": "06:00", "timeZone": "Europe/Berlin"});
    world.put_policy("nights", json!({"windows": [window], "budgets": [{"nodes": 4}]}));
    world
}

#[test]
fn work_starts_when_the_window_opens_and_goes_on_when_it_closes() {
    let mut world = nights();
    world.ask(0, Cause::Manual, None);
    assert!(world.told(0).contains("opens next at 2027-01-15T21:00:00Z"));
    let status = world.policy("nights");
    assert_eq!((status.window_open, status.next_window_at), (Some(false), Some(at(13 * HOUR))));
    world.advance_to(13 * HOUR - 1);
    assert_eq!(world.fenced(), NONE);
    assert_eq!(world.plan_for(&crate::kernel::Subject::Queue).timer.wake_at, Some(at(13 * HOUR)));
    world.pass(1);
    assert_eq!((world.fenced(), world.policy("nights").window_open), (vec![0], Some(true)));
    world.advance_to(21 * HOUR);
    world.ask(1, Cause::Rollout, None);
    assert!(world.told(1).contains("opens next at 2027-01-18T21:00:00Z"));
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn no_window_holds_a_deadline_or_a_dead_node() {
    let mut world = nights();
    world.ask(0, Cause::SpotInterruption, Some(120));
    world.ask(1, Cause::Manual, Some(120));
    world.change(2, |node| node.readiness = Readiness::Unreachable);
    world.ask(2, Cause::Unhealthy, None);
    world.pass(61);
    assert_eq!(world.fenced(), [0, 1, 2]);
}

#[test]
fn every_policy_must_be_open_and_a_bad_window_makes_its_policy_invalid() {
    let mut world = nights();
    world.put_policy("late", json!({"windows": [{"start": "23:00"}]}));
    world.ask(0, Cause::Manual, None);
    assert!(world.told(0).contains("opens next at 2027-01-15T23:00:00Z"));
    world.put_policy("late", json!({"windows": [{"start": "10:00", "end": "11:00"}]}));
    assert!(world.told(0).contains("never overlap"));
    world.put_policy("late", json!({"windows": [{}, {"days": ["Funday"]}]}));
    assert!(world.told(0).contains("windows[1].days has \"Funday\""));
}

#[test]
fn a_node_stays_open_until_its_pods_can_go_together() {
    let mut world = World::pool(4);
    world.put_pod(deferring("a", "07:00-12:00", None));
    world.put_pod(deferring("b", "10:00-14:00", None));
    world.ask(0, Cause::Manual, None);
    assert!(world.told(0).contains("pod app/b, which comes at 2027-01-15T10:00:00Z"));
    assert_eq!(world.fenced(), NONE);
    world.advance_to(2 * HOUR);
    assert_eq!(pod_steps(&world.settle()), ["evict a", "evict b"]);
}

#[test]
fn pods_whose_windows_never_overlap_each_go_in_their_own() {
    let mut world = World::pool(4);
    world.put_pod(deferring("a", "09:00-10:00", None));
    world.put_pod(deferring("b", "12:00-13:00", None));
    world.ask(0, Cause::Manual, None);
    for (hour, steps) in [(0, &[][..]), (1, &["evict a"]), (4, &["evict b"])] {
        world.advance_to(hour * HOUR);
        assert_eq!(pod_steps(&world.settle()), steps);
    }
}

#[test]
fn no_pod_holds_its_node_past_the_cap_or_a_persons_word() {
    let busy = || Some(NotNow { detail: String::new(), until: None });
    for pod in [deferring("a", "Sun", None), deferring("a", "", busy()), deferring("a", "soon", None)] {
        let mut world = World::pool(4);
        world.put_policy("all", json!({"drain": {"maxDeferral": "2h"}}));
        world.put_pod(pod.clone());
        world.ask(0, Cause::Manual, None);
        world.told(0);
        world.advance_to(2 * HOUR - 1);
        assert_eq!(pod_steps(&world.settle()), NOTHING);
        world.pass(2);
        assert_eq!(pod_steps(&world.settle()), ["evict a"]);

        let mut world = World::pool(4);
        world.put_pod(pod);
        world.ask(0, Cause::Manual, None);
        world.edit_record("r0", |spec| spec.ignore_do_not_disrupt = true);
        assert_eq!(pod_steps(&world.settle()), ["evict a"]);
    }
}
