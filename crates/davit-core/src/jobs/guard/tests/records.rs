//! What is stored about another tool's evictions.

use super::*;

#[test]
fn two_replicas_make_one_record_that_names_both_callers_and_then_leave_it_alone() {
    let mut world = paused();
    world.answer(&asking_for("p0"));
    let other = std::mem::take(&mut world.view.guard);
    world.pass(1);
    world.answer(&Ask { is_deschedulers: true, user: "descheduler".into(), ..asking_for("p0") });
    assert_eq!(world.store(), 1);
    let first = std::mem::replace(&mut world.view.guard, other);
    assert_eq!([world.store(), world.store()], [1, 0]);
    world.view.guard = first;
    assert_eq!(world.store(), 0);
    let origin = world.evictions(0).spec.eviction.as_ref().unwrap();
    assert_eq!((world.view.records().count(), origin.tool), (1, Tool::Descheduler));
    assert_eq!(origin.users, ["descheduler", "jane"]);
}

#[test]
fn each_visit_gets_a_record_and_a_node_keeps_only_the_latest() {
    let mut world = pool();
    for _ in 0..15 {
        assert_eq!(world.call("p0"), "Clear");
        assert_eq!(world.evictions(0).meta.created, world.now);
        world.pass(61);
        world.settle();
        world.pass(1);
    }
    assert_eq!(world.view.records().count(), 10);
}

#[test]
fn an_eviction_that_outruns_its_record_is_still_put_down_to_its_caller() {
    let mut world = pool();
    world.view.follow_evictions();
    world.put_pod(replica("web", 0));
    world.answer(&asking_for("web"));
    let evicted = Pod {
        is_evicted: true,
        is_disruption_target: true,
        grace_ends: Some(at(30)),
        grace_given: 30,
        ..replica("web", 0)
    };
    let version = world.next_version();
    world.view.observe(Observation::Pod(Update::Changed(Pod {
        meta: crate::kernel::Meta { version, ..evicted.meta.clone() },
        ..evicted
    })));
    world.store();
    world.pass(1);
    world.subject = crate::kernel::Subject::Impact("n0".into());
    world.settle();
    let workloads = &world.evictions(0).status.workloads;
    assert_eq!(
        workloads.iter().map(|it| (&*it.name, it.down_since())).collect::<Vec<_>>(),
        [("web", Some(at(0)))]
    );
}
