//! `--guard-evictions`: the answers to reviews, the task that stores what was asked, and their metrics.

mod metrics;
mod recorder;
mod review;

use davit_core::jobs::{Settings, Situation, SituationOf, View, guard::GuardSettings};
use davit_core::kernel::History;
use jiff::Timestamp;
pub(super) use metrics::GuardMetrics;
pub(super) use recorder::record;
pub use review::{PATIENCE, review};

use crate::{Telemetry, runtime::access::Permission};

pub(super) fn enable(settings: &GuardSettings, view: &mut View, telemetry: &Telemetry) {
    if settings.is_on {
        view.follow_evictions();
        telemetry.metrics.guard.registry.serve();
    }
}

pub(super) fn permissions(settings: &GuardSettings) -> Vec<Permission> {
    let verbs: &[_] = if settings.is_on { &["create", "patch"] } else { &[] };
    verbs.iter().map(|verb| (*verb, "davit.dev", "nodedisruptions")).collect()
}

/// Runs one of the guard's decisions. They are the same on every replica, so none goes by a history of calls.
fn decide<T>(
    view: &View,
    settings: &Settings,
    now: Timestamp,
    decision: impl FnOnce(SituationOf<'_, GuardSettings>) -> T,
) -> T {
    decision(Situation::new(view, &History::new(now), settings, now).for_job(&settings.guard))
}
