//! "What if these nodes went now?", answered by playing the real planners on a copy of the view.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::effect::effect;
use crate::{
    cluster::{Node, Pdb, Pod},
    disruption::{
        Blocker, BlockerReason, Disruption, DisruptionAction, Drain, Ledger, Record, RecordSpec, Rules,
        Standing, Staying, gate, surge_rules,
    },
    jobs::{Action, Observation, Settings, Situation, View, node_inputs, plan},
    kernel::{Cause, History, Key, Meta, Name, NodeName, PlanOf, Subject, Timer, Update},
};

/// What would happen if some nodes went now. Its fields are public through `-o json`, and never change.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    /// The nodes that may go together, in order, if each round is back in service before the next.
    pub rounds: Vec<Vec<NodeName>>,
    /// The nodes that would not go, and why.
    pub waiting: BTreeMap<NodeName, String>,
    /// The workloads with Ready pods on the nodes. Those that would have the fewest left come first.
    pub workloads: Vec<WorkloadOutlook>,
    /// The PDBs that cover pods on the nodes, with the worst verdict first.
    pub pod_disruption_budgets: Vec<PdbOutlook>,
    /// The pods that a voluntary drain would wait for.
    pub held_pods: Vec<Blocker>,
}

/// What one workload would lose.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadOutlook {
    /// The kind of the pods' owner, or `Pod` for a pod that has none.
    pub kind: Name,
    /// The owner's namespace and name.
    pub name: String,
    /// How many Ready pods it has in all.
    pub ready: usize,
    /// How many of those are on the nodes.
    pub leaving: usize,
    /// Whether each gets a replacement first, so that none is missed.
    pub surged: bool,
    /// Why the pods get no replacement first, if the workload has opted in.
    pub not_surged_because: Option<String>,
}

/// What one PodDisruptionBudget would do to the drains.
#[derive(Debug, Serialize)]
pub struct PdbOutlook {
    /// The PDB's namespace and name.
    pub name: String,
    /// Whether it would let the pods go.
    pub verdict: Verdict,
    /// The pods on the nodes that it covers.
    pub pods: Vec<String>,
    /// The numbers behind the verdict, in a sentence.
    pub message: String,
}

/// Whether a PDB would let its pods go, from the worst answer to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Verdict {
    /// No amount of waiting would let the pods go.
    Never,
    /// No pod may go now, but that can change.
    Blocks,
    /// The pods must go a few at a time.
    Slows,
    /// All of the pods may go at once.
    Allows,
}

/// What would happen if these nodes were drained now, for this cause.
///
/// The preview ignores the ledger, which only the controller can find. Drains under way count by their fences.
pub fn preview(
    mut view: View,
    settings: &Settings,
    nodes: &[NodeName],
    cause: Cause,
    now: Timestamp,
) -> Preview {
    view.assume_current(now);
    let history = History::new(now);
    let nodes: Vec<_> = nodes.iter().filter_map(|name| view.nodes().named(name).cloned()).collect();
    let records: Vec<_> =
        nodes.iter().enumerate().map(|(place, node)| imagine(place, node, cause, now)).collect();
    let mut preview = Preview::default();
    preview.assess_pods(Situation::new(&view, &history, settings, now), &nodes, &records);
    for record in &records {
        view.observe(Observation::Record(Update::Changed(record.clone())));
    }
    preview.find_order(view, settings, records, now);
    preview
}

/// A made-up record for the node. Its name keeps the order in which the nodes were given.
fn imagine(place: usize, node: &Node, cause: Cause, now: Timestamp) -> Record {
    let name = Name::from(format!("(preview {place:06})"));
    let (node_name, node_uid) = (Some(node.name()), Some(node.meta.uid.clone()));
    let meta = Meta { key: Key::cluster(name.clone()), uid: name.into(), version: 1, created: now };
    Record {
        meta,
        spec: RecordSpec { node_name, node_uid, cause, ..RecordSpec::default() },
        ..Record::default()
    }
}

impl Preview {
    /// Plays the queue round by round, giving each round's nodes back before the next.
    fn find_order(&mut self, mut view: View, settings: &Settings, mut left: Vec<Record>, now: Timestamp) {
        let history = History::new(now);
        while !left.is_empty() {
            let queue = plan(Situation::new(&view, &history, settings, now), &Subject::Queue);
            for action in &queue.actions {
                if let Some(observation) = effect(&view, action, now) {
                    view.observe(observation);
                }
            }
            let situation = Situation::new(&view, &history, settings, now);
            let standing = |record: &Record| {
                let node = record.node_name().and_then(|name| view.nodes().named(name));
                gate::standing(situation.shared(), record, node, &mut Timer::new(situation.now))
            };
            let (going, rest): (Vec<_>, Vec<_>) =
                left.into_iter().partition(|record| standing(record) == Standing::Draining);
            left = rest;
            if going.is_empty() {
                let why = |record: &Record| match standing(record) {
                    Standing::Noted(why) | Standing::Ending(_, why) => why.to_owned(),
                    _ => queued_message(&view, &queue.actions, record),
                };
                self.waiting.extend(
                    left.iter().filter_map(|record| Some((record.node_name()?.clone(), why(record)))),
                );
                return;
            }
            self.rounds.push(going.iter().filter_map(Record::node_name).cloned().collect());
            for record in &going {
                give_back(&mut view, record);
            }
        }
    }

    fn assess_pods(&mut self, situation: Situation<'_>, nodes: &[Node], records: &[Record]) {
        let view = situation.view;
        let mut leaving = Vec::new();
        for (node, record) in nodes.iter().zip(records) {
            let Some(disruption) = Disruption::under(situation.shared(), &[record]) else { continue };
            let rules = Rules::of(situation.shared(), Some(node));
            let pod_rules = &node_inputs(situation, node, &[record]).pod_rules;
            let drain = Drain {
                situation: situation.shared(),
                rules,
                node,
                disruption: &disruption,
                pod_rules,
                evictor: None,
            };
            let selection = drain.select(&mut PlanOf::new(situation.now));
            let is_hold = |blocker: &Blocker| {
                matches!(blocker.reason, BlockerReason::DoNotDisrupt | BlockerReason::WorkloadShort)
            };
            self.held_pods.extend(selection.blockers.into_iter().filter(is_hold));
            for Staying { pod, .. } in selection.staying.into_iter().filter(|staying| !staying.pod.is_daemon)
            {
                let deployment = if situation.disruption.drain.surges {
                    surge_rules::opted_in(view, &drain.rules, pod)
                } else {
                    None
                };
                let objection =
                    deployment.and_then(|deployment| surge_rules::objection(view, deployment, pod));
                let Some(pod) = view.pods().last_seen().get(&pod.meta.key) else { continue };
                leaving.push(Leaving {
                    pod,
                    is_surged: deployment.is_some() && objection.is_none(),
                    objection,
                });
            }
        }
        self.workloads = workloads(view, &leaving);
        self.pod_disruption_budgets = pdbs(view, &leaving);
    }
}

/// What the queue's plan tells the record, or else what it was told before.
fn queued_message(view: &View, actions: &[Action], record: &Record) -> String {
    let planned = actions.iter().filter_map(Action::as_shared).find_map(|action| match action {
        DisruptionAction::SetStatus { record: meta, status, .. } if meta.uid == record.meta.uid => {
            status.message.clone()
        }
        _ => None,
    });
    planned.or_else(|| view.records().get(&record.meta.key)?.status.message.clone()).unwrap_or_default()
}

/// Changes the view as if the node had been drained and returned to service.
fn give_back(view: &mut View, record: &Record) {
    view.observe(Observation::Record(Update::Missing(record.meta.clone())));
    if let Some(mut node) = record.node_name().and_then(|name| view.nodes().named(name)).cloned() {
        node.meta.version += 1;
        node.cordoned = false;
        view.observe(Observation::Node(Update::Changed(node)));
    }
    if let Some(Ledger { mut meta, mut slots, losses, turns }) = view.ledger().cloned() {
        meta.version += 1;
        slots.retain(|slot| slot.record != record.meta.uid);
        view.observe(Observation::Ledger(Update::Changed(Ledger { meta, slots, losses, turns })));
    }
}

struct Leaving<'a> {
    pod: &'a Pod,
    is_surged: bool,
    objection: Option<String>,
}

/// The workloads of these pods. Those that would have the fewest Ready pods left come first.
fn workloads(view: &View, leaving: &[Leaving<'_>]) -> Vec<WorkloadOutlook> {
    let mut found = BTreeMap::new();
    for Leaving { pod, is_surged, objection } in leaving.iter().filter(|leaving| leaving.pod.is_serving()) {
        let namespace = &pod.meta.key.namespace;
        let (kind, name) = match &pod.owner {
            Some(owner) => (owner.kind.clone(), format!("{namespace}/{}", owner.name)),
            None => ("Pod".into(), pod.meta.key.to_string()),
        };
        let is_peer = |other: &&Pod| {
            other.is_serving() && other.owner == pod.owner && other.meta.key.namespace == *namespace
        };
        let outlook = found.entry((name.clone(), kind.clone())).or_insert_with(|| {
            let ready = pod.workload_id().map_or(1, |id| view.pods_of(id).filter(is_peer).count());
            WorkloadOutlook {
                kind,
                name,
                ready,
                leaving: 0,
                surged: true,
                not_surged_because: objection.clone(),
            }
        });
        outlook.leaving += 1;
        outlook.surged &= is_surged;
    }
    let mut all: Vec<_> = found.into_values().collect();
    all.sort_by_key(|outlook| (outlook.surged, outlook.ready.saturating_sub(outlook.leaving)));
    all
}

/// The PDBs that cover these pods. The worst verdicts come first.
fn pdbs(view: &View, leaving: &[Leaving<'_>]) -> Vec<PdbOutlook> {
    let keys: BTreeSet<_> =
        leaving.iter().flat_map(|leaving| view.pdbs_covering(leaving.pod)).map(|pdb| &pdb.meta.key).collect();
    let outlook = |pdb: &Pdb| {
        let own: Vec<_> = leaving.iter().filter(|leaving| pdb.covers(leaving.pod)).collect();
        let (verdict, message) = judge(view, pdb, &own);
        let pods = own.iter().map(|leaving| leaving.pod.meta.key.to_string()).collect();
        PdbOutlook { name: pdb.meta.key.to_string(), verdict, pods, message }
    };
    let mut all: Vec<_> =
        keys.into_iter().filter_map(|key| view.pdbs().last_seen().get(key)).map(outlook).collect();
    all.sort_by_key(|outlook| outlook.verdict);
    all
}

fn judge(view: &View, pdb: &Pdb, leaving: &[&Leaving<'_>]) -> (Verdict, String) {
    let Pdb { healthy, required, expected, allowed, .. } = *pdb;
    let refused = |leaving: &&&Leaving<'_>| Pdb::would_refuse(&view.pdbs_covering(leaving.pod), leaving.pod);
    let shared = leaving.iter().filter(refused).find(|leaving| view.pdbs_covering(leaving.pod).len() > 1);
    let needs_room = |leaving: &&&Leaving<'_>| !leaving.is_surged || pdb.is_relative || healthy < required;
    let is_refusing = leaving.iter().filter(needs_room).any(|leaving| refused(&leaving));
    let charged = leaving.iter().filter(needs_room).filter(|leaving| leaving.pod.ready).count();
    let count = format!("It requires {required} of {expected} healthy, and has {healthy}");
    match &pdb.sync_error {
        _ if let Some(shared) = shared => (
            Verdict::Never,
            format!(
                "Kubernetes evicts no pod that several budgets select, as they do {}.",
                shared.pod.meta.key
            ),
        ),
        Some(error) if is_refusing => (Verdict::Never, format!("Kubernetes cannot work it out: {error}")),
        _ if is_refusing && pdb.outdated => (Verdict::Blocks, "Kubernetes has yet to count its pods.".into()),
        _ if is_refusing && pdb.has_no_slack() => {
            (Verdict::Never, format!("{count}, so waiting will not help."))
        }
        _ if is_refusing => (Verdict::Blocks, format!("{count}, so none may go until more are.")),
        _ if charged > usize::try_from(allowed).unwrap_or(0) => {
            (Verdict::Slows, format!("{count}, so {allowed} may go at a time."))
        }
        _ => (Verdict::Allows, format!("{count}.")),
    }
}
