//! What disruptions did to the apps, as `report`, `status` and `explain` show it. The JSON fields are public, and never
//! change.

use std::{collections::BTreeMap, ops::Range};

use davit_core::{
    disruption::{Culprit, Shortage, Span, WorkloadTotal},
    kernel::{Cause, Name, NodeName, Reference, time::seconds},
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{
    output::{Phrase, Style, Tone},
    words,
};

/// Every drain leaves apps short while their new pods start. One that is still short after this long needs a person.
const RECOVERY_TIME: SignedDuration = seconds(300);
/// How many apps `status` and `explain` list, without `-o wide`.
const LINES_MAX: usize = 10;
/// How many nodes of each cause a line names, without `-o wide`.
pub const NODES_NAMED: usize = 2;

/// The fields of one entry in `workloads`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hurt {
    kind: Name,
    name: String,
    down_seconds: i64,
    degraded_seconds: i64,
    pdb_overridden: bool,
    grace_cut: bool,
    still_down: bool,
    still_short: bool,
    gone_for_good: bool,
    down: Vec<Span>,
    degraded: Vec<Span>,
    disruptions: Vec<Responsible>,
}

/// The fields of one entry in `shortWorkloads`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Short {
    kind: Name,
    name: String,
    wanted: u32,
    short_since: Timestamp,
    down_since: Option<Timestamp>,
    disruptions: Vec<Responsible>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Responsible {
    name: Name,
    node: NodeName,
    cause: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    asked_by: Option<String>,
}

impl Hurt {
    /// The entry for one workload.
    pub fn of(total: &WorkloadTotal) -> Self {
        let spans = |all: &[Range<Timestamp>]| {
            all.iter().map(|it| Span { start: it.start, end: Some(it.end) }).collect()
        };
        Self {
            kind: total.workload.kind.clone(),
            name: name(&total.workload),
            down_seconds: rounded(total.down_for()),
            degraded_seconds: rounded(total.degraded_for()),
            pdb_overridden: total.pdb_overridden,
            grace_cut: total.grace_cut,
            still_down: total.is_down,
            still_short: total.is_short,
            gone_for_good: total.is_gone_for_good,
            down: spans(&total.down),
            degraded: spans(&total.degraded),
            disruptions: responsible(&total.culprits),
        }
    }
}

impl Short {
    /// The entry for one workload.
    pub fn of(shortage: &Shortage) -> Self {
        Self {
            kind: shortage.workload.kind.clone(),
            name: name(&shortage.workload),
            wanted: shortage.wanted,
            short_since: shortage.since,
            down_since: shortage.down_since,
            disruptions: responsible(&shortage.culprits),
        }
    }
}

fn responsible(culprits: &[Culprit]) -> Vec<Responsible> {
    let entry = |it: &Culprit| Responsible {
        name: it.record.clone(),
        node: it.node.clone(),
        cause: it.cause,
        asked_by: it.asked_by.clone(),
    };
    culprits.iter().map(entry).collect()
}

/// The workload as namespace/name.
pub fn name(workload: &Reference) -> String {
    format!("{}/{}", workload.namespace, workload.name)
}

/// The nearest whole second, except that no outage is rounded away.
fn rounded(length: SignedDuration) -> i64 {
    (length.as_secs_f64().round() as i64).max(length.is_positive().into())
}

/// How long something lasted, or a dash if it never happened.
pub fn lasted(length: SignedDuration) -> String {
    if length.is_positive() { words::span(seconds(rounded(length))) } else { "-".into() }
}

/// The disruptions by cause, as in "SpotInterruption of a, b and 8 more", with up to `named` nodes for each.
pub fn because(culprits: &[Culprit], named: usize) -> String {
    let mut nodes = BTreeMap::<_, Vec<String>>::new();
    for culprit in culprits {
        let (known, node) =
            (nodes.entry((culprit.cause, &culprit.asked_by)).or_default(), culprit.node.to_string());
        if !known.contains(&node) {
            known.push(node);
        }
    }
    let parts = nodes.iter().map(|((cause, asker), nodes)| match asker {
        Some(asker) => format!("{cause} from {} by {asker}", words::first(nodes, named)),
        None => format!("{cause} of {}", words::first(nodes, named)),
    });
    parts.collect::<Vec<_>>().join("; ")
}

/// What there is to say of a workload besides how long it was hurt, the worst first.
pub fn notes(total: &WorkloadTotal) -> Vec<&'static str> {
    let notes = [
        (total.is_down, "still down"),
        (total.is_short && !total.is_down, "still short"),
        (total.is_gone_for_good, "gone for good"),
        (total.pdb_overridden, "PDB overridden"),
        (total.grace_cut, "grace cut"),
    ];
    notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note).collect()
}

/// How bad it was for the workload.
pub fn tone(total: &WorkloadTotal) -> Tone {
    match notes(total)[..] {
        _ if !total.down.is_empty() || total.is_gone_for_good => Tone::Bad,
        [] => Tone::Plain,
        _ => Tone::Warning,
    }
}

/// The paragraph in `davit explain` that says what has happened to each workload.
pub fn accounts(totals: &[WorkloadTotal], style: Style) -> Vec<Phrase> {
    if totals.is_empty() {
        return Vec::new();
    }
    let shown = if style.is_wide { usize::MAX } else { LINES_MAX };
    let mut lines = vec![(Tone::Heading, "What this has done to the apps:".into())];
    lines.extend(totals.iter().take(shown).map(account));
    if totals.len() > shown {
        lines.push((Tone::Plain, format!("  And {} more, which -o wide lists.", totals.len() - shown)));
    }
    lines
}

fn account(total: &WorkloadTotal) -> Phrase {
    let lengths = [("down", total.down_for()), ("short of pods", total.degraded_for())];
    let lengths = lengths.into_iter().filter(|(_, length)| length.is_positive());
    let mut parts: Vec<_> = lengths.map(|(what, length)| format!("{what} for {}", lasted(length))).collect();
    parts.extend(notes(total).into_iter().map(String::from));
    (tone(total), format!("  {}: {}.", total.workload, parts.join(", ")))
}

/// Whether the workload is down, or has been short for longer than its pods should take to start.
pub fn needs_attention(shortage: &Shortage, now: Timestamp) -> bool {
    shortage.down_since.is_some() || now.duration_since(shortage.since) >= RECOVERY_TIME
}

/// The lines in `davit status` that say which apps are short now, and because of what.
pub fn shortage_lines(shortages: &[Shortage], style: Style, now: Timestamp) -> Vec<Phrase> {
    let (shown, named) = if style.is_wide { (usize::MAX, usize::MAX) } else { (LINES_MAX, NODES_NAMED) };
    let mut lines: Vec<_> = shortages.iter().take(shown).map(|it| shortage_line(it, named, now)).collect();
    if shortages.len() > shown {
        lines.push((Tone::Warning, format!("Short: {} more, which -o wide lists.", shortages.len() - shown)));
    }
    lines
}

fn shortage_line(shortage: &Shortage, named: usize, now: Timestamp) -> Phrase {
    let Shortage { workload, since, down_since, wanted, culprits } = shortage;
    let state = match down_since {
        Some(since) => format!("Down: {workload} has had no Ready pod for {}", words::age(*since, now)),
        None => format!(
            "Short: {workload} has had fewer than {wanted} Ready pods for {}",
            words::age(*since, now)
        ),
    };
    let tone = if needs_attention(shortage, now) { Tone::Bad } else { Tone::Warning };
    (tone, format!("{state}, after {}.", because(culprits, named)))
}
