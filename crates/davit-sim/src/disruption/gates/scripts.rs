//! Scripts in which a gate is shut.

use crate::{
    cluster::apps::App,
    disruption::gates::world::Trouble,
    scenario::Scenario,
    script::{
        points::{Point, node_is_drained, node_is_fenced},
        scripts,
    },
    server::{Kind, text},
};

scripts![
    a_gate_that_fails_holds_like_one_that_is_closed,
    an_old_answer_opens_no_gate,
    a_deadline_does_not_wait_for_a_gate,
];

/// The check lets a shut gate be news to davit for 70 s.
const NEWS_TIME: u64 = 75;

fn gated() -> Scenario {
    Scenario::default().with_policy(3, "KeepFenced").with_settings(|it| it.has_gate = true)
}

fn record_says(record: &str, words: &'static str) -> Point {
    let name = record.to_owned();
    Point::new(format!("{record} says {words:?}"), move |state| {
        state.store().get(Kind::Record, &name).is_some_and(|it| text(&it.status()["message"]).contains(words))
    })
}

fn a_gate_that_fails_holds_like_one_that_is_closed() -> Scenario {
    gated().with_steps(async |sim| {
        sim.state().set_gate(Some(Trouble::Series));
        sim.start_davit();
        let record = sim.drain(0);
        sim.expect_within(15, record_says(&record, "whose query returns HighErrorRate")).await;
        sim.expect_throughout(NEWS_TIME, !node_is_fenced(0)).await;
        for (trouble, words) in
            [(Trouble::Error, "answered 503"), (Trouble::Silence, "did not answer within")]
        {
            sim.state().set_gate(Some(trouble));
            sim.expect_within(15, record_says(&record, words)).await;
        }
        sim.state().set_gate(None);
        sim.expect_within(15, node_is_fenced(0)).await;
    })
}

/// Prometheus is not asked while nothing waits, so the second drain finds the first one's answer.
fn an_old_answer_opens_no_gate() -> Scenario {
    gated().with_steps(async |sim| {
        sim.start_davit();
        sim.drain(0);
        sim.until(node_is_fenced(0)).await;
        sim.state().set_gate(Some(Trouble::Series));
        sim.wait(12.0).await;
        sim.drain(1);
        sim.expect_throughout(20, !node_is_fenced(1)).await;
        sim.state().set_gate(None);
    })
}

fn a_deadline_does_not_wait_for_a_gate() -> Scenario {
    gated().with_app(App::new("web", &[0, 1, 5])).with_steps(async |sim| {
        sim.state().set_gate(Some(Trouble::Silence));
        sim.start_davit();
        sim.reclaim(0, 60);
        let record = sim.drain_within(1, 100);
        sim.expect_within(10, node_is_fenced(0)).await;
        sim.expect_within(15, record_says(&record, "did not answer within")).await;
        sim.expect_within(80, node_is_drained(1)).await;
        sim.state().set_gate(None);
    })
}
