//! One finding for each harm that the what-ifs do to an app or a PDB, told by the what-if that does the most.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    apps::{App, Apps, Budget, Member},
    finding::{Finding, FindingKind, Severity},
    hazards::{self, spread_by},
    losses::{Domain, WhatIf},
    outcome::Played,
    pdbs,
    words::{count, few},
};
use crate::{
    cluster::{ClusterView, Fit, Placement},
    kernel::{Name, Unknown},
};

/// One kind of harm to one app or PDB.
struct Harm<'a> {
    /// The what-if that takes the most pods. The rest of the fields are about that one.
    worst: &'a WhatIf,
    members: Vec<&'a Member<'a>>,
    /// The surest verdict on those pods, for a harm that is about room.
    placement: Option<Placement<'a>>,
    what_ifs: Vec<Name>,
    /// Some what-if takes one of the pods from a spot node.
    is_on_spot: bool,
}

/// The harms that the what-ifs have shown so far, by their kind and the place of their app or PDB.
#[derive(Default)]
pub(super) struct Harms<'a> {
    all: BTreeMap<(FindingKind, usize), Harm<'a>>,
    /// The apps that some what-if leaves with no Ready pod.
    pub down: BTreeSet<usize>,
    /// The apps with a pod that a local volume leaves no room for. The finding about that volume says so.
    tied: BTreeSet<usize>,
    /// The kinds that a verdict on room was Unknown for want of.
    pub missing: Vec<Unknown>,
}

impl<'a> Harms<'a> {
    pub fn add(&mut self, apps: &Apps<'a>, what_if: &'a WhatIf, played: &Played<'a>) {
        for (app, lost) in played.apps.iter().map(|(app, lost)| (&apps.all[*app], lost)) {
            let mut kind = FindingKind::Short;
            if lost.len() == app.ready {
                self.down.insert(app.place);
                kind = why_down(app, lost, what_if);
            }
            self.note((kind, app.place), what_if, lost, None);
        }
        for (pdb, lost) in &played.broken {
            self.note((FindingKind::PdbBroken, *pdb), what_if, lost, None);
        }
        let mut unplaced: BTreeMap<_, (Vec<_>, &Placement<'a>)> = BTreeMap::new();
        for (member, placement) in &played.unplaced {
            if let Some(missing) = &placement.missing {
                if !self.missing.contains(missing) {
                    self.missing.push(missing.clone());
                }
                continue;
            }
            let Some(app) = member.app else { continue };
            if member.local_claim.is_some_and(|claim| claim.ties_pod) {
                self.tied.insert(app);
                continue;
            }
            let kind = if placement.lacks_room() { FindingKind::NoRoom } else { FindingKind::RoomUnknown };
            let (members, surest) = unplaced.entry((kind, app)).or_insert((Vec::new(), placement));
            members.push(*member);
            if placement.verdict == Fit::DoesNotFit {
                *surest = placement;
            }
        }
        for (member, placement) in &played.held_by_spread {
            if let Some(app) = member.app {
                unplaced
                    .entry((FindingKind::StrictSpread, app))
                    .or_insert((Vec::new(), placement))
                    .0
                    .push(*member);
            }
        }
        for (key, (members, placement)) in unplaced {
            self.note(key, what_if, &members, Some(placement));
        }
    }

    fn note(
        &mut self,
        key: (FindingKind, usize),
        what_if: &'a WhatIf,
        members: &[&'a Member<'a>],
        placement: Option<&Placement<'a>>,
    ) {
        let empty = || Harm {
            worst: what_if,
            members: Vec::new(),
            placement: None,
            what_ifs: Vec::new(),
            is_on_spot: false,
        };
        let harm = self.all.entry(key).or_insert_with(empty);
        harm.what_ifs.push(what_if.name.clone());
        harm.is_on_spot |= members.iter().any(|member| member.spot_notice.is_some());
        if members.len() > harm.members.len() {
            (harm.worst, harm.members, harm.placement) = (what_if, members.to_vec(), placement.cloned());
        }
    }

    /// Every app falls short with any of its nodes, so that is said only of a what-if that `was_asked` for.
    pub fn findings(&self, apps: &Apps<'a>, was_asked: bool) -> Vec<Finding> {
        let view = apps.situation.view;
        let (autoscaler, workers) =
            (autoscaler(view), view.nodes().iter().filter(|node| !node.is_control_plane()).count());
        // The kinds come in their order, so that an app's worse harms are known before its lesser ones.
        let mut told = self.tied.clone();
        let mut findings = Vec::new();
        for (&(kind, place), harm) in &self.all {
            let finding = match kind {
                FindingKind::PdbBroken => {
                    let budget = &apps.budgets[place];
                    if budget.allowed() == 0 || budget.apps.keys().all(|app| self.down.contains(app)) {
                        continue;
                    }
                    told.extend(harm.members.iter().filter_map(|member| member.app));
                    let Some(finding) = broken(apps, budget, harm, workers) else { continue };
                    finding
                }
                FindingKind::Short if !was_asked || told.contains(&place) => continue,
                FindingKind::Short => short(&apps.all[place], harm),
                FindingKind::RoomUnknown if self.all.contains_key(&(FindingKind::NoRoom, place)) => continue,
                FindingKind::RoomUnknown => room_unknown(&apps.all[place], harm),
                FindingKind::StrictSpread => {
                    told.insert(place);
                    strict_spread(&apps.all[place], harm)
                }
                FindingKind::NoRoom => {
                    told.insert(place);
                    no_room(&apps.all[place], harm, autoscaler)
                }
                _ => {
                    told.insert(place);
                    down(apps, &apps.all[place], kind, harm)
                }
            };
            let others = match harm.what_ifs.len() - 1 {
                0 => String::new(),
                others => format!(" It shows in {} too.", count(others, "other what-if")),
            };
            let finding =
                Finding { message: finding.message + &others, what_ifs: harm.what_ifs.clone(), ..finding };
            findings.push(finding.with_pods(harm.members.iter().copied()));
        }
        findings
    }
}

/// The narrowest cause, so that an app's finding has one id whichever what-if shows it.
fn why_down(app: &App<'_>, lost: &[&Member<'_>], what_if: &WhatIf) -> FindingKind {
    if app.is_bare {
        FindingKind::BarePod
    } else if app.replicas == 1 {
        FindingKind::SingleReplica
    } else if app.ready == 1 {
        FindingKind::Down
    } else if lost.windows(2).all(|pair| pair[0].pod.node == pair[1].pod.node) {
        FindingKind::OneNode
    } else if what_if.domain == Domain::Zone {
        FindingKind::OneZone
    } else {
        FindingKind::Down
    }
}

fn down(apps: &Apps<'_>, app: &App<'_>, kind: FindingKind, harm: &Harm<'_>) -> Finding {
    let (what_if, ready) = (&harm.worst.name, app.ready);
    let node = few(harm.members.iter().filter_map(|member| member.pod.node.as_ref()).take(1), 1);
    let (mut message, fix): (String, String) = match kind {
        FindingKind::BarePod => (
            format!("It would be gone for good with node {node}, as no controller would replace it."),
            "Run it from a Deployment, a StatefulSet or a Job.".into(),
        ),
        FindingKind::SingleReplica => (
            format!("It would be down if node {node} went, which has its only replica."),
            "Run 2 replicas or more, on different nodes.".into(),
        ),
        FindingKind::OneNode => (
            format!("It would be down if node {node} went, which has all {ready} of its Ready pods."),
            spread_by("kubernetes.io/hostname"),
        ),
        FindingKind::OneZone => hazards::in_one_zone(what_if, ready),
        _ if ready == 1 => (
            format!("It would be down if node {node} went, as only 1 of its {} pods is Ready.", app.replicas),
            "Find out why its other pods are not Ready.".into(),
        ),
        _ => (
            format!("It would be down if {what_if} went, which have all {ready} of its Ready pods."),
            match harm.worst.domain {
                Domain::Spot => "Keep a replica on an on-demand node, by a spread over the capacity type.",
                _ => "Keep a replica on another node, by a topologySpreadConstraint or a podAntiAffinity.",
            }
            .into(),
        ),
    };
    if harm.members.iter().all(|member| apps.is_surged(member)) {
        message += " Its surge covers a drain, but not a node that is lost without notice.";
    }
    let pdbs = pdbs::names(apps, harm.members.iter().copied());
    if !pdbs.is_empty() {
        message += &format!(" PDB {} would not stop that.", few(&pdbs, 2));
    }
    Finding { pod_disruption_budgets: pdbs, ..Finding::about(app, kind, Severity::Critical, message, fix) }
}

fn no_room(app: &App<'_>, harm: &Harm<'_>, autoscaler: Option<&str>) -> Finding {
    let (what_if, pods, reason) = (&harm.worst.name, count(harm.members.len(), "pod"), harm.reason());
    let is_sure = harm.placement.as_ref().is_some_and(|it| it.verdict == Fit::DoesNotFit);
    let fate = if is_sure { "would have no room" } else { "would compete for too little room" };
    let mut message = format!("If {what_if} went, {pods} {fate}: {reason}.");
    let fix = match autoscaler {
        Some(name) => {
            message += &format!(" {name} may add a node, which takes minutes.");
            "Keep a spare node that it can run on, or accept this if it can wait for a new one."
        }
        None => {
            "Add a node that it can run on, or lower the request or loosen the rule that keeps it off the others."
        }
    };
    // A pod that serves nobody now is not missed while it is Pending.
    let is_missed = harm.members.iter().any(|member| member.is_ready());
    let severity = if is_missed { Severity::Critical } else { Severity::Warning };
    Finding::about(app, FindingKind::NoRoom, severity, message, fix.into())
}

fn strict_spread(app: &App<'_>, harm: &Harm<'_>) -> Finding {
    let (what_if, pods) = (&harm.worst.name, count(harm.members.len(), "pod"));
    let message =
        format!("If {what_if} went, its spread would keep {pods} Pending until the lost Nodes are deleted.");
    let fix = "Set nodeTaintsPolicy: Honor, or whenUnsatisfiable: ScheduleAnyway, on the constraint.".into();
    Finding::about(app, FindingKind::StrictSpread, Severity::Warning, message, fix)
}

fn room_unknown(app: &App<'_>, harm: &Harm<'_>) -> Finding {
    let (what_if, pods) = (&harm.worst.name, count(harm.members.len(), "pod"));
    let message = format!("If {what_if} went, {pods} may or may not have room: {}.", harm.reason());
    let fix = "Make sure by hand that another node could take it.".into();
    Finding::about(app, FindingKind::RoomUnknown, Severity::Info, message, fix)
}

fn short(app: &App<'_>, harm: &Harm<'_>) -> Finding {
    let (what_if, ready) = (&harm.worst.name, app.ready);
    let left = ready - harm.members.len();
    let message =
        format!("If {what_if} went, it would have {left} of {ready} Ready until its pods are replaced.");
    let fix = format!("Add replicas, if {left} cannot carry its load.");
    Finding::about(app, FindingKind::Short, Severity::Info, message, fix)
}

fn broken(apps: &Apps<'_>, budget: &Budget<'_>, harm: &Harm<'_>, workers: usize) -> Option<Finding> {
    let (what_if, lost, allowed) = (&harm.worst.name, harm.members.len(), budget.allowed());
    let overrides = apps.situation.disruption.drain.overrides_pdbs
        && harm.members.iter().all(|member| apps.is_managed(member));
    let fate =
        if overrides { "davit would delete them past it" } else { "they would go with no graceful stop" };
    let message = format!(
        "If {what_if} went, PDB {} would lose {lost} pods, and it allows {allowed}. At a deadline, {fate}.",
        budget.pdb.meta.key
    );
    // With more replicas than nodes, a sound app has several on each. That matters where deadlines are common.
    let is_even = harm.worst.domain == Domain::Node && lost <= budget.healthy.div_ceil(workers.max(1));
    let severity = if is_even && !harm.is_on_spot { Severity::Info } else { Severity::Warning };
    let fix = format!("Let the PDB allow {lost} disruptions, or spread its pods so that fewer go together.");
    pdbs::about(apps, budget, FindingKind::PdbBroken, severity, message, fix)
}

impl Harm<'_> {
    fn reason(&self) -> &str {
        self.placement.as_ref().map_or("", |placement| placement.reason.trim_end_matches('.'))
    }
}

/// The autoscaler that the cluster shows signs of. One that the cloud runs out of sight shows none.
fn autoscaler(view: &ClusterView) -> Option<&'static str> {
    let has_label = |key| view.nodes().iter().any(|node| node.labels.get(key).is_some());
    let mut owners = view.pods().last_seen().iter().filter_map(|pod| pod.owned_by("Deployment"));
    if view.node_claims().last_seen().count() > 0 || has_label("karpenter.sh/nodepool") {
        Some("Karpenter")
    } else {
        owners.any(|name| name.contains("cluster-autoscaler")).then_some("cluster-autoscaler")
    }
}
