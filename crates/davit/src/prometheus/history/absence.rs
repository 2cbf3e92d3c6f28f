//! Says why no series matches. Wrong names must not pass for a workload with no history.

use std::collections::BTreeSet;

use davit_core::jobs::vpa::Period;

use super::Reader;
use crate::prometheus::failure::{Failure, Remedy};

impl Reader {
    /// Fails, with the query and the likely cause, unless some namespace has series of this metric.
    pub(super) async fn check_metric(&self, metric: &str, flag: &str, period: Period) -> Result<(), Failure> {
        let schema = &self.schema;
        let own = [
            (&schema.container_label, "--container-name-label"),
            (&schema.pod_label, "--container-pod-name-label"),
            (&schema.namespace_label, "--container-namespace-label"),
        ];
        let query = schema.all_usage(metric, None);
        let matching = self.label_names(&query, period).await?;
        if own.iter().all(|(label, _)| matching.contains(*label)) {
            return Ok(());
        }
        let labels = self.label_names(metric, period).await?;
        let filters = schema.labels.iter().map(|(label, _)| (label, "--prometheus-label"));
        let cause = match own.into_iter().chain(filters).find(|(label, _)| !labels.contains(*label)) {
            _ if labels.is_empty() => format!(
                "Prometheus has no {metric} at all, so it does not scrape the kubelets' /metrics/cadvisor, drops that \
                 metric, or is another tenant's. If the metric has another name, pass {flag}"
            ),
            Some((label, flag)) => {
                let labels: Vec<_> =
                    labels.iter().filter(|it| *it != "__name__").map(String::as_str).collect();
                format!("The metric has no label {label}; check {flag}. Its labels are {}", labels.join(", "))
            }
            None if !schema.labels.is_empty() => "Check the value of --prometheus-label".into(),
            None if schema.job.is_some() => "Check --prometheus-cadvisor-job-name, or leave it out".into(),
            None => "The metric has series for whole pods, and none for their containers".into(),
        };
        Err(Failure::new(Remedy::None, format!("No series matches {query}. {cause}")))
    }

    /// Fails if `--metric-for-pod-labels` is given and could find no pod, whose peaks would then be missed.
    pub(super) async fn check_pod_labels(&self, period: Period) -> Result<(), Failure> {
        let Some(source) = &self.schema.pod_labels else { return Ok(()) };
        let query = self.schema.pod_labels(source, None);
        let labels = self.label_names(&query, period).await?;
        let flags = [
            ("--metric-for-pod-labels", !labels.is_empty()),
            ("--pod-namespace-label", labels.contains(&source.namespace_label)),
            ("--pod-name-label", labels.contains(&source.pod_label)),
            ("--pod-label-prefix", labels.iter().any(|label| label.starts_with(&source.prefix))),
        ];
        let Some((flag, _)) = flags.into_iter().find(|(_, is_right)| !is_right) else { return Ok(()) };
        let message = format!(
            "No series of {query} has a pod's name and labels. Check {flag}, or leave the metric out"
        );
        Err(Failure::new(Remedy::None, message))
    }

    async fn label_names(&self, selector: &str, period: Period) -> Result<BTreeSet<String>, Failure> {
        let mut names = BTreeSet::new();
        self.look_up("labels", &[selector.into()], period, |name| names.extend([name])).await?;
        Ok(names)
    }

    /// What to say when Prometheus has series, and none of them is of the workloads in this namespace.
    pub fn absence(&self, namespace: &str) -> String {
        format!(
            "No series of {} is of these workloads. They may be new, or this may be another cluster's Prometheus.",
            self.schema.all_usage(&self.schema.memory_metric, Some(namespace))
        )
    }
}
