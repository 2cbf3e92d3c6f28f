//! Whether another tool may go ahead with its evictions from a node.
//!
//! That tool has a pace of its own, so only a budget that someone has written binds it. Where none does and nothing
//! else is in the way, the guard admits the node from memory. Otherwise its record queues for a slot.

use jiff::SignedDuration;

use super::{gate, limit::Limit, losses};
use crate::{
    cluster::Node,
    disruption::{
        Situation,
        record::{EvictionOrigin, Exemption, Patience, Record, Rules, held_pods},
    },
    kernel::{
        Cause, Timer,
        time::{after, is_future, seconds},
    },
};

/// How long the guard's own admission of a node stands, which is time for a leader to take it into the record's
/// status. It must end before a silent caller loses its turn, or that caller could come back past the queue.
pub(crate) const ADMISSION_LIFETIME: SignedDuration = seconds(25);

/// Whether the first eviction from the node must go through the queue, though no pause or window holds it.
pub(crate) fn needs_slot(rules: &Rules<'_>, node: &Node, timer: &mut Timer) -> bool {
    let situation = rules.situation;
    let view = situation.view;
    if !situation.heeds_policies() {
        return false;
    }
    let limits = Limit::binding_cause(situation, node, Cause::Eviction, true, timer);
    let is_owed =
        |ledger: &super::Ledger| losses::obstacle(situation, &ledger.losses, &limits, node).is_some();
    limits.iter().any(|limit| !limit.allows_all())
        || view.ledger().is_some_and(is_owed)
        || losses::has_unrecorded_shortage(situation, node)
}

/// Whether the record's caller must wait.
pub(super) fn is_queued(
    situation: Situation<'_>,
    record: &Record,
    origin: &EvictionOrigin,
    node: &Node,
    timer: &mut Timer,
) -> bool {
    situation.heeds_policies()
        && !record.has_started()
        && !gate::has_fresh_slot(situation, record, timer)
        && exemption(situation, origin, node, timer).is_none()
}

/// Why the node's evictions go ahead with no slot, if they do.
pub(crate) fn exemption(
    situation: Situation<'_>,
    origin: &EvictionOrigin,
    node: &Node,
    timer: &mut Timer,
) -> Option<Exemption> {
    if node.fence().is_some() && gate::disruption_of(situation, &node.name()).is_some() {
        return Some(Exemption::OtherDrain);
    }
    let patience = Patience::of(&Rules::of(situation, Some(node)), node, origin.tool, origin.reason);
    let since = held_pods(situation.view, origin, node).map(|(_, held)| held.since).min();
    if since.is_some_and(|time| timer.set(patience.turn_ends(time)).is_due()) {
        return Some(Exemption::HoldRanOut);
    }
    let admitted_at = origin.admitted_at.filter(|time| !is_future(*time, situation.now))?;
    timer.set(after(admitted_at, ADMISSION_LIFETIME)).is_pending().then_some(Exemption::Admitted)
}
