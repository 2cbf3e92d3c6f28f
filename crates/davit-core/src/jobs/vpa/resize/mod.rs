//! `--resize`: brings one workload's pods to the size that their VerticalPodAutoscaler recommends.
//!
//! `plan_resizes`, below, is the way in. Read on in this order:
//!
//! 1. `owner.rs`: which VPA has the pods.
//! 2. `case/`: each pod's next step, from what `state.rs` reads on it. A resize that restarts nothing ends here.
//! 3. `turns.rs`: an eviction or a restart needs a turn. It must first get past `gates.rs`, which asks
//!    `replacement.rs` and `fit.rs` whether a new pod could run, and `batch.rs`.
//!
//! `shrink/` has one pod try less memory before the others. `initial_resources.rs` sizes a new pod, for the admission webhook.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/logic/updater.go>

mod batch;
mod case;
mod gates;
mod initial_resources;
mod owner;
mod replacement;
mod shrink;
mod state;
#[cfg(test)]
mod tests;
mod turns;

use std::borrow::Cow;

use case::{Case, Next};
pub use initial_resources::{AdmissionSettings, InitialResources, size_new_pod};
use owner::{Control, Controls};
pub(super) use owner::{TargetStanding, is_topmost, read_jobs, target_standing};
use shrink::Trial;
pub use shrink::resume_shrinks;

use super::{Situation, action::ResizeAction, model::Vpa, settings::ResizeSettings, sizing::Ranges};
use crate::{
    cluster::{Pod, RESIZE_ANNOTATION, ResizeStage, Size},
    disruption::TurnNote,
    jobs::{Action, Plan, View},
    kernel::{
        Event, EventOptions, EventReason, Meta, NodeName, Reference, ResizeReason, Timer, Unknown, VpaLabels,
        digest, named_variants,
    },
};

named_variants!(Decision {
    #[default]
    Keep,
    Resize,
    Withdraw,
    Evict,
    Wait,
    Blocked
});

/// What is done about one pod, and why.
#[derive(Clone, Debug)]
pub struct PodOutlook<'a> {
    /// The pod that the decision is about.
    pub pod: &'a Pod,
    /// The VPA that has the pod, if any does.
    pub vpa: Option<&'a Vpa>,
    /// What each container runs with.
    pub current: Vec<Size>,
    /// What each container should have.
    pub target: Vec<Size>,
    /// What davit does about the pod now.
    pub decision: Decision,
    /// Why, in whole sentences.
    pub reason: Cow<'static, str>,
}

/// What one workload adds to the updater's gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResizeCounts {
    /// The labels of those gauges.
    pub vpa: VpaLabels,
    /// How many pods have each decision, in the order of `Decision::ALL`.
    pub pods: [usize; Decision::ALL.len()],
    /// How many pods are due for an eviction, whether or not it must wait.
    pub evictable: usize,
    /// How many are due for a resize in place, whether or not it must wait.
    pub updatable: usize,
    /// Whether a kill has halted the lowering of their memory.
    pub is_halted: bool,
}

/// One workload, and all that its pods' decisions share.
struct Resizer<'a> {
    situation: Situation<'a>,
    settings: &'a ResizeSettings,
    workload: &'a Reference,
    /// The workload's pods that run, or are about to.
    pods: Vec<&'a Pod>,
    ranges: Ranges,
    /// The trial of less memory, if the workload has a VPA.
    trial: Option<Trial<'a>>,
}

/// The plan for one workload's pods. Returns what is decided for each, for `davit explain` and `davit status`.
pub fn plan_resizes<'a>(
    situation: Situation<'a>,
    workload: &'a Reference,
    plan: &mut Plan,
) -> Vec<PodOutlook<'a>> {
    let view = situation.view;
    let Some(settings) = &situation.settings.resize else { return Vec::new() };
    if !situation.settings.scope.covers(&workload.namespace) {
        return Vec::new();
    }
    if !view.has_listed_pods() {
        plan.timer.awaits_view = true;
        return Vec::new();
    }
    let pods: Vec<_> = view.pods_of_workload(workload).filter(|pod| pod.is_active()).collect();
    if pods.is_empty() && situation.history.iter().next().is_none() {
        return Vec::new();
    }
    let Some(controls) = Controls::of(situation, workload, &pods, plan) else {
        plan.keeps_history = true;
        return Vec::new();
    };
    let control = controls.main();
    let ranges = Ranges::of(view.limit_ranges().last_seen().in_namespace(&workload.namespace));
    let trial = control
        .vpa()
        .map(|vpa| Trial::of(situation, settings.shrink_soak, workload, vpa, &pods, &mut plan.timer));
    let resizer = Resizer { situation, settings, workload, pods, ranges, trial };
    let (first_write, first_event) = (plan.actions.len(), plan.events.len());
    let mut cases: Vec<_> = resizer
        .pods
        .iter()
        .map(|pod| Case::of(&resizer, pod, controls.vpa_of(pod), &mut plan.timer))
        .collect();
    // Pods that lack something go first, and then those that are furthest from their target.
    cases.sort_by(|one, other| {
        other.need.grows.cmp(&one.need.grows).then(other.need.difference.total_cmp(&one.need.difference))
    });
    let mut nexts: Vec<_> = cases.iter().map(|case| case.judge(plan)).collect();
    // Only a plan that something unknown holds up is made again when a watch is next current.
    let unknown = match control {
        Control::Unknown(why) => Some(format!("davit cannot tell which VPA has it, as {why}")),
        _ => require_view(situation, &mut Timer::new(situation.now))
            .err()
            .map(|unknown| format!("Waiting for {unknown}.")),
    };
    if let Some(why) = &unknown {
        plan.timer.awaits_view |= plan.actions.len() > first_write
            || nexts.iter().any(|next| next.decision() != Decision::Keep)
            || control.vpa().is_some_and(|vpa| !vpa.note.turns.is_empty() || vpa.note.shrink.is_some());
        plan.actions.truncate(first_write);
        plan.events.truncate(first_event);
        // With no list of VPAs, even that a pod has none is not known.
        let is_doubtful = control.vpa().is_none();
        for next in nexts.iter_mut().filter(|next| is_doubtful || next.decision() != Decision::Keep) {
            *next = Next::Done(Decision::Wait, why.clone().into());
        }
    }
    if let Some(vpa) = control.vpa() {
        let evictable =
            nexts.iter().filter(|next| matches!(next, Next::Disrupt { evicts: true, .. })).count();
        let resizes = |next: &&Next| {
            matches!(
                next,
                Next::Disrupt { evicts: false, .. } | Next::GoFirst { .. } | Next::Done(Decision::Resize, _)
            )
        };
        let updatable = nexts.iter().filter(resizes).count();
        if unknown.is_none() {
            turns::take(&resizer, vpa, &cases, &mut nexts, plan);
        }
        let halt = vpa.halt();
        let is_halted = halt.is_some();
        if let Some(message) = halt {
            plan.events.push(event(
                situation,
                ResizeReason::ShrinkHalted,
                &vpa.meta,
                digest(&message),
                message,
            ));
        }
        let vpa = VpaLabels {
            key: vpa.meta.key.clone(),
            mode: vpa.mode.as_str(),
            size_log2: cases.len().max(1).ilog2().min(20),
        };
        for event in &mut plan.events[first_event..] {
            event.options.vpa = Some(vpa.clone());
        }
        let mut counts = ResizeCounts { vpa, evictable, updatable, is_halted, ..ResizeCounts::default() };
        for (_, next) in cases.iter().zip(&nexts).filter(|(case, _)| case.vpa.is_ok()) {
            counts.pods[next.decision() as usize] += 1;
        }
        plan.summary.resizes = (!cases.is_empty()).then(|| Box::new(counts));
    }
    plan.keeps_history |= nexts
        .iter()
        .any(|next| matches!(next.decision(), Decision::Resize | Decision::Evict | Decision::Wait));
    cases.into_iter().zip(nexts).map(|(case, next)| case.outlook(next)).collect()
}

/// Requires every kind that decides whether a pod is davit's to resize, and to what size.
fn require_view(situation: Situation<'_>, timer: &mut Timer) -> Result<(), Unknown> {
    let view = situation.view;
    timer.require_current(view.vpas())?;
    timer.require_known(view.limit_ranges())?;
    timer.require_current(view.pods())?;
    situation.shared().current_nodes_and_records(timer)
}

/// For `davit release`: the next write for each object that has davit's note. A resize that the kubelet has put off
/// is withdrawn first.
pub(crate) fn give_back_resizes(view: &View) -> impl Iterator<Item = Action> {
    let of_pod = |pod: &Pod| {
        let is_pending = pod
            .sizing
            .open
            .as_ref()
            .is_some_and(|it| matches!(it.stage, ResizeStage::Deferred | ResizeStage::Infeasible));
        if is_pending && let Some(withdrawal) = state::withdrawal(pod) {
            return withdrawal;
        }
        ResizeAction::Annotate {
            pod: pod.meta.clone(),
            annotations: serde_json::json!({RESIZE_ANNOTATION: null}),
            what: format!("clear davit's note on pod {}", pod.meta.key),
            is_cosmetic: true,
        }
    };
    let of_vpa = |vpa: &Vpa| ResizeAction::NoteTurns {
        requester: vpa.meta.uid.clone().into(),
        vpa: vpa.meta.clone(),
        note: TurnNote::default(),
        is_for_shrink: false,
        what: format!("clear davit's note on VerticalPodAutoscaler {}", vpa.meta.key),
    };
    let pods =
        view.pods().last_seen().iter().filter(|pod| pod.sizing.note.is_some() && pod.is_active()).map(of_pod);
    // davit's own VPAs are deleted, and their notes with them.
    let is_noted = |vpa: &&Vpa| vpa.note != TurnNote::default() && !vpa.is_own();
    let vpas = view.vpas().last_seen().iter().filter(is_noted).map(of_vpa);
    pods.chain(vpas).map(Action::from)
}

/// An Event about a pod or a VPA.
pub(super) fn event(
    situation: Situation<'_>,
    reason: ResizeReason,
    about: &Meta,
    dedup_key: String,
    message: String,
) -> Event {
    Event {
        reason: EventReason::Resize(reason),
        about: about.clone(),
        node: NodeName::default(),
        cause: None,
        message,
        dedup_key,
        at: situation.now,
        options: EventOptions::default(),
    }
}
