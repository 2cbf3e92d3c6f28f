//! What the control loop must know of each job's subjects.

use davit_core::{
    jobs::{Summary, View},
    kernel::{NodeName, Subject},
};

/// The node that log lines about the subject name.
pub(crate) fn node_of(subject: &Subject) -> Option<&NodeName> {
    match subject {
        Subject::Node(name) | Subject::Evictions(name) | Subject::Impact(name) | Subject::Health(name) => {
            Some(name)
        }
        _ => None,
    }
}

/// Whether a subject whose plan is idle still has work under way, which an unknown kind may hold or release.
pub(crate) fn is_in_progress(summary: &Summary) -> bool {
    summary.rollout.is_some()
}

/// Takes out of the view a subject that no watch will remove, once its plan is done with it.
pub(crate) fn forget_subject(view: &mut View, subject: &Subject) {
    if let Subject::Message(id) = subject {
        view.forget_message(id);
    }
}
