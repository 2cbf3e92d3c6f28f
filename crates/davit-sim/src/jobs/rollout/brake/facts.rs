//! Readings of what a rollout has stored about its brake.

use serde_json::Value;

use crate::{
    cluster::names::{BRAKE_NOTE, SUSPECT_TAINT},
    engine::state::State,
    server::{Kind, Object, list},
};

/// Where a NodeRollout keeps its brake, for a group and in place.
pub const BRAKE_PATHS: [&str; 2] = ["/status/groups/0/brake", "/status/inPlace/brake"];

/// The brake that a NodeRollout or a MachineDeployment has stored.
pub fn brake_of(object: &Object) -> Option<Value> {
    match object.kind {
        Kind::Rollout => BRAKE_PATHS.iter().find_map(|path| object.value.pointer(path)).cloned(),
        Kind::MachineDeployment => object.annotation(BRAKE_NOTE)?.parse().ok(),
        _ => None,
    }
}

/// The halt in that brake.
pub fn halt_of(object: &Object) -> Option<Value> {
    brake_of(object)?.get("halt").filter(|halt| halt.is_object()).cloned()
}

/// The halt of the run's rollout, if it has halted.
pub fn stored_halt(state: &State) -> Option<Value> {
    let store = state.store();
    store.all(Kind::Rollout).chain(store.all(Kind::MachineDeployment)).find_map(|it| halt_of(it))
}

/// Whether the halt names the node itself as failed.
pub fn blames_node(halt: &Value, name: &str) -> bool {
    list(&halt["nodes"]).iter().any(|it| it["node"] == name)
}

/// Whether the Node is closed to new pods for a halt.
pub fn is_suspect(node: &Object) -> bool {
    node.taints().iter().any(|taint| taint["key"] == SUSPECT_TAINT && taint["effect"] == "NoSchedule")
}
