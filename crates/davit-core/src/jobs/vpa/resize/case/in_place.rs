//! Makes a resize in place, follows it, and withdraws it if it fails.
//!
//! A resize in place is made whole or not at all. A slow or failed attempt is noted on the pod, so that its time-out
//! survives a restart.
//!
//! Upstream: <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/updater/restriction/pods_inplace_restriction.go>

use jiff::SignedDuration;
use serde_json::json;

use super::{Case, Next, done};
use crate::{
    cluster::{
        FailureReason, OpenResize, RESIZE_ANNOTATION, ResizeFailure, ResizeNote, ResizeStage, Resource, Size,
    },
    jobs::{
        Plan,
        vpa::{
            model::UpdateMode,
            resize::{Decision, event, state},
        },
    },
    kernel::{
        Refusal, ResizeReason, Timer,
        time::{after, is_future, seconds, whole_seconds},
    },
};

/// How long a resize may be in progress before it is noted on the pod. Nearly every resize is applied sooner, and so
/// costs no second write.
const NOTE_AFTER: SignedDuration = seconds(10);
/// A resize is given up on after this many refusals in a row. With fewer, a passing refusal could cost the pod an
/// eviction.
const REFUSALS_MAX: u32 = 3;
/// How long after a quota, a LimitRange or a policy has refused a size it is tried again.
const RETRY_REFUSED: SignedDuration = seconds(300);
/// How long after it was deferred, stuck or impossible a size is tried again.
const RETRY_OTHERS: SignedDuration = seconds(3600);

impl Case<'_, '_> {
    /// Resizes a pod that is due, unless an earlier failure still stands.
    pub(super) fn in_place(&self, why: String, plan: &mut Plan) -> Next {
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
        if self.must_be_chosen() {
            return Next::GoFirst { why };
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

    /// Tells of a failure that stands, and asks for an eviction if the mode allows one and it would help.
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

    /// The next step for a pod whose spec the kubelet has yet to apply.
    pub(super) fn follow(&self, open: &OpenResize, plan: &mut Plan) -> Next {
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
                format!("{}. davit waits until {end:.0}.", why.trim_end_matches([':', ' ', '.'])),
            ),
        }
    }

    fn withdraw(&self, why: String, plan: &mut Plan) -> Next {
        let Some(action) = state::withdrawal(self.pod) else { return done(Decision::Blocked, why) };
        plan.actions.push(action.into());
        done(Decision::Withdraw, why)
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
}

/// What the API server's refusal means. Only validation says that a resize is impossible. A quota, a LimitRange or a
/// policy would refuse a new pod too.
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
