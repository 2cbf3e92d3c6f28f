//! Scripts in which a drain must wait for a slot, a machine or a pod.

use serde_json::json;

use crate::{
    cluster::{apps::App, names::POOL},
    engine::{faults::Fault, rules::Strike},
    runtime::world::RuntimeStory,
    scenario::Scenario,
    script::{
        director::Director,
        points::{Point, machine_is_replaced, node_is_drained, node_is_fenced, node_is_gone, records_exist},
        scripts,
    },
    server::Kind,
};

scripts![
    a_slot_is_kept_while_its_cancelled_fence_may_land,
    a_restore_forgets_no_loss_that_the_ledger_has_yet_to_get,
    a_clock_that_is_put_right_hides_no_loss,
    two_leaders_count_a_new_machine_once,
    a_machine_from_the_second_of_a_fence_is_not_its_replacement,
    a_drain_that_is_over_before_the_ledger_has_it_is_waited_for,
    pods_that_left_before_the_first_list_are_waited_for,
    pods_that_a_drain_takes_from_a_cordoned_node_are_waited_for,
    a_leader_that_cannot_list_policies_keeps_a_machine_owed,
    a_gone_machine_counts_from_its_notice,
];

/// The checks let a loss be news to davit for a minute. After this many seconds, they no longer do.
const NEWS_TIME: f64 = 65.0;

fn one_slot() -> Scenario {
    Scenario::default().with_policy(1, "KeepFenced")
}

/// Asks for a drain that must not start, at a time when the checks would object if it did.
async fn tempt_with_drain(sim: &Director, node: usize) {
    sim.wait(NEWS_TIME).await;
    sim.drain(node);
    sim.wait(20.0).await;
}

fn a_slot_is_kept_while_its_cancelled_fence_may_land() -> Scenario {
    one_slot().with_steps(async |sim| {
        let fence = sim.on("patch Node node-0", Strike::Delay(18)).once();
        sim.start_davit();
        let record = sim.drain(0);
        sim.until(fence.has_struck()).await;
        sim.cancel(&record);
        sim.drain(1);
        sim.wait(25.0).await;
    })
}

/// Under a node selector, only the leader's memory knows that the lost Node was davit's.
fn a_restore_forgets_no_loss_that_the_ledger_has_yet_to_get() -> Scenario {
    one_slot().with_settings(|it| it.unselected_node = Some(9)).with_steps(async |sim| {
        sim.begin_shortage(Fault::LaunchesNothing);
        let ledger = sim.on("create ConfigMap*", Strike::Fail(500));
        sim.start_davit();
        sim.reclaim(0, 20);
        sim.until(node_is_gone(0)).await;
        sim.wait(NEWS_TIME).await;
        let backup = sim.back_up();
        sim.wait(12.0).await;
        sim.restore(&backup, 3.0).await;
        sim.wait(10.0).await;
        ledger.lift();
        tempt_with_drain(sim, 1).await;
    })
}

/// The leader's term begins by a clock that is two hours ahead, so every loss seems to be from before it.
fn a_clock_that_is_put_right_hides_no_loss() -> Scenario {
    one_slot().with_settings(|it| it.unselected_node = Some(9)).with_steps(async |sim| {
        sim.begin_shortage(Fault::LaunchesNothing);
        sim.play(0, RuntimeStory::ClockSteps { seconds: 7_200 }).await;
        let ledger = sim.on("create ConfigMap*", Strike::Fail(500));
        sim.start_davit();
        sim.reclaim(0, 20);
        sim.until(node_is_gone(0)).await;
        sim.wait(10.0).await;
        ledger.lift();
        tempt_with_drain(sim, 1).await;
    })
}

/// Two machines are owed and one joins. The leader that has yet to see it must not free it to count again.
fn two_leaders_count_a_new_machine_once() -> Scenario {
    one_slot().with_settings(|it| it.replicas = 2).with_steps(async |sim| {
        sim.begin_shortage(Fault::LaunchesNothing);
        let (_, second) = (sim.start_davit(), sim.start_davit());
        for node in [0, 1] {
            sim.reclaim(node, 20);
            sim.until(node_is_gone(node)).await;
        }
        sim.wait(5.0).await;
        second.lose_sight_of(Kind::Node);
        sim.add_node().await;
        sim.wait(8.0).await;
        sim.lift_all();
        tempt_with_drain(sim, 2).await;
    })
}

/// Creation times are rounded down, so a node that joined just before a fence bears the same second.
fn a_machine_from_the_second_of_a_fence_is_not_its_replacement() -> Scenario {
    one_slot().with_steps(async |sim| {
        sim.begin_shortage(Fault::LaunchesNothing);
        sim.start_davit();
        sim.wait(5.0).await;
        sim.until(Point::new("a second begins", |state| state.now().subsec_millisecond() < 100)).await;
        sim.add_node().await;
        sim.wait(0.2).await;
        sim.reclaim(0, 20);
        sim.until(node_is_gone(0)).await;
        sim.drain(1);
        sim.expect_throughout(30, !node_is_fenced(1)).await;
    })
}

/// After the crash, the cancelled record is all that tells of the pod that was taken.
fn a_drain_that_is_over_before_the_ledger_has_it_is_waited_for() -> Scenario {
    one_slot().with_app(App::new("web", &[0, 1])).with_steps(async |sim| {
        sim.begin_shortage(Fault::PodsNeverStart);
        let davit = sim.start_davit();
        davit.on("create ConfigMap*", Strike::Fail(500));
        let record = sim.drain_within(0, 40);
        sim.until(node_is_drained(0)).await;
        sim.cancel(&record);
        sim.until(!node_is_fenced(0)).await;
        davit.crash();
        sim.start_davit();
        tempt_with_drain(sim, 1).await;
    })
}

/// While it knows only one node's pods, davit cannot count how many the app had.
fn pods_that_left_before_the_first_list_are_waited_for() -> Scenario {
    Scenario::default().with_policy(2, "KeepFenced").with_app(App::new("web", &[0, 1])).with_steps(
        async |sim| {
            sim.begin_shortage(Fault::PodsNeverStart);
            let list = sim.on("list Pod", Strike::Fail(500));
            sim.start_davit();
            sim.drain_within(0, 40);
            sim.until(node_is_drained(0)).await;
            list.lift();
            tempt_with_drain(sim, 1).await;
        },
    )
}

/// The ledger stops following the apps of a node that is only cordoned, and the leader dies before it has them again.
fn pods_that_a_drain_takes_from_a_cordoned_node_are_waited_for() -> Scenario {
    Scenario::default()
        .with_policy(2, "KeepFenced")
        .with_settings(|it| it.drain_on_rebalance = true)
        .with_app(App::new("web", &[0, 2]))
        .with_steps(async |sim| {
            let cordons = json!([{"cause": "Rebalance", "action": "Cordon"}]);
            sim.state().edit("person", Kind::Policy, POOL, |policy| policy["spec"]["causes"] = cordons);
            let first = sim.start_davit();
            sim.create_record(0, json!({"cause": "Rebalance"}));
            sim.until(node_is_fenced(0)).await;
            sim.wait(10.0).await;
            sim.begin_shortage(Fault::PodsNeverStart);
            first.on("patch ConfigMap*", Strike::Fail(500));
            sim.drain_within(0, 40);
            sim.until(node_is_drained(0)).await;
            first.crash();
            sim.start_davit();
            tempt_with_drain(sim, 1).await;
        })
}

/// Only the record's `then: Replace` shows that the machine is owed, and a default must not overwrite that.
fn a_leader_that_cannot_list_policies_keeps_a_machine_owed() -> Scenario {
    Scenario::default().with_policy(1, "Replace").with_steps(async |sim| {
        let first = sim.start_davit();
        first.on("patch ConfigMap*", Strike::Fail(500));
        first.on("replace a machine", Strike::LoseReply);
        sim.drain(0);
        sim.until(machine_is_replaced()).await;
        first.crash();
        let policies = sim.start_davit().on("list DisruptionPolicy", Strike::Fail(500));
        sim.wait(10.0).await;
        sim.node(0).remove_node();
        sim.wait(5.0).await;
        policies.lift();
        tempt_with_drain(sim, 1).await;
    })
}

/// The node's second record is younger than the pod that took the place of its own, and so would miss that pod.
fn a_gone_machine_counts_from_its_notice() -> Scenario {
    one_slot().with_app(App::new("web", &[0, 1])).with_steps(async |sim| {
        sim.begin_shortage(Fault::PodsNeverStart);
        let davit = sim.start_davit();
        davit.on("create ConfigMap*", Strike::Fail(500));
        sim.reclaim(0, 40);
        sim.until(node_is_drained(0)).await;
        sim.until(records_exist(2)).await;
        davit.crash();
        sim.until(node_is_gone(0)).await;
        sim.start_davit();
        tempt_with_drain(sim, 1).await;
    })
}
