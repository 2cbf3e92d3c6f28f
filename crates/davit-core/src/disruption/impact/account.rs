//! One workload's spans under one disruption, as its count of Ready pods goes down and up.

use jiff::Timestamp;

use crate::{
    disruption::record::{Span, WorkloadImpact},
    kernel::Reference,
};

/// An app that flaps would otherwise grow its record without end. With 250 workloads, a status stays under 700 kB.
const SPANS_MAX: usize = 16;

impl WorkloadImpact {
    pub(super) fn of(workload: Reference) -> Self {
        let Reference { namespace, kind, name, api_version } = workload;
        Self { namespace, kind, name, api_version, ..Self::default() }
    }

    /// What tells this workload from the others of a record, and orders them.
    pub(super) fn key(&self) -> (&str, &str, &str) {
        (&self.namespace, &self.name, &self.kind)
    }

    pub(super) fn is_short(&self) -> bool {
        self.short_since().is_some()
    }

    /// Whether both say the same, but for the counts of Ready pods, which are not worth a write.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        (self.key(), self.taken_at, self.wanted) == (other.key(), other.taken_at, other.wanted)
            && (&self.degraded, &self.down) == (&other.degraded, &other.down)
            && (self.pdb_overridden, self.grace_cut) == (other.pdb_overridden, other.grace_cut)
    }

    /// The disruption has taken a Ready pod, and left `ready` of the `wanted` ones.
    pub(super) fn lose(&mut self, at: Timestamp, ready: u32, wanted: u32) {
        self.wanted = if self.is_short() { self.wanted.max(wanted) } else { wanted };
        self.taken_at = self.taken_at.max(at);
        if ready < self.wanted {
            open(&mut self.degraded, at);
        }
        self.count(at, ready);
    }

    /// The workload has this many Ready pods from now on. Once it is back, its troubles are its own. Returns whether
    /// a span began or ended.
    pub(super) fn count(&mut self, at: Timestamp, ready: u32) -> bool {
        let Some(short_since) = self.short_since() else { return false };
        let (is_back, was_down) = (ready >= self.wanted, self.down_since().is_some());
        let is_down = ready == 0 && !is_back;
        if is_down {
            open(&mut self.down, at.max(short_since));
        } else {
            close(&mut self.down, at);
        }
        if is_back {
            close(&mut self.degraded, at);
        }
        is_back || is_down != was_down
    }

    /// Ends the spans that these pods have ended, given when each became Ready, earliest first.
    pub(super) fn recover(&mut self, ready_times: &[Timestamp]) {
        for (ready, time) in (1..).zip(ready_times) {
            self.count(self.taken_at.max(*time), ready);
        }
    }

    /// Its owner has wanted at most `size` pods since `at`. Returns whether that changes anything.
    pub(super) fn shrink(&mut self, at: Timestamp, ready: u32, size: u32) -> bool {
        let is_lower = self.is_short() && size < self.wanted;
        if is_lower {
            self.wanted = size;
            self.count(at, ready);
        }
        is_lower
    }

    /// Orders workloads from the least hurt to the worst. It does not depend on the time, so that it stays the same
    /// while nothing happens.
    pub(super) fn severity(&self) -> impl Ord + use<> {
        let millis = |spans: &[Span]| -> i128 {
            spans.iter().filter_map(|span| Some(span.end?.duration_since(span.start).as_millis())).sum()
        };
        let marks = (self.is_gone_for_good(), self.pdb_overridden, self.grace_cut);
        (self.down_since().is_some(), millis(&self.down), self.is_short(), marks, millis(&self.degraded))
    }
}

fn open(spans: &mut Vec<Span>, at: Timestamp) {
    if let Some(last) = spans.last_mut().filter(|last| last.end.is_none_or(|end| at <= end)) {
        last.end = None;
        return;
    }
    // Most workloads have one span, and a storm has tens of thousands of them.
    spans.reserve_exact(1);
    spans.push(Span { start: at, end: None });
    let gap_before = |next: &usize| spans[next - 1].end.map(|end| spans[*next].start.duration_since(end));
    if spans.len() > SPANS_MAX
        && let Some(next) = (1..spans.len()).min_by_key(gap_before)
    {
        spans[next - 1].end = spans.remove(next).end;
    }
}

fn close(spans: &mut Vec<Span>, at: Timestamp) {
    let Some(last) = spans.last_mut().filter(|last| last.end.is_none()) else { return };
    if last.start < at {
        last.end = Some(at);
    } else {
        spans.pop();
    }
}
