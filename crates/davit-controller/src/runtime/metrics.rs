//! The registry that metrics are added to, and the runtime's own metrics.
//!
//! Names are public, and every label takes one of a fixed set of values, or its family has a limit on its series.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use davit_core::kernel::Step;
use prometheus_client::{
    encoding::text,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
    registry::{self, Metric},
};

/// A label's name and value.
pub(crate) type Label = (&'static str, &'static str);

/// A metric family, as the reference lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricFamily {
    /// The name that a query uses, so a counter's ends in `_total`.
    pub name: String,
    /// `counter`, `gauge` or `histogram`.
    pub kind: String,
    /// What the family measures, and its labels.
    pub help: String,
}

/// A Prometheus registry that can also list its families, those with no sample included.
#[derive(Default)]
pub(crate) struct Registry {
    inner: registry::Registry,
    prefix: &'static str,
    families: Vec<MetricFamily>,
    is_served: AtomicBool,
}

impl Registry {
    /// `prefix` goes before the name of every family.
    pub fn with_prefix(prefix: &'static str) -> Self {
        Self { prefix, ..Self::default() }
    }

    /// Every sample has these labels.
    pub fn with_labels(labels: &[Label]) -> Self {
        let labels = labels.iter().map(|&(name, value)| (name.into(), value.into()));
        Self { inner: registry::Registry::with_labels(labels), ..Self::default() }
    }

    /// Adds a family, and returns the handle that changes it. A scrape has the families in the order of these calls.
    pub fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.add_with_reference(name, help, help, metric)
    }

    /// As [`Self::add`], for a family of which the reference says more than a scrape does.
    pub fn add_with_reference<M: Metric + Clone>(
        &mut self,
        name: &str,
        help: &str,
        reference: &str,
        metric: M,
    ) -> M {
        let name = format!("{}{name}", self.prefix);
        let kind = metric.metric_type();
        let suffix = if kind == MetricType::Counter { "_total" } else { "" };
        self.families.push(MetricFamily {
            name: format!("{name}{suffix}"),
            kind: kind.as_str().into(),
            help: reference.into(),
        });
        self.inner.register(name, help, metric.clone());
        metric
    }

    /// Scrapes leave a registry out until this is called, so that a job that is off adds no names.
    pub fn serve(&self) {
        self.is_served.store(true, Relaxed);
    }

    pub fn families(&self) -> &[MetricFamily] {
        &self.families
    }
}

/// One scrape of the registries that are served, in the OpenMetrics text format.
pub(crate) fn scrape<'a>(registries: impl Iterator<Item = &'a Registry>) -> String {
    let mut scrape = String::new();
    // Writing to a String cannot fail.
    for registry in registries.filter(|registry| registry.is_served.load(Relaxed)) {
        let _ = text::encode_registry(&mut scrape, &registry.inner);
    }
    let _ = text::encode_eof(&mut scrape);
    scrape
}

/// The version of this process, and whether it leads and is ready.
pub(crate) struct ProcessMetrics {
    pub leader: Gauge,
    pub ready: Gauge,
}

impl ProcessMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let build: Family<[Label; 1], Gauge> =
            registry.add("build_info", "Always 1. Labels: version", Family::default());
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        Self {
            leader: registry.add(
                "leader",
                "1 while this process leads, and 0 on a standby",
                Gauge::default(),
            ),
            ready: registry.add("ready", "1 while the readiness probe passes", Gauge::default()),
        }
    }
}

/// What the executor has sent, and how much it may send.
pub(crate) struct CallMetrics {
    actions: Family<[Label; 2], Counter>,
    window: Gauge,
}

impl CallMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {
            actions: registry.add(
                "actions",
                "Attempts at planned actions. Labels: action, outcome (applied, refused, unknown, dry_run)",
                Family::default(),
            ),
            window: registry.add(
                "api_concurrency_limit",
                "Calls that may be in flight in one lane; it falls when the API server throttles",
                Gauge::default(),
            ),
        }
    }

    pub fn action_ended(&self, step: Step, outcome: &'static str) {
        self.actions.get_or_create(&[("action", step.as_str()), ("outcome", outcome)]).inc();
    }

    pub fn window_changed(&self, size: usize) {
        self.window.set(size as i64);
    }
}

/// How far the view and the clock can be trusted.
pub(crate) struct ViewMetrics {
    watch_restarts: Family<[Label; 2], Counter>,
    skipped_objects: Family<[Label; 1], Counter>,
    unknown_kinds: Family<[Label; 1], Gauge>,
    clock_offset: Gauge<f64, AtomicU64>,
}

impl ViewMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        Self {watch_restarts: registry.add(
                "watch_restarts",
                "Watches that broke. Labels: kind, reason (expired, stalled, failed)",
                Family::default(),
            ),
skipped_objects: registry.add(
                "skipped_objects",
                "Objects that could not be read. Labels: kind",
                Family::default(),
            ),
unknown_kinds: registry.add(
                "kind_unknown",
                "1 while a kind cannot be listed, watched or decoded, which holds the work that it might forbid. Labels: kind",
                Family::default(),
            ),
clock_offset: registry.add(
                "clock_offset_seconds",
                "The API server's time, which davit goes by, less this machine's",
                Gauge::default(),
            ),
}
    }

    pub fn watch_restarted(&self, kind: &'static str, reason: &'static str) {
        self.watch_restarts.get_or_create(&[("kind", kind), ("reason", reason)]).inc();
    }

    pub fn kind_is_unknown(&self, kind: &'static str, is_unknown: bool) {
        self.unknown_kinds.get_or_create(&[("kind", kind)]).set(is_unknown.into());
    }

    pub fn clock_compared(&self, offset: f64) {
        self.clock_offset.set((offset * 1000.0).round() / 1000.0);
    }

    pub fn object_skipped(&self, kind: &'static str) {
        self.skipped_objects.get_or_create(&[("kind", kind)]).inc();
    }
}
