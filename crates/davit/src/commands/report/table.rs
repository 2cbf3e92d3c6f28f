//! The report as a table for a terminal.

use davit_core::disruption::WorkloadTotal;

use super::account::Account;
use crate::commands::{
    apps,
    output::{Phrase, Style, Tone},
};

/// Without `-o wide`, the table stops here, unless more apps than this went down.
const ROWS_MAX: usize = 50;

/// The whole text.
pub fn render(account: &Account<'_>, style: Style) -> String {
    let mut parts = vec![style.lines(&[account.verdict(), (Tone::Plain, account.scope())])];
    let worst = account.workloads.iter().filter(|total| apps::tone(total) == Tone::Bad).count();
    let limit = if style.is_wide { usize::MAX } else { worst.max(ROWS_MAX) };
    // An app that has not recovered is never hidden.
    let shown =
        account.workloads.iter().enumerate().filter(|(place, total)| *place < limit || total.is_short);
    let rows: Vec<_> = shown.map(|(_, total)| row(total, style)).collect();
    let hidden = account.workloads.len() - rows.len();
    if !rows.is_empty() {
        let titles = ["KIND", "NAME", "DOWN", "DEGRADED", "FROM (UTC)", "NOTES", "BECAUSE OF"];
        let titles = titles.map(|title| (Tone::Heading, title.to_owned())).to_vec();
        parts.push(style.table(&[vec![titles], rows].concat()));
    }
    let more = (hidden > 0).then(|| format!("And {hidden} more that kept a Ready pod; -o wide lists them."));
    let notes: Vec<_> = more.iter().chain(&account.caveats).map(|note| (Tone::Plain, note.clone())).collect();
    if !notes.is_empty() {
        parts.push(style.lines(&notes));
    }
    parts.join("\n")
}

fn row(total: &WorkloadTotal, style: Style) -> Vec<Phrase> {
    let tone = apps::tone(total);
    let notes = apps::notes(total);
    let first = total.down.first().or(total.degraded.first());
    vec![
        (Tone::Plain, total.workload.kind.to_string()),
        (Tone::Plain, apps::name(&total.workload)),
        (tone, apps::lasted(total.down_for())),
        (Tone::Plain, apps::lasted(total.degraded_for())),
        (Tone::Plain, first.map_or("-".into(), |span| span.start.strftime("%b %d %H:%M:%S").to_string())),
        (tone, if notes.is_empty() { "-".into() } else { notes.join(", ") }),
        (
            Tone::Plain,
            apps::because(&total.culprits, if style.is_wide { usize::MAX } else { apps::NODES_NAMED }),
        ),
    ]
}
