//! What a pod says about when it may go: its windows, and "Ready, but not now".

use davit_core::{
    cluster::{Deferral, NOT_NOW_KEY, NotNow},
    kernel::{WeeklyWindow, clean, switch},
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::kernel::metadata::{Annotations, WireCondition, holds};

/// An annotation may have 256 kB, and what it says is copied into statuses and answers.
const TEXT_CHARS_MAX: usize = 200;

pub(super) fn read(annotations: &Annotations, conditions: &[WireCondition]) -> Option<Box<Deferral>> {
    let windows = annotations.window.as_deref().map(clean).filter(|text| !text.is_empty());
    let by_condition =
        holds(conditions, NOT_NOW_KEY).map(|it| if it.message.is_empty() { &it.reason } else { &it.message });
    let not_now =
        by_condition.map(|text| lasting(text)).or_else(|| annotated(annotations.not_now.as_deref()?));
    (windows.is_some() || not_now.is_some()).then(|| {
        let windows = windows.map_or(Ok(Vec::new()), WeeklyWindow::parse_all).map_err(|error| short(&error));
        Box::new(Deferral { windows, not_now })
    })
}

/// The value is a yes or a no, a time at which it ends, by default in UTC, or a reason.
fn annotated(value: &str) -> Option<NotNow> {
    let value = clean(value);
    let in_utc = || TimeZone::UTC.to_timestamp(value.parse::<DateTime>()?);
    match (switch(value), value.parse::<Timestamp>().or_else(|_| in_utc())) {
        (Some(holds), _) => holds.then(|| lasting("")),
        (None, Ok(time)) => Some(NotNow { detail: format!(", until {time}"), until: Some(time) }),
        (None, Err(_)) if value.starts_with(|it: char| it.is_ascii_digit()) => Some(lasting(&format!(
            "{value}, which is no time such as 2027-01-14T03:00:00Z, and so does not end"
        ))),
        (None, Err(_)) => Some(lasting(value)),
    }
}

fn lasting(reason: &str) -> NotNow {
    NotNow {
        detail: if reason.is_empty() { String::new() } else { format!(" ({})", short(reason)) },
        until: None,
    }
}

fn short(text: &str) -> String {
    text.chars().take(TEXT_CHARS_MAX).map(|it| if it.is_control() { ' ' } else { it }).collect()
}
