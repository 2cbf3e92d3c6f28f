//! The facts of a report: the disruptions of a span of time, and the workloads that they hurt.

use std::{collections::BTreeSet, ops::Range};

use davit_core::{
    disruption::{Record, WorkloadTotal, workload_totals},
    kernel::time::{before, seconds, whole_millis},
};
use jiff::Timestamp;
use serde::Serialize;

use super::DEFAULT_LENGTH;
use crate::commands::{
    apps::Hurt,
    output::{Phrase, Tone},
    summary::{Summary, target},
    words::count,
};

/// The report as `-o json` shows it. These fields are public, and never change.
#[derive(Serialize)]
pub struct Data<'a> {
    since: Timestamp,
    until: Timestamp,
    workloads: Vec<Hurt>,
    disruptions: Vec<Summary>,
    caveats: &'a [String],
}

/// What happened within a span of time.
pub struct Account<'a> {
    pub stretch: Range<Timestamp>,
    /// The disruptions that were live in that time, or hurt a workload in it, the earliest first.
    pub records: Vec<&'a Record>,
    /// The workloads that were hurt, the worst first.
    pub workloads: Vec<WorkloadTotal>,
    /// The ways in which this may not be the whole truth.
    pub caveats: Vec<String>,
    pub now: Timestamp,
}

impl<'a> Account<'a> {
    /// Gathers the facts. `has_stopped` says that no controller keeps the records up to date.
    pub fn of(all: &'a [Record], stretch: Range<Timestamp>, has_stopped: bool, now: Timestamp) -> Self {
        let stretch = whole_millis(stretch.start)..whole_millis(stretch.end);
        let workloads = workload_totals(all, stretch.clone(), now);
        let culprits: BTreeSet<_> =
            workloads.iter().flat_map(|it| &it.culprits).map(|it| &it.record).collect();
        let is_before = |record: &Record| {
            record.has_ended() && record.status.ended_at.unwrap_or(record.meta.created) < stretch.start
        };
        // A notice's own time is on the cloud's clock, which may be ahead.
        let is_after = |record: &Record| record.noticed_at().min(record.meta.created) > stretch.end;
        let (mut records, others): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|it| culprits.contains(&it.meta.key.name) || !(is_before(it) || is_after(it)));
        records.sort_by_key(|record| record.noticed_at());

        let mut caveats = Vec::new();
        if has_stopped {
            caveats.push(
                "davit has no leader, so what has happened since it stopped is missing, recoveries too."
                    .into(),
            );
        }
        let crowded =
            records.iter().filter(|it| it.status.workloads_omitted.is_some_and(|count| count > 0)).count();
        if crowded > 0 {
            caveats.push(format!(
                "{} hurt more apps than one can list, and kept only the worst.",
                count(crowded, "disruption")
            ));
        }
        let is_unaccounted = |it: &&&Record| {
            it.spec.eviction.is_none()
                && it.status.pods_left < it.status.pods_total
                && it.status.workloads_observed_at.is_none()
        };
        let unaccounted = records.iter().filter(is_unaccounted).count();
        if unaccounted > 0 {
            caveats.push(format!(
                "{} took pods and kept no account of any app. A storm delays that by up to a minute. Otherwise none of those pods served, or davit or its CRD was too old.",
                count(unaccounted, "disruption")
            ));
        }
        let earlier: Vec<_> = others.into_iter().filter(|record| is_before(record)).map(began_at).collect();
        if let Some(oldest) = earlier.iter().min() {
            caveats.push(format!(
                "--since can reach {}, back to {oldest:.0}.",
                count(earlier.len(), "earlier disruption")
            ));
        }
        // The default span was measured a moment ago, before the records were read.
        if stretch.start < before(now, DEFAULT_LENGTH + seconds(60)) {
            caveats.push(
                "davit may delete a NodeDisruption 24h after it ends, so what is older than that may be missing.".into(),
            );
        }
        Self { stretch, records, workloads, caveats, now }
    }

    /// The part that JSON and YAML show.
    pub fn data(&self) -> Data<'_> {
        Data {
            since: self.stretch.start,
            until: self.stretch.end,
            workloads: self.workloads.iter().map(Hurt::of).collect(),
            disruptions: self.records.iter().map(|record| Summary::of(record)).collect(),
            caveats: &self.caveats,
        }
    }

    /// How many disruptions there were, and when.
    pub fn scope(&self) -> String {
        let nodes: BTreeSet<_> = self.records.iter().map(|record| target(record)).collect();
        format!(
            "{} on {}, from {:.0} to {:.0}.",
            count(self.records.len(), "disruption"),
            count(nodes.len(), "node"),
            self.stretch.start,
            self.stretch.end
        )
    }

    /// How the apps fared, in a sentence or two.
    pub fn verdict(&self) -> Phrase {
        let tally = |is_counted: fn(&WorkloadTotal) -> bool| {
            self.workloads.iter().filter(|it| is_counted(it)).count()
        };
        let down = tally(|it| !it.down.is_empty() || it.is_gone_for_good);
        let reduced = tally(|it| it.down.is_empty() && !it.degraded.is_empty());
        let (tone, harm) = match (down, reduced) {
            (0, 0) => (Tone::Good, "No app went down or was short of pods.".into()),
            (0, _) => (Tone::Warning, format!("No app went down, and {reduced} fell short of pods.")),
            (_, 0) => (Tone::Bad, format!("{} went down.", count(down, "app"))),
            _ => (
                Tone::Bad,
                format!("{} went down, and {reduced} more fell short of pods.", count(down, "app")),
            ),
        };
        let recovery = match tally(|it| it.is_short) {
            0 => String::new(),
            1 => " 1 has not recovered.".into(),
            short => format!(" {short} have not recovered."),
        };
        (tone, harm + &recovery)
    }
}

/// The earliest time that the record tells of. A dead node's apps are hurt before anyone notices it.
pub fn began_at(record: &Record) -> Timestamp {
    let harms = record.status.workloads.iter().filter_map(|impact| impact.degraded.first());
    harms.map(|span| span.start).fold(record.noticed_at(), Timestamp::min)
}
