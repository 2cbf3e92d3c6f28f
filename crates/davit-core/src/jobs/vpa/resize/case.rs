//! One pod's next step. What the pod shows decides it: a call's outcome can stop an attempt, and never finishes one.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Decision, PodOutlook, Resizer, event, fit, state};
use crate::{
    cluster::{
        Amounts, BOOST_ANNOTATION, Container, FailureReason, Node, OpenResize, Pod, PodPhase,
        RESIZE_ANNOTATION, Readiness, ResizeFailure, ResizeNote, ResizeStage, Resource, Role, Size,
    },
    disruption::disruption_of,
    jobs::{
        Action, Plan,
        vpa::{
            Situation,
            action::ResizeAction,
            model::{UpdateMode, Vpa},
            recommend::CLOCK_LEAD_MAX,
            sizing::{Advice, Need, Qos, advise, sizes_of},
        },
    },
    kernel::{
        Attempt, CallId, Refusal, ResizeReason, ResizeStep, Step, Timer,
        time::{after, before, is_future, seconds, whole_seconds},
    },
};

/// Nearly every resize is applied sooner, and so needs no note.
const NOTE_AFTER: SignedDuration = seconds(10);
/// A refusal that comes this often in a row is no passing one.
const REFUSALS_MAX: u32 = 3;
const RETRY_REFUSED: SignedDuration = seconds(300);
const RETRY_OTHERS: SignedDuration = seconds(3600);
/// A kill stays in `lastState` for the pod's life. After this long the recommendation has taken it in, and the
/// container has shown that it can run, or been killed again.
const KILL_COUNTS_FOR: SignedDuration = seconds(900);

pub(crate) enum Next {
    Done(Decision, Cow<'static, str>),
    /// It needs a turn, for an eviction or for a resize that restarts a container.
    Disrupt {
        evicts: bool,
        why: String,
    },
}

impl Next {
    pub fn decision(&self) -> Decision {
        if let Self::Done(decision, _) = self { *decision } else { Decision::Wait }
    }
}

fn done(decision: Decision, why: impl Into<Cow<'static, str>>) -> Next {
    Next::Done(decision, why.into())
}

fn unboosted(containers: &[Container], sizes: &[Size]) -> Vec<Size> {
    containers.iter().zip(sizes).map(|(it, size)| it.before_boost().unwrap_or(*size)).collect()
}

pub(crate) struct Case<'a, 'r> {
    resizer: &'r Resizer<'a>,
    pub pod: &'a Pod,
    /// Or why none has the pod.
    pub vpa: Result<&'a Vpa, String>,
    pub current: Vec<Size>,
    pub advice: Vec<Advice>,
    pub wanted: Vec<Size>,
    pub need: Need,
    /// It has its start-up boost's annotations.
    is_boosted: bool,
}

impl<'a, 'r> Case<'a, 'r> {
    pub fn of(resizer: &'r Resizer<'a>, pod: &'a Pod, vpa: Result<&'a Vpa, String>) -> Self {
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
        let mut case = Self { resizer, pod, vpa, current, advice, wanted, need: Need::default(), is_boosted };
        case.need = case.need_of(&case.current, false);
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

    /// Its sizes without a start-up boost.
    pub fn base(&self) -> Vec<Size> {
        unboosted(&self.pod.sizing.containers, &self.current)
    }

    pub fn node(&self) -> Option<&'a Node> {
        self.resizer.situation.view.nodes().named(self.pod.node.as_ref()?)
    }

    pub fn outlook(self, next: Next) -> PodOutlook<'a> {
        let (decision, reason) = match next {
            Next::Done(decision, reason) => (decision, reason),
            Next::Disrupt { why, .. } => (Decision::Wait, why.into()),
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

    pub fn judge(&self, plan: &mut Plan) -> Next {
        let situation = self.resizer.situation;
        if self.is_stranded() {
            return self.decide(plan);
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
        if matches!(next.decision(), Decision::Keep) {
            self.tidy(plan);
        }
        next
    }

    /// Only a new pod can get a size that fits. One that could land outside the selector is not davit's.
    fn is_stranded(&self) -> bool {
        let Situation { view, disruption, .. } = self.resizer.situation;
        let is_ours = || {
            let mut nodes = view.nodes().iter().filter(|node| fit::is_asked_for(node, self.pod)).peekable();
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

    /// For a pod with no resize open.
    fn decide(&self, plan: &mut Plan) -> Next {
        let vpa = match &self.vpa {
            Ok(vpa) => *vpa,
            Err(why) => return done(Decision::Keep, why.clone()),
        };
        if self.is_boosted {
            let boosts = self.pod.sizing.containers.iter().filter(|it| it.before_boost().is_some());
            let length = boosts.filter_map(|it| vpa.boost_of(&it.name)).map(|it| it.duration).max();
            // A container that is short of memory is never Ready, and must not wait for that.
            let is_starved = self.need.killed_after.is_some() && vpa.mode.resizes();
            let ends = after(self.credible(self.pod.ready_since), length.unwrap_or_default());
            let is_over = is_starved || (self.pod.ready && plan.timer.set(ends).is_due());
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
            let controlled = Resource::ALL
                .into_iter()
                .filter(|it| container.role != Role::Init && vpa.policy(&container.name).controls[*it]);
            controlled.zip(row.into_iter().cycle()).any(|(it, row)| {
                size.requests[it] < row.lower_bound[it]
                    || row.upper_bound[it].if_set().is_some_and(|most| size.requests[it] > most)
            })
        })
    }

    fn foreseen(&self) -> Option<String> {
        let (from, to) = (Qos::of(&self.current), Qos::of(&self.wanted));
        let by_class = (from != to).then(|| format!("its QoS class would change from {from:?} to {to:?}"));
        by_class.or_else(|| self.pod.sizing.is_unsupported.then(|| "its node does not support that".into()))
    }

    fn total(sizes: &[Size]) -> Amounts {
        Amounts::of(|it| sizes.iter().map(|size| size.requests[it]).sum())
    }

    fn in_place(&self, why: String, plan: &mut Plan) -> Next {
        let foreseen = self.foreseen();
        if let Some(note) = self.pod.sizing.note.as_deref() {
            // Clearing the note first also makes sure that no write of the old attempt can still land.
            return match note
                .failure
                .as_ref()
                .filter(|it| self.stands(note, it, foreseen.is_some(), &mut plan.timer))
            {
                Some(failure) => self.after_failure(note, failure, plan),
                None => self.write_note(None, Decision::Resize, why, plan),
            };
        }
        let refusal = self
            .attempt(&self.wanted)
            .filter(|it| it.was_refused(Refusal::Denied) && it.repeats >= REFUSALS_MAX);
        let refusal = refusal.filter(|it| self.resizer.situation.now < after(it.at, RETRY_REFUSED));
        let refusal =
            refusal.and_then(|it| it.outcome.error()).map(|error| (reason_of(error), error.to_owned()));
        if let Some((reason, message)) = foreseen.map(|why| (FailureReason::Foreseen, why)).or(refusal) {
            return self.give_up(&self.wanted, reason, message, plan);
        }
        if state::restarts(self.pod, &self.current, &self.wanted) {
            return Next::Disrupt { evicts: false, why };
        }
        plan.actions.push(self.resize());
        done(Decision::Resize, why)
    }

    /// Whether trying again now would end the same way.
    fn stands(
        &self,
        note: &ResizeNote,
        failure: &ResizeFailure,
        is_foreseen: bool,
        timer: &mut Timer,
    ) -> bool {
        let wanted = Self::total(&self.wanted);
        let is_no_less = Resource::ALL.into_iter().all(|it| wanted[it] >= note.wanted[it]);
        let now = self.resizer.situation.now;
        let mut is_within =
            |span| !is_future(note.since, now) && timer.set(after(note.since, span)).is_pending();
        failure.from == state::size_digest(&self.current)
            && match failure.reason {
                FailureReason::Foreseen => is_foreseen,
                FailureReason::Infeasible => is_no_less,
                FailureReason::Deferred => is_no_less && is_within(RETRY_OTHERS),
                FailureReason::Impossible | FailureReason::Stuck => {
                    wanted == note.wanted && is_within(RETRY_OTHERS)
                }
                FailureReason::Refused => wanted == note.wanted && is_within(RETRY_REFUSED),
            }
    }

    fn after_failure(&self, note: &ResizeNote, failure: &ResizeFailure, plan: &mut Plan) -> Next {
        let why = sentence(failure);
        let dedup_key = format!("{}.{}", note.generation, failure.reason);
        let message = format!("Pod {} keeps its size. {why}", self.pod.meta.key);
        plan.events.push(event(
            self.resizer.situation,
            ResizeReason::InPlaceResizeSkipped,
            &self.pod.meta,
            dedup_key,
            message,
        ));
        let may_evict = self.mode() == UpdateMode::InPlaceOrRecreate
            && failure.reason.allows_eviction()
            && !self.ends_boost();
        match may_evict && self.due(&self.need_of(&self.current, true), &mut plan.timer).is_some() {
            true => Next::Disrupt { evicts: true, why },
            false => done(Decision::Blocked, why),
        }
    }

    /// For a pod whose spec the kubelet has yet to apply.
    fn follow(&self, open: &OpenResize, plan: &mut Plan) -> Next {
        let (sizing, settings, now) = (&self.pod.sizing, self.resizer.settings, self.resizer.situation.now);
        let specs = state::specs(self.pod);
        let note = sizing
            .note
            .as_deref()
            .filter(|it| (it.generation, it.wanted) == (sizing.generation, Self::total(&specs)));
        let is_managed = self.mode().resizes() || self.ends_boost();
        if open.stage == ResizeStage::Unseen || (!is_managed && note.is_none()) {
            let is_ours = sizing.note.is_some() || self.attempt(&specs).is_some();
            return done(
                if is_ours { Decision::Resize } else { Decision::Keep },
                "The kubelet has yet to apply its spec.",
            );
        }
        let is_pending = open.stage != ResizeStage::InProgress;
        // The kubelet may have admitted it since it was given up on, and it is then left to work.
        if let Some(failure) = note
            .and_then(|it| it.failure.as_ref())
            .filter(|it| is_pending || it.reason == FailureReason::Stuck)
        {
            return self.withdraw(sentence(failure), plan);
        }
        if !is_pending
            && note.is_none()
            && plan.timer.set(after(self.credible(open.since), NOTE_AFTER)).is_pending()
        {
            return done(Decision::Resize, "The kubelet is applying its new size.");
        }
        let asked = self.need_of(&specs, false);
        let is_outdated =
            !self.is_at_target(&specs) && (asked.outside.is_some() || asked.difference >= settings.threshold);
        let is_needless = is_pending
            && (!is_managed || (!self.ends_boost() && self.due(&self.need, &mut plan.timer).is_none()));
        if is_needless || is_outdated {
            return self.withdraw("The size that it waits for is no longer wanted.".into(), plan);
        }
        let (reason, timeout) = match open.stage {
            ResizeStage::Infeasible => {
                return self.give_up(&specs, FailureReason::Infeasible, open.message.clone(), plan);
            }
            ResizeStage::Deferred => (FailureReason::Deferred, settings.deferred_timeout),
            _ => (FailureReason::Stuck, settings.in_progress_timeout),
        };
        let what = if is_pending { "deferred" } else { "not finished" };
        let why = format!("The kubelet has {what} its resize: {}", open.message);
        match note
            .filter(|it| it.failure.is_none() && !is_future(it.since, now))
            .map(|it| after(it.since, timeout))
        {
            None => self.write_note(Some(self.note(&specs, None)), Decision::Wait, why, plan),
            Some(end) if plan.timer.set(end).is_due() => {
                self.give_up(&specs, reason, open.message.clone(), plan)
            }
            Some(end) => done(
                Decision::Wait,
                format!("{}. davit waits until {end}.", why.trim_end_matches([':', ' ', '.'])),
            ),
        }
    }

    fn withdraw(&self, why: String, plan: &mut Plan) -> Next {
        let Some(action) = state::withdrawal(self.pod) else { return done(Decision::Blocked, why) };
        plan.actions.push(action);
        done(Decision::Withdraw, why)
    }

    fn attempt_name(&self, sizes: &[Size]) -> CallId {
        format!("{}/{}", self.pod.meta.uid, state::size_digest(sizes)).into()
    }

    fn attempt(&self, sizes: &[Size]) -> Option<&'a Attempt> {
        let history = self.resizer.situation.history;
        history.iter().next()?;
        history.last(Step::Resize(ResizeStep::Resize), &self.attempt_name(sizes))
    }

    pub fn resize(&self) -> Action {
        let (attempt, spec) = (self.attempt_name(&self.wanted), state::patch(self.pod, &self.wanted));
        Action::Resize(ResizeAction::Resize { attempt, pod: self.pod.meta.clone(), spec, withdraws: false })
    }

    fn note(&self, sizes: &[Size], failure: Option<ResizeFailure>) -> ResizeNote {
        // Rounded up, so that no time-out is cut short.
        let since = whole_seconds(after(self.resizer.situation.now, seconds(1)));
        ResizeNote { generation: self.pod.sizing.generation, wanted: Self::total(sizes), since, failure }
    }

    fn give_up(&self, sizes: &[Size], reason: FailureReason, message: String, plan: &mut Plan) -> Next {
        let failure = ResizeFailure { reason, message, from: state::size_digest(&self.current) };
        let why = sentence(&failure);
        self.write_note(Some(self.note(sizes, Some(failure))), Decision::Wait, why, plan)
    }

    fn write_note(&self, note: Option<ResizeNote>, decision: Decision, why: String, plan: &mut Plan) -> Next {
        let verb = if note.is_some() { "note on" } else { "clear davit's note on" };
        let what = format!("{verb} pod {}: {}", self.pod.meta.key, why.trim_end_matches('.'));
        self.annotate(
            json!({RESIZE_ANNOTATION: note.map(|note| json!(note).to_string())}),
            what,
            false,
            plan,
        );
        done(decision, why)
    }

    fn annotate(&self, annotations: Value, what: String, is_cosmetic: bool, plan: &mut Plan) {
        plan.actions.push(Action::Resize(ResizeAction::Annotate {
            pod: self.pod.meta.clone(),
            annotations,
            what,
            is_cosmetic,
        }));
    }

    /// Tells of a resize that has worked. No decision waits for any of this.
    fn tidy(&self, plan: &mut Plan) {
        let (pod, mut annotations) = (self.pod, serde_json::Map::new());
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
            annotations.extend((!pod.sizing.is_marked).then(|| ("vpaInPlaceUpdated".into(), "true".into())));
        }
        annotations.extend(pod.sizing.note.as_ref().map(|_| (RESIZE_ANNOTATION.into(), Value::Null)));
        let boosted =
            pod.sizing.containers.iter().filter(|it| self.vpa.is_ok() && it.before_boost().is_some());
        annotations.extend(boosted.map(|it| (format!("{BOOST_ANNOTATION}{}", it.name), Value::Null)));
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

/// Only validation says that a resize is impossible. A quota, a LimitRange or a policy would refuse a new pod too.
fn reason_of(error: &str) -> FailureReason {
    if error.starts_with("NodeCapacity: ") {
        FailureReason::Infeasible
    } else if error.starts_with("UnsupportedPlatform: ")
        || (error.starts_with("Pod \"") && error.contains("\" is invalid: ") && error.contains("Forbidden: "))
    {
        FailureReason::Impossible
    } else {
        FailureReason::Refused
    }
}

fn sentence(failure: &ResizeFailure) -> String {
    let what = match failure.reason {
        FailureReason::Refused => "Its resize was refused",
        FailureReason::Stuck => "The kubelet did not finish its resize in time",
        FailureReason::Deferred => "Its resize was deferred for too long",
        FailureReason::Infeasible => "Its resize is infeasible on this node",
        FailureReason::Impossible | FailureReason::Foreseen => "It cannot be resized in place",
    };
    match failure.message.trim_end_matches('.') {
        "" => format!("{what}."),
        message => format!("{what}: {message}."),
    }
}
