//! From a message to a record: store first, delete after.

use jiff::SignedDuration;

use super::{Plan, Situation};
use crate::{
    action::{Action, Step},
    model::{Message, Name, RecordSpec},
    time::{after, seconds},
};

/// How long a notice that matches no node stays on the queue. It is below the usual 300 s of retention.
pub const JOIN_WAIT: SignedDuration = seconds(180);
/// A message that has not come round again for this long has expired, or someone else has deleted it.
const REDELIVERY_WAIT: SignedDuration = seconds(120);

pub(super) fn plan_message(situation: Situation<'_>, id: &Name, plan: &mut Plan) {
    let Situation { view, history, settings, now } = situation;
    let Some(message) = view.message(id) else { return };
    if history.was_applied(Step::DeleteMessage, id) {
        plan.forgets_message = true;
        return;
    }
    let action = match message.notice() {
        None => Some(delete(message, false)),
        Some(notice) => {
            let name = notice.record_name();
            if view.records().named(&name).is_some() || history.was_applied(Step::CreateRecord, id) {
                Some(delete(message, false))
            } else if let Some(node) = view.node_of(&notice.instance).filter(|node| settings.selects(node)) {
                let spec = RecordSpec {
                    node_name: Some(node.name().clone()),
                    node_uid: Some(node.meta.uid.clone()),
                    provider_id: node.provider_id.clone(),
                    cause: notice.cause,
                    deadline: notice.deadline,
                    notice: Some(notice.origin.clone()),
                    ..RecordSpec::default()
                };
                // The queue may drop the message at any time, so this copy is kept for as long as it takes.
                plan.actions.push(Action::CreateRecord { message: id.clone(), name, spec: Box::new(spec) });
                return;
            } else {
                // Judged by the watch's time and not the clock's, so that a stalled watch loses no notice.
                let has_waited = view.nodes().current_as_of() >= Some(after(message.sent_at, JOIN_WAIT));
                has_waited.then(|| delete(message, true))
            }
        }
    };
    if plan.has_reached(after(message.received_at, REDELIVERY_WAIT), now) {
        plan.forgets_message = true;
    } else {
        plan.actions.extend(action);
    }
}

fn delete(message: &Message, is_unmatched: bool) -> Action {
    Action::DeleteMessage { message: message.id.clone(), receipt: message.receipt.clone(), is_unmatched }
}
