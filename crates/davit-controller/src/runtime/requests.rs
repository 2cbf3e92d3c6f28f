//! Lets another task ask something of the control loop's view, on any replica.

use std::sync::Arc;

use davit_core::jobs::{Settings, View};
use tokio::sync::{Mutex, mpsc, oneshot};

/// Requests that may wait for the loop. Past this a sender waits, within its own time limit.
const REQUESTS_MAX: usize = 256;

pub(crate) type ViewRequest = Box<dyn FnOnce(&mut View, &Settings) + Send>;

/// Carries requests to the control loop, which runs each on its view between two rounds of planning.
#[derive(Clone)]
pub struct RequestChannel {
    sender: mpsc::Sender<ViewRequest>,
    receiver: Arc<Mutex<mpsc::Receiver<ViewRequest>>>,
}

impl Default for RequestChannel {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(REQUESTS_MAX);
        Self { sender, receiver: Arc::new(Mutex::new(receiver)) }
    }
}

impl RequestChannel {
    pub(crate) async fn next(&self) -> Option<ViewRequest> {
        self.receiver.lock().await.recv().await
    }

    /// Returns `None` if the loop has stopped.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut View, &Settings) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.sender
            .send(Box::new(move |view, settings| {
                // The sender may have stopped waiting.
                let _ = answer.send(request(view, settings));
            }))
            .await
            .ok()?;
        answered.await.ok()
    }
}
