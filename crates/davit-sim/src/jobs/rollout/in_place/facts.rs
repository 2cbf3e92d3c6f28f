//! Readings of orders and reboots that several checks share.

use serde_json::Value;

use crate::{
    cluster::names::ORDER_NOTE,
    engine::state::State,
    server::{Kind, Object, text},
};

/// The order for work that the Node bears.
pub fn order_of(node: &Object) -> Option<Value> {
    node.annotation(ORDER_NOTE)?.parse().ok()
}

/// Whether the Node has an order, and is still in the boot that the order is for.
pub fn awaits_reboot(node: &Object) -> bool {
    order_of(node).is_some_and(|order| order["bootID"] == node.status()["nodeInfo"]["bootID"])
}

/// Whether the record is a rollout's in place, and its machine has truly booted since a record first had its name.
pub fn is_maintained(state: &State, record: &Object, node: &Object) -> bool {
    let mut changes = state.store().changes_after(0).iter();
    let first = changes.find(|it| it.object.kind == Kind::Record && it.object.key == record.key);
    let booted_at = state.cloud.restarts.get(text(&node.spec()["providerID"]));
    state.settings.in_place.is_some()
        && record.spec()["rollout"].is_object()
        && first.zip(booted_at).is_some_and(|(first, booted_at)| first.at < *booted_at)
}
