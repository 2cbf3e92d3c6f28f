//! Asks Cluster API to replace a node's Machine.

use std::time::Duration;

use davit_api::request;
use davit_core::{
    cluster::Machine,
    kernel::{Key, Meta, Outcome, Refusal},
};

use crate::{Environment, runtime::call};

/// A kubelet can write any Machine's name on its Node, so the Machine must name the Node too.
pub async fn remediate(env: &Environment, node: &Meta, machine: &Key, timeout: Duration) -> Outcome {
    let client = env.client_for(true);
    let refused = |why| Outcome::Refused(Refusal::Denied, format!("Machine {machine} {why}"));
    match call::read::<Machine>(client, machine, timeout).await {
        Ok(Some(found)) if found.node.as_ref() == Some(&node.key.node_name()) => {
            let written = call::send(client, request::remediate(&found.meta), timeout).await;
            written.map_or_else(|failure| failure.outcome, |_| Outcome::Applied)
        }
        Ok(Some(_)) => refused("is not this node's."),
        Ok(None) => refused("is not there; if it is in another cluster, set --management-kubeconfig."),
        Err(failure) => failure.outcome,
    }
}
