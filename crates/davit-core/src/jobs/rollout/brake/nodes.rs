//! Whether an updated node is well: Ready, and with the conditions that the user requires.

use jiff::{SignedDuration, Timestamp};

use super::{
    Pool,
    model::{Brake, FailedNode, NodeFault, Pace},
    past,
};
use crate::{
    cluster::{ConditionStatus, Node, Readiness},
    disruption::{Rules, matching_since},
    jobs::rollout::{Situation, verdict::BOOT_TIME},
    kernel::{
        Timer,
        time::{after, seconds},
    },
};

/// How long an updated node that has been Ready may be unready. A kubelet's restart is over sooner.
const BLIP_TIME: SignedDuration = seconds(60);

/// Nodes that fail within this time of each other are taken to share a cause.
const SAME_OUTAGE: SignedDuration = seconds(120);

impl Pace {
    /// How long the node gets to come up, or to come back.
    pub(crate) fn timeout_of(&self, situation: Situation<'_>, node: &Node) -> SignedDuration {
        let by_policy = || Rules::of(situation.shared(), Some(node)).written_settle_timeout();
        self.node_timeout.or_else(by_policy).unwrap_or(BOOT_TIME)
    }

    /// What is wrong with the node, in words that follow its name, and since when.
    pub(crate) fn fault_of(&self, node: &Node) -> Option<(NodeFault, String, Timestamp)> {
        let since = node.readiness_since.unwrap_or(node.meta.created);
        if node.readiness != Readiness::Ready {
            return Some((NodeFault::NotReady, "is not Ready".into(), since));
        }
        let (kind, status) =
            self.conditions.iter().find(|(kind, status)| matching_since(node, kind, *status).is_none())?;
        let changed_at =
            ConditionStatus::ALL.iter().find_map(|other| matching_since(node, kind, *other)).flatten();
        let what = format!("lacks the condition {kind}={status}");
        Some((NodeFault::ConditionMissing, what, since.max(changed_at.unwrap_or_default())))
    }
}

/// An updated node that is not well.
pub(super) struct Doubt {
    pub evidence: FailedNode,
    /// It is only on its way up, which the rollout's limits already wait for.
    pub is_booting: bool,
    /// It has had its time.
    pub is_overdue: bool,
}

/// The updated nodes that are unwell, less those that something else is taking away.
pub(super) fn doubts(
    situation: Situation<'_>,
    pool: &Pool<'_>,
    pace: &Pace,
    brake: &Brake,
    timer: &mut Timer,
) -> Vec<Doubt> {
    let is_left_alone =
        |node: &Node| node.note.is_none() && !node.is_rebooting && !node.is_closed_by_others();
    let shares_outage = |since: Timestamp| {
        let unready =
            pool.outdated.iter().filter(|old| old.readiness != Readiness::Ready && old.note.is_none());
        unready
            .filter_map(|old| old.readiness_since)
            .any(|time| time.duration_since(since).abs() < SAME_OUTAGE)
    };
    let doubt = |node: &&Node| {
        let (reason, message, since) = pace.fault_of(node)?;
        let is_booting = reason == NodeFault::NotReady && !node.was_ever_ready;
        let has_gone_bad = reason == NodeFault::NotReady && !is_booting;
        // A repair is one more sign that the node has gone bad, where any other drain explains it.
        let is_repaired =
            situation.view.records_on(&node.name()).any(|it| it.spec.repair.is_some() && !it.has_ended());
        if !(is_left_alone(node) || is_repaired)
            || brake.accepted.contains(&node.name())
            || (has_gone_bad && (since < brake.since || shares_outage(since)))
        {
            return None;
        }
        let timeout = pace.timeout_of(situation, node);
        let timeout = if has_gone_bad { timeout.min(BLIP_TIME) } else { timeout };
        let since = past(situation, since);
        let is_overdue = timer.set(after(since.max(brake.since), timeout)).is_due();
        Some(Doubt {
            evidence: FailedNode { node: node.name(), reason, message, since },
            is_booting,
            is_overdue,
        })
    };
    pool.updated.iter().filter_map(doubt).collect()
}
