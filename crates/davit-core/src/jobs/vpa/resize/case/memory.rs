//! Holds one pod's advice to what its workload's trial of less memory allows.
//!
//! A pod that must wait is advised to keep its memory, so that the rest of its advice goes ahead.

use super::{Case, Next, done};
use crate::{
    disruption::Shrink,
    jobs::vpa::{
        resize::{
            gates::Stop,
            shrink::{Verdict, keep_earlier_memory},
            state,
        },
        sizing::{Advice, sizes_of},
    },
    kernel::Timer,
};

/// What the trial means for one pod.
#[derive(Default)]
pub(in crate::jobs::vpa::resize) struct Memory {
    /// Whether the pod is advised more memory than is recommended.
    pub is_raised: bool,
    /// Whether it is getting its earlier memory back.
    pub is_restored: bool,
    /// What must be stored before it, or a pod in its place, may have less.
    pub claim: Option<Box<Shrink>>,
    /// Why it keeps its memory, if it would otherwise be due.
    hold: Option<Stop>,
}

impl Case<'_, '_> {
    pub(super) fn heed_trial(&mut self, timer: &mut Timer) {
        let (Some(trial), Ok(&vpa)) = (&self.resizer.trial, self.vpa.as_ref()) else { return };
        let verdict = trial.verdict(self.pod, &self.current, &self.advice, timer);
        if matches!(verdict, Verdict::Free) {
            return;
        }
        let need = self.need_of(&self.current, !vpa.mode.resizes());
        let is_due = (vpa.mode.resizes() || vpa.mode.evicts()) && self.due(&need, timer).is_some();
        let (recommended, mut advice) = (self.advice.clone(), self.advice.clone());
        for (advice, size) in advice.iter_mut().zip(&self.current) {
            advice.raise_memory(size.requests.memory, size.limits.memory);
        }
        match verdict {
            Verdict::Free => {}
            Verdict::Held(stop) => self.memory.hold = is_due.then_some(stop),
            Verdict::Restored => {
                keep_earlier_memory(vpa, self.pod, &mut advice);
                self.memory.is_restored = true;
            }
            Verdict::Candidate => {
                self.memory.claim = Some(trial.claim(self.pod, &self.current, &self.wanted).into());
            }
        }
        self.memory.is_raised = true;
        self.set_advice(advice);
        // A step that costs nothing is taken at once. Any other takes the memory with it, so that one does for both.
        if is_due && self.memory.claim.is_some() && !self.has_free_step(timer) {
            self.memory.is_raised = false;
            self.set_advice(recommended);
        }
    }

    fn set_advice(&mut self, advice: Vec<Advice>) {
        self.wanted = sizes_of(&advice);
        self.advice = advice;
        self.need = self.need_of(&self.current, false);
    }

    /// Whether a resize is under way, or the advice asks for one that disrupts nothing.
    fn has_free_step(&self, timer: &mut Timer) -> bool {
        let is_free = self.mode().resizes() && !state::restarts(self.pod, &self.current, &self.wanted);
        self.pod.sizing.open.is_some()
            || self.is_boosted
            || (is_free && self.due(&self.need, timer).is_some())
    }

    /// What must be stored with the pod's turn. A replacement gets the recommendation, whatever this pod is advised.
    pub fn claim_for(&self, evicts: bool) -> Option<&Shrink> {
        self.memory.claim.as_deref().filter(|_| evicts || self.must_be_chosen())
    }

    /// Whether the pod's own resize would lower its memory, and it has yet to be chosen for that.
    pub(super) fn must_be_chosen(&self) -> bool {
        self.memory.claim.is_some() && !self.memory.is_raised
    }

    /// The answer for a pod whose memory is held, if that replaces `next`.
    ///
    /// Another webhook gives a new pod the whole recommendation, so only a pod that lacks something is evicted.
    pub(super) fn held(&self, next: &Next) -> Option<Next> {
        let (decision, why) = self.memory.hold.as_ref()?;
        let is_held = match next {
            Next::Disrupt { evicts, .. } => *evicts && !self.need.grows,
            _ => next.is_keep(),
        };
        is_held.then(|| done(*decision, why.clone()))
    }
}
