//! Scripts about the release of a machine.

use serde_json::json;

use crate::engine::rules::Strike;
use crate::scenario::Scenario;
use crate::script::points::{machine_is_replaced, node_is_drained};
use crate::script::scripts;

scripts![a_replacement_does_not_cross_the_lifting_of_its_fence,];

/// One record's end has sent the write that lifts the fence, and another wants the machine replaced before that lands.
fn a_replacement_does_not_cross_the_lifting_of_its_fence() -> Scenario {
    Scenario::default().with_policy(1, "Replace").with_steps(async |sim| {
        sim.start_davit();
        let kept = sim.create_record(0, json!({"cause": "Rollout"}));
        sim.until(node_is_drained(0)).await;
        sim.wait(2.0).await;
        let lifting = sim.on("patch Node node-0", Strike::Delay(19)).once();
        sim.on("patch Node node-0*", Strike::Lose);
        sim.cancel(&kept);
        sim.until(lifting.has_struck()).await;
        sim.drain(0);
        sim.expect_throughout(18, !machine_is_replaced()).await;
    })
}
