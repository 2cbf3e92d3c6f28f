//! Deletes the remediations of a record that has ended, which tells each remediator to lift its marks.
//!
//! Those of a record that is deleted go with it, by their owner reference.

use jiff::{SignedDuration, Timestamp};

use super::template::Remediation;
use crate::{
    disruption::{Plan, Situation, action::DisruptionAction, record::Record},
    kernel::{
        RemediationCall,
        time::{after, is_future, seconds, whole_millis},
    },
};

/// A create may land this long after its record has ended: 25 s for the oldest view that it is planned on, and 20 s
/// of flight. With less, a remediator could be left at work on a node that is back in service.
const CREATE_FLIGHT: SignedDuration = seconds(45);

/// Plans the removal for a record that has ended.
pub(crate) fn plan_removal(situation: Situation<'_>, record: &Record, plan: &mut Plan) {
    if !situation.view.is_partial() {
        let ended_at = record.status.ended_at.filter(|time| !is_future(*time, situation.now));
        remove(situation, record, ended_at.map_or(Timestamp::MIN, |time| after(time, CREATE_FLIGHT)), plan);
    }
}

/// The writes with which `davit release` removes a record's remediations. No leader lives, so no create is on its way.
pub(crate) fn release_remediations(situation: Situation<'_>, record: &Record) -> Vec<DisruptionAction> {
    let mut plan = Plan::new(situation.now);
    remove(situation, record, Timestamp::MIN, &mut plan);
    plan.actions
}

/// Deletes each remediation, and then notes that. One that was never seen to exist may come until `landed_at`.
fn remove(situation: Situation<'_>, record: &Record, landed_at: Timestamp, plan: &mut Plan) {
    let Some(stored) = &record.status.repair else { return };
    let mut repair = stored.clone();
    for (index, step) in repair.steps.iter_mut().enumerate().filter(|(_, step)| step.removed_at.is_none()) {
        let Some(template) = &step.template else { continue };
        let remediation = Remediation { record, index, template };
        let was_seen = step.acted_at.is_some();
        // Whatever forbids the delete of an object that was never seen has forbidden its creation too.
        let done = remediation
            .last(situation, RemediationCall::Delete)
            .filter(|it| it.was_applied() || (!was_seen && it.was_rejected()));
        plan.keeps_history = true;
        if done.is_some_and(|it| was_seen || it.at >= landed_at) {
            step.removed_at = Some(whole_millis(situation.now));
        } else if done.is_none() || plan.timer.set(landed_at).is_due() {
            plan.actions.push(remediation.action(RemediationCall::Delete));
        }
    }
    if repair != *stored {
        let mut status = Box::new(record.status.clone());
        status.repair = Some(repair);
        plan.actions.push(DisruptionAction::SetStatus {
            record: record.meta.clone(),
            status,
            is_urgent: false,
        });
    }
}
