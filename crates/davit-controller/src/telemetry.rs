//! How the controller shows what it is doing: its metrics, and the answers to its probes.

use crate::{MetricFamily, jobs::Metrics, runtime::probes::Probes};

/// The metrics and the state of the probes. The controller writes them, and the HTTP server reads them.
#[derive(Default)]
pub struct Telemetry {
    pub(crate) probes: Probes,
    pub(crate) metrics: Metrics,
}

impl Telemetry {
    /// Serves aws-node-termination-handler's metrics beside davit's own.
    pub fn with_nth_metrics() -> Self {
        let mut telemetry = Self::default();
        telemetry.metrics.notices.serve_nth_names();
        telemetry
    }

    /// The metrics, in the OpenMetrics text format.
    pub fn render_metrics(&self) -> String {
        self.metrics.render(self.problems().is_empty())
    }

    /// Every metric family, with those that a scrape leaves out because they have no sample yet or their job is off.
    /// NTH's are included only after [`Self::with_nth_metrics`].
    pub fn metric_families(&self) -> Vec<MetricFamily> {
        self.metrics.families()
    }

    /// Why davit is not ready, a sentence for each cause. The list is empty when davit is ready.
    pub fn problems(&self) -> Vec<String> {
        self.probes.problems()
    }

    /// Whether the control loop is still turning. No outside failure stops it.
    pub fn is_alive(&self) -> bool {
        self.probes.is_alive()
    }

    /// Fails the readiness probe for a part of davit that runs beside the controller. `None` says that the part works.
    pub fn set_problem(&self, topic: &'static str, problem: Option<String>) {
        match problem {
            Some(sentence) => self.probes.report(topic, sentence),
            None => self.probes.resolve(topic),
        }
    }

    /// Fails the readiness probe while a part of davit starts, and logs no error.
    pub fn set_waiting(&self, topic: &'static str, sentence: &str) {
        self.probes.waiting(topic, sentence.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_families_has_all_that_a_scrape_shows_and_those_that_it_leaves_out() {
        let telemetry = Telemetry::with_nth_metrics();
        let (scrape, families) = (telemetry.render_metrics(), telemetry.metric_families());
        let is_listed = |name: &str, kind: &str| families.iter().any(|it| it.name == name && it.kind == kind);
        for (name, kind) in scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
            let suffix = if kind == "counter" { "_total" } else { "" };
            assert!(is_listed(&format!("{name}{suffix}"), kind), "{name}");
        }
        for (name, kind) in
            [("davit_disruptions", "gauge"), ("taint_eviction_controller_pod_deletions_total", "counter")]
        {
            assert!(is_listed(name, kind) && !scrape.contains(&format!("{name} ")), "{name}");
        }
        assert!(scrape.contains("davit_leader 0\n") && scrape.ends_with("# EOF\n"));
    }
}
