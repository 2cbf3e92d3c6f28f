//! A node whose pods another tool evicts. davit still tells the pods, and keeps the deadline.

use jiff::SignedDuration;

use crate::{
    cluster::Node,
    disruption::{Evictor, Plan, Situation, Trigger, action::DisruptionAction, record::Disruption},
    kernel::{
        Attempt, Step, Timer,
        time::{after, seconds},
    },
};

/// How long the watch gets to show a NodeClaim's deletion, before that is asked for again.
const DELETION_WAIT: SignedDuration = seconds(5);

impl Evictor {
    /// Whether the tool is to do the evicting. It would never act on a manual drain, so that stays davit's.
    pub(super) fn takes_over(&self, node: &Node, disruption: &Disruption<'_>, timer: &mut Timer) -> bool {
        let will_evict = match self.trigger {
            // davit drains voluntary work itself, since the deletion of a NodeClaim cannot be taken back and the
            // tool heeds no hold of davit's.
            Trigger::Davit => !disruption.is_voluntary,
            // With no deadline, nothing else would end the wait for a tool that has not heard of the interruption.
            Trigger::Itself(wait) => {
                disruption.deadline().is_some()
                    || node.fence().is_none_or(|note| timer.set(after(note.since, wait)).is_pending())
            }
        };
        self.is_evicting || (will_evict && self.causes.contains(&disruption.cause()))
    }

    fn last_deletion<'a>(&self, situation: Situation<'a>) -> Option<&'a Attempt> {
        situation.history.last(Step::DeleteNodeClaim, &self.claim.uid)
    }

    /// What the drain waits for, in words that follow "Waiting for".
    pub(crate) fn wait(&self, situation: Situation<'_>) -> String {
        let trouble = match self.last_deletion(situation) {
            Some(attempt) if !self.is_evicting && attempt.was_ignored() => {
                Some("the delete was accepted, and not carried out")
            }
            Some(attempt) if !self.is_evicting => attempt.lasting_error(),
            _ => None,
        };
        match trouble {
            Some(error) => {
                format!("NodeClaim {} to be deleted ({})", self.claim.key, error.trim_end_matches('.'))
            }
            None => format!("{} to evict the pods", self.tool),
        }
    }

    /// Deletes the NodeClaim, if that is davit's to do. The pods must have been told, since the tool evicts at
    /// once.
    pub(crate) fn hand_over(&self, situation: Situation<'_>, plan: &mut Plan) {
        if self.trigger != Trigger::Davit || self.is_evicting {
            return;
        }
        let accepted =
            self.last_deletion(situation).filter(|attempt| attempt.was_applied() && !attempt.was_ignored());
        if accepted.is_none_or(|attempt| plan.timer.set(after(attempt.at, DELETION_WAIT)).is_due()) {
            plan.actions.push(DisruptionAction::DeleteNodeClaim { claim: self.claim.clone() });
        }
    }
}
