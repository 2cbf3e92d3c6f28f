//! "What if these nodes went now?", answered by playing the real planners on a copy of the view.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    downtime::{Downtime, downtime},
    effect::effect,
    pdb_outlook::{Leaving, PdbOutlook, pdbs},
};
use crate::{
    cluster::{Departure, Fit, Move, Node, Placement, Placer},
    disruption::{
        Blocker, BlockerReason, Disruption, Drain, Ledger, Record, RecordSpec, Rules, Standing, Staying,
        gate, room, surge_rules,
    },
    jobs::{Observation, Plan, Settings, Situation, View, node_inputs, plan},
    kernel::{
        Cause, History, Key, Meta, Name, NodeName, Outcome, PlanOf, Subject, Timer, Uid, Update, time::after,
    },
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
    /// Whether each pod that is made again would get a node, with all of the nodes closed. The worst come first.
    pub placements: Vec<PodOutlook>,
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
    /// Whether one of the pods, or one that competes with it, would have nowhere to go.
    pub lacks_room: bool,
    /// About how long it would have no Ready pod. It is null if no end can be foreseen.
    pub down_seconds: Option<i64>,
    /// About how long it would have fewer Ready pods than now. It is null if no end can be foreseen.
    pub degraded_seconds: Option<i64>,
}

/// Whether one pod's replacement would get a node.
#[derive(Debug, Serialize)]
pub struct PodOutlook {
    /// The pod's namespace and name.
    pub pod: String,
    /// What kube-scheduler would make of it.
    pub verdict: Fit,
    /// Why, in a sentence.
    pub reason: String,
    /// The pod is one of several that certainly cannot all be placed. The scheduler chooses which is left out.
    pub contended: bool,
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
    // A preview writes nothing, so it must not say that room has been asked for.
    let mut settings = settings.clone();
    settings.disruption.room.makes_placeholders = false;
    let settings = &settings;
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
            let told = settle_queue(&mut view, settings, now);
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
                    _ => told.get(&record.meta.uid).cloned().unwrap_or_default(),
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
            for Staying { pod, .. } in
                selection.staying.into_iter().filter(|it| !it.pod.is_daemon && !it.pod.is_placeholder())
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
        let moved = leaving.iter().filter(|it| it.pod.owner.is_some());
        let departure = Departure {
            closed: nodes.iter().map(Node::name).collect(),
            moves: moved
                .map(|it| Move { is_surged: it.is_surged && it.pod.ready, ..Move::of(it.pod) })
                .collect(),
            ..Departure::default()
        };
        let mut placements = Placer::new(view).place(&departure);
        placements.sort_by_key(|it| (!it.lacks_room(), it.verdict == Fit::Fits));
        self.workloads = workloads(view, &leaving, &placements);
        let outlook = |it: Placement<'_>| PodOutlook {
            pod: it.pod.meta.key.to_string(),
            verdict: it.verdict,
            reason: it.reason,
            contended: it.is_contended,
        };
        self.placements = placements.into_iter().map(outlook).collect();
        self.pod_disruption_budgets = pdbs(view, &leaving);
    }
}

/// Plays the queue until it has decided all that it can, as one plan does only so much. Returns each record's message.
fn settle_queue(view: &mut View, settings: &Settings, now: Timestamp) -> BTreeMap<Uid, String> {
    let mut history = History::new(now);
    for _ in 0..=view.records().count() {
        let Plan { actions, timer, .. } =
            plan(Situation::new(view, &history, settings, now), &Subject::Queue);
        let mut is_unfinished = timer.wake_at.is_some_and(|time| time <= after(now, room::CONTINUE_AFTER));
        for action in &actions {
            // The command has read what owners it could, so a question gets no further answer.
            if action.is_look_up() {
                is_unfinished |= history.last(action.key().step, &action.key().object).is_none();
                history.note(action.key(), Outcome::Applied, now);
            } else if let Some(observation) = effect(view, action, now) {
                view.observe(observation);
            }
        }
        if !is_unfinished {
            break;
        }
    }
    view.records().iter().filter_map(|it| Some((it.meta.uid.clone(), it.status.message.clone()?))).collect()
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

/// The workloads of these pods. Those that would have the fewest Ready pods left come first.
fn workloads(view: &View, leaving: &[Leaving<'_>], placements: &[Placement<'_>]) -> Vec<WorkloadOutlook> {
    let placements: BTreeMap<_, _> = placements.iter().map(|it| (&it.pod.meta.key, it)).collect();
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for it in leaving.iter().filter(|it| it.pod.is_serving()) {
        let key = &it.pod.meta.key;
        let (kind, name) = match &it.pod.owner {
            Some(owner) => (owner.kind.clone(), format!("{}/{}", key.namespace, owner.name)),
            None => ("Pod".into(), key.to_string()),
        };
        by_workload.entry((name, kind)).or_default().push(it);
    }
    let outlook = |((name, kind), own): ((String, Name), Vec<&Leaving<'_>>)| {
        let pod = own[0].pod;
        let ready =
            pod.workload().map_or(1, |it| view.pods_of_workload(&it).filter(|it| it.is_serving()).count());
        let surged = own.iter().all(|it| it.is_surged);
        let placed: Vec<_> = own.iter().filter_map(|it| placements.get(&it.pod.meta.key).copied()).collect();
        let pdbs = view.pdbs_covering(pod).into_iter().filter(|pdb| pdb.required > 0);
        let at_once = pdbs.map(|pdb| usize::try_from(pdb.allowed).unwrap_or(0)).min();
        let staying = ready.saturating_sub(own.len());
        let Downtime { down, degraded } = match placed.len() {
            _ if surged => Downtime { down: Some(0), degraded: Some(0) },
            0 => Downtime { down: (staying > 0).then_some(0), degraded: None },
            _ => downtime(view, &placed, staying, at_once),
        };
        WorkloadOutlook {
            kind,
            name,
            ready,
            leaving: own.len(),
            surged,
            not_surged_because: own[0].objection.clone(),
            lacks_room: placed.iter().any(|it| it.lacks_room()),
            down_seconds: down,
            degraded_seconds: degraded,
        }
    };
    let mut all: Vec<_> = by_workload.into_iter().map(outlook).collect();
    all.sort_by_key(|it| (it.surged, it.down_seconds == Some(0), it.ready.saturating_sub(it.leaving)));
    all
}
