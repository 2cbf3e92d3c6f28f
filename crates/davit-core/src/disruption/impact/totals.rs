//! Merges what the records say into one account for each workload, so that no second is counted twice.

use std::{cmp::Reverse, collections::BTreeMap, fmt, ops::Range};

use jiff::{SignedDuration, Timestamp};

use crate::{
    disruption::record::{Record, Span, WorkloadImpact},
    kernel::{Cause, Name, NodeName, Reference},
};

/// A disruption that hurt a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Culprit {
    /// The NodeDisruption's name. It is empty for a node that has died and has none, which only a controller knows of.
    pub record: Name,
    /// Its node.
    pub node: NodeName,
    /// Its cause.
    pub cause: Cause,
    /// Who asked, if it was another tool's eviction.
    pub asked_by: Option<String>,
}

impl Culprit {
    pub(super) fn of(record: &Record) -> Self {
        let node = record.node_name().cloned().unwrap_or_default();
        let asked_by = record.spec.eviction.as_ref().map(|origin| origin.asker());
        Self { record: record.meta.key.name.clone(), node, cause: record.spec.cause, asked_by }
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.asked_by {
            Some(asker) => write!(out, "{} from {} by {asker}", self.cause, self.node),
            None => write!(out, "{} of {}", self.cause, self.node),
        }
    }
}

/// What all disruptions together did to one workload, within a stretch of time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadTotal {
    /// The workload, or the pod that had no owner.
    pub workload: Reference,
    /// When it had no Ready pod: in order, apart from each other, and cut to the stretch.
    pub down: Vec<Range<Timestamp>>,
    /// When it had fewer Ready pods than it wanted, in the same form. This includes `down`.
    pub degraded: Vec<Range<Timestamp>>,
    /// It is still short of pods, by a span that reaches into the stretch.
    pub is_short: bool,
    /// It still has no Ready pod, in the same sense.
    pub is_down: bool,
    /// It is a pod that had no owner, so nothing makes it again.
    pub is_gone_for_good: bool,
    /// One of its pods was deleted past a PDB.
    pub pdb_overridden: bool,
    /// One of its pods got less grace than it asks for.
    pub grace_cut: bool,
    /// The disruptions that did this, in the order in which they hurt it.
    pub culprits: Vec<Culprit>,
}

impl WorkloadTotal {
    /// How long it had no Ready pod.
    pub fn down_for(&self) -> SignedDuration {
        length(&self.down)
    }

    /// How long it had fewer Ready pods than it wanted, or none.
    pub fn degraded_for(&self) -> SignedDuration {
        length(&self.degraded)
    }
}

/// Each workload that was hurt within `stretch`, worst first. A span that has not ended counts up to `now`.
///
/// The worst is the one that was down the longest. Pods that are gone for good come next, and then the workloads
/// that were only degraded. A workload that lost a pod and came to no harm is left out.
pub fn workload_totals<'a>(
    records: impl IntoIterator<Item = &'a Record>,
    stretch: Range<Timestamp>,
    now: Timestamp,
) -> Vec<WorkloadTotal> {
    let within = |span: &Span| {
        let cut = span.start.max(stretch.start)..span.end.unwrap_or(now).min(stretch.end);
        (!cut.is_empty()).then_some(cut)
    };
    let is_open =
        |spans: &[Span]| spans.last().is_some_and(|span| span.end.is_none() && within(span).is_some());
    let mut all = Vec::new();
    for (workload, parts) in by_workload(records) {
        let mut total = WorkloadTotal { workload, ..WorkloadTotal::default() };
        let mut culprits = Vec::new();
        for (record, impact) in parts {
            let is_marked = impact.is_gone_for_good() || impact.pdb_overridden || impact.grace_cut;
            let began = match impact.degraded.iter().find_map(within) {
                Some(first) => first.start,
                None if is_marked && stretch.contains(&impact.taken_at) => impact.taken_at,
                None => continue,
            };
            culprits.push((began, Culprit::of(record)));
            total.down.extend(impact.down.iter().filter_map(within));
            total.degraded.extend(impact.degraded.iter().filter_map(within));
            total.is_short |= is_open(&impact.degraded);
            total.is_down |= is_open(&impact.down);
            total.is_gone_for_good |= impact.is_gone_for_good();
            total.pdb_overridden |= impact.pdb_overridden;
            total.grace_cut |= impact.grace_cut;
        }
        if !culprits.is_empty() {
            total.culprits = in_order(culprits);
            total.down = union(total.down);
            total.degraded = union([total.degraded, total.down.clone()].concat());
            all.push(total);
        }
    }
    all.sort_by_cached_key(|it| Reverse((it.down_for(), it.is_gone_for_good, it.degraded_for())));
    all
}

/// A workload that has too few Ready pods now.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    /// The workload.
    pub workload: Reference,
    /// When the first of the disruptions that it has yet to recover from left it short.
    pub since: Timestamp,
    /// Since when it has had no Ready pod, if it has none.
    pub down_since: Option<Timestamp>,
    /// How many Ready pods it must have to be back.
    pub wanted: u32,
    /// The disruptions that it has yet to recover from, earliest first. There is at least one.
    pub culprits: Vec<Culprit>,
}

impl Shortage {
    /// The shortage that these accounts of one workload tell of, if any of them does.
    pub(super) fn of<'a>(parts: impl Iterator<Item = (Culprit, &'a WorkloadImpact)>) -> Option<Self> {
        let open: Vec<_> = parts.filter_map(|(culprit, it)| Some((it.short_since()?, culprit, it))).collect();
        Some(Self {
            workload: open.first()?.2.workload(),
            since: open.iter().map(|(since, ..)| *since).min()?,
            down_since: open.iter().filter_map(|(.., impact)| impact.down_since()).min(),
            wanted: open.iter().map(|(.., impact)| impact.wanted).max()?,
            culprits: in_order(open.into_iter().map(|(since, culprit, _)| (since, culprit)).collect()),
        })
    }

    /// Orders shortages from the worst.
    pub(super) fn rank(&self) -> (Timestamp, Timestamp) {
        (self.down_since.unwrap_or(Timestamp::MAX), self.since)
    }

    /// The cause of the first disruption that it has yet to recover from.
    pub fn cause(&self) -> Cause {
        self.culprits.first().map(|culprit| culprit.cause).unwrap_or_default()
    }
}

/// The workloads that are short now, and because of what. Those that are down come first, longest first.
pub fn short_now<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<Shortage> {
    let shortage = |parts: Vec<(&Record, &WorkloadImpact)>| {
        Shortage::of(parts.into_iter().map(|(record, impact)| (Culprit::of(record), impact)))
    };
    worst_first(by_workload(records).into_values().filter_map(shortage))
}

pub(super) fn worst_first(all: impl Iterator<Item = Shortage>) -> Vec<Shortage> {
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(Shortage::rank);
    all
}

fn by_workload<'a>(
    records: impl IntoIterator<Item = &'a Record>,
) -> BTreeMap<Reference, Vec<(&'a Record, &'a WorkloadImpact)>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        for impact in &record.status.workloads {
            all.entry(impact.workload()).or_default().push((record, impact));
        }
    }
    all
}

fn in_order(mut culprits: Vec<(Timestamp, Culprit)>) -> Vec<Culprit> {
    culprits.sort();
    culprits.into_iter().map(|(_, culprit)| culprit).collect()
}

fn union(mut spans: Vec<Range<Timestamp>>) -> Vec<Range<Timestamp>> {
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

fn length(spans: &[Range<Timestamp>]) -> SignedDuration {
    spans.iter().map(|span| span.end.duration_since(span.start)).sum()
}
