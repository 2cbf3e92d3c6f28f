//! The status of a MachineDeployment that davit has taken over. The Cluster's own conditions are made from it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Family, model::Document, set};
use crate::{
    cluster::Machine,
    jobs::{
        Action,
        rollout::{
            difference, failure, patch,
            planner::{Goal, sum},
        },
    },
    kernel::{Patched, Requirement, time::whole_seconds},
};

const LISTED_MAX: usize = 3;

pub(crate) fn write(family: &Family<'_>, goal: Goal) -> Option<Action> {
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
    status["deprecated"] = json!({"v1beta1": old_status(family, goal)});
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

/// `None` for a status that is unknown.
pub(crate) struct Fact {
    kind: &'static str,
    holds: Option<bool>,
    reason: String,
    message: String,
}

/// The reason is the type or its opposite. Only the status that `is_news` has the message.
fn fact(kind: &'static str, holds: bool, is_news: bool, message: String) -> Fact {
    let word = kind.trim_start_matches("Machines");
    let reason = if holds { word.to_owned() } else { format!("Not{word}") };
    Fact { kind, holds: Some(holds), reason, message: if holds == is_news { message } else { String::new() } }
}

/// One line for each of the first few machines.
fn listing<'a>(machines: impl Iterator<Item = (&'a Machine, &'a str)>) -> String {
    let line = |(machine, why): (&Machine, &str)| {
        format!("* Machine {}: {}", machine.meta.key.name, why.trim_start_matches("* "))
    };
    let mut lines: Vec<_> = machines.map(line).collect();
    let more = lines.len().saturating_sub(LISTED_MAX);
    lines.truncate(LISTED_MAX);
    lines.extend((more > 0).then(|| format!("* and {more} more")));
    lines.join("\n")
}

/// A condition that holds if it does for every machine.
fn of_machines(family: &Family<'_>, kind: &'static str, read: fn(&Machine) -> (Option<bool>, &str)) -> Fact {
    let failing = || family.machines().filter(|it| read(it).0 != Some(true));
    let message = listing(
        failing()
            .map(|it| (it, Some(read(it).1).filter(|why| !why.is_empty()).unwrap_or("not reported yet"))),
    );
    let fact = fact(kind, failing().next().is_none(), false, message);
    if family.members.is_empty() {
        Fact { reason: "NoReplicas".into(), ..fact }
    } else if fact.holds == Some(false) && failing().all(|it| read(it).0.is_none()) {
        Fact { holds: None, reason: format!("{}Unknown", kind.trim_start_matches("Machines")), ..fact }
    } else {
        fact
    }
}

fn shortage(goal: Goal, available: u32) -> String {
    format!("{available} of {} replicas are available, and at least {} must be", goal.replicas, goal.floor())
}

fn conditions(family: &Family<'_>, goal: Goal, available: u32) -> Value {
    let count = family.members.len() as u32;
    let behind = family.machines().filter(|it| it.is_up_to_date == Some(false)).count();
    let sick = listing(
        family.machines().filter(|it| it.awaits_remediation).map(|it| (it, "it has failed its health check")),
    );
    let scaling = format!("Scaling from {count} to {} replicas", goal.replicas);
    let mut growing = fact("ScalingUp", count < goal.replicas, true, scaling.clone());
    let creation = family.new.is_none().then(|| set::create(family, goal));
    if let Some((_, why)) = failure(family.situation, creation.as_slice()) {
        growing.message = why;
    }
    let facts = [
        fact("Available", available >= goal.floor(), false, shortage(goal, available)),
        fact("RollingOut", behind > 0, true, format!("{behind} replicas are not up to date")),
        growing,
        fact("ScalingDown", count > goal.replicas, true, scaling),
        of_machines(family, "MachinesReady", |it| (it.is_ready, &it.why_unready)),
        of_machines(family, "MachinesUpToDate", |it| (it.is_up_to_date, &it.why_outdated)),
        fact("Remediating", !sick.is_empty(), true, sick),
        fact("Deleting", false, true, String::new()),
    ];
    let body = &family.deployment.body;
    let wire = |Fact { kind, holds, reason, message }| {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        json!({"type": kind, "status": status, "reason": reason, "message": message, "observedGeneration": body.generation()})
    };
    merged(family, body.conditions(), facts.map(wire))
}

/// What a client of `v1beta1` reads as the status.
fn old_status(family: &Family<'_>, goal: Goal) -> Value {
    let old = |body: &Document| body.status()["deprecated"]["v1beta1"].clone();
    let total = |field: &str| sum(family.sets.iter().map(|set| set.body.count(field)));
    let available = total("availableReplicas");
    let lacking = |reason: &str, severity: &str, message: String| json!({"status": "False", "reason": reason, "severity": severity, "message": message});
    let availability = match available >= goal.floor() {
        true => json!({"status": "True"}),
        false => lacking("WaitingForAvailableMachines", "Warning", shortage(goal, available)),
    };
    let of_set = family.new.and_then(|new| {
        old(&family.sets[new].body)["conditions"].as_array()?.iter().find(|it| it["type"] == "Ready").cloned()
    });
    let of_set = of_set.unwrap_or_else(|| {
        lacking("WaitingForMachineSet", "Info", "The new MachineSet has yet to report".into())
    });
    let named = [("Ready", availability.clone()), ("Available", availability), ("MachineSetReady", of_set)]
        .map(|(kind, mut it)| {
            it["type"] = kind.into();
            it
        });
    let stored = old(&family.deployment.body);
    json!({
        "updatedReplicas": family.new.map_or(0, |new| family.sets[new].body.count("replicas")),
        "readyReplicas": total("readyReplicas"),
        "availableReplicas": available,
        "unavailableReplicas": sum(family.sets.iter().map(|set| set.size())).saturating_sub(available),
        "conditions": merged(family, stored["conditions"].as_array().map_or(&[], Vec::as_slice), named),
    })
}

/// Each of `new` takes the place of the old one of its type, and keeps its time if the status is the same.
fn merged(family: &Family<'_>, old: &[Value], new: impl IntoIterator<Item = Value>) -> Value {
    let mut conditions = old.to_vec();
    for mut condition in new {
        let place = conditions.iter().position(|old| old["type"] == condition["type"]);
        let unchanged =
            place.map(|place| &conditions[place]).filter(|old| old["status"] == condition["status"]);
        condition["lastTransitionTime"] = unchanged
            .map_or(json!(whole_seconds(family.situation.now)), |old| old["lastTransitionTime"].clone());
        match place {
            Some(place) => conditions[place] = condition,
            None => conditions.push(condition),
        }
    }
    conditions.into()
}
