//! Go's times, always in UTC. In a template a time is the text that Go prints for it, read back when needed.
//!
//! Layouts follow <https://github.com/golang/go/blob/master/src/time/format.go>.

use davit_core::nth::go_time;
use gotmpl::{ToValue, Value};
use jiff::{Timestamp, civil::DateTime, tz::Offset};

/// The methods of Go's `time.Time` that a template may call.
pub const METHODS: [&str; 6] = ["Format", "IsZero", "String", "UTC", "Unix", "UnixMilli"];
/// The first moment of the year 1, which Go has for no time.
const ZERO: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// Go's reference time, piece by piece, as `strftime` spells it. A piece comes before any that it begins with.
const LAYOUT: [(&str, &str); 31] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("2006", "%Y"),
    ("_2006", "_%Y"),
    ("002", "%j"),
    ("__2", "%_j"),
    ("_2", "%e"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("-07:00:00", "+00:00:00"),
    ("-07:00", "+00:00"),
    ("-0700", "+0000"),
    ("-07", "+00"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("Z07", "Z"),
];

/// A time as a template holds it. No time becomes Go's zero time.
pub fn value(time: Option<Timestamp>) -> Value {
    go_time(time.unwrap_or(ZERO)).to_value()
}

/// The time in a value, if [`value`] made it.
pub fn read(value: &Value) -> Option<Timestamp> {
    let civil: DateTime = value.as_str()?.strip_suffix(" +0000 UTC")?.parse().ok()?;
    Offset::UTC.to_timestamp(civil).ok()
}

/// The function that stands for a method. It has a dot in its name, so no template can call it directly.
pub fn function_name(method: &str) -> String {
    format!("time.{method}")
}

/// Calls a method on its first argument. `None` means that the arguments do not suit it.
pub fn call(method: &str, arguments: &[Value]) -> Option<Value> {
    let (receiver, rest) = arguments.split_first()?;
    let time = read(receiver)?;
    Some(match (method, rest) {
        ("Format", [layout]) => format(time, layout.as_str()?).to_value(),
        ("IsZero", []) => (time == ZERO).to_value(),
        ("String" | "UTC", []) => receiver.clone(),
        ("Unix", []) => time.as_second().to_value(),
        ("UnixMilli", []) => time.as_millisecond().to_value(),
        _ => return None,
    })
}

/// Writes a time in a Go layout, such as `2006-01-02`.
pub fn format(time: Timestamp, layout: &str) -> String {
    let mut text = String::new();
    let mut rest = layout;
    while let Some(first) = rest.chars().next() {
        // "Jan" and "Mon" are no pieces where they begin a longer word.
        let is_piece = |piece: &str| {
            rest.strip_prefix(piece).is_some_and(|after| {
                !(matches!(piece, "Jan" | "Mon") && after.starts_with(|next: char| next.is_ascii_lowercase()))
            })
        };
        let (length, written) = match LAYOUT.iter().find(|(piece, _)| is_piece(piece)) {
            Some((piece, "%y")) => {
                (piece.len(), format!("{:02}", Offset::UTC.to_datetime(time).year().rem_euclid(100)))
            }
            Some((piece, pattern)) => (piece.len(), time.strftime(pattern).to_string()),
            None => fraction(time, rest).unwrap_or_else(|| (first.len_utf8(), first.to_string())),
        };
        text.push_str(&written);
        rest = &rest[length..];
    }
    text
}

/// `.000` keeps its trailing zeros, and `.999` drops them.
fn fraction(time: Timestamp, layout: &str) -> Option<(usize, String)> {
    let digits = layout.strip_prefix(['.', ','])?;
    let digit = digits.chars().next().filter(|digit| matches!(digit, '0' | '9'))?;
    let after = digits.trim_start_matches(digit);
    if after.starts_with(|next: char| next.is_ascii_digit()) {
        return None;
    }
    let count = digits.len() - after.len();
    let nanoseconds = format!("{:09}", Offset::UTC.to_datetime(time).subsec_nanosecond());
    let shown = &nanoseconds[..count.min(9)];
    let shown = if digit == '9' { shown.trim_end_matches('0') } else { shown };
    Some((count + 1, if shown.is_empty() { String::new() } else { format!("{}{shown}", &layout[..1]) }))
}
