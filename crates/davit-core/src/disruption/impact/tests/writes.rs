//! How often the accounts are written, how large they get, and how long they are kept.

use super::*;
use crate::kernel::{Lane, Step};

#[test]
fn ten_times_the_pods_take_no_more_writes() {
    let writes = |count: i64| {
        let app = |number: i64| format!("app{number}");
        let mut world = World::with(spot(), (0..count).map(|number| replica(&app(number), 0, "n")));
        let mut writes = 0;
        for number in 0..count {
            world.evict_at(1 + number * 10 / count, &format!("{}-0", app(number)));
            writes += world.write_impact("n");
        }
        writes
    };
    assert!((1..=5).contains(&writes(10)) && writes(100) <= 5);
}

#[test]
fn the_write_goes_last_and_an_app_that_stays_down_costs_no_other() {
    let mut world = fenced(spot(), [replica("web", 0, "n")]);
    world.evict_at(1, "web-0");
    world.create_at(1, "web", 1);
    world.advance_to(5);
    let subject = Subject::Impact("n".into());
    assert_eq!(world.plan_for(&subject).actions[0].lane(), Lane::Report);
    world.write_impact("n");
    for plan in [world.plan_for(&subject), world.plan_for(&Subject::Shortages)] {
        assert!(plan.actions.is_empty() && plan.timer.wake_at.is_none());
    }
}

#[test]
fn a_record_keeps_the_worst_workloads_and_counts_the_rest() {
    let degraded = (0..255).flat_map(|it| {
        [("n", 0), ("other", 1)].map(|(node, number)| replica(&format!("a{it}"), number, node))
    });
    let mut world = World::with(spot(), degraded.chain([replica("z", 0, "n")]));
    for name in (0..255).map(|it| format!("a{it}-0")).chain(["z-0".into()]) {
        world.evict_at(1, &name);
    }
    let stored = world.stored_at(5, "spot");
    assert_eq!((stored.len(), &*stored[249]), (250, "z short 1- down 1-"));
    assert_eq!(world.record("spot").status.workloads_omitted, Some(6));
}

#[test]
fn an_app_that_flaps_has_its_closest_spans_joined() {
    let mut impact = WorkloadImpact::default();
    for start in (0..16).map(|round| round * 10).chain([153]) {
        impact.lose(at(start), 1, 2);
        impact.count(at(start + 1), 2);
    }
    assert_eq!(
        (impact.degraded.len(), impact.degraded[15]),
        (16, Span { start: at(150), end: Some(at(154)) })
    );
}

#[test]
fn a_record_is_collected_only_a_day_after_its_apps_are_back() {
    const DAY: i64 = 24 * 3600;
    let mut record = manual();
    record.spec.source = Some("davit drain".into());
    let mut world = fenced(record, [replica("web", 0, "n")]);
    world.evict_at(1, "web-0");
    world.create_at(1, "web", 1);
    world.edit_record("manual", |spec| spec.cancelled = true);
    world.settle();
    let is_collected = |world: &mut World, second| {
        world.stored_at(second, "manual");
        world.plan().actions.iter().any(|action| action.key().step == Step::DeleteRecord)
    };
    assert!(!is_collected(&mut world, 2 * DAY));
    world.ready_at(3 * DAY, "web-1");
    assert_eq!(
        [3 * DAY + 5, 4 * DAY - 1, 4 * DAY].map(|second| is_collected(&mut world, second)),
        [false, false, true]
    );
}
