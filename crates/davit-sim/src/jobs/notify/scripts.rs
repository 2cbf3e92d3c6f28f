//! Scripts about notifications of a drain whose fence is refused at first.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;

use crate::{
    cluster::{apps::App, world::ClusterStory},
    engine::{rules::Strike, state::State},
    scenario::Scenario,
    script::{points::Point, scripts},
    server::text,
};

scripts![
    a_drain_is_not_called_cancelled_while_its_fence_is_being_split,
    a_records_second_drain_has_its_own_id,
];

/// Admission refuses davit's taint, so a drain is told of before davit has split the fence and got the rest of it up.
fn refusing_the_taint() -> Scenario {
    Scenario::default().with_settings(|it| (it.notifies, it.admission_refuses_taint) = (true, true))
}

/// For a moment the record has no status that says Draining, and none is planned.
fn a_drain_is_not_called_cancelled_while_its_fence_is_being_split() -> Scenario {
    refusing_the_taint().with_steps(async |sim| {
        sim.on("patch NodeDisruption * status", Strike::Fail(500));
        sim.start_davit();
        sim.reclaim(0, 60);
        let is_cancelled = |body: &Value| body["drain"]["end"]["outcome"] == "Cancelled";
        let cancelled = Point::new("a drain is called cancelled", move |state| {
            state.notifications.iter().any(is_cancelled)
        });
        sim.expect_throughout(45, !cancelled).await;
    })
}

/// The record drains its node while that is unready, and goes back to the queue each time that it recovers.
fn a_records_second_drain_has_its_own_id() -> Scenario {
    let app = App { min_available: Some(1), ..App::new("web", &[0]) };
    refusing_the_taint().with_policy(0, "KeepFenced").with_app(app).with_steps(async |sim| {
        sim.start_davit();
        sim.drain(0);
        for _ in 0..2 {
            sim.play(0, ClusterStory::Flicker { status: "False", length: Duration::from_secs(100) }).await;
            sim.wait(20.0).await;
        }
        let has_two_ids = |state: &State| {
            state.notifications.iter().map(|it| text(&it["drain"]["id"])).collect::<BTreeSet<_>>().len() == 2
        };
        sim.expect_within(0, Point::new("two drains are told of", has_two_ids)).await;
    })
}
