//! A workload's own say in when its pods go: its windows, and "Ready, but not now". A policy caps both.

use jiff::{SignedDuration, Timestamp};

use super::{model::Record, rules::Rules};
use crate::{
    cluster::{NOT_NOW_KEY, Pod, WINDOW_ANNOTATION},
    kernel::{
        Timer, WeeklyWindow,
        time::{after, is_future, seconds, whole_seconds},
    },
};

/// The default of a policy's `drain.maxDeferral`. With less, a window that opens once a week could be missed.
const DEFERRAL_MAX: SignedDuration = seconds(7 * 24 * 3600);

/// Why the pod asks not to be disrupted now, in a sentence. A pod that is not Ready has nothing to protect.
pub(crate) fn pod_deferral(pod: &Pod, now: Timestamp, timer: &mut Timer) -> Option<String> {
    let deferral = pod.template.deferral.as_deref().filter(|_| pod.is_serving())?;
    if let Some(not_now) = &deferral.not_now
        && not_now.until.is_none_or(|time| timer.set(time).is_pending())
    {
        return Some(format!("It has {NOT_NOW_KEY}{}.", not_now.detail));
    }
    match &deferral.windows {
        // A slip must not cost a pod its protection.
        Err(error) => Some(format!("Its {WINDOW_ANNOTATION} cannot be read: {error}.")),
        Ok(windows) => {
            let opens = WeeklyWindow::next_of(windows, now)?.start;
            timer.set(opens).is_pending().then(|| format!("Its {WINDOW_ANNOTATION} opens at {opens}."))
        }
    }
}

impl Rules<'_> {
    /// When pods that have held the node since this time lose their say.
    pub(crate) fn deferral_ends(&self, since: Timestamp) -> Timestamp {
        let since = if is_future(since, self.situation.now) { self.situation.history.began } else { since };
        let longest = self.for_drain(|drain| drain.max_deferral.as_ref()?.get()).unwrap_or(DEFERRAL_MAX);
        whole_seconds(after(since, longest))
    }

    /// Whether pods may still put off the drain that these records ask for.
    pub(crate) fn heeds_deferrals(&self, records: &[&Record], timer: &mut Timer) -> bool {
        let since = records.iter().filter_map(|record| record.status.deferred_since).min();
        !records.iter().any(|record| record.spec.ignore_do_not_disrupt)
            && timer.set(self.deferral_ends(since.unwrap_or(self.situation.now))).is_pending()
    }
}
