//! Answers the review of an eviction from the control loop's view, on any replica.

use std::{sync::Arc, time::Duration};

use davit_api::guard::EvictionReview;
use davit_core::jobs::{
    Settings, View,
    guard::{self, Answer, Ask, PassReason, Verdict},
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::decide;
use crate::Environment;

/// How long the loop gets for one answer. Past this the eviction passes, well before the API server would give up.
const LOOP_TIME_MAX: Duration = Duration::from_secs(1);
/// How long a node's first eviction waits for the leader to grant or refuse its slot. That usually takes a few
/// writes, and a denial would cost `kubectl drain` five seconds.
const SLOT_TIME_MAX: Duration = Duration::from_millis(1500);
const SLOT_POLL: Duration = Duration::from_millis(25);
/// The longest that a review takes.
pub const PATIENCE: Duration = SLOT_TIME_MAX.saturating_add(LOOP_TIME_MAX);

/// Answers one AdmissionReview. Only a body that is no review at all is an error.
pub async fn review(env: &Environment, body: &[u8]) -> serde_json::Result<Value> {
    let began = Instant::now();
    let mut review = EvictionReview::decode(body)?;
    let Some(ask) = review.ask.take().map(Arc::new) else {
        return Ok(review.answer(&Verdict::pass(PassReason::Exempt)));
    };
    let answer = loop {
        let answer = timeout(LOOP_TIME_MAX, ask_loop(env, ask.clone())).await.ok().flatten();
        let answer = answer.unwrap_or_else(|| Verdict::failed_open("it is too busy to answer").into());
        let is_undecided = matches!(answer.verdict, Verdict::Hold { is_undecided: true, .. });
        if !is_undecided || began.elapsed() + SLOT_POLL >= SLOT_TIME_MAX {
            break answer;
        }
        sleep(SLOT_POLL).await;
    };
    if let Verdict::Pass { reason: reason @ (PassReason::FailedOpen | PassReason::HoldRanOut), warning } =
        &answer.verdict
    {
        let why = warning.as_deref().unwrap_or_default();
        tracing::warn!(pod = %ask.pod, user = ask.user, %reason, why, "An eviction has passed unprotected.");
    }
    env.telemetry.metrics.guard.reviewed(&answer, began.elapsed());
    Ok(review.answer(&answer.verdict))
}

async fn ask_loop(env: &Environment, ask: Arc<Ask>) -> Option<Answer> {
    let (clock, unstored) = (env.clock.clone(), env.unstored_asks.clone());
    let answer = move |view: &mut View, settings: &Settings| {
        let now = clock.now();
        let answer = decide(view, settings, now, |situation| guard::review(situation, &ask));
        if let Some(node) = view.note_answer(&ask, &answer, now)
            && decide(view, settings, now, |situation| guard::has_unstored(situation, &node))
        {
            unstored.notify_one();
        }
        answer
    };
    env.requests.ask(answer).await
}
