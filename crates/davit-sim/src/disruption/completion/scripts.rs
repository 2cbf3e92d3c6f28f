//! Scripts about the release of a machine.

use serde_json::json;

use crate::{
    cluster::apps::App,
    engine::rules::Strike,
    jobs::notices::world::{NoticeStory, interruptions::MachineEnding},
    scenario::Scenario,
    script::{
        points::{machine_is_replaced, node_is_drained, node_is_fenced},
        scripts,
    },
    server::Kind,
};

scripts![
    a_replacement_does_not_cross_the_lifting_of_its_fence,
    a_hook_may_be_completed_just_after_its_node_has_gone,
];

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

/// davit sees the pod of the deleted Node collected, and still sees the Node.
fn a_hook_may_be_completed_just_after_its_node_has_gone() -> Scenario {
    Scenario::default().with_app(App { min_available: Some(1), ..App::new("web", &[0]) }).with_steps(
        async |sim| {
            let davit = sim.start_davit();
            sim.begin(0, NoticeStory::ScaleIn { ending: MachineEnding::Terminated { is_replaced: false } });
            sim.until(node_is_fenced(0)).await;
            sim.wait(1.0).await;
            davit.lose_sight_of(Kind::Node);
            davit.on("* Node node-0*", Strike::Lose);
            let completion = davit.on("complete a hook", Strike::Pass);
            sim.node(0).remove_node();
            sim.expect_within(10, completion.has_struck()).await;
        },
    )
}
