//! Graceful deletion, and eviction under PodDisruptionBudgets.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Call, Kind, Object, Refusal, Reply, Store, list, patch, stamp, time, write};

/// Answers a DELETE.
pub fn delete(store: &mut Store, call: &Call, now: Timestamp) -> Result<Reply, Refusal> {
    let object = find(store, call)?;
    check_preconditions(&object, call)?;
    let last = begin_deletion(store, &object, call.delete_options(), now);
    let remains = store.get(call.kind, &call.key).is_some();
    Ok(if call.kind == Kind::Pod || remains { Reply::object(200, &last) } else { Reply::success(200) })
}

/// Answers an eviction, and charges the pod's PDB.
pub fn evict(store: &mut Store, call: &Call, now: Timestamp) -> Result<Reply, Refusal> {
    let mut pod = find(store, call)?;
    if pod.name() != call.body["metadata"]["name"] {
        return Err(Refusal::bad_request("the names in the URL and the Eviction differ".into()));
    }
    if !(pod.is_terminating() || pod.has_finished() || pod.phase() == "Pending") {
        charge_budget(store, &pod, now)?;
    }
    // As on the real server, the budget has paid by the time a stale UID is noticed.
    check_preconditions(&pod, call)?;
    let reason = "EvictionByEvictionAPI";
    if pod.condition("DisruptionTarget").is_none_or(|condition| condition["reason"] != reason) {
        let mut value = pod.value.clone();
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": reason,
            "message": "Eviction API: evicting", "lastTransitionTime": stamp(now),
        });
        patch::merge(&mut value["status"], &json!({"conditions": [condition]}), true);
        pod = store.put(Kind::Pod, &call.key, value, now);
    }
    begin_deletion(store, &pod, call.delete_options(), now);
    Ok(Reply::success(201))
}

fn find(store: &Store, call: &Call) -> Result<Arc<Object>, Refusal> {
    let object = store.get(call.kind, &call.key).cloned();
    object.ok_or_else(|| Refusal::not_found(call.kind, &call.key))
}

fn check_preconditions(object: &Object, call: &Call) -> Result<(), Refusal> {
    let wanted = &call.delete_options()["preconditions"];
    let differs = |field: &str| !wanted[field].is_null() && wanted[field] != object.metadata()[field];
    if differs("uid") || differs("resourceVersion") {
        return Err(Refusal::wrong_uid(object.kind, &object.key));
    }
    Ok(())
}

fn charge_budget(store: &mut Store, pod: &Object, now: Timestamp) -> Result<(), Refusal> {
    let budgets: Vec<_> = store.all(Kind::Pdb).filter(|b| b.selects(pod)).cloned().collect();
    let budget = match budgets.as_slice() {
        [] => return Ok(()),
        [budget] => budget,
        _ => {
            let message = "This pod has more than one PodDisruptionBudget, \
                           which the eviction subresource does not support.";
            return Err(Refusal::new(500, "", message));
        }
    };
    let count = |field: &str| budget.status()[field].as_i64().unwrap_or(0);
    let is_whole = count("desiredHealthy") > 0 && count("currentHealthy") >= count("desiredHealthy");
    if !pod.is("Ready") && (is_whole || budget.spec()["unhealthyPodEvictionPolicy"] == "AlwaysAllow") {
        return Ok(());
    }
    let lagging = Some(count("observedGeneration")) < budget.metadata()["generation"].as_i64();
    if lagging || count("disruptionsAllowed") <= 0 {
        return Err(Refusal::by_pdb(budget.name(), lagging));
    }
    let mut value = budget.value.clone();
    value["status"]["disruptionsAllowed"] = (count("disruptionsAllowed") - 1).into();
    value["status"]["disruptedPods"][pod.name()] = stamp(now);
    store.put(Kind::Pdb, &budget.key, value, now);
    Ok(())
}

fn begin_deletion(store: &mut Store, object: &Arc<Object>, options: &Value, now: Timestamp) -> Arc<Object> {
    let mut grace = grace_of(object, options);
    let mut ends = now + SignedDuration::from_secs(grace);
    let metadata = object.metadata();
    if let Some(old_end) = time(&metadata["deletionTimestamp"]) {
        // A second deletion can only shorten the first, and counts from where that began.
        let old_grace = metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0);
        if options["gracePeriodSeconds"].is_null() || grace >= old_grace {
            return object.clone();
        }
        ends = old_end - SignedDuration::from_secs(old_grace - grace);
        if ends < now {
            (ends, grace) = (now, grace.min(1));
        }
    }
    let at_once = grace == 0 && list(&metadata["finalizers"]).is_empty();
    if at_once && object.kind != Kind::Pod {
        return store.remove(object, now);
    }
    let mut value = object.value.clone();
    if !object.is_terminating() && object.kind.has_generation() {
        write::next_generation(&mut value);
    }
    value["metadata"]["deletionTimestamp"] = stamp(ends);
    value["metadata"]["deletionGracePeriodSeconds"] = grace.into();
    let marked = store.put(object.kind, &object.key, value, now);
    if at_once { store.remove(&marked, now) } else { marked }
}

fn grace_of(object: &Object, options: &Value) -> i64 {
    if object.kind != Kind::Pod || object.node_name().is_empty() || object.has_finished() {
        return 0;
    }
    let own = object.spec()["terminationGracePeriodSeconds"].as_i64().unwrap_or(30);
    match options["gracePeriodSeconds"].as_i64().unwrap_or(own) {
        ..0 => 1,
        grace => grace,
    }
}
