//! A rollout's writes to Kubernetes.

use std::time::Duration;

use davit_api::request::{self, Request};
use davit_core::{
    cluster::{Machine, Node},
    disruption::Record,
    jobs::rollout::{MachineDeployment, MachineSet, NodeRollout, RolloutAction, TemplateRef},
    kernel::{Meta, Outcome, Patched, Refusal},
};
use kube::Client;
use serde_json::Value;

use super::{perform::Reply, write::Write};
use crate::call::{self, Failure};

pub(super) async fn perform(
    client: &Client,
    action: &RolloutAction,
    request: Request,
    timeout: Duration,
) -> Reply {
    let write = Write { client, request, timeout };
    match action {
        RolloutAction::Patch { kind, object, .. } => match kind {
            Patched::Node => write.to::<Node>(object).await,
            Patched::RecordStatus => write.to::<Record>(object).await,
            Patched::Rollout | Patched::RolloutStatus => write.to::<NodeRollout>(object).await,
            Patched::Deployment | Patched::DeploymentStatus => write.to::<MachineDeployment>(object).await,
            Patched::Set => write.to::<MachineSet>(object).await,
            Patched::Machine => write.to::<Machine>(object).await,
        },
        RolloutAction::CreateSet { key, templates, cluster, .. } => {
            for template in templates {
                if let Err(failure) =
                    adopt(client, &key.namespace, template, &serde_json::json!(cluster), timeout).await
                {
                    let why = format!("{} {}: {}", template.kind, template.name, failure.message());
                    return Outcome::Refused(Refusal::Denied, why).into();
                }
            }
            write.to::<MachineSet>(&Meta { key: key.clone(), ..Meta::default() }).await
        }
        RolloutAction::DeleteSet { set } => write.to::<MachineSet>(set).await,
        RolloutAction::Group { .. } => {
            Outcome::Refused(Refusal::Denied, "not a call to Kubernetes".into()).into()
        }
    }
}

/// Without the Cluster as an owner, a template is neither moved by `clusterctl move` nor deleted with it.
async fn adopt(
    client: &Client,
    namespace: &str,
    template: &TemplateRef,
    cluster: &Value,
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
    if owners.iter().all(|owner| owner["uid"] != cluster["uid"]) {
        let version =
            metadata["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
        owners.push(cluster.clone());
        call::send(client, request::adopt_template(read, version, owners), timeout).await?;
    }
    Ok(())
}
