//! The pods and machines that are missing, by what exists and not by davit's ledger.

use jiff::Timestamp;

use crate::{
    cluster::{
        facts::{apps, is_autoscalers, ready_pods},
        names::TAINT,
    },
    disruption::facts::has_fence_note,
    engine::state::State,
    scenario::{NODES, settings::Settings},
    server::{Change, Kind, Object, text},
};

/// The removals and the arrivals of the pool's Nodes, after those that it began with.
fn node_turnover(state: &State) -> impl Iterator<Item = &Change> {
    let changes = state.store().changes_after(0).iter().filter(|change| change.object.kind == Kind::Node);
    let changes = changes.filter(|change| change.removed || change.before.is_none()).skip(NODES);
    changes.filter(|change| state.settings.selects(&change.object))
}

/// Whether a Node of this name went with no write to the ledger since its fence, in a run where davit was restarted.
/// If its record was deleted too, or may be another installation's, nothing then tells davit of what it had.
pub fn left_before_ledger_write(state: &State, name: &str) -> bool {
    let is_it = |change: &Change| change.object.kind == Kind::Node && change.object.key == name;
    let changes = state.store().changes_after(0).iter();
    let mut since_fence = changes.skip_while(|change| !(is_it(change) && has_fence_note(&change.object)));
    // The ledger's first version may have been planned before the fence.
    let is_update = |change: &Change| change.object.kind == Kind::ConfigMap && change.before.is_some();
    let next = since_fence.find(|change| is_update(change) || (is_it(change) && change.removed));
    let is_its_record = |it: &Change| {
        it.object.kind == Kind::Record
            && (it.object.node_name() == name || it.object.status()["nodeName"] == name)
    };
    state.processes.len() > state.settings.replicas
        && (state.settings.unselected_node.is_some()
            || state.store().changes_after(0).iter().any(|change| change.removed && is_its_record(change)))
        && next.is_some_and(|change| change.removed)
}

/// The machines that davit saw taken before this time, less every one that has joined.
pub fn surely_owed(state: &State, before: Timestamp) -> Vec<&Object> {
    let Settings { has_claims, rollout, .. } = state.settings;
    let was_taken = |node: &Object| {
        let is_replaced = |id: &String| text(&node.spec()["providerID"]).ends_with(id);
        let is_reclaimed =
            node.taints().iter().any(|it| it["key"] == TAINT && it["value"] == "SpotInterruption");
        let is_unwanted = node.taints().iter().any(is_autoscalers);
        (is_reclaimed || state.cloud.fleet.replaced.iter().any(is_replaced))
            && has_fence_note(node)
            && !is_unwanted
            && !left_before_ledger_write(state, &node.key)
    };
    let lost = node_turnover(state)
        .filter(|change| change.removed && change.at < before && was_taken(&change.object));
    // A group that has had a surge may want no more than it has.
    let spare = if has_claims { usize::MAX } else { rollout.map_or(0, |it| it.surge) };
    let joined = node_turnover(state).filter(|change| !change.removed).count();
    lost.skip(joined.saturating_add(spare)).map(|change| &*change.object).collect()
}

/// How many machines have gone with none joining after them, and all that have gone.
pub fn perhaps_owed(state: &State) -> (usize, Vec<&Object>) {
    let (mut count, mut gone) = (0_usize, Vec::new());
    for change in node_turnover(state) {
        let node = &change.object;
        if change.removed {
            count += 1;
            gone.push(&**node);
        } else if state.store().get(Kind::Node, &node.key).is_some_and(|it| it.uid() == node.uid()) {
            count = count.saturating_sub(1);
        }
    }
    (count, gone)
}

/// Whether the record says that it waits for an app or a machine that is truly missing.
pub fn names_a_loss(state: &State, record: &Object) -> bool {
    let (message, (owed, gone)) = (text(&record.status()["message"]), perhaps_owed(state));
    let is_short =
        |(app, wanted)| message.contains(&format!("/{app}")) && ready_pods(state, app, true) < wanted;
    apps(state).any(is_short) || (owed > 0 && gone.iter().any(|node| message.contains(&node.key)))
}

/// Whether a repair says that it has halted, while more than a fifth of the pool is truly unready or gone.
pub fn names_a_repair_halt(state: &State, record: &Object) -> bool {
    let (nodes, gone) = (|| state.store().all(Kind::Node), perhaps_owed(state).0);
    let unhealthy = nodes().filter(|node| !node.is("Ready")).count() + gone;
    record.spec()["repair"].is_object()
        && text(&record.status()["message"]).contains("repair has halted")
        && unhealthy > (nodes().count() + gone).div_ceil(5)
}
