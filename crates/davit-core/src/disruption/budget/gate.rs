//! Whether a record that is due may start its drain, or must queue.

use jiff::SignedDuration;

use super::{holds::is_withdrawn, ledger::Slot, outside, stuck};
use crate::{
    cluster::{FenceNote, Node, Readiness},
    disruption::{
        Situation,
        record::{
            Deadline, Disruption, Exemption, Phase, Record, Rules, Standing, can_wait, is_voluntary,
            known_since, lifecycle,
        },
    },
    kernel::{
        NodeName, Subject, Timer,
        time::{after, seconds},
    },
};

/// A slot that is not used in this time is decided again, since the count that it was granted on has aged. A higher
/// value lets a drain start on an older count, and `FENCE_FLIGHT` in `slots.rs` must grow with it. With a much
/// lower one, a slot could go stale before the node's plan has seen it.
const SLOT_FRESH: SignedDuration = seconds(15);
/// A node that has been unready for this long needs no slot. A kubelet's restart or a brief partition makes many
/// nodes unready at once, with their pods still running. With a lower value, draining them all would turn that blip
/// into an outage. With a higher one, dead nodes queue for longer.
const NEEDS_NO_SLOT_AFTER: SignedDuration = seconds(60);
/// Do-not-disrupt markers stop holding the pods of a node that has been unreachable for this long. Kubernetes
/// itself evicts them then, by default:
///
/// <https://github.com/kubernetes/kubernetes/blob/abd60651f20b906e54ce2c89ad6d2b7790dba8a1/plugin/pkg/admission/defaulttolerationseconds/admission.go>
const MARKERS_VOID_AFTER: SignedDuration = seconds(300);

/// Where a record stands, with the budget's say in it.
pub(crate) fn standing(
    situation: Situation<'_>,
    record: &Record,
    node: Option<&Node>,
    timer: &mut Timer,
) -> Standing {
    let standing = lifecycle::standing_before_budget(situation, record, node, timer);
    apply(situation, record, node, standing, timer)
}

/// Queues a record that would be draining by itself, if it may not start yet.
pub(crate) fn apply(
    situation: Situation<'_>,
    record: &Record,
    node: Option<&Node>,
    standing: Standing,
    timer: &mut Timer,
) -> Standing {
    match (standing, node) {
        (Standing::Draining, Some(node)) if is_queued(situation, record, node, timer) => Standing::Queued,
        _ => standing,
    }
}

/// Whether a record that is due must wait. It need not if it is under way, cannot wait, has a fresh slot or is
/// exempt.
fn is_queued(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> bool {
    let Situation { view, now, .. } = situation;
    if let Some(origin) = &record.spec.eviction {
        return outside::is_queued(situation, record, origin, node, timer);
    }
    // A drain that had its slot goes on, and so does one that has no pod left to spare.
    let is_committed =
        record.has_started() && (record.status.exemption.is_none() || record.status.emptied_at.is_some());
    // Another leader may have given a stuck drain's node back, and its slot away, before this one has seen the record.
    let may_be_given_back =
        node.fence().is_none() && record.status.stuck_since.is_some() && record.status.emptied_at.is_none();
    if is_committed && !may_be_given_back {
        return false;
    }
    if !can_wait(situation, record, node, timer) {
        // A deadline that has passed is no reason to begin on an old view, which may lack the record's cancellation.
        let is_missed =
            is_voluntary(situation, record) && node.fence().is_none() && record.spec.deadline < Some(now);
        return is_missed && !timer.require_recent(&[view.records().current_as_of()]);
    }
    // The rollout is about to delete a record that it has withdrawn, and counts the node among those that stay.
    if is_withdrawn(view, record) && node.fence().is_none() {
        return true;
    }
    if slot_of(situation, record).is_some() {
        return !has_fresh_slot(situation, record, timer) && node.fence().is_none();
    }
    match exemption(situation, record, node, timer) {
        None => true,
        Some(Exemption::Deadline | Exemption::OtherDrain | Exemption::Admitted | Exemption::HoldRanOut) => {
            false
        }
        Some(Exemption::NotReady | Exemption::Karpenter) => {
            !record.has_started()
                && (!timer.require_recent(&[view.nodes().current_as_of()])
                    || timer.require_current(view.policies()).is_err()
                    || Rules::of(situation, Some(node)).hold_for(record, timer).is_some())
        }
    }
}

/// Whether the record has a slot that is new enough to start on.
pub(crate) fn has_fresh_slot(situation: Situation<'_>, record: &Record, timer: &mut Timer) -> bool {
    // Another tool's turn can end while its record lives on, and the leader that ended it may be giving the slot away.
    let is_spent = |slot: &Slot| slot.fenced && record.spec.eviction.is_some();
    slot_of(situation, record).filter(|slot| !is_spent(slot)).is_some_and(|slot| {
        slot.since < after(situation.now, SLOT_FRESH) && timer.set(after(slot.since, SLOT_FRESH)).is_pending()
    })
}

fn slot_of<'a>(situation: Situation<'a>, record: &Record) -> Option<&'a Slot> {
    let is_its = |slot: &&Slot| slot.record == record.meta.uid && slot.ended_at.is_none();
    situation.view.slots().iter().filter(is_its).find(|slot| !stuck::is_void(slot, record))
}

/// Why a voluntary record needs no slot at present.
fn exemption(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> Option<Exemption> {
    if !can_wait(situation, record, node, timer) || began_for_deadline(situation, record, node) {
        Some(Exemption::Deadline)
    } else if joins_drain(situation, record, node) {
        Some(Exemption::OtherDrain)
    } else if situation.view.node_claim_of(node).is_some_and(|claim| claim.is_deleting) {
        Some(Exemption::Karpenter)
    } else {
        is_unready_for(situation, node, &[record], NEEDS_NO_SLOT_AFTER, timer).then_some(Exemption::NotReady)
    }
}

/// Whether the drain began because its latest start had come. That time moves later as the slowest pods leave,
/// which must not end the drain. A new deadline may end it.
fn began_for_deadline(situation: Situation<'_>, record: &Record, node: &Node) -> bool {
    let was_moved =
        |note: &FenceNote| record.generation > 1 && known_since(record, situation.now) > Some(note.since);
    Deadline::of(record, situation.now).is_some()
        && node.fence().is_some_and(|note| !was_moved(note))
        && (!record.has_started() || record.status.exemption == Some(Exemption::Deadline))
}

/// Whether the node is being drained for another record, or has been. One more reason then takes nothing from any
/// budget.
fn joins_drain(situation: Situation<'_>, record: &Record, node: &Node) -> bool {
    let view = situation.view;
    let leads = |other: &Record| {
        let is_drained = other.status.emptied_at.is_some()
            && other.status.fenced_at == node.note.as_ref().map(|note| note.since);
        let has_own_right = other.has_started()
            && !other.spec.cancelled
            && other.status.exemption != Some(Exemption::OtherDrain);
        other.meta.uid != record.meta.uid && (is_drained || has_own_right) && situation.evicts_for(other)
    };
    node.fence().is_some() && view.records_of(&Subject::Node(node.name())).any(leads)
}

/// Whether the node has been unready for `span`. A repair rule on Ready says for itself how long is long enough.
fn is_unready_for(
    situation: Situation<'_>,
    node: &Node,
    records: &[&Record],
    span: SignedDuration,
    timer: &mut Timer,
) -> bool {
    let mut rules = records.iter().filter_map(|record| record.spec.repair.as_ref());
    node.readiness != Readiness::Ready
        && (rules.any(|rule| rule.condition.trim().eq_ignore_ascii_case("Ready"))
            || is_written_off(situation, node, timer)
            || situation.has_been_unready_for(node, span, timer))
}

/// The exemption that a drain under way runs on, for its record's status. It is `None` for one that has a slot, or
/// never needed one.
pub(crate) fn exemption_in_use(situation: Situation<'_>, record: &Record, node: &Node) -> Option<Exemption> {
    let had_slot =
        slot_of(situation, record).is_some() || (record.has_started() && record.status.exemption.is_none());
    let current = || exemption(situation, record, node, &mut Timer::new(situation.now));
    if had_slot || !is_voluntary(situation, record) {
        None
    } else if record.status.emptied_at.is_some() {
        record.status.exemption
    } else {
        current()
    }
}

/// Whether a queued record keeps a fence that is up. It does until the queue's plan has said that it must wait.
pub(crate) fn keeps_fence(situation: Situation<'_>, record: &Record, node: &Node, timer: &mut Timer) -> bool {
    let Some(note) = node.fence() else { return false };
    // Another leader may have raised the fence on a slot that this one has yet to see.
    let ledgers = situation.view.ledgers();
    let may_have_slot =
        ledgers.known().is_err() || ledgers.current_as_of() < Some(note.since.min(situation.history.began));
    timer.awaits_view |= may_have_slot;
    record.status.phase != Some(Phase::Queued) || may_have_slot
}

/// The drain that a node is under, if any, as the controller sees it.
pub fn disruption_of<'a>(situation: Situation<'a>, name: &NodeName) -> Option<Disruption<'a>> {
    let node = situation.view.nodes().named(name);
    let records = situation.view.records_of(&Subject::Node(name.clone()));
    let draining = records.filter(|record| {
        standing(situation, record, node, &mut Timer::new(situation.now)) == Standing::Draining
    });
    Disruption::under(situation, &draining.collect::<Vec<_>>())
}

/// Whether the machine has been silent for so long that no marker keeps anything on it alive.
pub(crate) fn is_lost(situation: Situation<'_>, node: &Node, records: &[&Record], timer: &mut Timer) -> bool {
    node.readiness == Readiness::Unreachable
        && is_unready_for(situation, node, records, MARKERS_VOID_AFTER, timer)
}

/// Whether the node's Machine is being deleted and its kubelet is silent, so that no pod can use its grace. Without
/// a health check's verdict, the silence must first outlast a blip. Cluster API waits for no pod there either:
///
/// <https://github.com/kubernetes-sigs/cluster-api/blob/4c8f1ad5be1eae32b077f11b0a2a13c6fa19ae1e/core/reconcilers/machine/machine_controller.go>
pub(crate) fn is_written_off(situation: Situation<'_>, node: &Node, timer: &mut Timer) -> bool {
    let machine = || situation.view.machine_of(node).filter(|it| it.is_deleting && !it.is_moving);
    node.readiness == Readiness::Unreachable
        && machine().is_some_and(|it| {
            it.is_unhealthy || situation.has_been_unready_for(node, NEEDS_NO_SLOT_AFTER, timer)
        })
}
