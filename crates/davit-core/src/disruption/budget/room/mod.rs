//! Looking before a drain: whether the pods that serve on a node would have somewhere to go.
//!
//! `cluster::Placer` gives the verdicts. The queue asks before it grants a slot (`check.rs`), and a drain asks again
//! before it evicts, since room can go meanwhile. Only a certain lack of room holds anything.
//! `placeholders.rs` asks an autoscaler for what is lacking.

mod check;
mod placeholders;
#[cfg(test)]
mod tests;

pub(super) use check::{Answer, RoomCheck};
use jiff::SignedDuration;
pub use placeholders::{ASK_TIME, Placeholder, WORKLOAD_LABEL};
pub(crate) use placeholders::{Placeholders, are_in_the_way, delete};

use crate::{
    cluster::{Departure, Marker, Move, Node, Placement, Pod, Readiness},
    disruption::{
        DisruptionView,
        record::{Record, Rules, surge_rules},
    },
    kernel::{
        NodeName, Subject,
        time::{before, seconds},
    },
};

/// How often a lack of room is judged again. Room appears when any pod goes, and that outdates no plan.
pub(crate) const RECHECK: SignedDuration = seconds(3);

/// A plan starts no further placement once it has done this much work, which takes some tens of milliseconds. A notice that
/// arrives meanwhile waits for the plan to end.
pub(crate) const WORK_MAX: usize = 300_000;
/// How soon a plan that has run out of work is made again.
pub(crate) const CONTINUE_AFTER: SignedDuration = SignedDuration::from_millis(20);

/// Whether a voluntary drain for these records waits for room. The pods of a node that is not Ready serve nobody.
pub(crate) fn is_checked(rules: &Rules<'_>, node: &Node, records: &[&Record]) -> bool {
    rules.situation.settings.room.is_checked
        && node.readiness == Readiness::Ready
        && rules.for_drain(|drain| drain.wait_for_room) != Some(false)
        && records.iter().all(|record| !record.spec.ignore_room && rules.situation.evicts_for(record))
}

/// Whether the node's plan may place its pods, and nothing about the node is urgent. Such a plan can wait for others.
pub(crate) fn may_be_sought(view: &DisruptionView, name: &NodeName) -> bool {
    let live = || view.records_of(&Subject::Node(name.clone())).filter(|record| !record.has_ended());
    let can_wait = |it: &Record| it.spec.cause.may_be_voluntary() && it.spec.deadline.is_none();
    live().any(|it| it.status.emptied_at.is_none())
        && live().all(can_wait)
        && view.nodes().named(name).is_some_and(|node| node.fence().is_some())
}

/// The pods that a drain of the node would move, which are all but those that `stays` picks.
pub(crate) fn departure<'a>(rules: &Rules<'a>, node: &Node, stays: impl Fn(&Pod) -> bool) -> Departure<'a> {
    let (view, settings) = (rules.situation.view, rules.situation.settings);
    let mut departure = Departure { closed: [node.name()].into(), ..Departure::default() };
    // A pod that was made after the fence was put there on purpose, and its replacement would be too.
    let is_put_back = |pod: &Pod| node.fence().is_some_and(|note| pod.meta.created > note.since);
    let is_made_again = |pod: &&Pod| pod.owner.is_some() && pod.is_drainable() && !is_put_back(pod);
    for pod in view.pods_on(&node.name()).filter(is_made_again) {
        if pod.grace_ends.is_some() {
            if awaits_successor(view, pod) {
                departure.others.push(Move::of(pod));
            }
        } else if pod.template.marker != Some(Marker::Skip) && !stays(pod) {
            let is_surged = settings.drain.surges
                && pod.ready
                && surge_rules::opted_in(view, rules, pod)
                    .is_some_and(|it| surge_rules::objection(view, it, pod).is_none());
            // Once the node is fenced, a surge makes its extra pod and waits for it, which is the better proof.
            if !(is_surged && node.fence().is_some()) {
                departure.moves.push(Move { is_surged, ..Move::of(pod) });
            }
        }
    }
    departure
}

/// Whether a terminating pod has yet to be replaced, so that no pending pod claims its room. A StatefulSet makes the
/// next pod only once this one has gone.
fn awaits_successor(view: &DisruptionView, pod: &Pod) -> bool {
    let (Some(workload), Some(grace_ends)) = (pod.workload_id(), pod.grace_ends) else { return false };
    let deleted_at = before(grace_ends, pod.template.grace);
    pod.owned_by("StatefulSet").is_some()
        || !view.pods_of(workload).any(|other| other.is_active() && other.meta.created >= deleted_at)
}

/// Whether the placement stops a voluntary drain. A pod that is not Ready has nothing to lose, and a Job's can wait.
pub(crate) fn holds(placement: &Placement<'_>) -> bool {
    placement.lacks_room() && placement.pod.is_serving() && placement.pod.is_replaced_when_lost()
}
