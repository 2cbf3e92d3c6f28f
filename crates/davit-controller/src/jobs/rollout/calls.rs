//! A rollout's writes to Kubernetes, and its calls to an Auto Scaling group.

use std::time::Duration;

use davit_api::request;
use davit_cloud::CloudError;
use davit_core::{
    cluster::{Machine, Node},
    disruption::Record,
    jobs::{
        Fact,
        rollout::{
            GroupCall, GroupSnapshot, MachineDeployment, MachineSet, NodeRollout, OwnerReference,
            RolloutAction, TemplateRef,
        },
    },
    kernel::{CallId, Meta, Outcome, Patched},
};
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;

use crate::{
    Environment,
    runtime::{
        call::{self, Failure},
        cloud::{Entry, fleet},
        reply::{ApiCall, Reply},
        retry::RetryRule,
    },
};

pub(crate) fn retry_rule(action: &RolloutAction) -> RetryRule {
    match action {
        RolloutAction::CreateSet { .. } => RetryRule::Creation,
        _ => RetryRule::Usual,
    }
}

pub(crate) async fn perform(call: ApiCall<'_>, action: &RolloutAction, now: Timestamp) -> Reply {
    match action {
        RolloutAction::Job(order) => super::job::perform(call, order, now).await,
        RolloutAction::Patch { kind, object, .. } => match kind {
            Patched::Node => call.write::<Node>(object).await,
            Patched::RecordStatus => call.write::<Record>(object).await,
            Patched::Rollout | Patched::RolloutStatus => call.write::<NodeRollout>(object).await,
            Patched::Deployment | Patched::DeploymentStatus => call.write::<MachineDeployment>(object).await,
            Patched::Set => call.write::<MachineSet>(object).await,
            Patched::Machine => call.write::<Machine>(object).await,
        },
        RolloutAction::CreateSet { key, templates, cluster, .. } => {
            for template in templates {
                if let Err(failure) =
                    adopt(call.client, &key.namespace, template, cluster, call.timeout).await
                {
                    let why = format!("{} {}: {}", template.kind, template.name, failure.message());
                    return Reply::denied(why);
                }
            }
            call.write::<MachineSet>(&Meta { key: key.clone(), ..Meta::default() }).await
        }
        RolloutAction::DeleteSet { set } => call.write::<MachineSet>(set).await,
        RolloutAction::Group { .. } => Reply::not_for_kubernetes(),
    }
}

/// Without the Cluster as an owner, a template is neither moved by `clusterctl move` nor deleted with it.
async fn adopt(
    client: &Client,
    namespace: &str,
    template: &TemplateRef,
    cluster: &OwnerReference,
    timeout: Duration,
) -> Result<(), Failure> {
    let get = async |request| {
        serde_json::from_slice::<Value>(&call::send(client, request, timeout).await?)
            .map_err(call::unreadable)
    };
    let group = get(request::api_group(template)).await?;
    let read = request::template(
        namespace,
        group["preferredVersion"]["version"].as_str().unwrap_or_default(),
        template,
    );
    let metadata = &get(read.clone()).await?["metadata"];
    let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
    if owners.iter().all(|owner| owner["uid"] != *cluster.uid) {
        let version =
            metadata["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        owners.push(serde_json::json!(cluster));
        call::send(client, request::adopt_template(read, version, owners), timeout).await?;
    }
    Ok(())
}

/// Auto Scaling takes these calls one at a time, so a batch is of one action.
pub(crate) async fn call_cloud(env: &Environment, actions: &[&RolloutAction]) -> Vec<Entry> {
    match actions {
        [RolloutAction::Group { requester, group, call }] => {
            vec![call_group(env, requester, group, call).await]
        }
        _ => Vec::new(),
    }
}

/// A missing permission shows on the rollout, and leaves davit ready for its other work.
async fn call_group(env: &Environment, requester: &CallId, name: &str, call: &GroupCall) -> Entry {
    let asked_at = env.clock.now();
    match (fleet(env)?.call_group(name, call).await, call) {
        (Ok(Ok(group)), GroupCall::Describe { dedup_key, is_thorough }) => {
            let look =
                GroupSnapshot { group, dedup_key: dedup_key.clone(), is_thorough: *is_thorough, asked_at };
            Ok(Reply::learned(
                Fact::Group { requester: requester.clone(), look: look.into() },
                env.clock.now(),
            ))
        }
        (Ok(Ok(_)), _) => Ok(Outcome::Applied.into()),
        (Ok(Err(message)) | Err(CloudError { message, needs_fixing: true, .. }), _) => {
            Ok(Reply::denied(message))
        }
        (Err(error), _) => Err(error),
    }
}
