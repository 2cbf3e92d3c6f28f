//! Every spelling of a time that the API server stores.

use davit_core::kernel::time::{after, seconds, whole_seconds};
use jiff::{SignedDuration, Timestamp, civil::Date, tz::Offset};

/// A custom resource's `date-time` is checked by a loose pattern: it may be in lower case, have any sign before its
/// fraction, an offset up to 99:99, and more text after a second `T`. Go itself writes years from -1 to 10000.
///
/// A time with no zone is in UTC. The result is kept between 1970 and 9999, so that the server takes it back.
pub(crate) fn parse(text: &str) -> Option<Timestamp> {
    let text = text.trim().to_ascii_lowercase();
    let mut parts = text.split(['t', ' ']);
    let date = parts.next()?;
    let mut date_parts = date.rsplitn(3, '-');
    let (day, month) = (date_parts.next()?.parse().ok()?, date_parts.next()?.parse().ok()?);
    let latest = whole_seconds(Timestamp::MAX);
    let midnight = match date_parts.next()?.parse::<i64>().ok()? {
        ..1969 => return Some(Timestamp::UNIX_EPOCH),
        10_000.. => return Some(latest),
        year => Date::new(year.try_into().ok()?, month, day).ok()?.at(0, 0, 0, 0),
    };
    let clock = text.get(date.len() + 1..).unwrap_or("00:00:00");
    let time = after(Offset::UTC.to_timestamp(midnight).unwrap_or(latest), since_midnight(clock)?);
    Some(time.clamp(Timestamp::UNIX_EPOCH, latest))
}

/// Reads `hh:mm:ss`, a fraction and an offset, as a span from midnight in UTC.
fn since_midnight(clock: &str) -> Option<SignedDuration> {
    let pair = |text: &str, at: usize| text.get(at..at + 2)?.parse::<i64>().ok();
    let minutes = |text: &str| Some(pair(text, 0)? * 60 + pair(text, 3)?);
    let rest = clock.get(8..)?.split('t').next()?;
    let (fraction, offset) = match rest.len().checked_sub(6).and_then(|at| rest.split_at_checked(at)) {
        Some((fraction, zone)) if zone.as_bytes()[3] == b':' => {
            (fraction, minutes(zone.get(1..)?)? * if zone.starts_with('-') { -1 } else { 1 })
        }
        _ => (rest, 0),
    };
    let digits: String = fraction.chars().skip(1).take_while(char::is_ascii_digit).take(9).collect();
    let nanos = SignedDuration::from_nanos(format!("{digits:0<9}").parse().ok()?);
    Some(seconds((minutes(clock)? - offset) * 60 + pair(clock, 6)?) + nanos)
}
