//! EC2's instance metadata. A notice that the queue also carries is given the name that the queue gives it.

use davit_core::{
    model::{Cause, Name, Sighting, Topic},
    time::{after, before},
};
use jiff::Timestamp;
use serde_json::Value;

use super::{Entry, json, notice, printable};
use crate::notice::{SPOT_NOTICE, excerpt, field, timestamp, word};

pub(super) fn spot(body: &str, now: Timestamp) -> Result<Sighting, String> {
    let body = json(body)?;
    let action = word(&body, "action");
    let action = ["terminate", "stop", "hibernate"].into_iter().find(|known| *known == action);
    let stated = timestamp(field(&body, "time"));
    if action.is_none() && stated.is_none() {
        return Err("it has neither an action nor a time".into());
    }
    // Hibernation begins at once.
    let warning = if action == Some("hibernate") { jiff::SignedDuration::ZERO } else { SPOT_NOTICE };
    let deadline = stated.unwrap_or(after(now, warning));
    let mut notice = notice(Topic::AwsSpot, "spot", Cause::SpotInterruption, before(deadline, warning));
    (notice.deadline, notice.origin.action) = (Some(deadline), action.map(str::to_owned));
    Ok(Sighting { notice, is_undated: stated.is_none(), ..Sighting::default() })
}

pub(super) fn rebalance(body: &str, now: Timestamp) -> Result<Sighting, String> {
    let body = json(body)?;
    let time =
        Some(field(&body, "noticeTime")).filter(|time| !time.is_null()).ok_or("it has no noticeTime")?;
    let stated = timestamp(time);
    let notice = notice(Topic::AwsRebalance, "rebalance", Cause::Rebalance, stated.unwrap_or(now));
    Ok(Sighting { notice, is_undated: stated.is_none(), ..Sighting::default() })
}

pub(super) fn maintenance(body: &str, now: Timestamp) -> Result<Vec<Entry>, String> {
    let body = json(body)?;
    Ok(body.as_array().ok_or("it is not a list")?.iter().map(|event| maintenance_event(event, now)).collect())
}

fn maintenance_event(event: &Value, now: Timestamp) -> Entry {
    let id = printable(field(event, "EventId")).ok_or("an event has no EventId")?;
    let start = match word(event, "State").as_str() {
        "completed" | "canceled" | "cancelled" => None,
        // It may be weeks away, so draining now would be no safe guess.
        _ => Some(
            timestamp(field(event, "NotBefore"))
                .ok_or(format!("event {} has no readable NotBefore", excerpt(&id)))?,
        ),
    };
    let (code, end) =
        (printable(field(event, "Code")).unwrap_or_default(), timestamp(field(event, "NotAfter")));
    let mut origin = notice(Topic::AwsMaintenance, "maintenance", Cause::ScheduledMaintenance, now).origin;
    origin.id = Some(id.clone());
    let notice = crate::maintenance(Name::default(), &id, &code, start, end, origin);
    Ok(Some(Sighting { notice, ..Sighting::default() }))
}

pub(super) fn lifecycle(body: &str, now: Timestamp) -> Option<Sighting> {
    let mut notice = notice(Topic::AwsLifecycle, "scale-in", Cause::ScaleIn, now);
    notice.origin.action = Some("terminate".into());
    // An instance is terminated only once.
    notice.identity = Some("terminated".into());
    body.eq_ignore_ascii_case("Terminated").then_some(Sighting {
        notice,
        is_undated: true,
        is_approvable: false,
    })
}
