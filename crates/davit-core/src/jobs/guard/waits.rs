//! What one pod waits for once its node may go ahead. The answer and the leader's plan both go by this.

use jiff::Timestamp;

use super::model::HoldReason;
use crate::{
    cluster::{Marker, Node, OWN_MARKER, Pod},
    disruption::{Patience, Replacer, Rules, Surge, pod_deferral, shortage_from_elsewhere},
    kernel::Timer,
};

/// One pod whose eviction is asked for.
pub(super) struct Case<'a> {
    pub rules: &'a Rules<'a>,
    pub node: &'a Node,
    pub pod: &'a Pod,
    pub patience: Patience,
    /// When it was first held, or else now.
    pub since: Timestamp,
}

impl Case<'_> {
    /// Whether it may still wait for other things than its replacement.
    pub fn has_time(&self, timer: &mut Timer) -> bool {
        timer.set(self.patience.turn_ends(self.since)).is_pending()
    }

    /// Why nothing is done for the pod yet, in a sentence. Other tools' markers are theirs to heed.
    pub fn hold(&self, timer: &mut Timer) -> Option<(HoldReason, String)> {
        let Self { rules, node, pod, since, .. } = *self;
        if !self.has_time(timer) {
            return None;
        }
        if let Some(Marker::DoNotDisrupt { key: OWN_MARKER, .. }) = pod.template.marker {
            return Some((HoldReason::DoNotDisrupt, format!("It has {OWN_MARKER}.")));
        }
        if let Some(why) = pod_deferral(pod, rules.situation.now, timer)
            && timer.set(rules.deferral_ends(since)).is_pending()
        {
            return Some((HoldReason::Deferred, why));
        }
        // With no ledger, nobody would find out that a workload no longer wants what it lost.
        let why =
            rules.situation.heeds_policies().then(|| shortage_from_elsewhere(rules.situation, node, pod));
        // A change to another node's pods outdates no plan of this one.
        timer.awaits_view |= why.as_ref().is_some_and(Option::is_some);
        Some((HoldReason::WorkloadShort, why??))
    }

    pub fn surge(&self, timer: &mut Timer) -> Surge {
        Replacer(self.rules.situation).state_for_eviction(self.rules, self.pod, timer)
    }

    /// Whether the pod listens, and has yet to be told why it goes.
    pub fn is_untold(&self) -> bool {
        self.pod.reads_annotations && self.pod.warning.as_ref().is_none_or(|warning| warning.cause.is_none())
    }
}
