//! The findings as a table for people, or the one line that says that there are none.

use davit_core::whatif::check::{Checkup, Finding, FindingKind, Severity, UnusedAccept};

use crate::commands::{
    output::{Phrase, Style, Tone},
    words::{count, few},
};

/// More findings than this are counted and not shown, unless `-o wide` asks.
const FINDINGS_MAX: usize = 40;
/// A terminal's rows are folded to this many columns. A pipe's are left whole, for grep.
const WIDTH: usize = 120;
/// However long the names are, the sentences keep this much of a row.
const SENTENCE_WIDTH_MIN: usize = 50;

/// The checkup as text. Findings of the least severity are shown only for a what-if that `was_asked` for.
pub fn render(checkup: &Checkup, was_asked: bool, style: Style) -> String {
    let least = if was_asked { Severity::Info } else { Severity::Warning };
    let listed: Vec<_> = checkup.findings.iter().filter(|it| style.is_wide || it.counts_as(least)).collect();
    let shown = &listed[..if style.is_wide { listed.len() } else { listed.len().min(FINDINGS_MAX) }];
    let mut lines = Vec::new();
    if shown.len() < listed.len() {
        lines.push((Tone::Plain, format!("And {} more; -o wide lists them.", listed.len() - shown.len())));
    }
    lines.push(verdict(checkup, was_asked));
    if let Some(finding) = shown.iter().find(|it| it.counts_as(Severity::Warning) && it.workload.is_some()) {
        let advice = format!("To accept a finding, pass its kind or its id, as in --accept {}", finding.id);
        lines.push((Tone::Plain, advice));
    }
    if style.is_wide {
        lines.extend(
            checkup.already_down.iter().map(|app| (Tone::Warning, format!("{app} has no Ready pod."))),
        );
        let quiet = checkup.unused_accepts.iter().filter(|unused| !is_suspect(unused));
        lines.extend(quiet.map(|unused| (Tone::Plain, describe(unused))));
    }
    if shown.is_empty() { style.lines(&lines) } else { table(shown, style) + "\n" + &style.lines(&lines) }
}

fn table(findings: &[&Finding], style: Style) -> String {
    let names = |finding: &Finding| {
        let severity = match finding.severity {
            _ if finding.accepted_by.is_some() => (Tone::Plain, "Accepted"),
            Severity::Critical => (Tone::Bad, "Critical"),
            Severity::Warning => (Tone::Warning, "Warning"),
            Severity::Info => (Tone::Plain, "Info"),
        };
        let workload = finding.workload.as_ref().map_or("-".into(), |it| format!("{} {}", it.kind, it.name));
        vec![
            (severity.0, severity.1.into()),
            (Tone::Plain, finding.kind.as_str().into()),
            (Tone::Plain, workload),
        ]
    };
    let heading =
        ["SEVERITY", "FINDING", "WORKLOAD", "WHAT WOULD HAPPEN"].map(|it| (Tone::Heading, it.into()));
    let named: Vec<Vec<Phrase>> = findings.iter().map(|finding| names(finding)).collect();
    let width_of =
        |column: usize| named.iter().chain([&heading.to_vec()]).map(|row| row[column].1.len() + 2).max();
    let left = WIDTH.saturating_sub((0..3).filter_map(width_of).sum()).max(SENTENCE_WIDTH_MIN);
    let width = if style.is_terminal { left } else { usize::MAX };

    let mut rows = vec![heading.to_vec()];
    for (finding, mut names) in findings.iter().zip(named) {
        for line in sentences(finding, style).iter().flat_map(|sentence| fold(sentence, width)) {
            let mut row = std::mem::replace(&mut names, vec![(Tone::Plain, String::new()); 3]);
            row.push((Tone::Plain, line));
            rows.push(row);
        }
    }
    style.table(&rows)
}

fn sentences(finding: &Finding, style: Style) -> Vec<String> {
    let mut all = vec![finding.message.clone(), format!("Fix: {}", finding.fix)];
    if style.is_wide {
        all.push(format!("Id: {}", finding.id));
        if !finding.pods.is_empty() {
            all.push(format!("Pods: {}", few(&finding.pods)));
        }
        all.extend(finding.accepted_by.iter().map(|source| format!("Accepted by {source}.")));
    }
    all
}

/// Breaks the text between words, into lines that are no longer than `width` unless one word is.
fn fold(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// The one line that sums it up.
fn verdict(checkup: &Checkup, was_asked: bool) -> Phrase {
    let open = || checkup.findings.iter().filter(|finding| finding.accepted_by.is_none());
    let of = |severity| open().filter(|finding| finding.severity == severity).count();
    let (critical, warnings) = (of(Severity::Critical), of(Severity::Warning));
    let loss = match &checkup.what_ifs[..] {
        [only] if was_asked => only.name.to_string(),
        all if was_asked => {
            format!("any one of {}", few(&Vec::from_iter(all.iter().map(|it| it.name.to_string()))))
        }
        _ => "any one node".into(),
    };
    let size = format!("{} on {}", count(checkup.apps, "app"), count(checkup.nodes, "node"));
    let (tone, mut line) = match (critical, warnings) {
        (0, 0) => (Tone::Good, format!("Healthy: {size} would survive the loss of {loss}.")),
        (0, _) => (
            Tone::Warning,
            format!("{size} would survive the loss of {loss}, with {}.", count(warnings, "warning")),
        ),
        _ => {
            let findings =
                format!("{} and {}", count(critical, "critical finding"), count(warnings, "warning"));
            (Tone::Bad, format!("{findings}, for {size} and the loss of {loss}."))
        }
    };
    let unjudged = open().filter(|finding| finding.kind == FindingKind::RoomUnknown).count();
    let asides = [
        (checkup.findings.len() - open().count(), "accepted finding", ""),
        (unjudged, "app", " whose room is unknown"),
        (checkup.already_down.len(), "app", " with no Ready pod now"),
    ];
    let asides: Vec<_> = asides
        .iter()
        .filter(|(number, ..)| *number > 0)
        .map(|(n, noun, rest)| count(*n, noun) + rest)
        .collect();
    if !asides.is_empty() {
        line += &format!(" That leaves out {} (see -o wide).", asides.join(", "));
    }
    (tone, line)
}

/// An annotation may be there for another what-if than this one, so it is suspect only if it could never match.
fn is_suspect(unused: &UnusedAccept) -> bool {
    unused.is_flag() || unused.is_misspelt()
}

fn describe(unused: &UnusedAccept) -> String {
    let UnusedAccept { accept, source } = unused;
    match unused.is_flag() {
        true => format!("{source} {accept} matches no finding."),
        false => format!("{source} accepts {accept}, which matches no finding."),
    }
}

/// Warnings about the accepts that are likely to be mistakes.
pub fn unused_accepts(checkup: &Checkup) -> Vec<String> {
    let suspects: Vec<_> = checkup.unused_accepts.iter().filter(|unused| is_suspect(unused)).collect();
    let mut lines: Vec<_> =
        suspects.iter().take(FINDINGS_MAX).map(|unused| format!("warning: {}", describe(unused))).collect();
    if suspects.len() > FINDINGS_MAX {
        lines.push(format!(
            "warning: so it is with {} more; -o json lists them.",
            suspects.len() - FINDINGS_MAX
        ));
    }
    if suspects.iter().any(|unused| unused.is_misspelt()) {
        let kinds: Vec<_> = FindingKind::ALL.iter().map(|kind| kind.as_str()).collect();
        lines.push(format!("The kinds of finding are {}.", kinds.join(", ")));
    }
    lines
}
