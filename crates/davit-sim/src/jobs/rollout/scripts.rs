//! Scripts about rollouts, most of them with two leaders.

use std::time::Duration;

use serde_json::Value;

use crate::{
    cluster::{
        names::{DO_NOT_DISRUPT, MACHINE_HOOK},
        world::ClusterStory,
    },
    engine::{faults::Fault, rules::Strike},
    jobs::rollout::{checks::is_rolled, draws::RolloutSetup, world::edit_deployment},
    scenario::Scenario,
    script::{
        points::{Point, node_is_drained, node_is_fenced, node_is_gone, records_exist},
        scripts,
    },
    server::Kind,
};

scripts![
    a_second_leader_does_not_count_a_machine_that_was_removed_before_a_rollback,
    a_second_decrement_by_a_frozen_replica_is_undone,
    a_suspension_by_a_frozen_replica_is_undone,
    a_second_leaders_old_look_does_not_lose_a_suspension,
    a_record_that_its_rollout_has_withdrawn_is_not_fenced,
    a_second_leader_that_has_yet_to_see_a_node_keeps_its_hook,
    no_machine_is_hooked_before_its_deployment_is_claimed,
    a_deployment_that_has_lost_every_node_is_still_davits,
    a_second_leader_does_not_delete_the_record_of_a_terminating_machine,
    a_rollouts_new_machine_does_not_stand_in_for_another_reclaimed_one,
    a_manual_drain_may_overtake_the_fence_of_a_rollout,
];

/// An Auto Scaling group of three machines.
fn auto_scaling_group(surge: usize, unavailable: usize) -> Scenario {
    let rollout = RolloutSetup { is_group: true, size: 3, surge, unavailable, ..RolloutSetup::default() };
    Scenario::default()
        .with_policy(3, "KeepFenced")
        .with_settings(|it| (it.rollout, it.replicas) = (Some(rollout), 2))
}

/// A MachineDeployment of two machines, to which the script adds `growth`.
fn machine_deployment(growth: usize) -> Scenario {
    let rollout = RolloutSetup { size: 2, growth, surge: 1, ..RolloutSetup::default() };
    Scenario::default().with_settings(|it| (it.rollout, it.replicas) = (Some(rollout), 2))
}

fn group_status(what: &str, test: fn(&Value) -> bool) -> Point {
    Point::new(what, move |state| state.store().all(Kind::Rollout).any(|it| test(&it.status()["groups"][0])))
}

fn machines_are_hooked(count: usize) -> Point {
    Point::new(format!("{count} Machines are hooked"), move |state| {
        state.store().all(Kind::Machine).filter(|it| it.annotation(MACHINE_HOOK).is_some()).count() >= count
    })
}

/// AWS lowers the group's size again for an instance that is terminating already.
fn a_second_decrement_by_a_frozen_replica_is_undone() -> Scenario {
    auto_scaling_group(1, 0).with_steps(async |sim| {
        sim.node(0).set_version(2);
        let first = sim.start_davit();
        sim.until(first.on("terminate an instance", Strike::Freeze).once().has_struck()).await;
        let second = sim.start_davit();
        sim.until(second.on("terminate an instance", Strike::Pass).has_struck()).await;
        sim.wait(0.3).await;
        // The group may pick one victim before davit can undo the late call.
        sim.state().cloud.second_decrements += 1;
        first.thaw();
    })
}

/// The other leader has finished the whole rollout by the time that the call leaves.
fn a_suspension_by_a_frozen_replica_is_undone() -> Scenario {
    auto_scaling_group(1, 0).with_steps(async |sim| {
        sim.node(0).set_version(2);
        let first = sim.start_davit();
        sim.until(first.on("suspend AZRebalance", Strike::Freeze).once().has_struck()).await;
        sim.start_davit();
        sim.until(Point::new("the rollout is over", |state| is_rolled(state).is_ok())).await;
        first.thaw();
        sim.wait(5.0).await;
    })
}

/// The second leader last saw a group that was up to date, and whose AZRebalance was not suspended.
fn a_second_leaders_old_look_does_not_lose_a_suspension() -> Scenario {
    auto_scaling_group(1, 0).with_steps(async |sim| {
        let second = sim.start_davit();
        sim.wait(2.0).await;
        second.freeze();
        sim.node(0).set_version(2);
        let first = sim.start_davit();
        sim.until(group_status("the suspension is settled", |it| {
            it["suspendedAZRebalance"] == true && it["call"].is_null()
        }))
        .await;
        first.freeze();
        second.thaw();
        sim.wait(3.0).await;
        first.thaw();
    })
}

/// Another node fails while the record is queued, so the rollout needs its node after all, and cannot delete it yet.
fn a_record_that_its_rollout_has_withdrawn_is_not_fenced() -> Scenario {
    auto_scaling_group(0, 1).with_steps(async |sim| {
        let ledger = sim.on("create ConfigMap*", Strike::Fail(500));
        let deletion = sim.on("delete NodeDisruption *", Strike::Fail(500));
        sim.node(0).set_version(2);
        sim.start_davit();
        sim.until(records_exist(1)).await;
        let is_first_chosen = sim.state().store().all(Kind::Record).any(|it| it.node_name() == "node-0");
        let other = usize::from(is_first_chosen);
        // The rollout must not take the failed node in its place.
        sim.node(other)
            .edit_node("person", |node| node["metadata"]["annotations"][DO_NOT_DISRUPT] = "true".into());
        sim.begin(other, ClusterStory::Flicker { status: "False", length: Duration::from_secs(50) });
        sim.until(deletion.has_struck()).await;
        ledger.lift();
        sim.wait(20.0).await;
        sim.node(other)
            .edit_node("person", |node| node["metadata"]["annotations"][DO_NOT_DISRUPT] = "false".into());
    })
}

/// To the second leader, the deleted Machine seems to have no Node to drain.
fn a_second_leader_that_has_yet_to_see_a_node_keeps_its_hook() -> Scenario {
    machine_deployment(1).with_steps(async |sim| {
        let (first, second) = (sim.start_davit(), sim.start_davit());
        sim.wait(21.0).await;
        second.lose_sight_of(Kind::Node);
        edit_deployment(&mut sim.state(), |it| it["spec"]["replicas"] = 3.into());
        sim.until(machines_are_hooked(3)).await;
        first.freeze();
        sim.state().remove("person", Kind::Machine, "node/node-101");
        sim.wait(3.0).await;
        first.thaw();
    })
}

/// The claim is how davit knows its hooks for its own once their Nodes have gone.
fn no_machine_is_hooked_before_its_deployment_is_claimed() -> Scenario {
    machine_deployment(0).with_steps(async |sim| {
        sim.on("patch MachineDeployment *", Strike::Fail(500));
        sim.start_davit();
        sim.expect_throughout(10, !machines_are_hooked(1)).await;
    })
}

/// No Node ties the deployment to this cluster any more, and its Machines wait at davit's hook.
fn a_deployment_that_has_lost_every_node_is_still_davits() -> Scenario {
    machine_deployment(0).with_steps(async |sim| {
        let davit = sim.start_davit();
        sim.until(machines_are_hooked(2)).await;
        sim.wait(20.0).await;
        davit.crash();
        sim.node(0).remove_node();
        sim.node(1).remove_node();
        sim.wait(10.0).await;
        sim.start_davit();
    })
}

fn first_set_has_size(size: usize) -> Point {
    Point::new(format!("the first MachineSet has size {size}"), move |state| {
        state.store().get(Kind::MachineSet, "node/first").is_some_and(|set| set.spec()["replicas"] == size)
    })
}

/// The old set has shrunk and grown again, so to the second leader its removed machine seems to be one that stays.
fn a_second_leader_does_not_count_a_machine_that_was_removed_before_a_rollback() -> Scenario {
    machine_deployment(0).with_steps(async |sim| {
        // The soak of a canary would outlast the second leader's trust in its view.
        edit_deployment(&mut sim.state(), |it| {
            it["metadata"]["annotations"]["davit.dev/canary"] = "0".into()
        });
        let (first, second) = (sim.start_davit(), sim.start_davit());
        let second_orders = second.on("patch Machine*", Strike::Fail(500));
        sim.node(0).set_version(2);
        sim.until(Point::new("a new Machine exists", |state| state.store().all(Kind::Machine).count() == 3))
            .await;
        let first_orders = first.on("patch MachineDeployment *", Strike::Hold);
        sim.until(machines_are_hooked(3)).await;
        sim.wait(3.0).await;
        second.await_new_watch(sim, Kind::Machine).await;
        // A live read after a conflict would show it the truth.
        second.on("get *", Strike::Lose);
        second.lose_sight_of(Kind::Machine);
        second.lose_sight_of(Kind::Node);
        first_orders.lift();
        sim.until(Point::new("an old Machine is leaving", |state| {
            state.store().all(Kind::Machine).any(|it| it.is_terminating())
        }))
        .await;
        sim.node(0).set_version(1);
        sim.until(first_set_has_size(2)).await;
        first.freeze();
        second_orders.lift();
        sim.wait(4.0).await;
        first.thaw();
    })
}

/// The second leader sees the rollout let go of the record, and not that the record has been marked as replaced.
fn a_second_leader_does_not_delete_the_record_of_a_terminating_machine() -> Scenario {
    auto_scaling_group(0, 1).with_steps(async |sim| {
        let (first, second) = (sim.start_davit(), sim.start_davit());
        second.on("patch *", Strike::Lose);
        sim.node(0).set_version(2);
        sim.until(first.on("terminate an instance", Strike::Pass).has_struck()).await;
        second.lose_sight_of(Kind::Record);
        sim.wait(5.0).await;
    })
}

/// The deployment's new machine replaces its own reclaimed one, and so not the other machine that is still owed.
fn a_rollouts_new_machine_does_not_stand_in_for_another_reclaimed_one() -> Scenario {
    let scenario = machine_deployment(0).with_policy(1, "KeepFenced");
    let without_surge = |it: RolloutSetup| RolloutSetup { surge: 0, unavailable: 1, ..it };
    scenario.with_settings(|it| it.rollout = it.rollout.map(without_surge)).with_steps(async |sim| {
        sim.begin_shortage(Fault::LaunchesNothing);
        sim.start_davit();
        sim.reclaim(0, 120);
        sim.reclaim(5, 40);
        sim.until(node_is_drained(0)).await;
        sim.node(0).set_version(2);
        sim.until(node_is_gone(5)).await;
        sim.expect_throughout(30, !node_is_fenced(1)).await;
        sim.end_shortages();
    })
}

/// Both records get their slots in one write, and the rollout's fence is the slower.
fn a_manual_drain_may_overtake_the_fence_of_a_rollout() -> Scenario {
    auto_scaling_group(0, 1).with_steps(async |sim| {
        let ledger = sim.on("create ConfigMap*", Strike::Fail(500));
        sim.node(0).set_version(2);
        sim.start_davit();
        sim.until(records_exist(1)).await;
        let is_first_chosen = sim.state().store().all(Kind::Record).any(|it| it.node_name() == "node-0");
        let other = usize::from(is_first_chosen);
        let record = sim.drain(other);
        sim.wait(1.0).await;
        sim.on(&format!("patch Node node-{other}"), Strike::Pass);
        sim.on("patch Node *", Strike::Delay(1));
        ledger.lift();
        sim.until(node_is_fenced(other)).await;
        sim.wait(3.0).await;
        sim.cancel(&record);
    })
}
