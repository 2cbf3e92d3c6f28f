//! A webhook's receiver that fails and hangs.

use davit_controller::{PostError, Webhook};
use davit_core::jobs::notify::{Notification, Stages};
use futures::{FutureExt, future::BoxFuture};
use serde_json::json;
use tokio::time::sleep;

use crate::engine::{
    check::Observation,
    faults::Fault,
    state::{Actor, World},
};

/// The receiver as one davit process reaches it.
pub struct Receiver {
    pub world: World,
    pub process: usize,
}

impl Webhook for Receiver {
    fn stages(&self) -> Stages {
        Stages::Both
    }

    fn post<'a>(&'a self, notification: &'a Notification) -> BoxFuture<'a, Result<(), PostError>> {
        async move {
            let (process, actor) = (self.process, Actor::Davit(self.process));
            let (fault, delay) = {
                let state = &mut *self.world.lock();
                let what = format!("post {}", notification.id());
                let fault = [Fault::WebhookFails, Fault::WebhookHangs]
                    .into_iter()
                    .find(|fault| state.strikes(*fault, actor, &what));
                let body = json!({
                    "stage": notification.stage_name(),
                    "nodeUID": notification.record.node_uid(),
                    "drain": notification.drain,
                });
                state.trace.mix_in((process, &what));
                state.trace.say(actor, format_args!("{what}"));
                state.observe(&Observation::Posted { process, body: &body, is_taken: fault.is_none() });
                if fault.is_none() {
                    state.notifications.push(body);
                }
                (fault, state.millis(1..=300))
            };
            sleep(delay).await;
            match fault {
                None => Ok(()),
                Some(Fault::WebhookHangs) => std::future::pending().await,
                Some(_) => Err(PostError::passing("the receiver answered 503".into())),
            }
        }
        .boxed()
    }
}
