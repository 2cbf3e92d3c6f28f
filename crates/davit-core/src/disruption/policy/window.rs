//! A span of time that recurs on a cron schedule, in a time zone.

use std::cmp::Ordering;

use croner::{
    CivilDateTime, Cron, CronDateTime, CronError, Resolution, Weekday,
    parser::{CronParser, Seconds, Year},
};
use jiff::{
    SignedDuration, Timestamp, Zoned, civil,
    tz::{AmbiguousOffset, TimeZone},
};

use crate::kernel::time::{after, before, seconds, whole_seconds, zone_named};

/// When a budget is in force. A time that the clocks skip opens the window at the end of the gap, and a time that
/// they repeat opens it once.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    cron: Cron,
    length: SignedDuration,
    zone: TimeZone,
}

impl Window {
    /// Parses a schedule. An error begins with the name of the field that is wrong.
    pub fn new(schedule: &str, length: SignedDuration, zone: Option<&str>) -> Result<Self, String> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let cron = parser.sloppy_ranges(true).build().parse(schedule.trim());
        let cron = cron.map_err(|error| format!("schedule is {schedule:?}: {error}"))?;
        let zone = zone_named(zone)?;
        if length < seconds(1) {
            return Err("duration is 0, so the budget would never be in force".into());
        }
        let window = Self { cron, length, zone };
        match window.next_start(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(window),
            None => Err(format!("schedule is {schedule:?}, a date that never comes")),
        }
    }

    /// Whether it is open at `now`, and a time before which that does not change.
    pub fn state(&self, now: Timestamp) -> (bool, Timestamp) {
        match self.next_start(before(now, self.length)) {
            Some(start) if start <= now => (true, after(start, self.length)),
            start => (false, start.unwrap_or(Timestamp::MAX)),
        }
    }

    fn next_start(&self, since: Timestamp) -> Option<Timestamp> {
        let since = Moment(whole_seconds(since).to_zoned(self.zone.clone()));
        self.cron.find_next_occurrence(&since, false).ok().map(|start| start.0.timestamp())
    }
}

/// A time as croner needs it. croner's own adapter is for another major version of jiff than Kubernetes' types use.
#[derive(Clone)]
struct Moment(Zoned);

impl CronDateTime for Moment {
    fn to_civil(&self) -> CivilDateTime {
        let Self(time) = self;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as u32);
        CivilDateTime::new(
            croner::CivilDate::from_parts_unchecked(time.year().into(), month, day),
            croner::CivilTime::from_parts_unchecked(hour, minute, second),
        )
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset() as u32)
    }

    fn resolve_civil(&self, time: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as i8);
        let resolve = || {
            let time = civil::DateTime::new(time.year() as i16, month, day, hour, minute, second, 0)?;
            let time = self.0.time_zone().to_ambiguous_zoned(time);
            Ok(match time.offset() {
                AmbiguousOffset::Gap { .. } => Resolution::Gap,
                AmbiguousOffset::Unambiguous { .. } => Resolution::Single(Self(time.earlier()?)),
                AmbiguousOffset::Fold { .. } => {
                    Resolution::Ambiguous(Self(time.clone().earlier()?), Self(time.later()?))
                }
            })
        };
        resolve().map_err(|_: jiff::Error| CronError::InvalidTime)
    }

    fn checked_add_seconds(&self, count: i64) -> Option<Self> {
        self.0.checked_add(seconds(count)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin(schedule: &str, minutes: i64) -> Window {
        Window::new(schedule, seconds(minutes * 60), Some(" europe/berlin ")).unwrap()
    }

    fn state(window: &Window, now: &str) -> (bool, String) {
        let (is_open, until) = window.state(now.parse().unwrap());
        (is_open, until.to_string())
    }

    #[test]
    fn office_hours_follow_the_local_clock_in_winter_and_summer() {
        let office = berlin("0 9 * * mon-FRI", 480);
        assert_eq!(state(&office, "2027-01-04T07:59:59.9Z"), (false, "2027-01-04T08:00:00Z".into()));
        assert_eq!(state(&office, "2027-01-04T08:00:00Z"), (true, "2027-01-04T16:00:00Z".into()));
        assert_eq!(state(&office, "2027-01-08T16:00:00Z"), (false, "2027-01-11T08:00:00Z".into()));
        assert_eq!(state(&office, "2027-07-05T07:00:00Z"), (true, "2027-07-05T15:00:00Z".into()));
    }

    #[test]
    fn a_start_that_the_clocks_skip_or_repeat_comes_once() {
        let night = berlin("30 2 * * *", 30);
        assert_eq!(state(&night, "2027-03-28T01:10:00Z"), (true, "2027-03-28T01:30:00Z".into()));
        assert_eq!(state(&night, "2027-10-31T00:40:00Z"), (true, "2027-10-31T01:00:00Z".into()));
        assert!(!state(&night, "2027-10-31T01:40:00Z").0);
    }

    #[test]
    fn a_window_that_could_never_open_is_refused() {
        for (schedule, zone, word) in [
            ("0 9 * *", None, "schedule"),
            ("0 0 9 * * *", None, "schedule"),
            ("61 9 * * *", None, "schedule"),
            ("0 0 30 2 *", None, "never comes"),
            ("@daily", Some("Mars/Olympus"), "timeZone"),
            ("@daily", Some("Etc/Unknown"), "timeZone"),
        ] {
            assert!(Window::new(schedule, seconds(60), zone).unwrap_err().contains(word), "{schedule}");
        }
    }

    #[test]
    fn the_state_of_any_window_lasts_until_the_time_that_it_names() {
        let mut rng = fastrand::Rng::with_seed(6);
        let fields = ["*", "*/7", "1", "2", "1-5", "2,3", "0/5", "?", "L", "-", "é", "99"];
        let mut parsed = 0;
        for _ in 0..3000 {
            let schedule = [0; 5].map(|_| fields[rng.usize(..12).min(rng.usize(..12))]).join(" ");
            let zone = rng.choice(["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"]);
            let Ok(window) = Window::new(&schedule, seconds(rng.i64(1..200_000)), zone) else { continue };
            let now = Timestamp::from_second(rng.i64(1_800_000_000..1_900_000_000)).unwrap();
            let (is_open, until) = window.state(now);
            assert!(until > now, "{schedule}");
            assert_eq!(window.state(before(until, seconds(1))).0, is_open, "{schedule} at {now}");
            assert!(is_open || window.state(until).0, "{schedule} at {now}");
            parsed += 1;
        }
        assert!(parsed > 500);
    }
}
