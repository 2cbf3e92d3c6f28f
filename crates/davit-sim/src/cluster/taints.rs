//! NoExecute taints, which are the only cause besides a drain or a resize for which a pod may be removed.

use std::time::Duration;

use serde_json::Value;

use crate::{
    cluster::{
        facts::{created, skew},
        names::OUT_OF_SERVICE,
    },
    engine::{check::WINDOW, state::State},
    scenario::settings::HealthMode,
    server::{Change, Kind, Object, list, text, time},
};

/// The prefix of the taints that Kubernetes' own node controllers set.
pub const BUILT_IN: &str = "node.kubernetes.io/";

/// The node's NoExecute taints.
pub fn no_execute_taints(node: &Object) -> impl Iterator<Item = &Value> {
    node.taints().iter().filter(|taint| taint["effect"] == "NoExecute")
}

/// Whether the node has a NoExecute taint for being unready or unreachable.
pub fn is_evicting(node: &Object) -> bool {
    no_execute_taints(node).any(is_for_readiness)
}

fn is_for_readiness(taint: &Value) -> bool {
    matches!(text(&taint["key"]).strip_prefix(BUILT_IN), Some("not-ready" | "unreachable"))
}

/// How long the pod tolerates the taint. `None` is for ever.
pub fn toleration_time(pod: &Object, taint: &Value) -> Option<Duration> {
    let matches = |it: &&Value| it["key"].is_null() || it["key"] == taint["key"];
    match list(&pod.spec()["tolerations"]).iter().find(matches) {
        Some(toleration) => toleration["tolerationSeconds"].as_u64().map(Duration::from_secs),
        None => Some(Duration::ZERO),
    }
}

/// Whether a NoExecute taint that davit is set to act on gave it cause to delete the pod.
pub fn was_turned_out(state: &State, pod: &Object) -> bool {
    let acts_on = |taint: &Value| match state.settings.health {
        HealthMode::Off => false,
        HealthMode::Assist => taint["key"] == OUT_OF_SERVICE,
        HealthMode::Replace => true,
    };
    let is_due = |taint: &Value| pod.is_terminating() || has_outlasted(state, pod, taint);
    let mut nodes = state.store().held_since(Kind::Node, state.now() - WINDOW);
    nodes.any(|node| {
        node.key == pod.node_name() && no_execute_taints(node).any(|it| acts_on(it) && is_due(it))
    })
}

fn has_outlasted(state: &State, pod: &Object, taint: &Value) -> bool {
    let Some(tolerated) = toleration_time(pod, taint) else { return false };
    // A swap of not-ready for unreachable does not start a pod's wait again.
    let is_alike =
        |other: &&Value| other["key"] == taint["key"] || (is_for_readiness(other) && is_for_readiness(taint));
    let added_at = |change: &Change| {
        let added = no_execute_taints(&change.object).find(is_alike)?;
        let had =
            change.before.as_ref().is_some_and(|before| no_execute_taints(before).any(|it| is_alike(&it)));
        if had { None } else { Some(time(&added["timeAdded"]).unwrap_or(change.at)) }
    };
    let changes = state.store().changes_after(0).iter();
    let changes = changes.filter(|it| it.object.kind == Kind::Node && it.object.key == pod.node_name());
    let now = state.now() + skew(state) * 2;
    tolerated.is_zero()
        || changes.filter_map(added_at).any(|since| created(pod).max(since) + tolerated <= now)
}
