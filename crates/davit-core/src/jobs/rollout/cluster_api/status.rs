//! The status of a MachineDeployment that davit has taken over. The Cluster's own conditions are made from it.
//!
//! The counters, conditions and reasons follow Cluster API's:
//! <https://github.com/kubernetes-sigs/cluster-api/tree/ae7ff047db499ac3858ade268ba38db8c9f128bb/core/reconcilers/machinedeployment>

use std::{cmp::Ordering, collections::BTreeMap};

use super::{
    family::Family,
    model::{DeploymentStatus, ReplicaCounts, StatusCondition, V1Beta1Status, VersionCount},
    set,
};
use crate::{
    cluster::Machine,
    jobs::{
        Action,
        rollout::{
            action::{Edit, RolloutPatch, patch},
            planner::{Goal, sum},
            verdict::failure,
        },
    },
    kernel::{Patched, Requirement, Selector, time::whole_seconds},
};

/// How many machines a condition's message names.
const LISTED_MAX: usize = 3;

/// The write that brings the status up to date, unless it is so already.
pub(super) fn write(family: &Family<'_>, goal: Goal) -> Option<Action> {
    let deployment = family.deployment;
    let old = deployment.status.clone().unwrap_or_default();
    let total = |count: fn(ReplicaCounts) -> Option<u32>| {
        sum(family.sets.iter().filter_map(|set| count(set.status.counts)))
    };
    let (replicas, ready, available) =
        (total(|it| it.replicas), total(|it| it.ready), total(|it| it.available));
    let phase = match replicas.cmp(&goal.replicas) {
        Ordering::Less => "ScalingUp",
        Ordering::Equal => "Running",
        Ordering::Greater => "ScalingDown",
    };
    let status = DeploymentStatus {
        observed_generation: Some(deployment.generation),
        counts: ReplicaCounts {
            replicas: Some(replicas),
            ready: Some(ready),
            available: Some(available),
            up_to_date: Some(total(|it| it.up_to_date)),
        },
        phase: Some(phase.into()),
        selector: Some(selector_text(&deployment.selector)).filter(|text| !text.is_empty()),
        versions: versions(family),
        conditions: merged(family, old.conditions, conditions(family, goal, available)),
        v1beta1: V1Beta1Status {
            updated: Some(family.new.map_or(0, |new| family.sets[new].reported_machines())),
            ready: Some(ready),
            available: Some(available),
            unavailable: Some(sum(family.sets.iter().map(|set| set.size())).saturating_sub(available)),
            conditions: merged(family, old.v1beta1.conditions, v1beta1_conditions(family, goal, available)),
        },
    };
    let edit = RolloutPatch::DeploymentStatus(Edit::between(&deployment.status, Some(status))?);
    let what = format!("set the status of MachineDeployment {}", deployment.meta.key);
    Some(patch(Patched::DeploymentStatus, &deployment.meta, edit, what))
}

fn selector_text(selector: &Selector) -> String {
    let word = |requirement: &Requirement| match requirement {
        Requirement::In(key, values) if values.len() == 1 => format!("{key}={}", values[0]),
        Requirement::In(key, values) => format!("{key} in ({})", values.join(",")),
        Requirement::NotIn(key, values) => format!("{key} notin ({})", values.join(",")),
        Requirement::Exists(key) => key.clone(),
        Requirement::Absent(key) => format!("!{key}"),
        Requirement::Greater(key, bound) => format!("{key}>{bound}"),
        Requirement::Less(key, bound) => format!("{key}<{bound}"),
    };
    selector.0.iter().map(word).collect::<Vec<_>>().join(",")
}

/// The versions are summed over the sets, so that a Cluster API too old to have the field is not sent it.
fn versions(family: &Family<'_>) -> Option<Vec<VersionCount>> {
    let mut counts = BTreeMap::<_, u64>::new();
    for entry in family.sets.iter().flat_map(|set| &set.status.versions) {
        *counts.entry(entry.version.clone()).or_default() += entry.replicas;
    }
    counts.retain(|_, count| *count > 0);
    if counts.is_empty() {
        return None;
    }
    Some(counts.into_iter().map(|(version, replicas)| VersionCount { version, replicas }).collect())
}

/// A condition whose reason is its type or the opposite. It has the message only if `holds` is `explained_when`.
fn condition(kind: &str, holds: bool, explained_when: bool, message: String) -> StatusCondition {
    let word = kind.trim_start_matches("Machines");
    StatusCondition {
        kind: kind.into(),
        holds: Some(holds),
        reason: Some(if holds { word.to_owned() } else { format!("Not{word}") }),
        message: Some(if holds == explained_when { message } else { String::new() }),
        ..StatusCondition::default()
    }
}

/// A message with one line for each of the first few machines.
fn listing<'a>(machines: impl Iterator<Item = (&'a Machine, &'a str)>) -> String {
    let line = |(machine, why): (&Machine, &str)| {
        format!("* Machine {}: {}", machine.meta.key.name, why.trim_start_matches("* "))
    };
    let mut lines: Vec<_> = machines.map(line).collect();
    let more = lines.len().saturating_sub(LISTED_MAX);
    if more > 0 {
        lines.truncate(LISTED_MAX);
        lines.push(format!("* and {more} more"));
    }
    lines.join("\n")
}

/// A condition that holds if it does for every machine. `read` gives a machine's own status and message.
fn of_machines(
    family: &Family<'_>,
    kind: &str,
    read: fn(&Machine) -> (Option<bool>, &str),
) -> StatusCondition {
    let failing = || family.machines().filter(|it| read(it).0 != Some(true));
    let message = listing(failing().map(|machine| match read(machine).1 {
        "" => (machine, "not reported yet"),
        why => (machine, why),
    }));
    let mut condition = condition(kind, failing().next().is_none(), false, message);
    if family.members.is_empty() {
        condition.reason = Some("NoReplicas".into());
    } else if condition.holds == Some(false) && failing().all(|it| read(it).0.is_none()) {
        condition.holds = None;
        condition.reason = Some(format!("{}Unknown", kind.trim_start_matches("Machines")));
    }
    condition
}

fn shortage(goal: Goal, available: u32) -> String {
    format!("{available} of {} replicas are available, and at least {} must be", goal.replicas, goal.floor())
}

fn conditions(family: &Family<'_>, goal: Goal, available: u32) -> [StatusCondition; 8] {
    let count = family.members.len() as u32;
    let behind = family.machines().filter(|it| it.is_up_to_date == Some(false)).count();
    let sick = listing(
        family.machines().filter(|it| it.awaits_remediation).map(|it| (it, "it has failed its health check")),
    );
    let scaling = format!("Scaling from {count} to {} replicas", goal.replicas);
    let mut growing = condition("ScalingUp", count < goal.replicas, true, scaling.clone());
    if family.new.is_none()
        && let Some((_, why)) = failure(family.situation, &[set::create(family, goal)])
    {
        growing.message = Some(why);
    }
    let conditions = [
        condition("Available", available >= goal.floor(), false, shortage(goal, available)),
        condition("RollingOut", behind > 0, true, format!("{behind} replicas are not up to date")),
        growing,
        condition("ScalingDown", count > goal.replicas, true, scaling),
        of_machines(family, "MachinesReady", |it| (it.is_ready, &it.why_unready)),
        of_machines(family, "MachinesUpToDate", |it| (it.is_up_to_date, &it.why_outdated)),
        condition("Remediating", !sick.is_empty(), true, sick),
        condition("Deleting", false, true, String::new()),
    ];
    conditions.map(|it| StatusCondition { observed_generation: Some(family.deployment.generation), ..it })
}

fn v1beta1_conditions(family: &Family<'_>, goal: Goal, available: u32) -> [StatusCondition; 3] {
    let lacking = |reason: &str, severity: &str, message: String| StatusCondition {
        holds: Some(false),
        reason: Some(reason.into()),
        severity: Some(severity.into()),
        message: Some(message),
        ..StatusCondition::default()
    };
    let availability = if available >= goal.floor() {
        StatusCondition { holds: Some(true), ..StatusCondition::default() }
    } else {
        lacking("WaitingForAvailableMachines", "Warning", shortage(goal, available))
    };
    let of_set = family.new.and_then(|new| family.sets[new].status.v1beta1_ready.clone());
    let of_set = of_set.unwrap_or_else(|| {
        lacking("WaitingForMachineSet", "Info", "The new MachineSet has yet to report".into())
    });
    [("Ready", availability.clone()), ("Available", availability), ("MachineSetReady", of_set)]
        .map(|(kind, it)| StatusCondition { kind: kind.into(), ..it })
}

/// Each of `new` takes the place of the old condition of its type, and keeps that one's time if the status is the same.
fn merged(
    family: &Family<'_>,
    mut conditions: Vec<StatusCondition>,
    new: impl IntoIterator<Item = StatusCondition>,
) -> Vec<StatusCondition> {
    for mut condition in new {
        condition.last_transition_time = Some(whole_seconds(family.situation.now).to_string());
        match conditions.iter_mut().find(|old| old.kind == condition.kind) {
            Some(old) => {
                if old.holds == condition.holds {
                    condition.last_transition_time = old.last_transition_time.take();
                }
                *old = condition;
            }
            None => conditions.push(condition),
        }
    }
    conditions
}
