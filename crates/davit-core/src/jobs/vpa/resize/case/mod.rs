//! One pod's next step. What the pod shows decides it: a call's outcome can stop an attempt, and never finishes one.
//!
//! This file decides whether the pod is due, and `in_place.rs` makes a resize and follows it. `memory.rs` holds
//! back advice that would lower its memory too soon.
//!
//! Upstream's rules for which pod is due:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/priority/update_priority_calculator.go>

mod in_place;
mod memory;

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use memory::Memory;
use serde_json::Value;

use super::{Decision, PodOutlook, Resizer, event, state};
use crate::{
    cluster::{
        Amounts, BOOST_ANNOTATION, Container, Node, Pod, PodPhase, Qos, RESIZE_ANNOTATION, Readiness,
        Resource, Role, Size,
    },
    disruption::disruption_of,
    jobs::{
        Action, Plan,
        vpa::{
            Situation,
            action::ResizeAction,
            model::{UpdateMode, Vpa},
            recommend::CLOCK_LEAD_MAX,
            sizing::{Advice, Need, advise, sizes_of},
        },
    },
    kernel::{
        Attempt, CallId, ResizeReason, ResizeStep, Step, Timer,
        time::{after, before, is_future, seconds},
    },
};

/// How long an OOM kill makes a pod due. A kill stays in `lastState` for the pod's life. After this long the
/// recommendation has taken it in, and the container has shown that it can run, or been killed again.
pub(super) const KILL_COUNTS_FOR: SignedDuration = seconds(900);

/// What one pod needs next.
pub(super) enum Next {
    /// The pod's step is decided, for this reason.
    Done(Decision, Cow<'static, str>),
    /// The pod needs a turn, for an eviction or for a resize that restarts a container.
    Disrupt { evicts: bool, why: String },
    /// The pod's resize disrupts nothing, but lowers its memory to a size that no pod has tried.
    GoFirst { why: String },
}

impl Next {
    pub fn decision(&self) -> Decision {
        if let Self::Done(decision, _) = self { *decision } else { Decision::Wait }
    }

    fn is_keep(&self) -> bool {
        self.decision() == Decision::Keep
    }
}

fn done(decision: Decision, why: impl Into<Cow<'static, str>>) -> Next {
    Next::Done(decision, why.into())
}

fn unboosted(containers: &[Container], sizes: &[Size]) -> Vec<Size> {
    containers.iter().zip(sizes).map(|(it, size)| it.before_boost().unwrap_or(*size)).collect()
}

/// One pod, with its advice and how far it is from that.
pub(super) struct Case<'a, 'r> {
    resizer: &'r Resizer<'a>,
    pub pod: &'a Pod,
    /// The VPA that has the pod, or why none does.
    pub vpa: Result<&'a Vpa, String>,
    /// What each container runs with.
    pub current: Vec<Size>,
    /// What each container should have.
    pub advice: Vec<Advice>,
    /// The sizes in `advice`.
    pub wanted: Vec<Size>,
    pub need: Need,
    pub memory: Memory,
    /// Whether the pod has its start-up boost's annotations.
    is_boosted: bool,
}

impl<'a, 'r> Case<'a, 'r> {
    pub fn of(
        resizer: &'r Resizer<'a>,
        pod: &'a Pod,
        vpa: Result<&'a Vpa, String>,
        timer: &mut Timer,
    ) -> Self {
        // Kubernetes resizes no such pod in place, and containers that outgrew it would get a new one refused.
        let vpa = vpa.and_then(|vpa| match pod.sizing.has_pod_resources {
            true => Err("It has pod-level resources, which davit does not size.".into()),
            false => Ok(vpa),
        });
        let (containers, current) = (&pod.sizing.containers, state::current(pod));
        let is_boosted = containers.iter().any(|it| it.before_boost().is_some());
        let base = unboosted(containers, &current);
        let advice = match vpa.as_ref().ok().filter(|vpa| vpa.mode != UpdateMode::Off) {
            Some(vpa) => advise(vpa, &resizer.ranges, containers, &base),
            None => base.iter().map(|size| Advice { size: *size, ..Advice::default() }).collect(),
        };
        let wanted = sizes_of(&advice);
        let mut case = Self {
            resizer,
            pod,
            vpa,
            current,
            advice,
            wanted,
            need: Need::default(),
            memory: Memory::default(),
            is_boosted,
        };
        case.need = case.need_of(&case.current, false);
        case.heed_trial(timer);
        case
    }

    /// A replacement is sized only in the containers that the webhook sees, but a sidecar can be resized in place.
    fn need_of(&self, sizes: &[Size], by_eviction: bool) -> Need {
        let now = self.resizer.situation.now;
        let counts = |it: &Container| !it.is_unobserved || (it.role == Role::Sidecar && !by_eviction);
        Need::of(
            self.pod
                .sizing
                .containers
                .iter()
                .zip(sizes.iter().zip(&self.advice))
                .filter(move |(it, _)| counts(it)),
            &(before(now, KILL_COUNTS_FOR)..after(now, CLOCK_LEAD_MAX)),
        )
    }

    /// The pod's sizes without a start-up boost.
    pub fn base(&self) -> Vec<Size> {
        unboosted(&self.pod.sizing.containers, &self.current)
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.resizer.situation.view.nodes().named(self.pod.node.as_ref()?)
    }

    pub fn outlook(self, next: Next) -> PodOutlook<'a> {
        let (decision, reason) = match next {
            Next::Done(decision, reason) => (decision, reason),
            Next::Disrupt { why, .. } | Next::GoFirst { why } => (Decision::Wait, why.into()),
        };
        PodOutlook {
            pod: self.pod,
            vpa: self.vpa.ok(),
            current: self.current,
            target: self.wanted,
            decision,
            reason,
        }
    }

    /// The pod's next step. A write that needs no turn is added to the plan at once.
    pub fn judge(&self, plan: &mut Plan) -> Next {
        let situation = self.resizer.situation;
        if self.is_stranded() {
            let stranded = self.decide(plan);
            return self.held(&stranded).unwrap_or(stranded);
        }
        let Some(node) = self.node().filter(|node| situation.disruption.selects(node)) else {
            return done(Decision::Keep, "It is on no node that davit looks after.");
        };
        if node.note.is_some() || disruption_of(situation.shared(), &node.name()).is_some() {
            return done(Decision::Keep, "Its node is being drained, and it is left to that.");
        }
        if node.readiness != Readiness::Ready {
            return done(Decision::Keep, "Its node is not Ready.");
        }
        if let Some(open) = &self.pod.sizing.open {
            return self.follow(open, plan);
        }
        let next = self.decide(plan);
        let held = self.held(&next);
        if next.is_keep() {
            self.tidy(held.is_some(), plan);
        }
        held.unwrap_or(next)
    }

    /// Whether the pod cannot be scheduled, so that only a new pod can get a size that fits. A pod that could land
    /// outside the node selector is not davit's.
    fn is_stranded(&self) -> bool {
        let Situation { view, disruption, .. } = self.resizer.situation;
        let is_ours = || {
            let mut nodes =
                view.nodes().iter().filter(|node| node.matches_any(&self.pod.sizing.node_terms)).peekable();
            disruption.node_selector.0.is_empty()
                || (nodes.peek().is_some() && nodes.all(|node| disruption.selects(node)))
        };
        let is_unplaced = self.pod.node.is_none() && self.pod.unschedulable.is_some();
        is_unplaced && self.mode().evicts() && !self.mode().resizes() && is_ours()
    }

    /// A time from the kubelet's clock or, if that is ahead, the pod's creation.
    fn credible(&self, time: Timestamp) -> Timestamp {
        let is_past = |time: &Timestamp| !is_future(*time, self.resizer.situation.now);
        [time, self.pod.meta.created].into_iter().find(is_past).unwrap_or_default()
    }

    fn mode(&self) -> UpdateMode {
        self.vpa.as_ref().map_or(UpdateMode::Off, |vpa| vpa.mode)
    }

    pub fn is_at_target(&self, sizes: &[Size]) -> bool {
        sizes.iter().zip(&self.wanted).all(|(size, wanted)| size.requests == wanted.requests)
    }

    /// Whether a resize in place can take the pod's start-up boost off.
    fn ends_boost(&self) -> bool {
        self.is_boosted && self.vpa.is_ok() && !self.is_at_target(&self.current) && self.foreseen().is_none()
    }

    /// Why the pod is due, if it is.
    fn due(&self, need: &Need, timer: &mut Timer) -> Option<String> {
        let (settings, vpa) = (self.resizer.settings, self.vpa.as_ref().ok()?);
        let quick = vpa.oom_threshold.unwrap_or(settings.oom_threshold);
        let mut is_old = || {
            self.pod
                .started
                .is_some_and(|time| timer.set(after(self.credible(time), settings.lifetime)).is_due())
        };
        if self.is_at_target(&self.current) {
            None
        } else if self.memory.is_restored {
            Some("It gets its earlier memory back, as less has got a pod killed.".into())
        } else if need.killed_after.is_some_and(|run| run < quick) {
            (need.difference > 0.0).then(|| "A container ran out of memory soon after it started.".into())
        } else if need.outside.is_some() {
            need.outside.clone()
        } else {
            (need.difference > 0.0 && need.difference >= settings.threshold && is_old()).then(|| {
                format!("It has long been running, and is {:.0}% from its target.", need.difference * 100.0)
            })
        }
    }

    /// The next step for a pod with no resize open.
    fn decide(&self, plan: &mut Plan) -> Next {
        let vpa = match &self.vpa {
            Ok(vpa) => *vpa,
            Err(why) => return done(Decision::Keep, why.clone()),
        };
        if self.is_boosted {
            let boosts = self.pod.sizing.containers.iter().filter(|it| it.before_boost().is_some());
            let length = boosts.filter_map(|it| vpa.boost_of(&it.name)).map(|it| it.duration).max();
            // A container that is short of memory is never Ready, and must not wait for that.
            let is_out_of_memory = self.need.killed_after.is_some() && vpa.mode.resizes();
            let ends = after(self.credible(self.pod.ready_since), length.unwrap_or_default());
            let is_over = is_out_of_memory || (self.pod.ready && plan.timer.set(ends).is_due());
            if !is_over {
                return done(Decision::Wait, "It is starting, with its CPU boost.");
            }
            if self.ends_boost() {
                return self.in_place("Its start-up boost is over.".into(), plan);
            }
        }
        if !vpa.mode.resizes() && !vpa.mode.evicts() {
            return done(Decision::Keep, format!("Its VPA's updateMode is {}.", vpa.mode));
        }
        let need = if vpa.mode.resizes() { &self.need } else { &self.need_of(&self.current, true) };
        match self.due(need, &mut plan.timer) {
            None if let Some(lack) = vpa.lack_of_history() => done(
                Decision::Keep,
                format!(
                    "It needs no more, and gets no less while its VPA has the condition {}.",
                    lack.r#type
                ),
            ),
            None if self.is_held_back(vpa) => done(
                Decision::Keep,
                "It is as near to its recommendation as its limits, its VPA's policy and the LimitRanges allow.",
            ),
            None if self.advice.iter().all(|it| it.target == Amounts::default()) => {
                done(Decision::Keep, "Its VPA has no recommendation for it.")
            }
            None => done(Decision::Keep, "It is within its recommendation."),
            Some(why) if !vpa.mode.resizes() => Next::Disrupt { evicts: true, why },
            Some(_) if self.pod.phase == PodPhase::Pending => done(Decision::Wait, "It has yet to start."),
            Some(why) => self.in_place(why, plan),
        }
    }

    /// Whether a request lies outside the recommendation as the VPA shows it.
    fn is_held_back(&self, vpa: &Vpa) -> bool {
        let mut all = self.pod.sizing.containers.iter().zip(&self.current);
        all.any(|(container, size)| {
            let row = vpa.recommendations.iter().find(|row| *row.container_name == *container.name);
            let Some(row) = row else { return false };
            let mut controlled = Resource::ALL
                .into_iter()
                .filter(|it| container.role != Role::Init && vpa.policy(&container.name).controls[*it]);
            controlled.any(|it| {
                size.requests[it] < row.lower_bound[it]
                    || row.upper_bound[it].if_set().is_some_and(|most| size.requests[it] > most)
            })
        })
    }

    /// Why a resize in place is bound to fail, as a clause, if it is.
    fn foreseen(&self) -> Option<String> {
        let (from, to) = (Qos::of(&self.current), Qos::of(&self.wanted));
        let by_class = (from != to).then(|| format!("its QoS class would change from {from:?} to {to:?}"));
        by_class.or_else(|| self.pod.sizing.is_unsupported.then(|| "its node does not support that".into()))
    }

    fn total(sizes: &[Size]) -> Amounts {
        Amounts::of(|it| sizes.iter().map(|size| size.requests[it]).sum())
    }

    fn attempt_name(&self, sizes: &[Size]) -> CallId {
        format!("{}/{}", self.pod.meta.uid, state::size_digest(sizes)).into()
    }

    /// The last attempt to give the pod these sizes.
    fn attempt(&self, sizes: &[Size]) -> Option<&'a Attempt> {
        let history = self.resizer.situation.history;
        // With an empty history, no digest need be made.
        history.iter().next()?;
        history.last(Step::Resize(ResizeStep::Resize), &self.attempt_name(sizes))
    }

    /// The write that gives the pod its wanted size.
    pub fn resize(&self) -> Action {
        let (attempt, spec) = (self.attempt_name(&self.wanted), state::patch(self.pod, &self.wanted));
        ResizeAction::Resize { attempt, pod: self.pod.meta.clone(), spec, withdraws: false }.into()
    }

    fn annotate(&self, annotations: Value, what: String, is_cosmetic: bool, plan: &mut Plan) {
        let annotate = ResizeAction::Annotate { pod: self.pod.meta.clone(), annotations, what, is_cosmetic };
        plan.actions.push(annotate.into());
    }

    /// Tells of a resize that has worked, and clears the annotations that are done with. No decision waits for any of
    /// this.
    fn tidy(&self, is_held: bool, plan: &mut Plan) {
        let pod = self.pod;
        let mut annotations = serde_json::Map::new();
        let was_tried = self.attempt(&self.current).is_some();
        plan.keeps_history |= was_tried && !state::has_taken_effect(pod);
        if was_tried && state::has_taken_effect(pod) {
            let message =
                format!("Pod {} was resized in place to {}.", pod.meta.key, Self::total(&self.current));
            let dedup_key = pod.sizing.generation.to_string();
            plan.events.push(event(
                self.resizer.situation,
                ResizeReason::InPlaceResizedByVPA,
                &pod.meta,
                dedup_key,
                message,
            ));
            if !pod.sizing.is_marked {
                annotations.insert("vpaInPlaceUpdated".into(), "true".into());
            }
        }
        // Pods whose shrinks have failed would otherwise forget that by turns, and try for ever.
        if pod.sizing.note.as_ref().is_some_and(|note| !is_held || note.failure.is_none()) {
            annotations.insert(RESIZE_ANNOTATION.into(), Value::Null);
        }
        if self.vpa.is_ok() {
            let boosted = pod.sizing.containers.iter().filter(|it| it.before_boost().is_some());
            annotations.extend(boosted.map(|it| (format!("{BOOST_ANNOTATION}{}", it.name), Value::Null)));
        }
        if !annotations.is_empty() {
            self.annotate(
                annotations.into(),
                format!("update the annotations of pod {}", pod.meta.key),
                true,
                plan,
            );
        }
    }
}
