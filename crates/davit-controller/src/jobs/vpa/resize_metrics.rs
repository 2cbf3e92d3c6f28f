//! The metrics of the Vertical Pod Autoscaler's updater, under their own names, and two of davit's.
//!
//! See <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/utils/metrics/updater/updater.go>.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use davit_core::{
    jobs::vpa::{Decision, ResizeCounts},
    kernel::{Event, EventReason, Key, Outcome, Refusal, ResizeReason, ResizeStep, Step, VpaLabels},
};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::runtime::metrics::Registry;

type Labels = Vec<(&'static str, String)>;

/// The counters name their VPA, and start afresh past this many, so that deleted ones do not pile up.
const VPAS_MAX: usize = 10_000;

/// Each counter's name and help, and the reference's words where the help leans on the line above it in a scrape.
const COUNTERS: [(&str, &str, Option<&str>); 5] = [
    (
        "evicted_pods",
        "Pods evicted for their size. Labels: vpa_size_log2, vpa_name, vpa_namespace, update_mode",
        None,
    ),
    (
        "failed_eviction_attempts",
        "Such evictions that failed. Labels: the same, and reason",
        Some(
            "Evictions for size that failed. Labels: vpa_size_log2, vpa_name, vpa_namespace, update_mode, reason",
        ),
    ),
    (
        "in_place_updated_pods",
        "Resizes that took effect. Labels: vpa_size_log2, vpa_name, vpa_namespace",
        None,
    ),
    (
        "failed_in_place_update_attempts",
        "Calls to resize that failed. Labels: the same, and reason",
        Some("Calls to resize that failed. Labels: vpa_size_log2, vpa_name, vpa_namespace, reason"),
    ),
    (
        "in_place_infeasible_skip_pods",
        "Resizes that were given up. Labels: vpa_size_log2, vpa_name, vpa_namespace",
        None,
    ),
];

type Reading = fn(&ResizeCounts) -> usize;

/// Each gauge's name and help, whether it is labelled by update mode, and how its value is read.
const GAUGES: [(&str, &str, bool, Reading); 7] = [
    ("controlled_pods", "Pods that a VPA has", true, |it| it.pods.iter().sum()),
    ("evictable_pods", "Pods that are due to be evicted", true, |it| it.evictable),
    ("in_place_updatable_pods", "Pods that are due to be resized", false, |it| it.updatable),
    ("vpas_with_evictable_pods", "Workloads with a pod that is due to be evicted", true, |it| {
        it.evictable.min(1)
    }),
    ("vpas_with_evicted_pods", "Workloads with a pod that is being evicted", true, |it| {
        it.pods[Decision::Evict as usize].min(1)
    }),
    ("vpas_with_in_place_updatable_pods", "Workloads with a pod that is due to be resized", false, |it| {
        it.updatable.min(1)
    }),
    ("vpas_with_in_place_updated_pods", "Workloads with a pod that is being resized", false, |it| {
        it.pods[Decision::Resize as usize].min(1)
    }),
];

pub struct ResizeMetrics {
    pub registry: Registry,
    counters: [Family<Labels, Counter>; COUNTERS.len()],
    gauges: [Family<Labels, Gauge>; GAUGES.len()],
    decisions: Family<[(&'static str, &'static str); 1], Gauge>,
    halted_shrinks: Gauge,
    counted: Mutex<BTreeSet<Key>>,
}

impl ResizeMetrics {
    /// The gauge that an alert reads goes in `always_served`, and the rest are served only with `--resize`.
    pub fn register(always_served: &mut Registry) -> Self {
        let help =
            "Workloads whose memory is not lowered, because the pod that went first was killed for memory";
        let halted_shrinks = always_served.add("halted_shrinks", help, Gauge::default());
        let mut registry = Registry::default();
        let counters = COUNTERS.map(|(name, help, reference)| {
            registry.add_with_reference(
                &format!("vpa_updater_{name}"),
                help,
                reference.unwrap_or(help),
                Family::default(),
            )
        });
        let gauges = GAUGES.map(|(name, help, has_mode, _)| {
            let help =
                format!("{help}. Labels: vpa_size_log2{}", if has_mode { ", update_mode" } else { "" });
            registry.add(&format!("vpa_updater_{name}_total"), &help, Family::default())
        });
        let help = "Pods that a VPA has, on the leader. Labels: decision (Keep, Resize, Withdraw, Evict, Wait, Blocked)";
        let reference = help.replacen("Pods", "With --resize, the pods", 1);
        let decisions = registry.add_with_reference("davit_resizes", help, &reference, Family::default());
        Self { registry, counters, gauges, decisions, halted_shrinks, counted: Mutex::default() }
    }
}

fn labels(vpa: &VpaLabels, has_mode: bool) -> Labels {
    let mut labels = vec![("vpa_size_log2", vpa.size_log2.to_string())];
    if has_mode {
        labels.push(("update_mode", vpa.mode.to_string()));
    }
    labels
}

impl ResizeMetrics {
    pub fn clear_gauges(&self) {
        self.gauges.iter().for_each(Family::clear);
        self.decisions.clear();
        self.halted_shrinks.set(0);
    }

    pub fn add_counts(&self, counts: &ResizeCounts, sign: i64) {
        self.halted_shrinks.inc_by(sign * i64::from(counts.is_halted));
        for (gauge, (_, _, has_mode, read)) in self.gauges.iter().zip(GAUGES) {
            gauge.get_or_create(&labels(&counts.vpa, has_mode)).inc_by(sign * read(counts) as i64);
        }
        for (decision, count) in Decision::ALL.iter().zip(counts.pods) {
            self.decisions.get_or_create(&[("decision", decision.as_str())]).inc_by(sign * count as i64);
        }
    }

    fn count(&self, name: &str, vpa: &VpaLabels, reason: Option<&str>) {
        let mut counted = self.counted.lock().unwrap_or_else(PoisonError::into_inner);
        if counted.insert(vpa.key.clone()) && counted.len() > VPAS_MAX {
            counted.clear();
            self.counters.iter().for_each(Family::clear);
        }
        let mut labels = labels(vpa, name.contains("evict"));
        labels.extend([
            ("vpa_name", vpa.key.name.to_string()),
            ("vpa_namespace", vpa.key.namespace.to_string()),
        ]);
        if let Some(reason) = reason {
            labels.push(("reason", reason.into()));
        }
        if let Some((counter, _)) = self.counters.iter().zip(COUNTERS).find(|(_, (known, ..))| *known == name)
        {
            counter.get_or_create(&labels).inc();
        }
    }

    pub fn event_happened(&self, event: &Event) {
        let (EventReason::Resize(reason), Some(vpa)) = (event.reason, &event.options.vpa) else { return };
        match reason {
            ResizeReason::EvictedByVPA => self.count("evicted_pods", vpa, None),
            ResizeReason::InPlaceResizedByVPA => self.count("in_place_updated_pods", vpa, None),
            ResizeReason::InPlaceResizeSkipped => self.count("in_place_infeasible_skip_pods", vpa, None),
            _ => {}
        }
    }

    /// A conflict only means that the pod has changed, and is no failure.
    pub fn call_ended(&self, vpa: &VpaLabels, step: Step, outcome: &Outcome) {
        if outcome.error().is_none() || outcome.refusal() == Some(Refusal::Outdated) {
            return;
        }
        match step {
            Step::Evict => self.count("failed_eviction_attempts", vpa, Some("EvictionError")),
            Step::Resize(ResizeStep::Resize) => {
                self.count("failed_in_place_update_attempts", vpa, Some("InPlaceUpdateError"))
            }
            _ => {}
        }
    }
}
