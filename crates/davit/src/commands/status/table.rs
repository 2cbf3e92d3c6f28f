//! The table of live disruptions in `davit status`.

use davit_core::disruption::{BlockerReason, Phase, QueueReason, Record};
use jiff::Timestamp;

use crate::commands::{
    output::{Phrase, Style, Tone},
    summary::{cause, has_stalled_repair, is_neglected, is_stuck, lacks_fence, target, unknown_kind},
    words,
};

const BAR_WIDTH: u64 = 10;

/// A row for each record, under a row of titles.
pub fn render(records: &[Record], style: Style, now: Timestamp) -> String {
    let mut titles = vec!["NODE", "CAUSE", "PHASE", "PODS GONE", "TIME LEFT", "BLOCKER"];
    if style.is_wide {
        titles.extend(["NAME", "AGE", "DEADLINE", "MESSAGE"]);
    }
    let titles = titles.into_iter().map(|title| (Tone::Heading, title.to_owned())).collect();
    let rows = records.iter().map(|record| row(record, style, now));
    style.table(&[titles].into_iter().chain(rows).collect::<Vec<_>>())
}

fn row(record: &Record, style: Style, now: Timestamp) -> Vec<Phrase> {
    let status = &record.status;
    let tone = match status.phase {
        _ if is_stuck(record, now) => Tone::Bad,
        Some(Phase::Drained) => Tone::Good,
        Some(Phase::Draining) => Tone::Warning,
        _ => Tone::Plain,
    };
    let cell = |text: Option<String>| (Tone::Plain, text.unwrap_or_else(|| "-".into()));
    let left = |deadline| if deadline > now { words::age(now, deadline) } else { "passed".into() };
    let mut row = vec![
        cell(Some(target(record))),
        cell(Some(cause(record))),
        (tone, status.phase.map_or("-", Phase::as_str).into()),
        (tone, cell(status.pods_left.map(|left| bar(left, status.pods_total.unwrap_or(0), style))).1),
        cell(record.spec.deadline.or(status.hold_ends_at).map(left)),
        cell(blocker(record, now)),
    ];
    if style.is_wide {
        row.extend([
            cell(Some(record.meta.key.to_string())),
            cell(Some(words::age(record.meta.created, now))),
            cell(record.spec.deadline.map(|deadline| format!("{deadline:.0}"))),
            cell(status.message.clone()),
        ]);
    }
    row
}

fn bar(left: u32, total: u32, style: Style) -> String {
    let total = u64::from(total.max(left));
    let gone = total - u64::from(left);
    let filled = (gone * BAR_WIDTH).checked_div(total).unwrap_or(BAR_WIDTH);
    let (full, empty) = if style.is_terminal { ('█', '░') } else { ('#', '.') };
    let bar: String = (0..BAR_WIDTH).map(|place| if place < filled { full } else { empty }).collect();
    format!("{bar} {gone}/{total}")
}

fn blocker(record: &Record, now: Timestamp) -> Option<String> {
    let status = &record.status;
    if is_neglected(record, now) {
        return Some("no controller has picked it up".into());
    }
    if lacks_fence(record) {
        return Some("the fence is refused".into());
    }
    if let Some(kind) = unknown_kind(record) {
        return Some(format!("davit cannot list {kind}"));
    }
    if has_stalled_repair(record) {
        return Some("no step of its repair has worked".into());
    }
    if let Some(queue) = &status.queue {
        let place = queue.position.map(|place| format!(", number {place} in line")).unwrap_or_default();
        return Some(match queue.reason {
            QueueReason::Budget => format!("{}{place}", queue.budget.as_deref().unwrap_or("a budget")),
            QueueReason::Settling => "an earlier disruption's pods are not running yet".into(),
            QueueReason::Halted => "halted: what an earlier disruption took is not back".into(),
            QueueReason::Pace => format!("other drains{place}"),
            QueueReason::NoRoom => "a pod would have no room".into(),
            QueueReason::Retrying => "given back, to be tried again".into(),
            QueueReason::Window => "outside its policy's windows".into(),
            QueueReason::Gate => "a gate on Prometheus".into(),
            QueueReason::Deferred => "outside its pods' windows".into(),
            QueueReason::Paused => "paused".into(),
            QueueReason::InvalidPolicy => "an invalid DisruptionPolicy".into(),
            QueueReason::DoNotDisrupt => "the node must not be disrupted".into(),
            QueueReason::Ledger => "davit cannot count its budgets".into(),
            QueueReason::RepairHalted => "too many nodes are or were unhealthy".into(),
        });
    }
    let (first, others) = status.blockers.as_ref()?.split_first()?;
    let why = match first.reason {
        BlockerReason::DisruptionBudget => format!("PDB {}", first.budgets.join(", ")),
        BlockerReason::SeveralBudgets => "several PDBs".into(),
        BlockerReason::EvictionRefused => "eviction refused".into(),
        BlockerReason::EvictionFailing => "eviction failing".into(),
        BlockerReason::StuckTerminating => "stuck terminating".into(),
        BlockerReason::Protected => "protected by a setting".into(),
        BlockerReason::DoNotDisrupt => "must not be disrupted".into(),
        BlockerReason::Deferred => "it says not now".into(),
        BlockerReason::WorkloadShort => "its workload is short of pods".into(),
        BlockerReason::NoRoom => "it would have no room".into(),
        BlockerReason::Recreated => "keeps being recreated".into(),
        BlockerReason::AwaitingReplacement => "no replacement yet".into(),
    };
    let more =
        if others.is_empty() { String::new() } else { format!(" (+{})", words::count(others.len(), "pod")) };
    Some(format!("{}: {why}{more}", first.pod))
}
