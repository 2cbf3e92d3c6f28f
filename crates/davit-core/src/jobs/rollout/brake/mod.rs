//! The brake that every kind of rollout shares: a canary first, and a halt at the first sign of harm.
//!
//! A back end describes its nodes as a [`Pool`], and [`review`] answers with a [`Signal`]. `pods.rs` and `nodes.rs`
//! find what is in doubt. While anything is, nothing starts and no drained node is given up, so that its pods have a
//! place to come back to. A doubt that outlasts its time-out becomes a halt, which is stored in `model.rs`.

mod model;
mod nodes;
mod pods;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
pub(super) use model::Pace;
pub use model::{Brake, BrakeSpec, Excuse, FailedNode, FailedPod, Halt, NodeFault};

use super::{
    Situation,
    marks::Mark,
    model::RolloutPhase,
    planner::Goal,
    verdict::{Verdict, require},
};
use crate::{
    cluster::Node,
    disruption::{Record, node_event},
    jobs::{HaltNotice, Plan},
    kernel::{
        Cause, EventReason, Key, Timer,
        time::{after, is_future, seconds, whole_millis, whole_seconds},
    },
};

/// How often the pods are looked at, since a change to one outdates no rollout.
const RECHECK: SignedDuration = seconds(1);
/// The same while the rollout is halted, or has yet to touch a node.
const RECHECK_IDLE: SignedDuration = seconds(10);

/// How long the pods of a drained node get to be bound, before the brake concludes that none went to an updated node.
const BINDING_TIME: SignedDuration = seconds(5);

/// This keeps the status small.
const EVIDENCE_MAX: usize = 50;

/// The share of the pool that may be closed as suspect, in percent, and at least two nodes. The rest are only avoided,
/// or a fault that is found late would leave new pods nowhere to go.
const SUSPECTS_PERCENT: usize = 10;

/// One rollout's nodes, as the brake sees them.
pub(super) struct Pool<'a> {
    pub rollout: &'a Key,
    /// Changes when the nodes are to be brought to something else.
    pub revision: String,
    /// The nodes that have this revision.
    pub updated: Vec<&'a Node>,
    /// The nodes that have yet to get it.
    pub outdated: Vec<&'a Node>,
    /// Those of them that are chosen, and not yet drained.
    pub leaving: Vec<&'a Node>,
    /// How many nodes a canary's percentage is of.
    pub size: usize,
    /// Something is outdated, or under way.
    pub has_work: bool,
    /// The faults that only the back end can know of.
    pub failures: Vec<FailedNode>,
}

/// What the brake allows now.
#[derive(Clone, Debug, Default)]
pub(super) struct Signal {
    /// How many nodes may go at once, if that is fewer than the rollout's own limits say.
    pub limit: Option<u32>,
    /// Why nothing may start. A drain that is still queued is withdrawn.
    pub hold: Option<Verdict>,
    /// No drained node may be terminated or rebooted.
    pub keeps_drained: bool,
    /// The rollout has halted, so a drained node that can be given back is.
    pub is_halted: bool,
}

impl Signal {
    /// Nothing may start, and what has begun is finished.
    pub fn held(phase: RolloutPhase, why: String) -> Self {
        Self { hold: Some((phase, why)), ..Self::default() }
    }

    fn wary(why: String) -> Self {
        Self { keeps_drained: true, ..Self::held(RolloutPhase::Rolling, why) }
    }

    pub fn halted(why: String) -> Self {
        Self { is_halted: true, keeps_drained: true, ..Self::held(RolloutPhase::Halted, why) }
    }

    /// The goal, with its limits cut to the canary. A surge comes first, since it costs no capacity.
    pub fn narrow(&self, goal: Goal) -> Goal {
        let Some(limit) = self.limit else { return goal };
        let surge = goal.surge.min(limit);
        Goal { surge, unavailable: goal.unavailable.min(limit - surge), ..goal }
    }

    /// How many more nodes may start, beside those that have.
    pub fn room(&self, under_way: usize) -> usize {
        match (&self.hold, self.limit) {
            (Some(_), _) => 0,
            (None, Some(limit)) => (limit as usize).saturating_sub(under_way),
            (None, None) => usize::MAX,
        }
    }
}

/// Brings the stored brake up to date, and says what may go on. It is `None` while there is no rollout to judge.
pub(super) fn review(
    situation: Situation<'_>,
    pool: &Pool<'_>,
    spec: &BrakeSpec,
    stored: &mut Option<Box<Brake>>,
    plan: &mut Plan,
) -> Signal {
    follow_revision(situation, pool, stored);
    let Some(brake) = stored else { return Signal::default() };
    let (timer, was_halted) = (&mut plan.timer, brake.halt.is_some());
    let is_idle = was_halted || (pool.updated.is_empty() && pool.leaving.is_empty());
    timer.set(after(situation.now, if is_idle { RECHECK_IDLE } else { RECHECK }));
    let signal = match (spec.check(), require(situation, situation.view.pods(), timer)) {
        (Err(why), _) => Signal::held(RolloutPhase::Refused, why),
        (_, Err(missing)) => {
            let hold = missing.verdict().or(Some((RolloutPhase::Rolling, "Reading the pods.".into())));
            Signal { hold, keeps_drained: true, ..Signal::default() }
        }
        (Ok(pace), Ok(())) => judge(situation, pool, &pace, brake, timer),
    };
    if let Some(halt) = &mut brake.halt {
        // Until it is stored, each plan gives the halt another time, and so another identity.
        if was_halted {
            announce(situation, pool, halt, plan);
        }
        return Signal::halted(halt.sentence());
    }
    if !pool.has_work && signal.hold.is_none() {
        *stored = None;
    }
    signal
}

/// Begins afresh for a new revision. Nodes that were suspect stay so while they are outdated.
fn follow_revision(situation: Situation<'_>, pool: &Pool<'_>, stored: &mut Option<Box<Brake>>) {
    let now = whole_millis(situation.now);
    if stored.as_ref().is_none_or(|brake| brake.revision != pool.revision) {
        let Brake { mut suspects, mut doubted, excused, .. } =
            stored.take().map(|brake| *brake).unwrap_or_default();
        // The queue waits for the pods that fail on such a node, so it must be known as the one that would free them.
        doubted.retain(|name| !suspects.contains(name) && pods::fail_on(situation, name));
        suspects.extend(doubted);
        let excused = excused.into_iter().filter(|it| it.ready.is_some()).collect();
        let fresh =
            Brake { revision: pool.revision.clone(), since: now, suspects, excused, ..Brake::default() };
        *stored = pool.has_work.then(|| Box::new(fresh));
    }
    let Some(brake) = stored else { return };
    for time in brake.soaking_since.iter_mut().chain([&mut brake.since]).filter(|time| is_future(**time, now))
    {
        *time = now;
    }
    if brake.halt.is_none() {
        brake.suspects.retain(|name| pool.outdated.iter().any(|node| node.name() == *name));
    }
}

fn judge(
    situation: Situation<'_>,
    pool: &Pool<'_>,
    pace: &Pace,
    brake: &mut Brake,
    timer: &mut Timer,
) -> Signal {
    if brake.halt.is_none() {
        pods::review_excuses(situation, pool, &mut brake.excused);
    }
    let canary = pace.canary.of(pool.size).unwrap_or(1);
    let pods = pods::doubts(situation, pool, pace, brake, timer);
    let nodes = nodes::doubts(situation, pool, pace, brake, timer);
    let failed_pods = pods.iter().filter(|it| it.is_overdue).map(|it| &it.evidence);
    let failed_nodes = nodes.iter().filter(|it| it.is_overdue).map(|it| &it.evidence).chain(&pool.failures);
    let suspects_max = (pool.size * SUSPECTS_PERCENT).div_ceil(100).max(2).max(canary);
    add_evidence(brake, failed_pods, failed_nodes, suspects_max, situation.now);
    if brake.halt.is_some() {
        return Signal::default();
    }

    for node in pods.iter().filter(|it| it.is_serious).map(|it| &it.evidence.node) {
        if brake.doubted.len() < suspects_max && !brake.doubted.contains(node) {
            brake.doubted.push(node.clone());
        }
    }

    brake.widened |= canary == 0;
    // Pods start all the time in a wide rollout, and the queue waits for those that moved.
    let is_strict = !brake.widened || !pool.has_work;
    let unwell = nodes.iter().find(|it| !it.is_booting).map(|it| &it.evidence);
    if unwell.is_some() || pods.iter().any(|it| it.is_serious) {
        brake.soaking_since = brake.soaking_since.filter(|_| brake.widened);
    }
    if let Some(FailedNode { node, message, .. }) = unwell {
        return Signal::wary(format!("Waiting for the updated node {node}, which {message}."));
    }
    if let Some(FailedPod { pod, node, .. }) =
        pods.iter().find(|it| is_strict || it.is_serious).map(|it| &it.evidence)
    {
        return Signal::wary(format!("Waiting for pod {pod} to be Ready on the updated node {node}."));
    }
    let well = pool.updated.iter().filter(|node| pace.fault_of(node).is_none()).count();
    if is_strict && well > 0 && awaits_binding(situation, pool, timer) {
        return Signal::wary("Waiting for the pods that have moved to be placed.".into());
    }
    if !brake.widened && well >= canary.min(pool.size).max(1) && pods::have_run(situation, pool) {
        let ends = after(*brake.soaking_since.get_or_insert(whole_millis(situation.now)), pace.soak);
        if timer.set(ends).is_pending() {
            return Signal::wary(format!("The canary soaks until {}.", whole_seconds(ends)));
        }
        brake.widened = true;
    }
    let limit = (!brake.widened).then(|| u32::try_from(canary).unwrap_or(u32::MAX));
    let hold = pool.has_work.then(|| interval(situation, pool, pace, timer)).flatten();
    Signal { limit, hold: hold.map(|why| (RolloutPhase::Rolling, why)), ..Signal::default() }
}

/// Halts the rollout if there is evidence, or adds to the evidence of its halt. Nothing is taken away from that.
fn add_evidence<'a>(
    brake: &mut Brake,
    pods: impl Iterator<Item = &'a FailedPod>,
    nodes: impl Iterator<Item = &'a FailedNode>,
    suspects_max: usize,
    now: Timestamp,
) {
    let mut halt = brake.halt.clone().unwrap_or(Halt { since: whole_millis(now), ..Halt::default() });
    for pod in pods {
        if halt.pods.len() < EVIDENCE_MAX && halt.pods.iter().all(|known| known.pod != pod.pod) {
            halt.pods.push(pod.clone());
        }
    }
    for node in nodes {
        if halt.nodes.len() < EVIDENCE_MAX && halt.nodes.iter().all(|known| known.node != node.node) {
            halt.nodes.push(node.clone());
        }
    }
    if halt.message.is_empty() {
        halt.message = match (halt.nodes.first(), halt.pods.first()) {
            (Some(FailedNode { node, message, since, .. }), _) => {
                format!("Node {node} {message}, since {}.", whole_seconds(*since))
            }
            (None, Some(FailedPod { pod, workload, node, since, crashing })) => format!(
                "Pod {pod} has {} on the updated node {node} since {}, though {workload} ran on the others.",
                if *crashing { "been crashing" } else { "not been Ready" },
                whole_seconds(*since)
            ),
            (None, None) if brake.halt.is_none() => return,
            (None, None) => String::new(),
        };
    }
    for name in halt.nodes.iter().map(|it| &it.node).chain(halt.pods.iter().map(|it| &it.node)) {
        if brake.suspects.len() < suspects_max && !brake.suspects.contains(name) {
            brake.suspects.push(name.clone());
        }
    }
    brake.halt = Some(halt);
}

/// Whether a node has only just been drained, and its workloads are not back.
fn awaits_binding(situation: Situation<'_>, pool: &Pool<'_>, timer: &mut Timer) -> bool {
    let view = situation.view;
    view.records_made_by(pool.rollout).filter(|record| !record.has_ended()).any(|record| {
        let note = record.node_name().and_then(|name| view.nodes().named(name)?.note.as_ref());
        let is_short =
            note.is_some_and(|note| note.workloads.iter().any(|it| view.serving_count(it.id()) < it.ready));
        let ends = record.status.drained_at.map(|time| after(past(situation, time), BINDING_TIME));
        is_short && ends.is_some_and(|time| timer.set(time).is_pending())
    })
}

/// The pause between nodes. It is held from the end of a drain, so that no queued one slips in as the node is done.
fn interval(situation: Situation<'_>, pool: &Pool<'_>, pace: &Pace, timer: &mut Timer) -> Option<String> {
    if pace.node_interval.is_zero() {
        return None;
    }
    let drained = || situation.view.records_made_by(pool.rollout).filter(|it| it.status.drained_at.is_some());
    let done_at = |record: &Record| record.status.replaced_at.or(record.status.ended_at);
    if let Some(node) = drained().find(|record| done_at(record).is_none()).and_then(Record::node_name) {
        return Some(format!("Waiting for node {node} to be done, and then for the pause between nodes."));
    }
    let ends = after(
        drained().filter_map(done_at).filter(|time| !is_future(*time, situation.now)).max()?,
        pace.node_interval,
    );
    timer.set(ends).is_pending().then(|| format!("Pausing between nodes until {}.", whole_seconds(ends)))
}

/// Tells of the halt in an Event, and has the webhook told until that is known to be done.
fn announce(situation: Situation<'_>, pool: &Pool<'_>, halt: &mut Halt, plan: &mut Plan) {
    let id = format!("{}-{}", pool.rollout, halt.since.as_millisecond());
    halt.notified |= situation.view.was_halt_told(&id, situation.now);
    let names = halt.nodes.iter().map(|it| &it.node).chain(halt.pods.iter().map(|it| &it.node));
    let mut nodes: Vec<_> = names.cloned().collect();
    let kind = if pool.rollout.namespace.is_empty() { "NodeRollout" } else { "MachineDeployment" };
    let message = format!("{kind} {} has halted. {}", pool.rollout, halt.message);
    // An Event lasts an hour, so a later leader need not tell it again.
    if halt.since >= situation.history.began
        && let Some(node) = nodes.first().and_then(|name| situation.view.nodes().named(name))
    {
        let (reason, key) = (EventReason::RolloutHalted, halt.since.as_millisecond().to_string());
        plan.events.push(node_event(
            situation.shared(),
            node,
            reason,
            Some(Cause::Rollout),
            message.clone(),
            key,
        ));
    }
    if !halt.notified {
        nodes.sort();
        nodes.dedup();
        let pods = halt.pods.iter().map(|it| it.pod.clone()).collect();
        let notice =
            HaltNotice { id, kind, rollout: pool.rollout.clone(), since: halt.since, message, nodes, pods };
        plan.summary.halt = Some(Box::new(notice));
    }
}

/// The time or, if it is from a wrong clock or a backup, when this leader began. A wait that counts from it then ends.
fn past(situation: Situation<'_>, time: Timestamp) -> Timestamp {
    if is_future(time, situation.now) { situation.history.began } else { time }
}

impl Halt {
    /// The halt as a rollout's message.
    pub(super) fn sentence(&self) -> String {
        let can_move = self.pods.iter().any(|it| !it.workload.starts_with("DaemonSet "));
        let advice = if can_move { " Delete a failing pod to move it to another node." } else { "" };
        format!(
            "{}{advice} Nothing more starts until there is a new revision, or you run `davit resume`.",
            self.message
        )
    }
}

/// The mark for one of the rollout's nodes. `usual` is the one that it would have with no halt.
pub(super) fn mark_of(
    brake: Option<&Brake>,
    node: &Node,
    is_updated: bool,
    usual: Option<Mark>,
) -> Option<Mark> {
    let Some(brake) = brake else { return usual };
    let name = node.name();
    match &brake.halt {
        _ if brake.suspects.contains(&name) => Some(Mark::Suspect),
        None => usual,
        // The old nodes are the good ones now, so they no longer repel pods.
        Some(halt) => {
            let has_failed =
                halt.pods.iter().any(|it| it.node == name) || halt.nodes.iter().any(|it| it.node == name);
            (has_failed || (is_updated && !brake.widened)).then_some(Mark::Avoided)
        }
    }
}
