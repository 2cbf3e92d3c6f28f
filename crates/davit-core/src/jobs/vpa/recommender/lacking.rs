//! What a VPA's status says while its history is short, or has yet to come from Prometheus.

use std::collections::BTreeSet;

use super::Recommender;
use crate::{
    cluster::{Amounts, Resource},
    jobs::vpa::model::{FETCHING_HISTORY, LOW_CONFIDENCE, Recommendation, VpaCondition},
    kernel::Name,
};

impl Recommender<'_> {
    /// The condition that has davit lower no request, if any container that runs has too short a history.
    pub(super) fn low_confidence(&self, rows: &[Recommendation]) -> Option<VpaCondition> {
        let Self { settings, usage, .. } = *self;
        let is_short = |name: &&str| {
            (usage.running.is_empty() || usage.running.contains_key(*name))
                && usage.aggregates.get(*name).is_some_and(|it| !it.is_empty() && !it.is_enough(settings))
        };
        let short: Vec<_> = rows.iter().map(|row| &*row.container_name).filter(is_short).collect();
        let message = format!(
            "davit lowers no request until it has {:#} of history for {}.",
            settings.min_history,
            short.join(", ")
        );
        (!short.is_empty()).then(|| self.condition(LOW_CONFIDENCE, true, "ShortHistory", &message))
    }

    /// Raises each target to what the pods request. davit's own VPAs do this while their history is short, so that
    /// upstream's updater and webhook lower nothing either. `uncappedTarget` still shows the estimate.
    pub(super) fn keep_requests(&self, rows: &mut [Recommendation]) {
        for row in rows {
            let requested = self.usage.running.get(&*row.container_name).copied().unwrap_or_default();
            for it in Resource::ALL {
                if row.target[it].if_set().is_some() {
                    row.target[it] = row.target[it].max(requested[it]);
                    row.upper_bound[it] = row.upper_bound[it].max(requested[it]);
                }
            }
        }
    }

    /// The condition that says why Prometheus has not supplied the history.
    pub(super) fn fetching_history(&self) -> Option<VpaCondition> {
        let why = self.situation.view.usage().history_failure(self.usage)?;
        let message = format!("davit lowers nothing until it has read the history, and tries again. {why}");
        self.usage
            .needs_history(self.settings)
            .then(|| self.condition(FETCHING_HISTORY, true, "PrometheusUnavailable", &message))
    }

    /// Takes out of `rows` whatever would lower a container that waits for its history. Upstream's updater and webhook
    /// heed no condition, so the figures themselves must be safe.
    pub(super) fn lower_nothing(&self, rows: &mut Vec<Recommendation>) {
        let Self { settings, vpa, usage, .. } = *self;
        let all = rows.iter().chain(&vpa.recommendations);
        let names: BTreeSet<Name> = all.map(|row| row.container_name.as_str().into()).collect();
        for name in names.iter().filter(|name| usage.awaits_history(settings, name)) {
            let is_its = |row: &Recommendation| *row.container_name == **name;
            let mut row = rows.extract_if(.., |row| is_its(row)).next().unwrap_or_default();
            let shown = vpa.recommendations.iter().find(|row| is_its(row)).cloned().unwrap_or_default();
            let requested = usage.running.get(name).copied().unwrap_or_default();
            for it in Resource::ALL {
                if row.target[it] < shown.target[it].if_set().unwrap_or(requested[it]) {
                    (row.target[it], row.uncapped_target[it]) = (shown.target[it], shown.uncapped_target[it]);
                    (row.lower_bound[it], row.upper_bound[it]) =
                        (shown.lower_bound[it], shown.upper_bound[it]);
                }
            }
            if row.target != Amounts::default() {
                rows.push(Recommendation { container_name: name.to_string(), ..row });
            }
        }
        rows.sort_by(|one, other| one.container_name.cmp(&other.container_name));
    }
}
