//! Compute Engine's metadata. Its two urgent keys are bare words, with no time and no id.
//!
//! <https://cloud.google.com/compute/docs/metadata/getting-live-migration-notice>

use davit_core::{
    jobs::notices::{Sighting, Topic},
    kernel::{
        Cause, clean,
        time::{after, duration, seconds},
    },
};
use jiff::{SignedDuration, Timestamp};

use super::{Entry, Machine, notice, printable};
use crate::{fields::Fields, notice::excerpt};

/// The time from the signal to shut down until the power goes, at best. A higher value would let pods' grace outlast
/// the machine.
const SHUTDOWN: SignedDuration = seconds(30);
/// The least warning that GCE gives of a stop for maintenance. The deadline is counted from it, so a higher value could
/// come after the stop.
const STOP_WARNING: SignedDuration = seconds(300);
/// The least warning that a machine with GPUs or TPUs gets of such a stop.
const ACCELERATOR_STOP_WARNING: SignedDuration = seconds(3600);
const ACCELERATOR_SERIES: [&str; 7] = ["a2", "a3", "a4", "g2", "g4", "ct", "tpu"];

/// Where GCE gives the machine's type, which decides how much warning it gets.
pub const MACHINE_TYPE_PATH: &str = "/computeMetadata/v1/instance/machine-type";
/// Where GCE says whether maintenance migrates the machine or stops it.
pub const ON_HOST_MAINTENANCE_PATH: &str = "/computeMetadata/v1/instance/scheduling/on-host-maintenance";

pub(super) fn preemption(body: &str, machine: &Machine, now: Timestamp) -> Entry {
    match body.to_ascii_uppercase().as_str() {
        "FALSE" => Ok(None),
        "TRUE" => {
            let mut notice = notice(Topic::GcePreemption, "spot", Cause::SpotInterruption, now);
            notice.deadline = Some(after(after(now, machine.preemption_notice), SHUTDOWN));
            Ok(Some(Sighting { notice, is_undated: true, ..Sighting::default() }))
        }
        _ => Err(format!("{} is neither TRUE nor FALSE", excerpt(body))),
    }
}

pub(super) fn maintenance(body: &str, machine: &Machine, now: Timestamp) -> Entry {
    match body.to_ascii_uppercase().as_str() {
        "NONE" | "MIGRATE_ON_HOST_MAINTENANCE" => Ok(None),
        // GCE does not say how long the warning is. That depends on the machine type.
        event @ "TERMINATE_ON_HOST_MAINTENANCE" => {
            let mut notice = notice(Topic::GceMaintenance, "maintenance", Cause::ScheduledMaintenance, now);
            notice.origin.action = Some("stop".into());
            notice.origin.description = Some(event.into());
            let kind = machine.machine_type.rsplit('/').next().unwrap_or_default();
            let has_accelerator = ACCELERATOR_SERIES.iter().any(|series| kind.starts_with(series));
            notice.deadline =
                Some(after(now, if has_accelerator { ACCELERATOR_STOP_WARNING } else { STOP_WARNING }));
            Ok(Some(Sighting { notice, is_undated: true, ..Sighting::default() }))
        }
        _ => Err(format!("{} is no known maintenance event", excerpt(body))),
    }
}

/// Reads upcoming maintenance. It may turn out to be a live migration, so it is only advice unless the machine never
/// migrates.
pub(super) fn upcoming(body: &str, machine: &Machine, now: Timestamp) -> Entry {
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
    notice.deadline = Some(start);
    notice.window_end = time(["window_end_time", "windowEndTime"]);
    let stops = machine.on_host_maintenance.trim().eq_ignore_ascii_case("TERMINATE");
    let (dedup_key, action) = if stops { ("stop", "stop") } else { ("upcoming", "advise") };
    notice.identity = Some(format!("{dedup_key} {}", start.as_second()));
    notice.origin.action = Some(action.into());
    notice.origin.description = printable(body.text("type"));
    Ok(Some(Sighting { notice, ..Sighting::default() }))
}

/// A graceful shutdown holds a machine that someone has stopped or deleted, for as long as it was set to.
pub(super) fn shutdown(body: &str, now: Timestamp) -> Entry {
    let body = Fields::parse(body)?;
    let length =
        body.get("maxDuration").and_then(|it| duration(clean(&it.text().unwrap_or(it.source().into()))).ok());
    let deadline = match body.word("stopState").as_str() {
        "" | "none" | "unspecified" => return Ok(None),
        "pending_stop" => after(body.time("requestTimestamp").unwrap_or(now), length.unwrap_or(SHUTDOWN)),
        "stopping" => after(now, SHUTDOWN),
        other => return Err(format!("{} is no known stopState", excerpt(other))),
    };
    let mut notice = notice(Topic::GceShutdown, "scale-in", Cause::ScaleIn, now);
    let action = if body.word("targetState") == "deleted" { "terminate" } else { "stop" };
    notice.deadline = Some(deadline);
    notice.origin.action = Some(action.into());
    Ok(Some(Sighting { notice, is_undated: true, ..Sighting::default() }))
}
