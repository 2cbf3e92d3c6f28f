//! The way from the API server to the guard of one replica.

use std::time::Duration;

use davit_controller::Environment;
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
};
use serde_json::Value;
use tokio::time::timeout;

use crate::engine::state::World;

/// The registration's `timeoutSeconds`.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Where a process takes reviews.
pub type Endpoint = mpsc::UnboundedSender<(Value, oneshot::Sender<Value>)>;

/// Answers reviews. It is part of the process's one future, and so pauses and crashes with it.
pub async fn serve_reviews(world: &World, process: usize, environment: &Environment) {
    let (endpoint, reviews) = mpsc::unbounded();
    world.lock().processes[process].guard = Some(endpoint);
    let answer = |(review, reply): (Value, oneshot::Sender<Value>)| async move {
        let answer = davit_controller::guard::review(environment, review.to_string().as_bytes()).await;
        // The API server may have given up.
        let _ = reply.send(answer.expect("a valid review"));
    };
    reviews.for_each_concurrent(None, answer).await;
}

/// The response of any one replica, as a Service would choose it. `None` if none comes in time.
pub async fn call_guard(world: &World, review: Value) -> Option<Value> {
    let (reply, replied) = oneshot::channel();
    {
        let state = &mut *world.lock();
        let replicas: Vec<_> =
            state.processes.iter().filter(|it| it.is_alive() && it.guard.is_some()).collect();
        // A replica that is cut off from the API server may still be called, and then has an old view.
        state.rng.choice(replicas)?.guard.as_ref()?.unbounded_send((review, reply)).ok()?;
    }
    Some(timeout(TIMEOUT, replied).await.ok()?.ok()?["response"].take())
}
