//! `davit check`: what the cluster would not survive.
//!
//! `losses.rs` says which nodes each what-if takes, and `apps.rs` sorts the pods into apps once for all of them.
//! `outcome.rs` plays one what-if, and `harms.rs` makes one finding of each harm, however many what-ifs show it.
//! `pdbs.rs`, `volumes.rs`, `windows.rs` and `hazards.rs` find the standing hazards, and `accept.rs` marks what a
//! person knows of.

mod accept;
mod apps;
mod finding;
mod harms;
mod hazards;
mod losses;
mod outcome;
mod pdbs;
#[cfg(test)]
mod tests;
mod volumes;
mod windows;
mod words;

use std::collections::{BTreeMap, BTreeSet};

pub use accept::UnusedAccept;
use apps::Apps;
pub use apps::Declared;
pub use finding::{Finding, FindingKind, Severity, WorkloadName};
use harms::Harms;
pub use losses::Loss;
pub use outcome::{Outcome, PodWithoutRoom, WorkloadLoss};
use serde::Serialize;

use crate::{
    cluster::Placer,
    jobs::Situation,
    kernel::{NodeName, Unknown},
};

/// What a person asks of `davit check`.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// The what-ifs. With none, each node is lost alone.
    pub losses: Vec<Loss>,
    /// The ids and kinds of the findings that `--accept` names.
    pub accepts: Vec<String>,
    /// What the Deployments and StatefulSets say of themselves. Any other app is judged by its pods alone.
    pub workloads: Vec<Declared>,
}

/// What `davit check` has found. Its fields are public through `-o json`, and never change.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkup {
    /// No finding is Critical, but for those that are accepted.
    pub survives: bool,
    /// How many nodes some what-if takes.
    pub nodes: usize,
    /// How many apps have a pod on those nodes.
    pub apps: usize,
    /// Those of the apps that have no Ready pod as it is, so that no what-if can take them down.
    pub already_down: Vec<String>,
    /// The findings, worst first. Those that are accepted come last.
    pub findings: Vec<Finding>,
    /// The accepts that match no finding.
    pub unused_accepts: Vec<UnusedAccept>,
    /// All that each what-if would do.
    pub what_ifs: Vec<Outcome>,
}

/// Plays the what-ifs, and looks for standing hazards on the nodes that they take.
///
/// It fails, with a sentence for the user, if a what-if would take no node.
pub fn check(situation: Situation<'_>, question: &Question) -> Result<Checkup, String> {
    let view = situation.view;
    let what_ifs = losses::what_ifs(view, &question.losses)?;
    let scope: BTreeSet<NodeName> = what_ifs.iter().flat_map(|it| it.nodes.iter().cloned()).collect();
    let apps = Apps::of(situation, &question.workloads, &scope);

    let mut placer = Placer::new(view);
    let mut harms = Harms::default();
    let mut outcomes = Vec::new();
    for what_if in &what_ifs {
        let played = outcome::play(&apps, &mut placer, what_if);
        harms.add(&apps, what_if, &played);
        outcomes.push(played.outcome(&apps, what_if));
    }

    let mut findings = pdbs::findings(&apps);
    findings.extend(hazards::findings(&apps, &scope, &harms));
    findings.extend(harms.findings(&apps, !question.losses.is_empty()));
    let needed = [view.node_availability(), view.pods().availability(), view.pdbs().availability()];
    let unknown = needed
        .into_iter()
        .filter_map(|kind| kind.unknown)
        .chain(harms.missing)
        .chain(volumes::missing(&apps));
    let unknown: BTreeMap<_, _> = unknown.map(|unknown| (unknown.kind, unknown)).collect();
    findings.extend(unknown.values().map(unlisted));

    let unused_accepts = accept::mark(&apps, &question.accepts, &mut findings);
    findings.sort_by(|one, other| one.rank().cmp(&other.rank()));
    let judged = || apps.all.iter().filter(|app| app.is_in_scope && !app.is_task);
    Ok(Checkup {
        survives: !findings.iter().any(|finding| finding.counts_as(Severity::Critical)),
        nodes: scope.len(),
        apps: judged().count(),
        already_down: judged().filter(|app| app.ready == 0).map(|app| app.workload.to_string()).collect(),
        findings,
        unused_accepts,
        what_ifs: outcomes,
    })
}

/// What was not seen may hide anything, so it must not pass for a clean bill of health.
fn unlisted(Unknown { kind, reason }: &Unknown) -> Finding {
    let message = format!(
        "Not all {kind} are known ({}), so this check may have missed something.",
        reason.trim_end_matches('.')
    );
    let fix =
        format!("Let this user list {kind} in the whole cluster, or correct the one that is unreadable.");
    Finding::new(FindingKind::Unlisted, &kind.replace(' ', ""), Severity::Critical, message, fix)
}
