//! What is wrong with an app or a node as it stands: one zone, long grace, and pins.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    apps::{App, Apps, Member},
    finding::{Finding, FindingKind, Severity, nodes_of},
    harms::Harms,
    volumes, windows,
    words::nodes,
};
use crate::{
    cluster::{Marker, Node},
    disruption::{Rules, pod_hold},
    kernel::{NodeName, Timer},
};

pub(super) fn findings(apps: &Apps<'_>, scope: &BTreeSet<NodeName>, harms: &Harms<'_>) -> Vec<Finding> {
    let all_nodes = || apps.situation.view.nodes().iter();
    let zones: BTreeSet<_> =
        all_nodes().filter(|node| !node.is_control_plane()).filter_map(Node::zone).collect();
    let in_scope = || all_nodes().filter(|node| scope.contains(&node.name()));
    let mut findings = marked_nodes(in_scope());
    findings.extend(pinning_pods(apps, in_scope()));
    findings.extend(windows::findings(apps, in_scope()));
    for app in apps.all.iter().filter(|app| app.is_in_scope) {
        if zones.len() > 1 && !harms.down.contains(&app.place) {
            findings.extend(one_zone(apps, app));
        }
        findings.extend(down_for_room(apps, app));
        findings.extend(long_grace(apps, app));
        findings.extend(volumes::finding(apps, app));
    }
    findings
}

/// How to spread an app over the values of this node label.
pub(super) fn spread_by(label: &str) -> String {
    format!("Give its pods a topologySpreadConstraint with topologyKey: {label}.")
}

/// What happens to an app that is all in one zone, and the fix. `zone` is as in "zone a".
pub(super) fn in_one_zone(zone: &str, ready: usize) -> (String, String) {
    let message = format!("It would be down if {zone} went, which has all {ready} of its Ready pods.");
    (message, spread_by(Node::ZONE_LABEL))
}

/// An app that is down already has nothing for a what-if to take, so its other findings go. This one takes their place.
fn down_for_room(apps: &Apps<'_>, app: &App<'_>) -> Option<Finding> {
    if app.is_task || app.is_bare || app.ready > 0 {
        return None;
    }
    let pending = apps.these(&app.members).filter(|member| member.pod.unschedulable.is_some());
    let reason = pending.clone().find_map(|member| member.pod.unschedulable.as_deref())?;
    let message = format!("It is down now, as no node takes its pods: {}.", reason.trim_end_matches('.'));
    let fix = "Add a node that it can run on, or give back one that is drained.".into();
    Some(Finding::about(app, FindingKind::Down, Severity::Critical, message, fix).with_pods(pending))
}

fn one_zone(apps: &Apps<'_>, app: &App<'_>) -> Option<Finding> {
    let ready = apps.these(&app.members).filter(|member| member.is_ready());
    let mut zones = ready.clone().map(|member| member.node.and_then(Node::zone));
    let zone = zones.next()??;
    if app.is_task || app.ready < 2 || app.replicas < 2 || zones.any(|other| other != Some(zone)) {
        return None;
    }
    let (message, fix) = in_one_zone(&format!("zone {zone}"), app.ready);
    Some(Finding::about(app, FindingKind::OneZone, Severity::Warning, message, fix).with_pods(ready))
}

fn long_grace(apps: &Apps<'_>, app: &App<'_>) -> Option<Finding> {
    let by_flag = apps.situation.disruption.drain.pod_grace;
    let cut = apps.these(&app.members).filter(|member| member.is_in_scope).filter_map(|member| {
        let notice = member.spot_notice?;
        let by_flag = if apps.is_managed(member) { by_flag } else { None };
        let grace = by_flag.unwrap_or(member.pod.template.grace);
        (grace > notice).then_some((member, grace.as_secs(), notice.as_secs(), by_flag.is_some()))
    });
    let cut: Vec<_> = cut.collect();
    let (_, grace, notice, is_by_flag) = cut.iter().min_by_key(|(_, _, notice, _)| *notice)?;
    let members = || cut.iter().map(|(member, ..)| *member);
    let message = format!(
        "Its pods get {grace}s to stop, and would be killed early on spot {}, with {notice}s of notice.",
        nodes(&nodes_of(members()))
    );
    let setting = if *is_by_flag {
        "davit's --pod-termination-grace-period"
    } else {
        "its terminationGracePeriodSeconds"
    };
    let fix = format!("Lower {setting} to under {notice}, or keep it off spot nodes.");
    Some(Finding::about(app, FindingKind::LongGrace, Severity::Warning, message, fix).with_pods(members()))
}

/// One finding for each marker, since a node pool's template puts it on every node.
fn marked_nodes<'a>(all: impl Iterator<Item = &'a Node>) -> Vec<Finding> {
    let mut marked: BTreeMap<&str, Vec<NodeName>> = BTreeMap::new();
    // A fence marks its own node, so that no autoscaler takes it.
    for node in all.filter(|node| node.note.is_none()) {
        if let Some(key) = node.do_not_disrupt {
            marked.entry(key).or_default().push(node.name());
        }
    }
    let finding = |(key, names): (&str, Vec<NodeName>)| {
        let message = format!("The annotation {key} keeps every voluntary drain off {}.", nodes(&names));
        let fix = "Remove the annotation, unless the node is meant to stay.".into();
        Finding {
            nodes: names,
            ..Finding::new(FindingKind::PinnedNode, key, Severity::Warning, message, fix)
        }
    };
    marked.into_iter().map(finding).collect()
}

/// The apps whose pods a voluntary drain would wait for with no end. A task's pods end by themselves.
fn pinning_pods<'a>(apps: &'a Apps<'a>, all: impl Iterator<Item = &'a Node>) -> Vec<Finding> {
    let mut pinning: BTreeMap<usize, (Pin, Vec<&Member<'_>>)> = BTreeMap::new();
    for node in all {
        let rules = Rules::of(apps.situation.shared(), Some(node));
        for member in apps.on(&node.name()) {
            if let Some(app) = member.app.filter(|app| !apps.all[*app].is_task)
                && let Some(pin) = pin(apps, &rules, node, member)
            {
                pinning.entry(app).or_insert((pin, Vec::new())).1.push(member);
            }
        }
    }
    let finding = |(app, (Pin { why, fix }, members)): (usize, (Pin, Vec<&Member<'_>>))| {
        let pinned = nodes(&nodes_of(members.iter().copied()));
        let message = format!("A voluntary drain of {pinned} would wait for it for ever. {why}");
        Finding::about(&apps.all[app], FindingKind::PinnedNode, Severity::Warning, message, fix.into())
            .with_pods(members.iter().copied())
    };
    pinning.into_iter().map(finding).collect()
}

struct Pin {
    why: String,
    fix: &'static str,
}

fn pin(apps: &Apps<'_>, rules: &Rules<'_>, node: &Node, member: &Member<'_>) -> Option<Pin> {
    let (situation, pod) = (apps.situation.shared(), member.pod);
    let is_marked = matches!(pod.template.marker, Some(Marker::DoNotDisrupt { until: None, .. }));
    // Other tools heed a marker too, and only davit heeds its own settings.
    if !is_marked && !apps.is_managed(member) {
        return None;
    }
    if !is_marked && pod.has_local_data && !situation.settings.drain.deletes_local_data {
        let why = "It has an emptyDir volume, and --delete-local-data is off.".into();
        return Some(Pin { why, fix: "Remove the volume, or run davit with --delete-local-data." });
    }
    let mut timer = Timer::new(situation.now);
    let why = pod_hold(situation, rules, node, pod, &mut timer)?;
    if timer.wake_at.is_some() || pod.template.marker == Some(Marker::Skip) {
        return None;
    }
    let fix = match is_marked {
        true => "Remove the marker from its pods, and guard them with a PDB.",
        false => {
            "Annotate its pods with cluster-autoscaler.kubernetes.io/safe-to-evict=true, if they may go."
        }
    };
    Some(Pin { why, fix })
}
