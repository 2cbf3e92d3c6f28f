//! A workload's memory is lowered on one pod first. If that pod is killed for memory, it gets its size back and the
//! rest keep theirs.
//!
//! The pod is named on the VPA by a conditional write before it shrinks, so a restart or a second leader picks no
//! other. `progress.rs` says what must be stored next, and this file says what the stored trial allows each pod. It
//! acts only on what is stored, because giving the memory back destroys the evidence.

mod progress;
mod resume;

use jiff::{SignedDuration, Timestamp};
pub(super) use progress::Update;
pub use resume::resume_shrinks;

use super::{
    Decision,
    case::KILL_COUNTS_FOR,
    gates::Stop,
    state,
    turns::{FRESH, is_within},
};
use crate::{
    cluster::{Container, Pod, REVISION_LABEL, Size},
    disruption::{MemoryChange, Shrink, Turn},
    jobs::vpa::{Situation, model::Vpa, recommend::CLOCK_LEAD_MAX, sizing::Advice},
    kernel::{
        Quantity, Reference, Timer,
        time::{after, before, whole_millis, whole_seconds},
    },
};

/// Two requests within this many percent count as one size. Otherwise a recommendation that wavers would start a new
/// trial, or end a halt, with each small move.
const SAME_SIZE_PERCENT: i128 = 5;

/// What may happen to one pod's memory.
pub(super) enum Verdict {
    /// It follows its advice.
    Free,
    /// It may go first, once that is stored.
    Candidate,
    /// It keeps its memory, for this reason.
    Held(Stop),
    /// It gets back the memory that it had before the trial.
    Restored,
}

/// The trial of one VPA, as one workload's plan sees it.
pub(super) struct Trial<'a> {
    vpa: &'a Vpa,
    now: Timestamp,
    soak: SignedDuration,
    /// What is stored, unless the VPA's spec has changed since.
    shrink: Option<&'a Shrink>,
    /// The pods of the template that is on trial.
    pods: Vec<&'a Pod>,
    /// Those of them that have less memory because of the trial.
    shrunk: Vec<&'a Pod>,
    /// Whether a pod has been chosen, and may yet shrink or be replaced.
    is_claimed: bool,
}

impl<'a> Trial<'a> {
    /// `pods` are the workload's active pods.
    pub fn of(
        situation: Situation<'a>,
        soak: SignedDuration,
        workload: &Reference,
        vpa: &'a Vpa,
        pods: &[&'a Pod],
        timer: &mut Timer,
    ) -> Self {
        let (now, shrink) = (situation.now, vpa.shrink().filter(|_| soak.is_positive()));
        let mut trial =
            Self { vpa, now, soak, shrink, pods: Vec::new(), shrunk: Vec::new(), is_claimed: false };
        let Some(shrink) = shrink else { return trial };
        let is_on_trial = |pod: &&Pod| pod.is_active() && template_of(pod) == shrink.template;
        trial.pods = pods.iter().copied().filter(is_on_trial).collect();
        if trial.pods.is_empty() && !vpa.target.names(workload) {
            // The trial may be that of another workload under this VPA, whose changes do not outdate this plan.
            let all = situation.view.pods().last_seen().in_namespace(&workload.namespace);
            trial.pods = all.filter(is_on_trial).collect();
            timer.awaits_view = true;
        }
        trial.shrunk = trial.pods.iter().copied().filter(|pod| has_shrunk(shrink, pod)).collect();
        trial.is_claimed = is_within(shrink.since, Turn::LIFETIME, now, timer)
            || trial.turn().is_some_and(|turn| turn.surges || is_within(turn.at, Turn::LIFETIME, now, timer));
        trial
    }

    /// The turn of the pod that goes first.
    fn turn(&self) -> Option<&'a Turn> {
        let shrink = self.shrink?;
        self.vpa.note.turns.iter().find(|turn| turn.uid == shrink.uid && turn.at >= shrink.since)
    }

    /// What the pod may do. `advice` is what it would get with no trial.
    pub fn verdict(&self, pod: &Pod, current: &[Size], advice: &[Advice], timer: &mut Timer) -> Verdict {
        let is_shrunk = self.shrunk.iter().any(|it| it.meta.uid == pod.meta.uid);
        let halt = self.shrink.and_then(|_| self.vpa.halt());
        if halt.is_some() && is_shrunk {
            return Verdict::Restored;
        }
        let all = pod.sizing.containers.iter().zip(current.iter().zip(advice));
        let lowered = all.filter_map(|(container, (size, advice))| {
            let target = advice.target.memory.if_set().filter(|target| *target < size.requests.memory)?;
            Some((container, target))
        });
        if !self.soak.is_positive() || lowered.clone().next().is_none() {
            return Verdict::Free;
        }
        if let Some(halt) = halt {
            return Verdict::Held((Decision::Blocked, halt));
        }
        // A kill would prove nothing about a pod that was being killed anyway.
        let mut kills = pod.sizing.containers.iter().filter_map(|it| kill_of(it, self.now, self.now));
        let calm_at = kills.next().map(|first| after(kills.fold(first, Timestamp::max), KILL_COUNTS_FOR));
        let untried = match calm_at.filter(|time| timer.set(*time).is_pending()) {
            Some(time) => {
                let why = format!("It was lately killed for memory, so it keeps its memory until {time:.0}.");
                Verdict::Held((Decision::Wait, why))
            }
            None => Verdict::Candidate,
        };
        let Some(shrink) = self.shrink else { return untried };
        let is_tried = lowered.clone().all(|(container, target)| {
            shrink.containers.get(&container.name).is_some_and(|change| !is_above(change.to, target))
        });
        let is_first = pod.meta.uid == shrink.uid;
        if shrink.passed {
            let is_proven = is_tried && self.pods.iter().any(|pod| self.is_proof(shrink, pod));
            return if is_proven { Verdict::Free } else { untried };
        }
        if !self.shrunk.is_empty() || shrink.running_since.is_some() {
            let is_replaced = is_first && self.turn().is_some_and(|turn| turn.surges);
            let is_free = is_tried && (is_shrunk || is_replaced);
            return if is_free { Verdict::Free } else { self.waiting(shrink) };
        }
        if !self.is_claimed {
            return untried;
        }
        if !is_first {
            return self.waiting(shrink);
        }
        // A call that is sent on an old claim could land after another pod has been chosen. A turn has its own limit.
        let is_fresh = self.turn().is_some() || is_within(shrink.since, FRESH, self.now, timer);
        if is_tried && is_fresh && calm_at.is_none() { Verdict::Free } else { untried }
    }

    fn waiting(&self, shrink: &Shrink) -> Verdict {
        let first = self.shrunk.first().map_or(&shrink.pod, |pod| &pod.meta.key.name);
        let end = self.shrunk.iter().filter_map(|pod| self.soak_end(shrink, pod)).min();
        let why = match end {
            Some(end) => format!("It keeps its memory while pod {first} tries less, until {end:.0}."),
            None => {
                format!("It keeps its memory until pod {first} has been Ready with less for {:#}.", self.soak)
            }
        };
        Verdict::Held((Decision::Wait, why))
    }

    /// Whether the pod runs well at the size that has passed. With no such pod, the size must be tried again.
    fn is_proof(&self, shrink: &Shrink, pod: &Pod) -> bool {
        let mut changes =
            pod.sizing.containers.iter().filter_map(|it| Some((it, shrink.containers.get(&it.name)?)));
        changes.all(|(container, change)| {
            let is_well = !is_above(container.spec.requests.memory, change.to)
                && kill_of(container, shrink.since, self.now).is_none();
            is_well || change.to >= change.from
        })
    }

    /// The trial in which this pod goes first.
    pub fn claim(&self, pod: &Pod, current: &[Size], wanted: &[Size]) -> Shrink {
        let change = |(container, (from, to)): (&Container, (&Size, &Size))| {
            let (from, from_limit, to) = (from.requests.memory, from.limits.memory, to.requests.memory);
            (container.name.clone(), MemoryChange { from, from_limit, to })
        };
        Shrink {
            pod: pod.meta.key.name.clone(),
            uid: pod.meta.uid.clone(),
            template: template_of(pod),
            since: whole_millis(self.now),
            containers: pod.sizing.containers.iter().zip(current.iter().zip(wanted)).map(change).collect(),
            ..Shrink::default()
        }
    }
}

/// Gives a new pod the memory from before the trial, while another pod tries less and after that has failed.
pub(super) fn keep_earlier_memory(vpa: &Vpa, pod: &Pod, advice: &mut [Advice]) {
    let holds = |it: &&Shrink| it.killed.is_some() || (it.running_since.is_some() && !it.passed);
    let Some(shrink) = vpa.shrink().filter(holds).filter(|it| it.template == template_of(pod)) else {
        return;
    };
    for (container, advice) in pod.sizing.containers.iter().zip(advice) {
        let change = shrink.containers.get(&container.name).filter(|change| change.to < change.from);
        if let Some(change) = change {
            advice.raise_memory(change.from, change.from_limit);
        }
    }
}

/// Tells the pods of one template from those of the next. It is stored, so what goes into it must never change.
fn template_of(pod: &Pod) -> String {
    let revision = pod.revision().or(pod.labels.get(REVISION_LABEL)).unwrap_or_default();
    pod.owner.as_ref().map(|owner| format!("{}/{}/{revision}", owner.kind, owner.name)).unwrap_or_default()
}

/// The pod's containers that the trial was to lower, and that have less than they had.
fn lowered<'a>(shrink: &'a Shrink, pod: &'a Pod) -> impl Iterator<Item = &'a Container> {
    pod.sizing.containers.iter().zip(state::current(pod)).filter_map(|(container, current)| {
        let change = shrink.containers.get(&container.name)?;
        // A shrink counts from when it is asked for, until the kubelet has given the memory back.
        let memory = container.spec.requests.memory.min(current.requests.memory);
        let is_less = memory.if_set().is_some_and(|memory| memory < change.from);
        (change.to < change.from && is_less).then_some(container)
    })
}

fn has_shrunk(shrink: &Shrink, pod: &Pod) -> bool {
    (pod.meta.uid == shrink.uid || pod.meta.created >= whole_seconds(shrink.since))
        && lowered(shrink, pod).next().is_some()
}

/// When the container was killed for memory, unless that was long before `since`.
///
/// No pod goes first with a kill in the time just before, so one that is dated then comes from a slow kubelet clock.
fn kill_of(container: &Container, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let (_, end) = container.killed()?;
    (before(since, KILL_COUNTS_FOR) < end && end < after(now, CLOCK_LEAD_MAX)).then_some(end)
}

/// Whether `one` is too much larger than `other` to count as the same size.
fn is_above(one: Quantity, other: Quantity) -> bool {
    one.millis() * 100 > other.millis() * (100 + SAME_SIZE_PERCENT)
}
