//! Stores what this replica was asked. It is the only writing that a standby does for the control loop.

use std::{collections::BTreeSet, time::Duration};

use davit_core::{
    jobs::{Action, Settings, View, guard},
    kernel::{NodeName, Outcome, Refusal},
};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::sleep;

use super::decide;
use crate::{Environment, call, perform};

/// The most writes in flight. Each is for another node.
const WRITES_MAX: usize = 16;
/// The pause before a node's next write, in which the asks for its other pods gather.
const PAUSE: Duration = Duration::from_millis(20);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Runs until the controller stops.
pub(in crate::jobs) async fn record(env: &Environment) {
    let mut busy = BTreeSet::new();
    let mut writes = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some(node) = writes.next() => { busy.remove(&node); }
            () = env.unstored_asks.notified() => {}
        }
        let clock = env.clock.clone();
        let unstored =
            move |view: &mut View, settings: &Settings| decide(view, settings, clock.now(), guard::unstored);
        for (node, action) in env.requests.ask(unstored).await.unwrap_or_default() {
            if busy.len() < WRITES_MAX && busy.insert(node.clone()) {
                writes.push(write(env, node, action));
            }
        }
    }
}

async fn write(env: &Environment, node: NodeName, action: Action) -> NodeName {
    let reply = perform(&env.client, &action, env.clock.now(), call::TIMEOUT).await;
    // A conflict comes with the record as it now is, so the next try can follow at once.
    let has_news = !reply.observations.is_empty();
    if let Outcome::Refused(Refusal::Denied | Refusal::Forbidden, error) | Outcome::Unknown(error) =
        &reply.outcome
    {
        tracing::warn!(node = &*node, "Could not {action}: {error}");
    }
    let observe = move |view: &mut View, _: &Settings| {
        for observation in reply.observations {
            view.observe(observation);
        }
    };
    env.requests.ask(observe).await;
    sleep(if has_news { PAUSE } else { PAUSE_AFTER_FAILURE }).await;
    node
}
