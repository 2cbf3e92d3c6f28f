//! Windows that cannot all be kept: those that never overlap, and those that cannot be read.

use std::collections::BTreeMap;

use super::{
    apps::Apps,
    finding::{Finding, FindingKind, Severity},
};
use crate::{
    cluster::{Node, WINDOW_ANNOTATION},
    disruption::Rules,
    kernel::WeeklyWindow,
};

pub(super) fn findings<'a>(apps: &'a Apps<'a>, nodes: impl Iterator<Item = &'a Node>) -> Vec<Finding> {
    let situation = apps.situation.shared();
    // Many nodes have the same windows, and a search that finds nothing is the longest.
    let mut overlaps = BTreeMap::new();
    let mut findings = Vec::new();
    for node in nodes {
        let rules = Rules::of(situation, Some(node));
        let (pods, policies) = (rules.pod_windows(node), rules.window_sets());
        let sets: Vec<_> = pods.keys().chain(&policies).copied().collect();
        let overlap =
            overlaps.entry(sets).or_insert_with_key(|it| WeeklyWindow::next_overlap(it, situation.now));
        if overlap.is_some() {
            continue;
        }
        let name = node.name();
        let whose = match (pods.is_empty(), policies.is_empty()) {
            (true, _) => "its policies",
            (_, true) => "its pods",
            _ => "its pods and its policies",
        };
        let message =
            format!("The windows of {whose} never overlap, so node {name} cannot be drained in one go.");
        let fix = "Widen a window, or keep these pods on different nodes.".into();
        findings.push(Finding {
            pods: pods.values().map(|pod| pod.meta.key.to_string()).collect(),
            nodes: vec![name.clone()],
            ..Finding::new(FindingKind::WindowsNeverOverlap, &name, Severity::Warning, message, fix)
        });
    }
    for app in apps.all.iter().filter(|app| app.is_in_scope) {
        let errors = apps.these(&app.members).filter_map(|member| {
            Some((member, member.pod.template.deferral.as_ref()?.windows.as_ref().err()?))
        });
        if let Some((_, error)) = errors.clone().next() {
            let message =
                format!("Its {WINDOW_ANNOTATION} cannot be read, so it holds every drain: {error}.");
            let fix = "Correct the annotation in its pod template.".into();
            let finding = Finding::about(app, FindingKind::UnreadableWindow, Severity::Warning, message, fix);
            findings.push(finding.with_pods(errors.map(|(member, _)| member)));
        }
    }
    findings
}
