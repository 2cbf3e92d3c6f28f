//! The requests of `--rollouts`.

use davit_core::{
    cluster::{Machine, Node},
    disruption::Record,
    jobs::rollout::{MachineDeployment, MachineSet, NodeRollout, RolloutAction, TemplateRef},
    kernel::{Meta, Patched},
};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use crate::kernel::request::{MERGE_PATCH, RESERVED, Request, collection, path};

pub(crate) fn of_action(action: &RolloutAction) -> Option<Request> {
    Some(match action {
        RolloutAction::Patch { kind, object, patch, .. } => {
            let key = &object.key;
            let path = match kind {
                Patched::Node => path::<Node>(key),
                Patched::RecordStatus => path::<Record>(key) + "/status",
                Patched::Rollout => path::<NodeRollout>(key),
                Patched::RolloutStatus => path::<NodeRollout>(key) + "/status",
                Patched::Deployment => path::<MachineDeployment>(key),
                Patched::DeploymentStatus => path::<MachineDeployment>(key) + "/status",
                Patched::Set => path::<MachineSet>(key),
                Patched::Machine => path::<Machine>(key),
            };
            Request::patch(path, MERGE_PATCH, object, patch.clone())
        }
        RolloutAction::CreateSet { key, body, .. } => {
            Request::post(collection::<MachineSet>(&key.namespace), body.clone())
        }
        RolloutAction::DeleteSet { set } => {
            let preconditions = json!({"uid": set.uid, "resourceVersion": set.version.to_string()});
            Request::delete(path::<MachineSet>(&set.key), json!({"preconditions": preconditions}))
        }
        RolloutAction::Group { .. } => return None,
    })
}

/// Its answer names the versions that the group serves.
pub fn api_group(template: &TemplateRef) -> Request {
    Request::get(format!("/apis/{}", utf8_percent_encode(&template.group, RESERVED)))
}

/// Cluster API's contract has every such kind end in Template, and its plural follow from that.
pub fn template(namespace: &str, version: &str, template: &TemplateRef) -> Request {
    let plural = template.kind.to_ascii_lowercase() + "s";
    let parts = [&template.group, version, "namespaces", namespace, &plural, &template.name];
    Request::get(
        parts
            .iter()
            .fold("/apis".into(), |path, part| format!("{path}/{}", utf8_percent_encode(part, RESERVED))),
    )
}

/// `read` is the request that found it at `version`.
pub fn adopt_template(read: Request, version: u64, owners: Vec<Value>) -> Request {
    let object = Meta { version, ..Meta::default() };
    Request::patch(read.path, MERGE_PATCH, &object, json!({"metadata": {"ownerReferences": owners}}))
}
