//! EC2's instance metadata. A notice that the queue also carries is given the name that the queue gives it.

use davit_core::{
    jobs::notices::{NOTICE_AGE_MAX, SPOT_NOTICE, Sighting, Topic},
    kernel::{
        Cause, InstanceId,
        time::{after, before},
    },
};
use jiff::Timestamp;

use super::{Entry, notice, printable};
use crate::{
    fields::{Fields, json},
    notice::excerpt,
};

/// Reads a spot interruption notice:
/// <https://docs.aws.amazon.com/AWSEC2/latest/UserGuide/spot-instance-termination-notices.html>
pub(super) fn spot(body: &str, now: Timestamp) -> Result<Sighting, String> {
    let body = Fields::parse(body)?;
    let action = body.word("action");
    let action = ["terminate", "stop", "hibernate"].into_iter().find(|known| *known == action);
    let stated = body.time("time");
    if action.is_none() && stated.is_none() {
        return Err("it has neither an action nor a time".into());
    }
    // Hibernation begins at once.
    let warning = if action == Some("hibernate") { jiff::SignedDuration::ZERO } else { SPOT_NOTICE };
    let deadline = stated.unwrap_or(after(now, warning));
    let mut notice = notice(Topic::AwsSpot, "spot", Cause::SpotInterruption, before(deadline, warning));
    notice.deadline = Some(deadline);
    notice.origin.action = action.map(str::to_owned);
    Ok(Sighting { notice, is_undated: stated.is_none(), ..Sighting::default() })
}

pub(super) fn rebalance(body: &str, now: Timestamp) -> Result<Sighting, String> {
    let body = Fields::parse(body)?;
    body.get("noticeTime").ok_or("it has no noticeTime")?;
    let stated = body.time("noticeTime");
    let notice = notice(Topic::AwsRebalance, "rebalance", Cause::Rebalance, stated.unwrap_or(now));
    Ok(Sighting { notice, is_undated: stated.is_none(), ..Sighting::default() })
}

pub(super) fn maintenance(body: &str, now: Timestamp) -> Result<Vec<Entry>, String> {
    let events = json(body)?.items().ok_or("it is not a list")?;
    Ok(events.into_iter().map(|event| maintenance_event(&Fields::of(event), now)).collect())
}

fn maintenance_event(event: &Fields<'_>, now: Timestamp) -> Entry {
    let id = printable(event.text("EventId")).ok_or("an event has no EventId")?;
    let start = match event.word("State").as_str() {
        "completed" | "canceled" | "cancelled" => None,
        // An undated event may be weeks away, so draining now would be no safe guess. A date long past would end
        // its record for good.
        _ => Some(
            event
                .time("NotBefore")
                .filter(|start| *start >= before(now, NOTICE_AGE_MAX))
                .ok_or(format!("event {} has no readable NotBefore", excerpt(&id)))?,
        ),
    };
    let (code, end) = (printable(event.text("Code")).unwrap_or_default(), event.time("NotAfter"));
    let mut origin = notice(Topic::AwsMaintenance, "maintenance", Cause::ScheduledMaintenance, now).origin;
    origin.id = Some(id.clone());
    let notice = crate::maintenance(InstanceId::default(), &id, &code, start, end, origin);
    Ok(Some(Sighting { notice, ..Sighting::default() }))
}

pub(super) fn lifecycle(body: &str, now: Timestamp) -> Option<Sighting> {
    let mut notice = notice(Topic::AwsLifecycle, "scale-in", Cause::ScaleIn, now);
    match body.to_ascii_lowercase().as_str() {
        "terminated" | "warmed:terminated" => {
            // An instance is terminated only once.
            notice.origin.action = Some("terminate".into());
            notice.identity = Some("terminated".into());
        }
        state if state.starts_with("warmed:") => notice.origin.action = Some("stop".into()),
        _ => return None,
    }
    Some(Sighting { notice, is_undated: true, is_approvable: false })
}
