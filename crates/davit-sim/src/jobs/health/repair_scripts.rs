//! Scripts about the steps of a repair, and about how repair resumes after a storm.

use serde_json::{Value, json};

use crate::{
    cluster::names::POOL,
    engine::rules::Strike,
    scenario::{Scenario, settings::HealthMode},
    script::{
        director::{Director, Replica},
        points::{Point, machine_is_replaced, node_is, node_is_drained, records_exist},
        scripts,
    },
    server::{Kind, merge},
};

scripts![
    repair_cools_down_after_a_storm_whoever_leads,
    repairs_start_one_at_a_time_after_a_storm,
    a_new_leader_waits_out_a_reboot_and_then_replaces_the_machine,
];

fn repairing() -> Scenario {
    Scenario::default().with_settings(|it| (it.health, it.repairs) = (HealthMode::Assist, true))
}

fn set_repair(sim: &Director, repair: &Value) {
    sim.state()
        .edit("person", Kind::Policy, POOL, |policy| merge(&mut policy["spec"]["repair"], repair, false));
}

fn repair_is_halted() -> Point {
    Point::new("repair is halted", |state| {
        state.store().get(Kind::Policy, POOL).is_some_and(|it| it.is("RepairHalted"))
    })
}

/// Three of the ten nodes fall silent, and one comes back, which ends the halt. Returns the leader.
async fn weather_a_storm(sim: &Director) -> Replica {
    for node in 5..8 {
        sim.silence(node);
    }
    let leader = sim.start_davit();
    sim.until(repair_is_halted()).await;
    sim.wait(15.0).await;
    sim.node(7).restart().await;
    sim.until(!repair_is_halted()).await;
    leader
}

/// The second leader neither skips the cool-down nor begins it again.
fn repair_cools_down_after_a_storm_whoever_leads() -> Scenario {
    repairing().with_steps(async |sim| {
        set_repair(sim, &json!({"stormCooldown": "70s"}));
        let first = weather_a_storm(sim).await;
        sim.expect_throughout(20, !records_exist(1)).await;
        first.crash();
        sim.start_davit();
        sim.expect_throughout(45, !records_exist(1)).await;
        sim.expect_within(15, records_exist(1)).await;
    })
}

fn repairs_start_one_at_a_time_after_a_storm() -> Scenario {
    repairing().with_steps(async |sim| {
        set_repair(sim, &json!({"stormInterval": "50s"}));
        let first = weather_a_storm(sim).await;
        sim.until(records_exist(1)).await;
        first.crash();
        sim.start_davit();
        sim.expect_throughout(45, !records_exist(2)).await;
        sim.expect_within(15, records_exist(2)).await;
    })
}

/// The agent has died with its machine, and the Node names no Machine, so only the last step can work.
fn a_new_leader_waits_out_a_reboot_and_then_replaces_the_machine() -> Scenario {
    repairing().with_steps(async |sim| {
        let steps =
            json!([{"action": "Reboot", "timeout": "90s"}, {"action": "Remediate"}, {"action": "Replace"}]);
        let rule = json!({"condition": "Ready", "status": "Unknown", "after": "10s", "steps": steps});
        set_repair(sim, &json!({"rules": [rule]}));
        sim.node(5).edit_node("agent", |node| {
            node["metadata"]["annotations"]["davit.dev/reboot-agent"] = r#"{"reboots":true}"#.into();
        });
        let first = sim.start_davit();
        sim.silence(5);
        sim.until(node_is_drained(5)).await;
        sim.on("patch Node node-5", Strike::LoseReply).once();
        let has_order = node_is(5, "to be rebooted", |it| {
            it.metadata()["annotations"]["davit.dev/maintenance"].is_string()
        });
        sim.until(has_order).await;
        first.crash();
        sim.start_davit();
        sim.expect_throughout(75, !machine_is_replaced()).await;
        sim.expect_within(60, machine_is_replaced()).await;
    })
}
