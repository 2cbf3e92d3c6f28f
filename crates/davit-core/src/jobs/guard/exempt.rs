//! The evictions that always pass, because holding them would protect nothing or would cost a pod its graceful stop.

use super::model::PassReason;
use crate::{
    cluster::{ConditionStatus, Node, OUT_OF_SERVICE_TAINT_KEY, Pod, Readiness},
    disruption::{Deadline, Record, Situation, Standing, gate},
    kernel::{Subject, Timer},
};

/// The taints by which other tools say that the machine is about to be taken.
const GOING_TAINT_KEYS: [&str; 4] = [
    OUT_OF_SERVICE_TAINT_KEY,
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
];

/// Why the pod passes with no trace in any record, if it does.
pub(super) fn unrecorded(situation: Situation<'_>, node: &Node, pod: &Pod) -> Option<PassReason> {
    let is_own = pod.labels.get("app.kubernetes.io/name") == Some("davit")
        || pod.is_placeholder()
        || situation.settings.drain.own_pod.as_ref() == Some(&pod.meta.key);
    if is_own {
        Some(PassReason::Own)
    } else if !pod.is_serving() || pod.belongs_to_node || !situation.settings.selects(node) {
        Some(PassReason::Exempt)
    } else if node.readiness != Readiness::Ready || has_pressing_record(situation, node) {
        Some(PassReason::NodeGoing)
    } else {
        None
    }
}

/// Why every pod of the node passes, though its record still says who asked.
pub(super) fn recorded(situation: Situation<'_>, node: &Node) -> Option<PassReason> {
    let is_going = situation.view.node_claim_of(node).is_some_and(|claim| claim.has_deadline)
        || GOING_TAINT_KEYS.iter().any(|key| node.has_taint(key))
        || node.has_condition("GracefulNodeShutdownInProgress", ConditionStatus::True);
    if is_going { Some(PassReason::NodeGoing) } else { node.is_unguarded.then_some(PassReason::Unguarded) }
}

/// Whether davit knows that the machine goes. Maintenance counts only once its drain is due, as it may be weeks away.
fn has_pressing_record(situation: Situation<'_>, node: &Node) -> bool {
    let presses = |record: &Record| {
        let standing = gate::standing(situation, record, Some(node), &mut Timer::new(situation.now));
        match standing {
            Standing::Ended | Standing::Ending(..) | Standing::Unconfirmed => false,
            _ if !record.spec.cause.may_be_voluntary() => true,
            Standing::Draining => record.spec.deadline.is_some(),
            Standing::Queued => Deadline::of(record, situation.now).is_some(),
            _ => false,
        }
    };
    situation.view.records_of(&Subject::Node(node.name())).any(presses)
}
