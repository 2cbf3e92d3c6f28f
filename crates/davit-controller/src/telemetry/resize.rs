//! The metrics of the Vertical Pod Autoscaler's updater, under their own names, and one of davit's.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use davit_core::{
    jobs::vpa::{Decision, ResizeCounts},
    kernel::{Key, Outcome, Refusal, ResizeReason, ResizeStep, Step, VpaLabels},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::metrics::add;

type Labels = Vec<(&'static str, String)>;

/// The counters name their VPA, and start afresh past this many, so that deleted ones do not pile up.
const VPAS_MAX: usize = 10_000;

const COUNTERS: [(&str, &str); 5] = [
    (
        "evicted_pods",
        "Pods evicted for their size. Labels: vpa_size_log2, vpa_name, vpa_namespace, update_mode",
    ),
    ("failed_eviction_attempts", "Such evictions that failed. Labels: the same, and reason"),
    ("in_place_updated_pods", "Resizes that took effect. Labels: vpa_size_log2, vpa_name, vpa_namespace"),
    ("failed_in_place_update_attempts", "Calls to resize that failed. Labels: the same, and reason"),
    (
        "in_place_infeasible_skip_pods",
        "Resizes that were given up. Labels: vpa_size_log2, vpa_name, vpa_namespace",
    ),
];

type Reading = fn(&ResizeCounts) -> usize;

/// Each with whether it is labelled by update mode.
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
    registry: Registry,
    is_served: AtomicBool,
    counters: [Family<Labels, Counter>; COUNTERS.len()],
    gauges: [Family<Labels, Gauge>; GAUGES.len()],
    decisions: Family<[(&'static str, &'static str); 1], Gauge>,
    counted: Mutex<BTreeSet<Key>>,
}

impl Default for ResizeMetrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let counters = COUNTERS
            .map(|(name, help)| add(&mut registry, &format!("vpa_updater_{name}"), help, Family::default()));
        let gauges = GAUGES.map(|(name, help, has_mode, _)| {
            let help =
                format!("{help}. Labels: vpa_size_log2{}", if has_mode { ", update_mode" } else { "" });
            add(&mut registry, &format!("vpa_updater_{name}_total"), &help, Family::default())
        });
        let help = "Pods that a VPA has, on the leader. Labels: decision (Keep, Resize, Withdraw, Evict, Wait, Blocked)";
        let decisions = add(&mut registry, "davit_resizes", help, Family::default());
        Self {
            registry,
            is_served: AtomicBool::new(false),
            counters,
            gauges,
            decisions,
            counted: Mutex::default(),
        }
    }
}

fn labels(vpa: &VpaLabels, has_mode: bool) -> Labels {
    let mode = has_mode.then(|| ("update_mode", vpa.mode.to_string()));
    [("vpa_size_log2", vpa.size_log2.to_string())].into_iter().chain(mode).collect()
}

impl ResizeMetrics {
    pub fn serve(&self) {
        self.is_served.store(true, Relaxed);
    }

    pub(super) fn registry(&self) -> Option<&Registry> {
        self.is_served.load(Relaxed).then_some(&self.registry)
    }

    pub(super) fn clear_gauges(&self) {
        self.gauges.iter().for_each(Family::clear);
        self.decisions.clear();
    }

    pub(super) fn add_counts(&self, counts: &ResizeCounts, sign: i64) {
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
        labels.extend(reason.map(|reason| ("reason", reason.into())));
        if let Some((counter, _)) = self.counters.iter().zip(COUNTERS).find(|(_, (known, _))| *known == name)
        {
            counter.get_or_create(&labels).inc();
        }
    }

    pub(super) fn happened(&self, reason: ResizeReason, vpa: &VpaLabels) {
        match reason {
            ResizeReason::EvictedByVPA => self.count("evicted_pods", vpa, None),
            ResizeReason::InPlaceResizedByVPA => self.count("in_place_updated_pods", vpa, None),
            ResizeReason::InPlaceResizeSkipped => self.count("in_place_infeasible_skip_pods", vpa, None),
            _ => {}
        }
    }

    /// A conflict only means that the pod has changed, and is no failure.
    pub fn call_ended(&self, vpa: &VpaLabels, step: Step, outcome: &Outcome) {
        match step {
            _ if outcome.error().is_none() || outcome.refusal() == Some(Refusal::Outdated) => {}
            Step::Evict => self.count("failed_eviction_attempts", vpa, Some("EvictionError")),
            Step::Resize(ResizeStep::Resize) => {
                self.count("failed_in_place_update_attempts", vpa, Some("InPlaceUpdateError"))
            }
            _ => {}
        }
    }
}
