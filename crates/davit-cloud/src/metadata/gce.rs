//! Compute Engine's metadata. Its two urgent keys are bare words, with no time and no id.

use davit_core::{
    model::{Cause, Sighting, Topic},
    time::{after, seconds},
};
use jiff::{SignedDuration, Timestamp};

use super::{Entry, notice, printable};
use crate::{fields::Fields, notice::excerpt};

/// From the signal to shut down until the power goes, at best.
const SHUTDOWN: SignedDuration = seconds(30);

pub(super) fn preemption(body: &str, now: Timestamp) -> Entry {
    match body.to_ascii_uppercase().as_str() {
        "FALSE" => Ok(None),
        "TRUE" => {
            let mut notice = notice(Topic::GcePreemption, "spot", Cause::SpotInterruption, now);
            notice.deadline = Some(after(now, SHUTDOWN));
            Ok(Some(Sighting { notice, is_undated: true, ..Sighting::default() }))
        }
        _ => Err(format!("{} is neither TRUE nor FALSE", excerpt(body))),
    }
}

pub(super) fn maintenance(body: &str, now: Timestamp) -> Entry {
    match body.to_ascii_uppercase().as_str() {
        "NONE" | "MIGRATE_ON_HOST_MAINTENANCE" => Ok(None),
        // The warning depends on the machine type and is not given, so the drain starts now and has no deadline.
        event @ "TERMINATE_ON_HOST_MAINTENANCE" => {
            let mut notice = notice(Topic::GceMaintenance, "maintenance", Cause::ScheduledMaintenance, now);
            (notice.origin.action, notice.origin.description) = (Some("stop".into()), Some(event.into()));
            Ok(Some(Sighting { notice, is_undated: true, ..Sighting::default() }))
        }
        _ => Err(format!("{} is no known maintenance event", excerpt(body))),
    }
}

/// Only advice: it may turn out to be a live migration.
pub(super) fn upcoming(body: &str, now: Timestamp) -> Entry {
    if body.is_empty() || body.trim_matches('"').eq_ignore_ascii_case("NONE") {
        return Ok(None);
    }
    let body = Fields::parse(body)?;
    if body.get("error").is_some() || body.is_empty() {
        return Ok(None);
    }
    let time = |spellings: [&str; 2]| spellings.into_iter().find_map(|name| body.time(name));
    let start =
        time(["window_start_time", "windowStartTime"]).ok_or("it has no readable window_start_time")?;
    let mut notice = notice(Topic::GceUpcoming, "maintenance", Cause::ScheduledMaintenance, now);
    (notice.deadline, notice.window_end) = (Some(start), time(["window_end_time", "windowEndTime"]));
    notice.identity = Some(format!("upcoming {}", start.as_second()));
    (notice.origin.action, notice.origin.description) = (Some("advise".into()), printable(body.text("type")));
    Ok(Some(Sighting { notice, ..Sighting::default() }))
}
