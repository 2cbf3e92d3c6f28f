//! What a process works out about the time for which it was not watching.

use super::*;
use crate::jobs::View;

/// A new process, which finds the same nodes and records, and these pods.
fn restart(world: &mut World, second: i64, pods: Vec<Pod>) {
    let old = std::mem::take(&mut world.view);
    let version = world.next_version();
    world.view.set_time(at(second), false);
    world.view.observe(Observation::Pod(Update::Listed { items: pods, version }));
    world
        .view
        .observe(Observation::Node(Update::Listed { items: old.nodes().iter().cloned().collect(), version }));
    world.view.observe(Observation::Record(Update::Listed {
        items: old.records().iter().cloned().collect(),
        version,
    }));
    world.now = at(second);
    world.heal();
    world.view.observe(Observation::Record(Update::Current(world.now)));
}

#[test]
fn a_recovery_that_no_process_saw_is_timed_by_the_pods() {
    let mut world = fenced(manual(), [replica("web", 0, "n"), replica("web", 1, "n")]);
    world.evict_at(1, "web-0");
    world.evict_at(1, "web-1");
    world.stored_at(3, "manual");
    restart(&mut world, 100, vec![replacement("web", 2, 1, 30), replacement("web", 3, 1, 20)]);
    assert_eq!(world.stored_at(105, "manual"), ["web short 1-30 down 1-20"]);
    // The app has left the node, so a later rollout of it is no loss.
    restart(&mut world, 200, vec![replacement("web", 2, 1, 30), replacement("web", 4, 150, 160)]);
    assert!(world.plan_for(&Subject::Impact("n".into())).timer.wake_at.is_none());
}

#[test]
fn a_loss_that_was_never_written_is_timed_by_the_pod_or_else_by_its_replacement() {
    let mut world = fenced(manual(), ["gone", "slow", "spared"].map(|app| replica(app, 0, "n")));
    let pods = vec![
        replacement("gone", 1, 5, 9),
        terminating(replica("slow", 0, "n"), 2),
        replacement("slow", 1, 7, 12),
        replacement("spared", 1, 5, 9),
        replica("spared", 0, "n"),
    ];
    let expected = ["gone short 5-9 down 5-9", "slow short 2-12 down 2-12"];
    for second in [20, 30] {
        restart(&mut world, second, pods.clone());
        assert_eq!(world.stored_at(second + 5, "manual"), expected);
    }
}

#[test]
fn a_list_after_a_broken_watch_is_put_in_the_order_of_time() {
    let mut world = fenced(manual(), [replica("web", 5, "n"), replica("web", 6, "n")]);
    let mut items = vec![
        replacement("web", 1, 8, 20),
        replacement("web", 2, 4, 15),
        terminating(replica("web", 6, "n"), 8),
    ];
    let version = world.next_version();
    items.iter_mut().for_each(|pod| pod.meta.version = version);
    world.view.set_time(at(60), false);
    world.view.observe(Observation::Pod(Update::Listed { items, version }));
    assert_eq!(world.stored_at(65, "manual"), ["web short 4-20 down 8-15"]);
}

#[test]
fn a_standby_accepts_the_leaders_times_and_writes_only_what_that_missed() {
    let mut leader = fenced(manual(), [replica("web", 0, "n")]);
    let mut standby = fenced(manual(), [replica("web", 0, "n")]);
    leader.evict_at(1, "web-0");
    standby.edit_pod(2, "web-0", |pod| *pod = terminating(pod.clone(), 2));
    standby.create_at(2, "web", 1);
    leader.stored_at(5, "manual");
    standby.put_record(leader.record("manual").clone());
    standby.advance_to(10);
    assert_eq!(standby.write_impact("n"), 0);
    standby.ready_at(20, "web-1");
    assert_eq!(standby.stored_at(25, "manual"), ["web short 1-20 down 1-20"]);
}

#[test]
fn an_agent_writes_nothing_of_it() {
    let mut world = fenced(spot(), [replica("web", 0, "n")]);
    let (node, record) = (world.node().clone(), world.record("spot").clone());
    world.view = View::partial();
    world.put_node(node);
    world.put_record(record);
    world.put_pod(replica("web", 0, "n"));
    world.evict_at(1, "web-0");
    assert_eq!(world.stored_at(10, "spot"), NOTHING);
}
