//! Time arithmetic that cannot panic, whatever date a user wrote.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, tz::TimeZone};

/// A length of this many seconds.
pub const fn seconds(count: i64) -> SignedDuration {
    SignedDuration::from_secs(count)
}

/// The time that is `span` later, or the end of time if there is none.
pub fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    let limit = if span.is_negative() { Timestamp::MIN } else { Timestamp::MAX };
    time.checked_add(span).unwrap_or(limit)
}

/// The time that is `span` earlier, or the beginning of time if there is none.
pub fn before(time: Timestamp, span: SignedDuration) -> Timestamp {
    after(time, -span)
}

/// The most that two sound clocks differ by. With a lower value, [`is_future`] would distrust honest times. With a
/// higher one, a time from a wrong clock could lengthen a wait by that much more.
pub(crate) const SKEW_MAX: SignedDuration = seconds(60);

/// Whether a time that claims to be past is further ahead than two sound clocks differ. It came from a wrong clock or
/// a backup, and a wait that counted from it might never end.
pub fn is_future(time: Timestamp, now: Timestamp) -> bool {
    time > after(now, SKEW_MAX)
}

/// The time without its fraction of a second, as Kubernetes keeps its own timestamps.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// The time without its fraction of a millisecond.
pub fn whole_millis(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

/// Reads seconds, or a span such as `90s`, `30m`, `1h30m` or `2 hours`.
pub fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let span = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let duration = text.parse().ok().map(seconds).or_else(span);
    let is_sane =
        |duration: &SignedDuration| (0..=366 * 24).contains(&duration.as_hours()) && !duration.is_negative();
    duration.filter(is_sane).ok_or("write seconds, or a span such as 90s, 30m or 1h30m, up to a year")
}

/// The time zone with this IANA name, or UTC.
pub(crate) fn zone_named(name: Option<&str>) -> Result<TimeZone, String> {
    let Some(name) = name.map(str::trim) else { return Ok(TimeZone::UTC) };
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        format!("timeZone is {name:?}; write a name from the IANA database, such as Europe/Berlin")
    })
}
