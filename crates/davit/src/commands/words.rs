//! Counts, times and lists as people read them, and foreign text made harmless.

use jiff::{SignedDuration, Timestamp};

/// Keeps text from the cluster from moving the cursor, starting a line or reversing what follows it.
pub fn plain(text: &str) -> String {
    let is_active = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(is_active, " ")
}

/// A number and its noun, such as "1 pod" or "2 pods".
pub fn count(number: impl TryInto<i64>, noun: &str) -> String {
    match number.try_into().unwrap_or(i64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A duration in its two largest units, as kubectl writes an age.
pub fn span(span: SignedDuration) -> String {
    let pair = |large, unit, small, subunit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{subunit}"),
    };
    match span.as_secs().max(0) {
        all @ ..60 => format!("{all}s"),
        all @ ..3600 => pair(all / 60, 'm', all % 60, 's'),
        all @ ..86_400 => pair(all / 3600, 'h', all / 60 % 60, 'm'),
        all => pair(all / 86_400, 'd', all / 3600 % 24, 'h'),
    }
}

/// The time that has passed, such as "2m5s".
pub fn age(since: Timestamp, now: Timestamp) -> String {
    span(now.duration_since(since))
}

/// A time as "in 5s" or "5s ago".
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    if time > now { format!("in {}", age(now, time)) } else { format!("{} ago", age(time, now)) }
}

/// A time in full, followed by how far away it is.
pub fn moment(time: Timestamp, now: Timestamp) -> String {
    format!("{time:.0} ({})", relative(time, now))
}

/// Names the first few, and counts the rest.
pub fn few(names: &[String]) -> String {
    first(names, 5)
}

/// Names up to `named` of them, and counts the rest.
pub fn first(names: &[String], named: usize) -> String {
    match names.split_at_checked(named) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_reads_as_kubectl_writes_an_age() {
        let spans = [-5, 59, 60, 95, 7260, 90_000].map(|count| span(SignedDuration::from_secs(count)));
        assert_eq!(spans, ["0s", "59s", "1m", "1m35s", "2h1m", "1d1h"]);
    }

    #[test]
    fn foreign_text_cannot_drive_the_terminal() {
        assert_eq!(plain("a\u{1b}[2J\r\nb\u{9b}c\u{202e}é"), "a [2J  b c é");
    }
}
