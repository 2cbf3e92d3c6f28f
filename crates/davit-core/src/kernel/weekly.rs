//! Times of the week, such as weekday nights in Berlin, as a policy or a pod states them.

use std::ops::Range;

use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};

use super::{
    ids::Name,
    time::{after, zone_named},
};

/// A search for a time at which several sets of windows are open looks this far. Every window recurs within a week,
/// and the second week outlasts a change of the clocks.
const HORIZON: SignedDuration = SignedDuration::from_hours(15 * 24);
/// The most windows in one annotation.
const WINDOWS_MAX: usize = 16;
const MINUTES_PER_DAY: i16 = 24 * 60;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const EVERY_DAY: u8 = 0b111_1111;

/// A stretch of the local clock that begins on some days of the week. One that ends before it begins runs overnight.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WeeklyWindow {
    /// One bit for each day, from Monday up.
    days: u8,
    /// Minutes after midnight.
    start: i16,
    end: i16,
    zone: Name,
}

impl WeeklyWindow {
    /// By default it is every day, from midnight to midnight, in UTC. An error begins with the field that is wrong.
    pub fn new(
        days: &[impl AsRef<str>],
        start: Option<&str>,
        end: Option<&str>,
        zone: Option<&str>,
    ) -> Result<Self, String> {
        let mut mask = 0;
        for text in days.iter().flat_map(|text| text.as_ref().split(',')) {
            let advice = || format!("days has {text:?}; write a day such as Mon, or a range such as Mon-Fri");
            mask |= day_range(text).ok_or_else(advice)?;
        }
        let minutes = |field: &str, text: Option<&str>, default: i16| match text {
            None => Ok(default),
            Some(text) => {
                clock(text).ok_or_else(|| format!("{field} is {text:?}; write a time such as 22:00"))
            }
        };
        let (start, end) = (minutes("start", start, 0)?, minutes("end", end, MINUTES_PER_DAY)?);
        if start == end || start == MINUTES_PER_DAY {
            return Err(
                "start must be before 24:00 and differ from end; a whole day is 00:00 to 24:00".into()
            );
        }
        let zone = zone_named(zone)?.iana_name().unwrap_or("UTC").into();
        Ok(Self { days: if days.is_empty() { EVERY_DAY } else { mask }, start, end, zone })
    }

    /// Reads windows such as `Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun`. Each part of one may be left out.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        let each = text.split([';', '\n']).filter(|it| !it.trim().is_empty());
        let all = each.take(WINDOWS_MAX + 1).map(Self::parse).collect::<Result<Vec<_>, _>>()?;
        match all.len() {
            1..=WINDOWS_MAX => Ok(all),
            _ => Err(format!("write 1 to {WINDOWS_MAX} windows, such as Mon-Fri 22:00-06:00 Europe/Berlin")),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().replace('–', "-");
        let (rest, last) = text.rsplit_once(char::is_whitespace).unwrap_or(("", &text));
        // Whatever follows the hours is meant as a zone, and gets that error if it is none.
        let follows_hours = rest.rsplit_once('-').is_some_and(|(_, end)| clock(end).is_some())
            && !["am", "pm"].iter().any(|half| last.eq_ignore_ascii_case(half));
        let is_zone = follows_hours || last.contains('/') || zone_named(Some(last)).is_ok();
        let (rest, zone) = if is_zone { (rest, Some(last)) } else { (&*text, None) };
        let (days, hours) = rest.split_at(rest.find(|it: char| it.is_ascii_digit()).unwrap_or(rest.len()));
        let days = days.split('-').map(str::trim).collect::<Vec<_>>().join("-");
        let days: Vec<_> = days.split([' ', '\t', ',']).filter(|it| !it.is_empty()).collect();
        match hours.split_once('-') {
            Some((start, end)) => Self::new(&days, Some(start), Some(end), zone),
            None if hours.is_empty() && !days.is_empty() => Self::new(&days, None, None, zone),
            None => Err(format!("{text:?} needs a start and an end, such as 22:00-06:00")),
        }
    }

    /// The first stretch that ends after `now`. A time that the clocks skip or repeat counts as it would have before
    /// they changed.
    fn next(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        let zone = TimeZone::get(&self.zone).unwrap_or(TimeZone::UTC);
        let at = |date: Date, minutes: i16| {
            zone.to_timestamp(date.to_datetime(Time::midnight()).checked_add(minutes.minutes()).ok()?).ok()
        };
        let end = if self.end < self.start { self.end + MINUTES_PER_DAY } else { self.end };
        let dates = zone.to_datetime(now).date().yesterday().ok()?.series(1.day()).take(16);
        dates
            .filter(|date| self.days & (1 << date.weekday().to_monday_zero_offset()) != 0)
            .filter_map(|date| Some(at(date, self.start)?..at(date, end)?))
            .find(|stretch| now < stretch.end && !stretch.is_empty())
    }

    /// The stretch of these windows that is open at `now`, or else the next to open. With no windows there is none.
    pub fn next_of(windows: &[Self], now: Timestamp) -> Option<Range<Timestamp>> {
        windows.iter().filter_map(|window| window.next(now)).min_by_key(|stretch| stretch.start)
    }

    /// The first time from `now` at which every set has a window open, if there is one within two weeks.
    pub fn next_overlap(sets: &[&[Self]], now: Timestamp) -> Option<Timestamp> {
        let mut time = now;
        while time < after(now, HORIZON) {
            let opens = sets.iter().filter_map(|set| Self::next_of(set, time)).map(|it| it.start).max();
            match opens {
                Some(later) if later > time => time = later,
                _ => return Some(time),
            }
        }
        None
    }
}

fn day_range(text: &str) -> Option<u8> {
    let text = text.trim().to_ascii_lowercase();
    let day = |name: &str| DAYS.iter().position(|day| name.trim().len() >= 2 && day.starts_with(name.trim()));
    let (first, last) = match &*text {
        "weekday" | "weekdays" => (0, 4),
        "weekend" | "weekends" => (5, 6),
        "daily" | "*" => (0, 6),
        _ => {
            let (first, last) = text.split_once(['-', '–']).unwrap_or((&text, &text));
            (day(first)?, day(last)?)
        }
    };
    Some((0..=(last + 7 - first) % 7).fold(0, |mask, step| mask | 1 << ((first + step) % 7)))
}

/// Minutes after midnight, from `22:00`, `9:30`, `22:00:00`, `24:00` or `10pm`.
fn clock(text: &str) -> Option<i16> {
    let text = text.trim().to_ascii_lowercase();
    let half = [("am", 0), ("pm", 12)].into_iter().find_map(|(it, add)| Some((text.strip_suffix(it)?, add)));
    let digits = half.map_or(&*text, |(digits, _)| digits.trim_end());
    let parts: Vec<i16> =
        digits.split(':').map(|it| it.parse::<u8>().ok().map(i16::from)).collect::<Option<_>>()?;
    let ([hour, minute @ 0..60] | [hour, minute @ 0..60, 0]) = (match parts[..] {
        [hour] => vec![hour, 0],
        _ => parts,
    })[..] else {
        return None;
    };
    let hour = match half {
        Some((_, add)) if (1..=12).contains(&hour) => hour % 12 + add,
        Some(_) => return None,
        None => hour,
    };
    Some(hour * 60 + minute).filter(|minutes| *minutes <= MINUTES_PER_DAY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::time::{before, seconds};

    fn windows(text: &str) -> Vec<WeeklyWindow> {
        WeeklyWindow::parse_all(text).unwrap()
    }

    fn next(text: &str, now: &str) -> String {
        let stretch = WeeklyWindow::next_of(&windows(text), now.parse().unwrap()).unwrap();
        format!("{} {}", stretch.start, stretch.end)
    }

    #[test]
    fn a_night_belongs_to_the_day_on_which_it_begins_and_follows_the_local_clock() {
        let nights = "Mon-Fri 22:00-06:00 Europe/Berlin";
        // 2 January 2027 is a Saturday.
        assert_eq!(next(nights, "2027-01-02T04:59:59Z"), "2027-01-01T21:00:00Z 2027-01-02T05:00:00Z");
        assert_eq!(next(nights, "2027-01-02T05:00:00Z"), "2027-01-04T21:00:00Z 2027-01-05T05:00:00Z");
        assert_eq!(next(nights, "2027-07-05T12:00:00Z"), "2027-07-05T20:00:00Z 2027-07-06T04:00:00Z");
    }

    #[test]
    fn a_window_survives_a_change_of_the_clocks() {
        let early = "Sun 02:15-02:45 Europe/Berlin";
        assert_eq!(next(early, "2027-03-27T12:00:00Z"), "2027-03-28T01:15:00Z 2027-03-28T01:45:00Z");
        assert_eq!(next(early, "2027-10-30T12:00:00Z"), "2027-10-31T00:15:00Z 2027-10-31T00:45:00Z");
    }

    #[test]
    fn other_spellings_read_the_same() {
        for (plain, others) in [
            (
                "Mon-Fri 22:00-06:00 Europe/Berlin",
                &[
                    "  weekdays 10pm - 6 AM europe/berlin\r\n",
                    "MONDAY – friday 22:00:00–6:00 Europe/Berlin;",
                    "mo, tues,We thurs Fr 22-6 Europe/Berlin",
                ][..],
            ),
            ("Sat,Sun 00:00-24:00 UTC", &["weekends", "Sat-Sun utc", "sun,sat 12am-24:00"]),
            ("Sun,Mon,Sat", &["Sat-Mon"]),
            ("Mon-Sun 01:00-02:00", &["1:00-2:00", "daily 1-2 UTC"]),
        ] {
            for other in others {
                assert_eq!(windows(other), windows(plain), "{other:?}");
            }
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_the_reason() {
        for (text, word) in [
            ("", "1 to 16"),
            ("UTC", "a start and an end"),
            ("Mon 22:00", "a start and an end"),
            ("S 1-2", "days has"),
            ("Mon 2200-0600", "start is"),
            ("Mon 22:00-24:01", "end is"),
            ("Mon 22:60-23:00", "start is"),
            ("Mon 13pm-2pm", "start is"),
            ("Mon 06:00-6am", "differ"),
            ("Mon 1-2 Mars/Olympus", "timeZone"),
            (&"Mon;".repeat(17), "1 to 16"),
        ] {
            let error = WeeklyWindow::parse_all(text).unwrap_err();
            assert!(error.contains(word), "{text:?}: {error}");
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let mut rng = fastrand::Rng::with_seed(18);
        let pieces = ["Mon", "-", "–", " ", "é", "22", ":", "00", "255", "pm", "/", "UTC", ";", ","];
        let texts =
            (0..20_000).map(|_| (0..rng.u8(..9)).filter_map(|_| rng.choice(pieces)).collect::<String>());
        let parsed: Vec<_> = texts.filter_map(|text| WeeklyWindow::parse_all(&text).ok()).collect();
        assert!(parsed.len() > 100);
        assert!(parsed.iter().all(|all| WeeklyWindow::next_of(all, Timestamp::UNIX_EPOCH).is_some()));
    }

    #[test]
    fn an_overlap_is_the_first_hour_at_which_every_set_is_open() {
        let mut rng = fastrand::Rng::with_seed(18);
        let mut found = [0, 0];
        for _ in 0..60 {
            let mut draw = || {
                let (start, zone) =
                    (rng.i16(0..24), rng.choice(["UTC", "Europe/Berlin", "America/Santiago"]));
                let end = (start + rng.i16(1..12)) % 24;
                vec![WeeklyWindow {
                    days: rng.u8(1..128),
                    start: start * 60,
                    end: end * 60,
                    zone: zone.unwrap().into(),
                }]
            };
            let sets = [draw(), draw()];
            let now = Timestamp::from_second(rng.i64(500_000..510_000) * 3600).unwrap();
            let is_open =
                |time| sets.iter().all(|set| WeeklyWindow::next_of(set, time).unwrap().contains(&time));
            let first =
                (0..HORIZON.as_hours()).map(|hour| after(now, seconds(hour * 3600))).find(|it| is_open(*it));
            assert_eq!(WeeklyWindow::next_overlap(&[&sets[0], &sets[1]], now), first, "{sets:?} at {now}");
            assert!(first.is_none_or(|time| time == now || !is_open(before(time, seconds(1)))));
            found[usize::from(first.is_some())] += 1;
        }
        assert!(found[0] > 5 && found[1] > 5, "{found:?}");
    }
}
