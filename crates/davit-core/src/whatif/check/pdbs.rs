//! PDBs that would keep a drain from ending.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    apps::{App, Apps, Budget, Member},
    finding::{Finding, FindingKind, Owner, Severity, nodes_of},
    words::{count, few, nodes},
};
use crate::cluster::Pdb;

pub(super) fn findings(apps: &Apps<'_>) -> Vec<Finding> {
    let closed = apps.budgets.iter().filter_map(|budget| {
        let pinned: Vec<_> =
            apps.these(&budget.members).filter(|it| it.is_in_scope && it.app.is_some()).collect();
        if pinned.is_empty() {
            None
        } else if budget.never_allows() {
            never_allows(apps, budget, &pinned)
        } else {
            exhausted(apps, budget, pinned)
        }
    });
    closed.chain(apps.all.iter().filter_map(|app| two_pdbs(apps, app))).collect()
}

/// A finding about a PDB, if that selects any app's pods.
pub(super) fn about(
    apps: &Apps<'_>,
    budget: &Budget<'_>,
    kind: FindingKind,
    severity: Severity,
    message: String,
    fix: String,
) -> Option<Finding> {
    let rank = |(app, selected): &(&usize, &usize)| (apps.all[**app].is_task, Reverse(**selected));
    let app = &apps.all[*budget.apps.iter().min_by_key(rank)?.0];
    let name = budget.pdb.meta.key.to_string();
    // A task's pods finish, and then hold nothing.
    let severity = if app.is_task { severity.max(Severity::Warning) } else { severity };
    let finding = Finding::new(kind, &format!("pdb/{name}"), severity, message, fix);
    let (workload, owner) = (Some(app.name()), Owner::Pdb(budget.place));
    Some(Finding { workload, owner, pod_disruption_budgets: vec![name], ..finding })
}

/// The names of the PDBs that select any of these pods.
pub(super) fn names<'a>(apps: &Apps<'_>, members: impl Iterator<Item = &'a Member<'a>>) -> Vec<String> {
    let places: BTreeSet<_> = members.flat_map(|member| &member.pdbs).collect();
    places.into_iter().map(|place| apps.budgets[*place].pdb.meta.key.to_string()).collect()
}

fn never_allows(apps: &Apps<'_>, budget: &Budget<'_>, pinned: &[&Member<'_>]) -> Option<Finding> {
    let Budget { pdb, expected, .. } = *budget;
    let by_count = "Give the PDB a minAvailable that is a plain number, below its count of pods.".to_owned();
    let (why, fix) = match (&pdb.min_available, &pdb.max_unavailable, budget.required) {
        (None, None, _) => {
            ("it has neither minAvailable nor maxUnavailable".into(), "Give it maxUnavailable: 1.".into())
        }
        (.., None) => match &pdb.sync_error {
            Some(error) => (format!("Kubernetes cannot work it out ({error})"), by_count),
            None => ("Kubernetes cannot work out how many pods it should have".into(), by_count),
        },
        _ if expected == 0 => ("its pods have no controller to count them by".into(), by_count),
        (_, Some(most), _) => (format!("it has maxUnavailable: {most}"), "Give it maxUnavailable: 1.".into()),
        (Some(least), ..) => (
            format!("it has minAvailable: {least} for {}", count(expected, "pod")),
            match expected {
                1 => "Run 2 replicas, and give the PDB maxUnavailable: 1 in place of minAvailable.".into(),
                _ => "Give the PDB maxUnavailable: 1 in place of minAvailable.".into(),
            },
        ),
    };
    let pins = nodes(&nodes_of(pinned.iter().copied()));
    let mut message = format!("PDB {} can never allow an eviction, as {why}. It pins {pins}.", pdb.meta.key);
    let selects_a_role = budget.apps.iter().all(|(app, selected)| *selected < apps.all[*app].members.len());
    let one_more_opens = !pdb.is_relative && budget.required == Some(expected);
    let severity = if one_more_opens && pinned.iter().all(|member| apps.is_surged(member)) {
        message += " A surge gets a drain past it, but an autoscaler passes the node over.";
        Severity::Warning
    } else if budget.required.is_some() && selects_a_role {
        // CloudNativePG guards its primary so, and switches over when it sees the cordon.
        message += " It selects only some of the app's pods, so an operator may open it after the cordon.";
        Severity::Warning
    } else {
        Severity::Critical
    };
    let finding = about(apps, budget, FindingKind::PdbNeverAllows, severity, message, fix)?;
    Some(finding.with_pods(pinned.iter().copied()))
}

fn exhausted(apps: &Apps<'_>, budget: &Budget<'_>, mut pinned: Vec<&Member<'_>>) -> Option<Finding> {
    let Budget { pdb, healthy, expected, .. } = *budget;
    let required = budget.required.filter(|required| *required > 0 && healthy <= *required)?;
    let status = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
    let counted = Pdb {
        healthy: status(healthy),
        required: status(required),
        allowed: 0,
        outdated: false,
        ..pdb.clone()
    };
    pinned.retain(|member| Pdb::would_refuse(&[&counted], member.pod));
    if pinned.is_empty() {
        return None;
    }
    let message = format!(
        "PDB {} allows no eviction now, as it requires {required} of {expected} Ready and has {healthy}. It pins {}.",
        pdb.meta.key,
        nodes(&nodes_of(pinned.iter().copied()))
    );
    let mut fix = "Find out why its other pods are not Ready.".to_owned();
    if pinned.iter().any(|member| !member.pod.ready) {
        fix += " With unhealthyPodEvictionPolicy: AlwaysAllow, those could at least be evicted.";
    }
    let finding = about(apps, budget, FindingKind::PdbExhausted, Severity::Warning, message, fix)?;
    Some(finding.with_pods(pinned.iter().copied()))
}

fn two_pdbs(apps: &Apps<'_>, app: &App<'_>) -> Option<Finding> {
    let pinned = apps.these(&app.members).filter(|member| member.is_in_scope && member.pdbs.len() > 1);
    let pdbs = names(apps, pinned.clone());
    if pdbs.is_empty() {
        return None;
    }
    let message = format!(
        "PDBs {} select the same pods, and Kubernetes evicts no such pod. They pin {}.",
        few(&pdbs, 3),
        nodes(&nodes_of(pinned.clone()))
    );
    let fix = "Delete all but one of the PDBs, or narrow their selectors.".into();
    let finding = Finding::about(app, FindingKind::TwoPdbs, Severity::Critical, message, fix);
    Some(Finding { pod_disruption_budgets: pdbs, ..finding.with_pods(pinned) })
}
