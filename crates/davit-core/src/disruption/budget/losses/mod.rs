//! What disruptions took, whether it is back, and which voluntary work waits for it. No timer releases that work.
//!
//! [`review`] brings the ledger's losses (`model.rs`) up to date, and [`obstacle`] says what they mean for one node.
//! `displaced.rs` notices a loss as the view changes, and `unseen.rs` infers those that no leader saw. `machines.rs`
//! and `workloads.rs` decide when each kind is back, or no longer wanted. A loss that outlasts the policy's
//! `settleTimeout` (5 minutes by default) is **halted**, and a person is told. Lost pods hold their pool's work from the
//! start. A lost machine only takes one place in each budget until it is halted, and from then on holds its whole pool.

mod displaced;
mod machines;
mod model;
mod unseen;
mod workloads;

use std::collections::BTreeSet;

pub(crate) use displaced::Displaced;
use jiff::{SignedDuration, Timestamp};
use model::LostPods;
pub use model::{Losses, LostMachine, PoolSnapshot};

use super::{gate, limit::Limit};
use crate::{
    cluster::{Node, Pod},
    disruption::{
        Plan, Situation,
        policy::Policy,
        record::{QueueReason, Rules},
    },
    kernel::{
        Labels, Name, Subject, Timer,
        time::{after, is_future, seconds},
    },
};

/// With the slots, this keeps the ledger below the 1 MiB that a ConfigMap may hold. Above that every write would
/// fail, and no slot could be granted. Losses that do not fit halt voluntary work.
const BYTES_MAX: usize = 700_000;
/// About what an entry takes besides its names.
const ENTRY_BYTES: usize = 190;
/// How often an owner is asked whether it still wants what was lost, while work waits and while none does.
const ASK_EVERY: SignedDuration = seconds(10);
const ASK_EVERY_WHEN_IDLE: SignedDuration = seconds(30);
/// The most owners that one review asks about, so that a storm of losses does not become a storm of reads.
const READS_MAX: usize = 16;
/// A new leader ignores a loss that it saw, as a standby, more than this long before it began to lead. The last
/// leader may have dealt with that loss since.
const HANDOVER: SignedDuration = seconds(60);

/// The ledger's losses with all that is new, less what has come back.
pub(crate) fn review(situation: Situation<'_>, has_work: bool, plan: &mut Plan) -> Losses {
    let mut losses = situation.view.ledger().map(|ledger| ledger.losses.clone()).unwrap_or_default();
    let mut review = Review { situation, has_work, reads: 0 };
    let orphans = unseen::orphaned_records(situation, &losses);
    let newly_fenced = review.add_machines(&mut losses.machines);
    if !orphans.is_empty() {
        // Setting the time makes the losses differ from those that are stored, so the ledger is written and the
        // records are examined only once.
        losses.reviewed_at = Some(situation.now);
    }
    let uncounted = review.add_orphans(&mut losses.machines, &orphans);
    let added = review.add_workloads(&mut losses.workloads, &newly_fenced, uncounted);
    review.settle_machines(&mut losses.machines, plan);
    review.settle_workloads(&mut losses.workloads, &added, plan);
    keep_within_size(&mut losses);
    losses
}

/// Whether [`review`] could find anything.
pub(super) fn may_exist(situation: Situation<'_>) -> bool {
    let view = situation.view;
    let none = Losses::default();
    let losses = view.ledger().map_or(&none, |ledger| &ledger.losses);
    !losses.is_empty()
        || !unseen::orphaned_records(situation, losses).is_empty()
        || view.unrecorded_displacements().next().is_some()
        || view.vanished_nodes().next().is_some()
        || view.nodes().iter().any(|node| node.note.is_some())
}

/// What a drain of the node must wait for, in words that follow "Waiting for".
pub(crate) fn obstacle(
    situation: Situation<'_>,
    losses: &Losses,
    limits: &[Limit<'_>],
    node: &Node,
) -> Option<(QueueReason, String)> {
    let halt = |what: String| {
        (QueueReason::Halted, format!("{what}. Voluntary work is halted until then, or until `davit resume`"))
    };
    if losses.incomplete {
        return Some(halt(
            "someone to check the apps, as davit's ledger no longer holds all that was lost".into(),
        ));
    }
    let is_near = |pools: &[Name], since| limits.iter().any(|limit| limit.shares_pool(pools, since));
    let mut machines = losses.machines.iter().filter(|lost| lost.halted && is_near(&lost.pools, lost.since));
    if let Some(lost) = machines.next() {
        return Some(halt(format!("a machine in place of {}", lost.node)));
    }
    let hosted: BTreeSet<_> =
        situation.view.pods_on(&node.name()).filter_map(|pod| pod.workload_id()).collect();
    let short = losses.workloads.iter().filter(|lost| {
        lost.short_since.is_some()
            && !is_helped_by_drain(situation, lost, node)
            && (is_near(&lost.pools, lost.taken_at) || hosted.contains(&lost.baseline.id()))
    });
    let lost = short.min_by_key(|lost| !lost.halted)?;
    let what = format!(
        "the pods of {} from {} to run again{}",
        lost.baseline,
        lost.node,
        workloads::doubt(situation, lost)
    );
    Some(if lost.halted { halt(what) } else { (QueueReason::Settling, what) })
}

/// Whether a workload is short of a pod that another node has just lost, which the ledger has yet to say.
pub(super) fn has_unrecorded_shortage(situation: Situation<'_>, node: &Node) -> bool {
    let view = situation.view;
    view.unrecorded_displacements().any(|it| {
        it.node != node.name()
            && situation.now < after(it.at, HANDOVER)
            && view.serving_count(it.baseline.id()) < it.baseline.ready
    })
}

/// Whether this very node took the pods, and either its drain is still under way or one of them is stuck on it.
/// Draining a suspect node helps too, while the pods are stuck on such nodes.
fn is_helped_by_drain(situation: Situation<'_>, lost: &LostPods, node: &Node) -> bool {
    let is_stuck = |pod: &Pod| {
        let was_there = after(pod.bound_at, seconds(1)) <= lost.taken_at;
        lost.baseline.owns(pod) && pod.is_active() && !pod.ready && was_there
    };
    let is_on_suspect = |pod: &Pod| {
        let host = pod.node.as_ref().and_then(|name| situation.view.nodes().named(name));
        pod.is_active() && !pod.ready && host.is_some_and(Node::is_suspect)
    };
    if node.is_suspect() && situation.view.pods_of(lost.baseline.id()).any(is_on_suspect) {
        return true;
    }
    lost.node == node.name() && (node.note.is_some() || situation.view.pods_on(&node.name()).any(is_stuck))
}

/// One pass over the losses.
struct Review<'a> {
    situation: Situation<'a>,
    /// Some voluntary work is queued or under way.
    has_work: bool,
    /// How many owners this pass has asked about.
    reads: usize,
}

impl Review<'_> {
    /// The names of the policies that select a node with these labels.
    fn pools_of(&self, labels: &Labels) -> Vec<Name> {
        let policies = self.situation.view.policies().last_seen().iter();
        policies
            .filter(|policy| policy.selector.matches(labels))
            .map(|policy| policy.meta.key.name.clone())
            .collect()
    }

    fn is_recent(&self, seen_at: Timestamp) -> bool {
        after(seen_at, HANDOVER) >= self.situation.history.leading_since
    }

    /// A time from a backup or a wrong clock must not put a halt off for ever.
    fn clamp_to_now(&self, time: &mut Timestamp) {
        if is_future(*time, self.situation.now) {
            *time = self.situation.now;
        }
    }

    /// Decides whether to ask the owner of a loss about it now, and whether the loss halts work.
    fn follow_up(
        &mut self,
        pools: &[Name],
        since: Timestamp,
        answered_at: Option<Timestamp>,
        timer: &mut Timer,
    ) -> FollowUp {
        let due = after(since, Rules::of_pools(self.situation, pools).settle_timeout());
        let is_overdue = timer.set(due).is_due();
        let pause = if self.has_work { ASK_EVERY } else { ASK_EVERY_WHEN_IDLE };
        let is_stale = (self.has_work || is_overdue)
            && answered_at.is_none_or(|time| timer.set(after(time, pause)).is_due());
        let asks = is_stale && self.reads < READS_MAX;
        self.reads += usize::from(asks);
        // Nobody is paged for a scale-down that one question would have shown.
        FollowUp { asks, halts: is_overdue && (!is_stale || timer.set(after(due, ASK_EVERY)).is_due()) }
    }
}

/// What to do about a loss that is not back.
struct FollowUp {
    /// Read its owner now, which may no longer want it.
    asks: bool,
    /// It is overdue, and halts voluntary work.
    halts: bool,
}

/// Whether the node's disruption, if it has one, asks for the fence alone.
fn is_cordon_only(situation: Situation<'_>, node: &Node) -> Option<bool> {
    gate::disruption_of(situation, &node.name()).map(|it| !situation.evicts_for(it.lead))
}

/// Whether davit has yet to empty the node, which it has fenced.
fn is_being_emptied(situation: Situation<'_>, node: &Node) -> bool {
    let Some(note) = &node.note else { return false };
    !situation.view.records_of(&Subject::Node(node.name())).any(|record| {
        // A record that only cordons is done at once, which says nothing of a drain that has joined it.
        let counts = || situation.evicts_for(record) || is_cordon_only(situation, node) != Some(false);
        record.status.fenced_at == Some(note.since) && record.status.emptied_at.is_some() && counts()
    })
}

/// Drops the losses that the ledger has no room for, and notes that it did.
fn keep_within_size(losses: &mut Losses) {
    let names = |names: &[Name]| names.iter().map(|name| name.len() + 3).sum::<usize>();
    let mut bytes = 0;
    let mut fits = |more: usize| {
        bytes += ENTRY_BYTES + more;
        bytes <= BYTES_MAX
    };
    losses.machines.retain(|it| {
        let labels = it.labels.iter().map(|(key, value)| key.len() + value.len() + 6).sum::<usize>();
        let owners = [it.group.as_deref(), it.deployment.as_deref(), it.replaced_by.as_deref()];
        fits(
            it.node.len()
                + names(&it.pools)
                + labels
                + owners.into_iter().flatten().map(str::len).sum::<usize>(),
        )
    });
    losses.workloads.retain(|it| {
        fits(it.baseline.namespace.len() + it.baseline.name.len() + it.node.len() + names(&it.pools))
    });
    losses.incomplete |= bytes > BYTES_MAX;
}

impl<'a> Rules<'a> {
    /// The rules for a node that may be gone, by the names of the policies that selected it.
    pub fn of_pools(situation: Situation<'a>, pools: &[Name]) -> Self {
        let is_named =
            |policy: &&Policy| pools.contains(&policy.meta.key.name) || Losses::is_pool_unknown(pools);
        Self::ranked(situation, None, situation.view.policies().last_seen().iter().filter(is_named).collect())
    }
}
