//! The closed list of who sends each action to the API server, how fast, and with what pauses between tries.

use std::time::Duration;

use davit_api::request;
use davit_core::{
    cluster::{Autoscaler, Deployment, Node},
    disruption::{Borrowed, DisruptionAction},
    jobs::{
        Action, Settings,
        rollout::{MachineDeployment, MachineSet},
    },
    kernel::{Meta, Step},
};
use jiff::Timestamp;
use kube::Client;
use tokio::time::Instant;

use super::{health, rollout, vpa};
use crate::{
    Environment, disruption,
    runtime::{
        reply::{ApiCall, Reply},
        retry::RetryRule,
    },
};

/// Makes one attempt at an action on the API server, for a caller that has no executor.
pub async fn perform(client: &Client, action: &Action, now: Timestamp, timeout: Duration) -> Reply {
    perform_as(false, client, action, now, timeout).await
}

/// Makes one attempt at an action for the executor, in whichever cluster holds its object.
pub(crate) async fn call_api(env: &Environment, is_agent: bool, action: &Action, timeout: Duration) -> Reply {
    if let Some(DisruptionAction::Remediate { node, machine }) = action.as_shared() {
        return disruption::remediate(env, node, machine, timeout).await.into();
    }
    let client = env.client_for(action.is_for_management());
    perform_as(is_agent, client, action, env.clock.now(), timeout).await
}

async fn perform_as(
    is_agent: bool,
    client: &Client,
    action: &Action,
    now: Timestamp,
    timeout: Duration,
) -> Reply {
    let Some(request) = request::of_action(action, now) else { return Reply::not_for_kubernetes() };
    let mut call = ApiCall { client, request, timeout };
    match action {
        Action::Disruption(DisruptionAction::Disown { kind, object }) => disown(call, *kind, object).await,
        Action::Disruption(action) => {
            // This labels an agent's evictions, and changes no other request.
            if is_agent {
                call.request = call.request.by_agent();
            }
            disruption::perform(call, action, now).await
        }
        Action::Notice(_) => Reply::not_for_kubernetes(),
        Action::Health(action) => health::perform(call, action).await,
        Action::Rollout(action) => rollout::perform(call, action, now).await,
        Action::Resize(action) => vpa::perform(call, action, now).await,
    }
}

/// The step is shared, but some of the kinds that it applies to are a job's.
async fn disown(call: ApiCall<'_>, kind: Borrowed, object: &Meta) -> Reply {
    match kind {
        Borrowed::Taints => disruption::disown::<Node>(call, kind, object).await,
        Borrowed::Replicas => disruption::disown::<Deployment>(call, kind, object).await,
        Borrowed::MinReplicas => disruption::disown::<Autoscaler>(call, kind, object).await,
        Borrowed::MachineSet => disruption::disown::<MachineSet>(call, kind, object).await,
        Borrowed::MachineDeployment => disruption::disown::<MachineDeployment>(call, kind, object).await,
    }
}

pub(crate) fn retry_rule(action: &Action) -> RetryRule {
    match action {
        Action::Disruption(action) => disruption::retry_rule(action),
        Action::Rollout(action) => rollout::retry_rule(action),
        Action::Resize(action) => vpa::retry_rule(action),
        Action::Notice(_) | Action::Health(_) => RetryRule::Usual,
    }
}

/// The limits that jobs put on their own calls, beside the executor's window.
pub(crate) struct RateLimits {
    resizes: vpa::RateLimit,
}

impl RateLimits {
    pub fn new(settings: &Settings) -> Self {
        Self { resizes: vpa::RateLimit::new(settings.vpa.resize.as_ref(), Instant::now()) }
    }

    /// Takes the turn for a step. The error is the time at which there will be one.
    pub fn take(&mut self, step: Step, now: Instant) -> Result<(), Instant> {
        if step == vpa::RateLimit::STEP { self.resizes.take(now) } else { Ok(()) }
    }
}
