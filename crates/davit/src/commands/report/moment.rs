//! A moment as people type it after `--since` and `--until`. It is in UTC unless it names a zone.

use davit_core::kernel::time::{before, duration};
use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, Time},
    tz::{Offset, TimeZone},
};

const SPELLINGS: &str = "write a duration such as 12h or 2d, or a time such as 22:00, \"yesterday 22:00\" or 2027-01-15T22:00+01:00";
const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// What was typed, before it is known what time it is in the cluster.
#[derive(Clone, Debug)]
pub enum Moment {
    Ago(SignedDuration),
    Exact(Timestamp),
    /// A day, a time of day, or both.
    Written {
        day: Option<Day>,
        time: Option<Time>,
        zone: TimeZone,
    },
}

/// A day of the calendar.
#[derive(Clone, Copy, Debug)]
pub enum Day {
    Date(Date),
    /// The latest day that had this month and this day of the month.
    OfYear(i8, i8),
    DaysAgo(i8),
}

/// Which end of a day is meant when no time is given.
#[derive(Clone, Copy, PartialEq)]
pub enum Edge {
    Start,
    End,
}

impl Moment {
    /// Reads a duration, a Unix time, or a date and a time.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        if text == "now" {
            return Ok(Self::Ago(SignedDuration::ZERO));
        }
        let length = text.trim_start_matches("now").trim_start_matches('-').trim_end_matches("ago").trim();
        if let Ok(number) = length.parse::<i64>() {
            let exact = match text.len() {
                10 if number >= 1_000_000_000 => Timestamp::from_second(number).ok(),
                13 if number >= 1_000_000_000_000 => Timestamp::from_millisecond(number).ok(),
                _ => None,
            };
            return exact.map(Self::Exact).ok_or_else(|| format!("a bare number is ambiguous; {SPELLINGS}"));
        }
        // The parser of durations would take 22:00:00 for 22 hours.
        match duration(length) {
            Ok(length) if !text.contains(':') => Ok(Self::Ago(length)),
            _ => Words::read(&text)?.into_moment(),
        }
    }

    /// The time that is meant. A time of day with no day is the last such time before `latest`.
    pub fn resolve(&self, edge: Edge, latest: Timestamp, now: Timestamp) -> Result<Timestamp, String> {
        let (day, time, zone) = match self {
            Self::Ago(length) => return Ok(before(now, *length)),
            Self::Exact(time) => return Ok(*time),
            Self::Written { day, time, zone } => (*day, *time, zone),
        };
        let today = zone.to_datetime(now).date();
        let date = match day {
            Some(Day::Date(date)) => date,
            Some(Day::DaysAgo(days)) => today.saturating_sub(days.days()),
            Some(Day::OfYear(month, day)) => {
                let year = today.year() - i16::from((month, day) > (today.month(), today.day()));
                Date::new(year, month, day).map_err(|_| format!("{year} had no such day"))?
            }
            None => {
                let latest = zone.to_datetime(latest);
                latest.date().saturating_sub(i8::from(time > Some(latest.time())).days())
            }
        };
        let resolved = match time {
            Some(time) => zone.to_ambiguous_timestamp(date.to_datetime(time)).unambiguous(),
            None => zone.to_timestamp(date.saturating_add(i8::from(edge == Edge::End).days()).into()),
        };
        resolved.map_err(|_| {
            format!("that time on {date} is ambiguous or does not exist; give an offset such as +01:00")
        })
    }
}

/// The parts of a date and a time, in whatever order they were written.
#[derive(Default)]
struct Words {
    day: Option<Day>,
    year: Option<i16>,
    month: Option<i8>,
    day_of_month: Option<i8>,
    has_weekday: bool,
    time: Option<Time>,
    zone: Option<TimeZone>,
}

impl Words {
    fn read(text: &str) -> Result<Self, String> {
        let mut rest = text.split([',', ' ', '\t']).filter(|word| !word.is_empty()).peekable();
        let mut words = Self::default();
        while let Some(word) = rest.next() {
            let word = word.to_owned() + rest.next_if(|next| ["am", "pm"].contains(next)).unwrap_or_default();
            match word.split_once('t') {
                Some((date, time)) if starts_with_digit(date) && starts_with_digit(time) => {
                    words.add(date)?;
                    words.add(time)?;
                }
                _ => words.add(&word)?,
            }
        }
        Ok(words)
    }

    fn add(&mut self, word: &str) -> Result<(), String> {
        let place = |names: &str| names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word));
        let number = ["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
        if let Some(days) = ["today", "yesterday"].iter().position(|name| *name == word) {
            set(&mut self.day, Some(Day::DaysAgo(days as i8)))
        } else if let Some(month) = place(MONTHS) {
            set(&mut self.month, Some(month as i8 + 1))
        } else if place(WEEKDAYS).is_some() {
            self.has_weekday = true;
            Ok(())
        } else if !starts_with_digit(word) {
            self.add_zone(word)
        } else if word.contains(':') || word.ends_with("am") || word.ends_with("pm") {
            let (time, zone) = word.split_at(word.find(['z', '+', '-']).unwrap_or(word.len()));
            set(&mut self.time, time_of_day(time))?;
            if zone.is_empty() { Ok(()) } else { self.add_zone(zone) }
        } else if word.contains(['-', '/', '.']) {
            set(&mut self.day, Some(Day::Date(numeric_date(word)?)))
        } else if number.len() == 4 {
            set(&mut self.year, number.parse().ok())
        } else {
            set(&mut self.day_of_month, number.parse().ok())
        }
    }

    fn add_zone(&mut self, word: &str) -> Result<(), String> {
        let zone = match word {
            // Go prints a time as +0000 UTC.
            "utc"
                if self
                    .zone
                    .as_ref()
                    .is_some_and(|zone| zone.to_fixed_offset().ok() == Some(Offset::UTC)) =>
            {
                return Ok(());
            }
            "z" | "utc" | "gmt" => Some(TimeZone::UTC),
            _ if word.starts_with(['+', '-']) => offset(word).map(TimeZone::fixed),
            _ if word.contains('/') => TimeZone::get(word).ok(),
            _ if (3..=4).contains(&word.len()) && word.ends_with('t') && self.time.is_some() => {
                return Err("a zone's abbreviation is ambiguous; write +01:00, Europe/Berlin or UTC".into());
            }
            _ => None,
        };
        set(&mut self.zone, zone)
    }

    fn into_moment(mut self) -> Result<Moment, String> {
        match (self.year, self.month, self.day_of_month) {
            (None, None, None) => {}
            (Some(year), Some(month), Some(day)) => {
                set(&mut self.day, Some(Day::Date(date(year, month, day)?)))?;
            }
            (None, Some(month), Some(day)) => set(&mut self.day, Some(Day::OfYear(month, day)))?,
            _ => return Err(SPELLINGS.into()),
        }
        if self.day.is_none() && (self.time.is_none() || self.has_weekday) {
            return Err(SPELLINGS.into());
        }
        Ok(Moment::Written { day: self.day, time: self.time, zone: self.zone.unwrap_or(TimeZone::UTC) })
    }
}

/// Fills a part, unless it could not be read or was given before.
fn set<T>(part: &mut Option<T>, value: Option<T>) -> Result<(), String> {
    if part.is_some() || value.is_none() {
        return Err(SPELLINGS.into());
    }
    *part = value;
    Ok(())
}

fn starts_with_digit(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit())
}

fn date(year: i16, month: i8, day: i8) -> Result<Date, String> {
    Date::new(year, month, day).map_err(|_| "there is no such date".into())
}

/// Reads a date with the year first, or with the year last if only one order of the rest makes sense.
fn numeric_date(word: &str) -> Result<Date, String> {
    let small = |part: &str| part.parse::<i8>().map_err(|_| SPELLINGS);
    let year = |part: &str| part.parse::<i16>().map_err(|_| SPELLINGS);
    let ambiguous = || Err("that date is ambiguous; write the year first, as in 2027-03-04".into());
    match word.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
        [first, month, day] if first.len() == 4 => date(year(first)?, small(month)?, small(day)?),
        [one, other, last] if last.len() == 4 => match (small(one)?, small(other)?) {
            (one, other) if one != other && one.max(other) <= 12 => ambiguous(),
            (one, other) => date(year(last)?, one.min(other), one.max(other)),
        },
        [one, .., other] if small(one).is_ok() && small(other).is_ok() => ambiguous(),
        _ => Err(SPELLINGS.into()),
    }
}

/// Reads 8:05, 08:05:30.5, 8am or 8:05pm.
fn time_of_day(word: &str) -> Option<Time> {
    let clock = word.strip_suffix("am").or(word.strip_suffix("pm"));
    let (hour, rest) = clock.unwrap_or(word).split_once(':').or(clock.zip(Some("00")))?;
    let hour = match hour.parse::<u8>().ok()? {
        hour if clock.is_none() => hour,
        hour @ 1..=12 => hour % 12 + if word.ends_with("pm") { 12 } else { 0 },
        _ => return None,
    };
    format!("{hour:02}:{rest}").parse().ok()
}

/// Reads +1, +01, +0100 or +01:00.
fn offset(word: &str) -> Option<Offset> {
    let (sign, digits) = word.split_at_checked(1)?;
    let packed = || if digits.len() == 4 { digits.split_at_checked(2) } else { Some((digits, "0")) };
    let (hours, minutes) = digits.split_once(':').or_else(packed)?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    let seconds = (i32::from(hours) * 60 + i32::from(minutes)) * if sign == "-" { -60 } else { 60 };
    if minutes < 60 { Offset::from_seconds(seconds).ok() } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::fixtures::NOW;

    fn read(text: &str) -> Result<Timestamp, String> {
        Moment::parse(text)?.resolve(Edge::Start, NOW, NOW)
    }

    #[test]
    fn last_night_is_understood_however_it_is_spelled() {
        let spellings = "10h; 10H; 600m; 9h60m; 10 hours ago; -10h; now-10h; 22:00; 22:00:00; 10pm; 10:00 PM; \
            yesterday 22:00; 10 pm Yesterday; 2027-01-14T22:00:00Z; 2027-01-14 22:00; 2027/1/14  22:00 UTC; \
            2027-01-14T23:00+01:00; 2027-01-14t17:00:00.000-0500; 2027-01-15 3:30 +5:30; 14.01.2027 22:00; \
            1/14/2027 10pm; Jan 14 22:00:00; 14th January 2027, 22:00; Thu Jan 14 22:00:00 UTC 2027; \
            2027-01-14 22:00:00 +0000 UTC; 23:00 Europe/Berlin; 2027-01-14 17:00 America/New_York; \
            today 7 am Asia/Tokyo; 7 AM +9; 1799964000; 1799964000000";
        for text in spellings.split("; ") {
            assert_eq!(
                read(text).map(|time| time.to_string()).as_deref(),
                Ok("2027-01-14T22:00:00Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_day_with_no_year_or_a_time_with_no_day_is_the_latest_one() {
        for (text, wanted) in
            [("Dec 31", "2026-12-31T00"), ("12am", "2027-01-15T00"), ("12pm", "2027-01-14T12")]
        {
            assert_eq!(read(text).unwrap().to_string(), format!("{wanted}:00:00Z"));
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused_as_ambiguous() {
        for text in ["12", "03/04/2026", "3/4", "26-01-02", "22:00 CST", "2026-10-25 02:30 Europe/Berlin"] {
            assert!(read(text).unwrap_err().contains("ambiguous"), "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused_and_never_guessed_at() {
        let texts = [
            "",
            "last night",
            "25:00",
            "13pm",
            "2027-02-30",
            "monday 9:00",
            "jan",
            "9:00 10:00",
            "1:00 +1:99",
        ];
        for text in texts {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_text_panics_and_every_time_that_davit_prints_is_read_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["9999", "12", "31", "0", "-", "+", ":", "/", " ", "t", "z", "pm", "é", "dec", "h", "."];
        for _ in 0..20_000 {
            let text: String = (0..rng.u8(1..10)).filter_map(|_| rng.choice(pieces)).collect();
            let _ = Moment::parse(&text).map(|moment| moment.resolve(Edge::End, NOW, NOW));
            let time = Timestamp::from_second(rng.i64(0..4_000_000_000)).unwrap();
            assert_eq!(read(&time.to_string()), Ok(time));
        }
    }
}
