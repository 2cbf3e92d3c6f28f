//! Answers the admission webhook's reviews from the control loop's view, on any replica.

use std::{sync::Arc, time::Duration};

use davit_api::review::Review;
use davit_core::{
    cluster::{Pod, Size},
    jobs::{
        Plan, Settings, Situation, View,
        vpa::{InitialResources, size_new_pod},
    },
    kernel::History,
};
use serde_json::Value;
use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};

pub use crate::runtime::requests::RequestChannel;
use crate::{Environment, perform};

/// How long a review may take. Past this the pod goes unsized, well before the API server would give up.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// Answers one AdmissionReview. Only a body that is no review at all is an error, and a pod always passes.
///
/// The caller has a thread of its own, where the body is read and the answer written. Only the look-up of a pod's size
/// runs on `controller`, so that no connection to the API server comes to depend on the caller's thread.
pub async fn review(env: &Arc<Environment>, controller: &Handle, body: &[u8]) -> serde_json::Result<Value> {
    let began = Instant::now();
    let body = String::from_utf8_lossy(body);
    let review = Review::decode(&body)?;
    if review.is_of_vpa() {
        let answer = review.judge_vpa();
        env.telemetry.metrics.recommend.reviewed(
            "VPA",
            answer["response"]["allowed"] == true,
            began.elapsed(),
        );
        return Ok(answer);
    }
    let Some(new) = review.new_pod() else { return Ok(review.allow(&[], &[])) };
    let own_env = env.clone();
    let pod = Arc::new((new.pod.clone(), new.originals.clone()));
    let sized = controller.spawn(async move { timeout(PATIENCE, size(&own_env, pod)).await.ok()? });
    let resources = sized.await.ok().flatten().unwrap_or_else(|| {
        tracing::warn!(
            namespace = &*new.pod.meta.key.namespace,
            "A pod goes unsized, as its owner could not be read in time."
        );
        None
    });
    env.telemetry.metrics.recommend.reviewed("Pod", resources.is_some(), began.elapsed());
    Ok(resources.map_or_else(|| review.allow(&[], &[]), |resources| review.allow_sized(&new, &resources)))
}

/// The outer `None` says that there is no answer, and the inner one that the pod keeps the resources that it has.
async fn size(env: &Environment, pod: Arc<(Pod, Vec<Size>)>) -> Option<Option<InitialResources>> {
    let began = env.clock.now();
    let mut learned = Vec::new();
    loop {
        let pod = pod.clone();
        let now = env.clock.now();
        let observations = std::mem::take(&mut learned);
        let decide = move |view: &mut View, settings: &Settings| {
            for observation in observations {
                view.observe(observation);
            }
            let history = History::new(began);
            let mut plan = Plan::new(now);
            // Facts are dated by the question, and the loop may since have learned a later one.
            let now = now.max(view.heartbeats().now);
            let situation = Situation::new(view, &history, settings, now).for_job(&settings.vpa);
            let resources = size_new_pod(situation, &pod.0, &pod.1, &mut plan);
            (resources, plan.actions)
        };
        let (resources, reads) = env.requests.ask(decide).await?;
        for read in &reads {
            learned.extend(perform(&env.client, read, now, PATIENCE / 2).await.observations);
        }
        // With nothing new, an old answer is better than none.
        if learned.is_empty() {
            return resources;
        }
    }
}
