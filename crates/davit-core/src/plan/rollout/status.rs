//! The status of a MachineDeployment that davit has taken over. The Cluster's own conditions are made from it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{deployment::Family, difference, patch, set};
use crate::{
    action::{Action, Patched},
    model::Machine,
    rollout::{Goal, sum},
    selector::Requirement,
    time::whole_seconds,
};

pub(super) fn write(family: &Family<'_>, goal: Goal) -> Option<Action> {
    let (deployment, mut status) = (family.deployment, json!({}));
    let total = |field| sum(family.sets.iter().map(|set| set.body.count(field)));
    if deployment.body.status().is_object() {
        status = deployment.body.status().clone();
    }
    for field in ["replicas", "readyReplicas", "availableReplicas", "upToDateReplicas"] {
        status[field] = total(field).into();
    }
    let (replicas, available) = (total("replicas"), total("availableReplicas"));
    status["observedGeneration"] = deployment.body.generation().into();
    status["phase"] = match replicas.cmp(&goal.replicas) {
        std::cmp::Ordering::Less => "ScalingUp",
        std::cmp::Ordering::Equal => "Running",
        std::cmp::Ordering::Greater => "ScalingDown",
    }
    .into();
    status["selector"] = json!(Some(selector_text(family)).filter(|text| !text.is_empty()));
    status["versions"] = versions(family);
    status["conditions"] = conditions(family, goal, available);
    let old_style = [
        ("updatedReplicas", family.new.map_or(0, |new| family.sets[new].body.count("replicas"))),
        ("readyReplicas", total("readyReplicas")),
        ("availableReplicas", available),
        ("unavailableReplicas", sum(family.sets.iter().map(|set| set.size())).saturating_sub(available)),
    ];
    if status["deprecated"]["v1beta1"].is_object() {
        old_style
            .into_iter()
            .for_each(|(field, count)| status["deprecated"]["v1beta1"][field] = count.into());
    }
    let change = json!({"status": difference(deployment.body.status(), &status)?});
    let what = format!("set the status of MachineDeployment {}", deployment.meta.key);
    Some(patch(Patched::DeploymentStatus, &deployment.meta, change, what))
}

fn selector_text(family: &Family<'_>) -> String {
    let word = |requirement: &Requirement| match requirement {
        Requirement::In(key, values) if values.len() == 1 => format!("{key}={}", values[0]),
        Requirement::In(key, values) => format!("{key} in ({})", values.join(",")),
        Requirement::NotIn(key, values) => format!("{key} notin ({})", values.join(",")),
        Requirement::Exists(key) => key.clone(),
        Requirement::Absent(key) => format!("!{key}"),
        Requirement::Greater(key, bound) => format!("{key}>{bound}"),
        Requirement::Less(key, bound) => format!("{key}<{bound}"),
    };
    set::selector_of(family.deployment).0.iter().map(word).collect::<Vec<_>>().join(",")
}

/// Summed over the sets, so that a Cluster API too old to have the field is not sent it.
fn versions(family: &Family<'_>) -> Value {
    let mut counts = BTreeMap::<_, u64>::new();
    for entry in family.sets.iter().filter_map(|set| set.body.status()["versions"].as_array()).flatten() {
        *counts.entry(entry["version"].as_str()).or_default() += entry["replicas"].as_u64().unwrap_or(0);
    }
    counts.retain(|_, count| *count > 0);
    let entries = counts.iter().map(|(version, replicas)| json!({"version": version, "replicas": replicas}));
    if counts.is_empty() { Value::Null } else { entries.collect() }
}

fn conditions(family: &Family<'_>, goal: Goal, available: u32) -> Value {
    let body = &family.deployment.body;
    let any = |test: fn(&Machine) -> bool| family.machines().any(test);
    let (count, is_behind) =
        (family.members.len() as u32, any(|machine| machine.is_up_to_date == Some(false)));
    let facts = [
        ("Available", available >= goal.floor(), "Available"),
        ("RollingOut", is_behind, "RollingOut"),
        ("ScalingUp", count < goal.replicas, "ScalingUp"),
        ("ScalingDown", count > goal.replicas, "ScalingDown"),
        ("MachinesReady", !any(|machine| !machine.is_ready), "Ready"),
        ("MachinesUpToDate", !is_behind, "UpToDate"),
        ("Remediating", any(|machine| machine.awaits_remediation), "Remediating"),
        ("Deleting", false, "Deleting"),
    ];
    let mut conditions = body.conditions().to_vec();
    for (kind, holds, reason) in facts {
        let (status, reason) =
            if holds { ("True", reason.to_owned()) } else { ("False", format!("Not{reason}")) };
        let place = conditions.iter().position(|condition| condition["type"] == kind);
        let unchanged = place.map(|place| &conditions[place]).filter(|old| old["status"] == status);
        let since = unchanged
            .map_or(json!(whole_seconds(family.situation.now)), |old| old["lastTransitionTime"].clone());
        let condition = json!({
            "type": kind, "status": status, "reason": reason, "message": "",
            "observedGeneration": body.generation(), "lastTransitionTime": since,
        });
        match place {
            Some(place) => conditions[place] = condition,
            None => conditions.push(condition),
        }
    }
    conditions.into()
}
