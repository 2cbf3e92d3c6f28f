//! The pause that a server asks for.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header};

/// `Retry-After` is a number of seconds, or a date by the server's clock.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: HeaderName| headers.get(name)?.to_str().ok();
    let date = |text: &str| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let value = text(header::RETRY_AFTER)?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let now = text(header::DATE).and_then(date).unwrap_or_else(jiff::Timestamp::now);
    date(value)?.duration_since(now).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_asked_for_in_seconds_or_as_a_date() {
        let pause = |value: &str| {
            let headers = [(header::DATE, "Sun, 06 Nov 1994 08:49:37 GMT"), (header::RETRY_AFTER, value)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            retry_after(&headers).map(|pause| pause.as_secs())
        };
        let values = ["7", "Sun, 06 Nov 1994 08:50:37 GMT", "Sun, 06 Nov 1994 08:00:00 GMT", "soon"];
        assert_eq!(values.map(pause), [Some(7), Some(60), None, None]);
    }
}
