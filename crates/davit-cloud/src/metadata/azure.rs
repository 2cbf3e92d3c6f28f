//! Azure's Scheduled Events. An event that is over or called off just leaves the list.
//!
//! <https://docs.microsoft.com/en-us/azure/virtual-machines/linux/scheduled-events>

use davit_core::{
    jobs::notices::{Sighting, Topic, is_credible_deadline},
    kernel::{
        Cause, Json, clean,
        time::{after, seconds},
    },
};
use jiff::Timestamp;
use serde_json::json;

use super::{Entry, Machine, notice, printable};
use crate::fields::Fields;

pub(super) fn events(body: &str, machine: &Machine, now: Timestamp) -> Result<Vec<Entry>, String> {
    let events = Fields::parse(body)?.list("Events").ok_or("it has no list of Events")?;
    Ok(events.into_iter().map(|entry| event(&Fields::of(entry), machine, now)).collect())
}

fn event(event: &Fields<'_>, machine: &Machine, now: Timestamp) -> Entry {
    let machines = event.list("Resources").ok_or("an event has no list of Resources")?;
    let is_own =
        |name: &Json<'_>| name.text().is_some_and(|name| name.trim().eq_ignore_ascii_case(&machine.name));
    if !machines.iter().any(is_own) {
        return Ok(None);
    }
    let id = printable(event.text("EventId")).ok_or("an event has no EventId")?;
    // The last figure is the least notice that Azure gives, in seconds.
    let (kind, cause, action, least_notice) = match event.word("EventType").as_str() {
        "preempt" => ("spot", Cause::SpotInterruption, "preempt", 30),
        "terminate" => ("scale-in", Cause::ScaleIn, "terminate", 300),
        "redeploy" => ("maintenance", Cause::ScheduledMaintenance, "redeploy", 600),
        "reboot" => ("maintenance", Cause::ScheduledMaintenance, "reboot", 900),
        // A freeze is a pause of seconds.
        _ => ("maintenance", Cause::ScheduledMaintenance, "advise", 900),
    };
    let has_started = event.word("EventStatus") == "started";
    // An event stays listed for a while after its reboot. One that began before the agent did is therefore over.
    let action = if machine.past_events.contains(&id) && matches!(action, "reboot" | "redeploy") {
        "advise"
    } else {
        action
    };
    let stated =
        event.time("NotBefore").filter(|time| !has_started && is_credible_deadline(cause, *time, now));
    let mut notice = notice(Topic::AzureEvents, kind, cause, now);
    notice.deadline = Some(stated.unwrap_or(after(now, seconds(if has_started { 0 } else { least_notice }))));
    notice.origin.action = Some(action.into());
    notice.origin.description = printable(event.text("Description"));
    notice.identity = Some(id.to_ascii_lowercase());
    notice.origin.id = Some(id);
    // An approval starts the event on every machine that it lists.
    let is_approvable =
        !has_started && !matches!(action, "preempt" | "advise") && machines.iter().all(is_own);
    Ok(Some(Sighting { notice, is_undated: stated.is_none(), is_approvable }))
}

/// The ids of the events in an answer that have started, for [`Machine::past_events`].
pub fn started_events(body: &str) -> Vec<String> {
    let events = Fields::parse(clean(body)).ok().and_then(|body| body.list("Events")).unwrap_or_default();
    let started = events.into_iter().map(Fields::of).filter(|event| event.word("EventStatus") == "started");
    started.filter_map(|event| printable(event.text("EventId"))).collect()
}

/// The body that starts an event early, when posted to the address that listed it.
pub fn approval(event_id: &str) -> String {
    json!({"StartRequests": [{"EventId": event_id}]}).to_string()
}
