//! `managedFields`, for the one field of each kind that davit and a server-side applier both write.

use serde_json::{Value, json};

use super::{Kind, list, patch};

/// davit's name as a field manager.
pub const DAVIT: &str = "davit";

/// The field of the spec whose managers are kept for this kind.
pub fn shared_field(kind: Kind) -> Option<&'static str> {
    match kind {
        Kind::Node => Some("taints"),
        Kind::Deployment | Kind::MachineSet => Some("replicas"),
        Kind::Autoscaler => Some("minReplicas"),
        _ => None,
    }
}

/// Every writer but davit is taken to be this one.
pub fn applier(kind: Kind) -> &'static str {
    if kind == Kind::MachineSet { "capi-machinedeployment" } else { "helm" }
}

/// The name and operation of each manager of the shared field.
pub fn owners(kind: Kind, value: &Value) -> Vec<(&Value, &Value)> {
    let field = format!("f:{}", shared_field(kind).unwrap_or_default());
    let entries = list(&value["metadata"]["managedFields"]).iter();
    entries
        .filter(|it| it["fieldsV1"]["f:spec"].get(&field).is_some())
        .map(|it| (&it["manager"], &it["operation"]))
        .collect()
}

/// A writer takes the field if it changes it, whatever it has said of the managers.
pub fn track(kind: Kind, old: &Value, new: &mut Value, is_davit: bool) {
    let Some(field) = shared_field(kind) else { return };
    let mut entries = list(&new["metadata"]["managedFields"]).to_vec();
    entries.retain(|entry| *entry != json!({}));
    if new["spec"][field] != old["spec"][field] {
        let (manager, operation) = if is_davit { (DAVIT, "Update") } else { (applier(kind), "Apply") };
        let (version, fields) = (kind.shape().api_version, json!({"f:spec": {format!("f:{field}"): {}}}));
        let entry = json!({"manager": manager, "operation": operation, "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": fields});
        entries = if new["spec"][field].is_null() { Vec::new() } else { vec![entry] };
    }
    if entries.is_empty() {
        drop(patch::remove(&mut new["metadata"], "managedFields"))
    } else {
        new["metadata"]["managedFields"] = entries.into()
    }
}
