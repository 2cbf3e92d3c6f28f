//! Turns what the packings and the bounds show into a verdict for each move.

use std::collections::{BTreeSet, HashMap};

use super::{
    Departure, Fit, Move, Placement,
    bound::{Bound, Optimist},
    contention::{self, Contender},
    fleet::{Fleet, POD_WORK},
    packing::Placed,
    scene::{ClassId, Scene},
    shape::{Doubt, Shapes},
    surge_quota::{Shortage, Surges},
};
use crate::{
    cluster::Pod,
    kernel::{NodeName, Unknown},
};

const FITS: &str = "A node has room for it.";
const BY_CHOICE: &str =
    "Whether it gets a node depends on the order in which pods come and on the scheduler's choices.";
const BY_PREEMPTION: &str = "It would fit only if pods of a lower priority were preempted.";
const TOO_LARGE: &str = "There are too many pods and rules to judge it within davit's limit on work.";

/// What is known of one class.
#[derive(Clone)]
struct Outlook {
    /// How many of its pods can be counted on to be placed, and how many could be at best.
    fewest: usize,
    most: usize,
    /// How many were placed in every packing, however harsh.
    sure: usize,
    /// Why that is not settled for those between.
    why: String,
    is_contended: bool,
}

impl<'a> Placement<'a> {
    fn new(moved: &Move<'a>, verdict: Fit, reason: impl Into<String>) -> Self {
        let is_likely = verdict == Fit::Fits;
        Self { pod: moved.pod, verdict, reason: reason.into(), is_contended: false, missing: None, is_likely }
    }

    fn doubt(&mut self, doubt: &Doubt) {
        (self.verdict, self.reason, self.missing) = (Fit::Unknown, doubt.to_string(), doubt.missing());
    }
}

/// The kind without which no pod can be judged.
pub(super) fn missing(fleet: &Fleet<'_>) -> Option<Unknown> {
    let pods = fleet.view.pods();
    let partial = || fleet.view.is_partial().then(|| pods.unknown("an agent sees only its own node".into()));
    fleet.view.node_availability().unknown.or(pods.known().err()).or_else(partial)
}

pub(super) fn judge<'a>(
    fleet: &Fleet<'a>,
    shapes: &mut Shapes<'a>,
    departure: &Departure<'a>,
) -> Vec<Placement<'a>> {
    let moves = &departure.moves;
    let mut all: Vec<_> = moves.iter().map(|moved| Placement::new(moved, Fit::Fits, FITS)).collect();
    if let Some(doubt) = missing(fleet).map(Doubt::Missing) {
        for placement in &mut all {
            placement.doubt(&doubt);
            placement.is_likely = false;
        }
        return all;
    }
    let mut surges = Surges::default();
    for other in &departure.others {
        surges.add(fleet, other);
    }
    let in_turn: Vec<_> = moves.iter().map(|moved| surges.add(fleet, moved)).collect();
    let shortages: Vec<_> =
        in_turn.into_iter().zip(moves).map(|(it, moved)| it.or_else(|| surges.race(moved))).collect();
    let is_made = |(position, moved): &(usize, &Move<'_>)| {
        !moved.pod.is_placeholder() && !matches!(shortages[*position], Some(Shortage::Certain(_)))
    };
    let mut scene = Scene::new(fleet, shapes, departure, moves.iter().enumerate().filter(is_made));
    let mut failures = HashMap::new();
    let outlooks = outlooks(&mut scene, shapes);
    for (class, outlook) in outlooks.iter().enumerate() {
        for (position, placement) in verdicts(&mut scene, class, outlook, departure, &mut failures) {
            all[position] = placement;
        }
    }
    for (placement, shortage) in all.iter_mut().zip(shortages) {
        match shortage {
            Some(Shortage::Certain(why)) if may_free_quota(&scene, &outlooks, placement.pod) => {
                let why = format!("{why} It would get some only if a pod of its namespace were preempted.");
                (placement.verdict, placement.reason, placement.is_likely) = (Fit::Unknown, why, false);
            }
            Some(Shortage::Certain(why)) => {
                (placement.verdict, placement.reason, placement.is_likely) = (Fit::DoesNotFit, why, false);
            }
            _ if placement.verdict != Fit::Fits => {}
            Some(Shortage::Possible(why)) => (placement.verdict, placement.reason) = (Fit::Unknown, why),
            Some(Shortage::Missing(kind)) => placement.doubt(&Doubt::Missing(kind)),
            None => {}
        }
    }
    all
}

/// Whether a pod that may find no free room could preempt one in this pod's namespace.
fn may_free_quota(scene: &Scene<'_, '_>, outlooks: &[Outlook], pod: &Pod) -> bool {
    let short = scene.classes.iter().zip(outlooks).filter(|(class, it)| it.sure < class.count.min(it.most));
    let preemptors = short.map(|(class, _)| &class.shape).filter(|it| !it.constraints().never_preempts);
    let Some(priority) = preemptors.map(|shape| shape.priority).max() else { return false };
    let neighbours = scene.fleet.view.pods().last_seen().in_namespace(&pod.meta.key.namespace);
    neighbours
        .inspect(|_| scene.fleet.charge(POD_WORK))
        .any(|it| it.is_active() && it.node.is_some() && it.sizing.priority < priority)
}

fn outlooks<'a>(scene: &mut Scene<'_, 'a>, shapes: &mut Shapes<'a>) -> Vec<Outlook> {
    let (fleet, ids) = (scene.fleet, 0..scene.classes.len());
    let between = |scene: &Scene<'_, '_>, fewest: &dyn Fn(ClassId) -> usize, why: &str| {
        let outlook = |id| Outlook {
            fewest: fewest(id),
            sure: fewest(id),
            most: scene.classes[id].count,
            why: why.into(),
            is_contended: false,
        };
        ids.clone().map(outlook).collect::<Vec<_>>()
    };
    let judged: Vec<_> = ids.clone().filter(|id| !scene.classes[*id].judged.is_empty()).collect();
    if judged.iter().all(|id| !fleet.is_spent() && scene.is_sure(*id)) {
        return between(scene, &|id| scene.classes[id].count, "");
    }
    shapes.note_stuck(fleet);
    let Some(placed) = scene.pack() else { return between(scene, &|_| 0, TOO_LARGE) };
    let scene = &*scene;
    let mut all = between(scene, &|id| placed[id].expected, BY_CHOICE);
    for (outlook, placed) in all.iter_mut().zip(&placed) {
        outlook.sure = placed.fewest;
    }
    let is_short = |id: &ClassId| placed[*id].fewest < scene.classes[*id].count;
    let short: Vec<_> = judged.into_iter().filter(is_short).collect();
    if short.is_empty() {
        return all;
    }
    let optimist = Optimist::new(scene, ids.clone().filter(is_short));
    let without_preemption = optimist.may_preempt().then(|| Optimist::new(scene, [].into_iter()));
    let (mut contenders, mut settled) = (Vec::new(), BTreeSet::new());
    for &id in &short {
        if optimist.bound_by_skew(id) <= placed[id].fewest {
            all[id].most = placed[id].fewest;
            settled.insert(id);
            continue;
        }
        let Some(bound) = optimist.bound(id) else {
            all[id].why = TOO_LARGE.into();
            continue;
        };
        all[id].most = bound.most;
        if without_preemption
            .as_ref()
            .and_then(|it| it.bound(id))
            .is_some_and(|it| it.most <= placed[id].expected)
        {
            all[id].why = BY_PREEMPTION.into();
        }
        contenders.extend(contender(scene, id, &bound, placed[id]));
    }
    if short.iter().all(|id| all[*id].fewest >= all[*id].most) {
        return all;
    }
    let is_bounded = |id: &ClassId| short.binary_search(id).is_ok() && !settled.contains(id);
    for id in ids.filter(|id| !is_bounded(id) && placed[*id].most > 0) {
        contenders.extend(optimist.bound(id).and_then(|bound| contender(scene, id, &bound, placed[id])));
    }
    for (outlook, reason) in all.iter_mut().zip(contention::find(&optimist, &contenders)) {
        if let Some(reason) = reason {
            (outlook.why, outlook.is_contended) = (reason, true);
            outlook.fewest = outlook.fewest.min(outlook.most.saturating_sub(1));
        }
    }
    all
}

/// A rival counts only as far as some packing has placed it, or a pod that is stuck anyway would hold others up. So
/// does a class whose rivals would take every place that it could get.
fn contender(scene: &Scene<'_, '_>, id: ClassId, bound: &Bound, placed: Placed) -> Option<Contender> {
    let class = &scene.classes[id];
    let is_judged = bound.most > class.count - class.judged.len();
    let count = if is_judged { bound.most } else { bound.most.min(placed.most) };
    let is_open = is_judged && placed.expected < bound.most;
    (count > 0 && !bound.nodes.is_empty()).then(|| Contender::new(id, count, bound, is_open))
}

/// The verdicts on the class's moves. Replicas are interchangeable, so those that only compete are placed first, and
/// the last moves are the ones that are left out.
fn verdicts<'a>(
    scene: &mut Scene<'_, 'a>,
    id: ClassId,
    outlook: &Outlook,
    departure: &Departure<'a>,
    failures: &mut HashMap<ClassId, String>,
) -> Vec<(usize, Placement<'a>)> {
    let class = &scene.classes[id];
    let (judged, doubt, count) = (class.judged.clone(), class.doubt.clone(), class.count);
    let (mut most, mut failure) = (outlook.most, String::new());
    // No fence keeps out a pod that passes the scheduler by, so it lacks a node only if its own is lost.
    let is_lost = |node: &&NodeName| departure.are_lost && departure.closed.contains(node);
    if let Some(node) = class.shape.pinned_to.as_ref().filter(is_lost) {
        (most, failure) =
            (0, format!("Its template sets nodeName to {node}, so it can run on no other node."));
    } else if most < count && !judged.is_empty() {
        failure = scene.failure(id, failures);
    }
    let verdict = |(rank, position): (usize, &usize)| {
        let moved = &departure.moves[*position];
        if rank >= most {
            return (*position, Placement::new(moved, Fit::DoesNotFit, &failure));
        }
        let mut placement = match rank < outlook.fewest {
            true => Placement { is_likely: rank < outlook.sure, ..Placement::new(moved, Fit::Fits, FITS) },
            false => Placement {
                is_contended: outlook.is_contended,
                ..Placement::new(moved, Fit::Unknown, &outlook.why)
            },
        };
        if let Some(doubt) = &doubt
            && !placement.is_contended
        {
            placement.doubt(doubt);
        }
        (*position, placement)
    };
    (count - judged.len()..).zip(&judged).map(verdict).collect()
}
