//! What the guard needs to know and does not. A watch that fails is usually back within seconds, and that must not
//! cost an app its protection, so an eviction waits a little before it fails open.

use jiff::{SignedDuration, Timestamp};

use super::waits::Case;
use crate::{
    disruption::{Replacer, Situation, opted_in},
    kernel::{Timer, Unknown, time::seconds},
};

/// The longest that one replica holds a pod for this.
const DOUBT_MAX: SignedDuration = seconds(25);

/// Something that is not known.
pub(super) struct Doubt {
    /// What davit is waiting for, in a sentence.
    pub message: String,
    /// When the view was last known to be current, if it has been.
    current_as_of: Option<Timestamp>,
}

impl Doubt {
    /// Among the kinds that every answer rests on.
    pub fn of_view(situation: Situation<'_>, timer: &mut Timer) -> Option<Self> {
        let view = situation.view;
        let mut require = || {
            situation.current_nodes_and_records(timer)?;
            timer.require_current(view.pods())?;
            if situation.heeds_policies() {
                timer.require_current(view.policies())?;
                timer.require_current(view.ledgers())?;
            }
            Ok(())
        };
        let times = [
            view.nodes().current_as_of(),
            view.records().current_as_of(),
            view.pods().current_as_of(),
            view.policies().current_as_of().filter(|_| situation.heeds_policies()),
            view.ledgers().current_as_of().filter(|_| situation.heeds_policies()),
        ];
        Some(Self::of_kind(&require().err()?, &times))
    }

    /// Among those that a surge needs, if the pod may be owed one.
    pub fn of_surge(case: &Case<'_>, timer: &mut Timer) -> Option<Self> {
        let (situation, pod) = (case.rules.situation, case.pod);
        let view = situation.view;
        let may_opt_in = match view.deployment_of(pod) {
            Some(_) => opted_in(view, case.rules, pod).is_some(),
            None => pod.owned_by("Deployment").is_some() && view.deployments().known().is_err(),
        };
        let unknown =
            (may_opt_in && situation.settings.drain.surges).then(|| Replacer(situation).require_view(timer));
        let times = [view.deployments().current_as_of(), view.autoscalers().current_as_of()];
        Some(Self::of_kind(&unknown?.err()?, &times))
    }

    /// The leader's own, which it has put in the record.
    pub fn of_leader(message: &str) -> Self {
        Self { message: message.into(), current_as_of: None }
    }

    fn of_kind(unknown: &Unknown, times: &[Option<Timestamp>]) -> Self {
        Self {
            message: format!("Waiting for {unknown}."),
            current_as_of: times.iter().flatten().min().copied(),
        }
    }

    /// Whether a pod that has waited since this time should go on waiting. A replica that has long been cut off holds
    /// nothing.
    pub fn may_clear(&self, since: Timestamp, now: Timestamp) -> bool {
        self.current_as_of.map_or(since, |time| time.min(since)).duration_until(now) < DOUBT_MAX
    }
}
