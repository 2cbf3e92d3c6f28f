//! How a cluster is scraped: how often, with what labels, and with what faults.

use std::{collections::BTreeMap, ops::Range};

use super::{
    MINUTE, Owner, PodLife, Seconds, Series,
    cadvisor::{self, Runtime},
    state_metrics,
};

#[derive(Clone, Copy, Debug)]
enum Chart {
    PrometheusStack,
    Community,
}

/// A scraper of cAdvisor and kube-state-metrics. By default it scrapes each minute, and the runtime is containerd.
///
/// It writes no staleness markers, so an instant query sees a series for five minutes after its end.
#[derive(Clone, Debug)]
pub struct Monitoring {
    chart: Chart,
    runtime: Runtime,
    interval: Seconds,
    /// How long after a pod's start its first scrape comes.
    delay: Seconds,
    gaps: Vec<Range<Seconds>>,
    labels: Vec<(String, String)>,
    has_state_metrics: bool,
}

impl Monitoring {
    /// The labels of the chart kube-prometheus-stack: `job="kubelet"` and `metrics_path="/metrics/cadvisor"`.
    pub fn prometheus_stack() -> Self {
        Self {
            chart: Chart::PrometheusStack,
            runtime: Runtime::Containerd,
            interval: MINUTE,
            delay: 0,
            gaps: Vec::new(),
            labels: Vec::new(),
            has_state_metrics: true,
        }
    }

    /// The labels of the community's chart `prometheus`: `job="kubernetes-nodes-cadvisor"`, and the node's own.
    pub fn community_chart() -> Self {
        Self { chart: Chart::Community, ..Self::prometheus_stack() }
    }

    /// Sets the time between scrapes, which must be positive.
    pub fn every(self, interval: Seconds) -> Self {
        assert!(interval > 0, "a scrape interval must be positive");
        Self { interval, ..self }
    }

    /// Has the pause container labelled `container="POD"`, as Docker does. containerd gives it no such label.
    pub fn on_docker(self) -> Self {
        Self { runtime: Runtime::Docker, ..self }
    }

    /// Stores nothing during this time, while the counters go on.
    pub fn with_gap(mut self, gap: Range<Seconds>) -> Self {
        self.gaps.push(gap);
        self
    }

    /// Sets a label on every series, such as `cluster`. An empty value drops the label.
    pub fn with_label(mut self, label: &str, value: &str) -> Self {
        self.labels.push((label.to_owned(), value.to_owned()));
        self
    }

    /// Leaves only cAdvisor's series.
    pub fn without_state_metrics(self) -> Self {
        Self { has_state_metrics: false, ..self }
    }

    /// Another scraper of the same targets, half an interval later and with a `prometheus_replica` label.
    /// Backfill the series of both to have everything twice.
    pub fn second_scraper(&self) -> Self {
        Self { delay: self.interval / 2, ..self.clone() }.with_label("prometheus_replica", "second")
    }

    /// Everything that is stored about the pods, made one pod at a time.
    ///
    /// Pass all the pods of a ReplicaSet or a Job in one call, because they share its series.
    pub fn series(&self, pods: &[PodLife]) -> impl Iterator<Item = Series> {
        let of_owners = owner_spans(pods).into_iter().filter(|_| self.has_state_metrics).filter_map(
            |((namespace, owner), span)| state_metrics::owner_series(namespace, owner, &self.times(&span)),
        );
        let of_owners = of_owners.map(|series| self.label_state_metrics(series));
        let all = pods.iter().flat_map(|pod| self.pod_series(pod)).chain(of_owners);
        all.map(|series| self.store(series)).filter(|series| !series.samples.is_empty())
    }

    fn pod_series(&self, pod: &PodLife) -> Vec<Series> {
        let times = self.times(&pod.span);
        let usage = cadvisor::series(pod, &times, self.runtime);
        let mut all: Vec<_> =
            usage.into_iter().map(|series| self.label_cadvisor(series, &pod.node)).collect();
        if self.has_state_metrics {
            let state = state_metrics::pod_series(pod, &times);
            all.extend(state.into_iter().map(|series| self.label_state_metrics(series)));
        }
        all
    }

    fn times(&self, span: &Range<Seconds>) -> Vec<Seconds> {
        (span.start + self.delay..span.end).step_by(self.interval as usize).collect()
    }

    fn store(&self, mut series: Series) -> Series {
        for gap in &self.gaps {
            series.samples.retain(|(at, _)| !gap.contains(at));
        }
        self.labels.iter().fold(series, |series, (label, value)| series.with(label, value))
    }

    fn label_cadvisor(&self, series: Series, node: &str) -> Series {
        match self.chart {
            Chart::PrometheusStack => series.with_all(&[
                ("endpoint", "https-metrics"),
                ("instance", &format!("192.0.2.{}:10250", md5::compute(node)[0])),
                ("job", "kubelet"),
                ("metrics_path", "/metrics/cadvisor"),
                ("node", node),
                ("service", "kube-prometheus-stack-kubelet"),
            ]),
            Chart::Community => series.with_all(&[
                ("instance", node),
                ("job", "kubernetes-nodes-cadvisor"),
                ("kubernetes_io_arch", "amd64"),
                ("kubernetes_io_hostname", node),
                ("kubernetes_io_os", "linux"),
            ]),
        }
    }

    /// Both charts honour a metric's own labels, so the exporter's `pod` and `container` show only where it has none.
    fn label_state_metrics(&self, mut series: Series) -> Series {
        let target: &[(&str, &str)] = match self.chart {
            Chart::PrometheusStack => &[
                ("container", "kube-state-metrics"),
                ("endpoint", "http"),
                ("job", "kube-state-metrics"),
                ("pod", "kube-prometheus-stack-kube-state-metrics-7c9d6b5f4-m2xqz"),
                ("service", "kube-prometheus-stack-kube-state-metrics"),
            ],
            Chart::Community => &[
                ("app_kubernetes_io_instance", "prometheus"),
                ("app_kubernetes_io_name", "kube-state-metrics"),
                ("job", "kubernetes-service-endpoints"),
                ("node", "node-0"),
                ("service", "prometheus-kube-state-metrics"),
            ],
        };
        for (label, value) in target {
            series.labels.entry((*label).to_owned()).or_insert_with(|| (*value).to_owned());
        }
        series.with("instance", "198.51.100.7:8080")
    }
}

/// For each controller, the time from its first pod's start to its last pod's end.
fn owner_spans(pods: &[PodLife]) -> BTreeMap<(&str, &Owner), Range<Seconds>> {
    let mut spans = BTreeMap::new();
    for pod in pods {
        let Some(owner) = &pod.owner else { continue };
        let span = spans.entry((pod.namespace.as_str(), owner)).or_insert_with(|| pod.span.clone());
        *span = span.start.min(pod.span.start)..span.end.max(pod.span.end);
    }
    spans
}
