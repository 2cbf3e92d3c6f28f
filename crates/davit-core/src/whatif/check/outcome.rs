//! What the loss of some nodes would do, with no notice and no replacement first.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    apps::{Apps, Member},
    finding::WorkloadName,
    losses::{Domain, WhatIf},
};
use crate::{
    cluster::{Departure, Fit, Move, Placement, Placer},
    kernel::{Name, NodeName},
};

/// All that one what-if would do. Its fields are public through `-o json`, and never change.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The what-if, as findings name it.
    pub name: Name,
    /// The nodes that it takes.
    pub nodes: Vec<NodeName>,
    /// The apps that would go down or fall short. Those with the fewest Ready pods left come first.
    pub workloads: Vec<WorkloadLoss>,
    /// The pods that would have no room, or that compete for too little.
    pub pods_without_room: Vec<PodWithoutRoom>,
    /// The PDBs that would lose more pods than they allow.
    pub broken_budgets: Vec<String>,
}

/// What one app would lose.
#[derive(Debug, Serialize)]
pub struct WorkloadLoss {
    /// The app.
    #[serde(flatten)]
    pub workload: WorkloadName,
    /// How many Ready pods it has in all.
    pub ready: usize,
    /// How many of those are on the nodes.
    pub leaving: usize,
}

/// A pod that would have no room.
#[derive(Debug, Serialize)]
pub struct PodWithoutRoom {
    /// The pod's namespace and name.
    pub pod: String,
    /// DoesNotFit, or Unknown for one of several that cannot all be placed.
    pub verdict: Fit,
    /// Why, as the scheduler would word it.
    pub reason: String,
}

/// One what-if, played.
pub(super) struct Played<'a> {
    /// The Ready pods that each app loses.
    pub apps: BTreeMap<usize, Vec<&'a Member<'a>>>,
    /// The Ready pods that each PDB loses, where that is more than it allows.
    pub broken: BTreeMap<usize, Vec<&'a Member<'a>>>,
    /// The pods that are not sure to have room.
    pub unplaced: Vec<(&'a Member<'a>, Placement<'a>)>,
    /// Those that have room only once the lost Nodes are deleted, since until then a spread counts their domain.
    pub held_by_spread: Vec<(&'a Member<'a>, Placement<'a>)>,
}

pub(super) fn play<'a>(apps: &'a Apps<'a>, placer: &mut Placer<'a>, what_if: &WhatIf) -> Played<'a> {
    let mut played = Played {
        apps: BTreeMap::new(),
        broken: BTreeMap::new(),
        unplaced: Vec::new(),
        held_by_spread: Vec::new(),
    };
    let mut moving = Vec::new();
    for member in what_if.nodes.iter().flat_map(|node| apps.on(node)) {
        let Some(app) = member.app.map(|app| &apps.all[app]) else { continue };
        if !app.is_bare {
            moving.push(member);
        }
        if member.is_ready() && !app.is_task {
            played.apps.entry(app.place).or_default().push(member);
            for pdb in &member.pdbs {
                played.broken.entry(*pdb).or_default().push(member);
            }
        }
    }
    played.broken.retain(|pdb, lost| lost.len() > apps.budgets[*pdb].allowed());
    if !moving.is_empty() {
        let departure = Departure {
            closed: what_if.nodes.clone(),
            are_lost: true,
            moves: moving.iter().map(|member| Move::of(member.pod)).collect(),
            ..Departure::default()
        };
        let placements = placer.place(&departure);
        // One machine's Node is soon deleted. Those of a zone that is out may stay for hours.
        let is_spread = |member: &Member<'_>| !member.pod.sizing.constraints().spread.is_empty();
        if what_if.domain == Domain::Zone && moving.iter().any(|member| is_spread(member)) {
            let meanwhile = placer.place(&Departure { are_lost: false, ..departure });
            for ((member, later), now) in moving.iter().zip(&placements).zip(meanwhile) {
                if is_spread(member) && now.verdict == Fit::DoesNotFit && !later.lacks_room() {
                    played.held_by_spread.push((member, now));
                }
            }
        }
        let placed = moving.into_iter().zip(placements);
        played.unplaced = placed.filter(|(_, placement)| placement.verdict != Fit::Fits).collect();
    }
    played
}

impl Played<'_> {
    pub fn outcome(self, apps: &Apps<'_>, what_if: &WhatIf) -> Outcome {
        let loss = |(app, lost): (&usize, &Vec<_>)| {
            let app = &apps.all[*app];
            WorkloadLoss { workload: app.name(), ready: app.ready, leaving: lost.len() }
        };
        let mut workloads: Vec<_> = self.apps.iter().map(loss).collect();
        workloads.sort_by_key(|loss| loss.ready - loss.leaving);
        let without_room = self.unplaced.into_iter().map(|(_, it)| it).filter(Placement::lacks_room);
        Outcome {
            name: what_if.name.clone(),
            nodes: what_if.nodes.iter().cloned().collect(),
            workloads,
            pods_without_room: without_room
                .map(|it| PodWithoutRoom {
                    pod: it.pod.meta.key.to_string(),
                    verdict: it.verdict,
                    reason: it.reason,
                })
                .collect(),
            broken_budgets: self
                .broken
                .keys()
                .map(|pdb| apps.budgets[*pdb].pdb.meta.key.to_string())
                .collect(),
        }
    }
}
