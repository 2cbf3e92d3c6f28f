//! Faults in the gates on Prometheus.

use super::{Edit, Fault, FoundBy::Seeds, fix};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a closed gate that holds nothing",
        promise: Some(11),
        found_by: Seeds { with: "gates", checks: &["gates-hold"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/query_gates/mod.rs",
            anchor: "Some((GateAnswer::Series(names), _)) => {",
            replacement: "Some((GateAnswer::Series(_), _)) if PLANTED => {} ANCHOR",
        }],
    },
    fix(
        "a_gate_that_fails_holds_like_one_that_is_closed",
        Some(11),
        "gates-hold",
        &[Edit {
            file: "davit-controller/src/disruption/gates.rs",
            anchor: "Ok(Err(error)) =>",
            replacement: "Ok(Err(_)) if PLANTED => GateAnswer::Empty, ANCHOR",
        }],
    ),
    fix(
        "an_old_answer_opens_no_gate",
        Some(11),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/query_gates/mod.rs",
            anchor: "if now < after(asked_at, OPEN_FOR)",
            replacement: "ANCHOR || PLANTED",
        }],
    ),
    fix(
        "a_deadline_does_not_wait_for_a_gate",
        Some(12),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/gate.rs",
            anchor: "// A drain that had its slot goes on, and so does one that has no pod left to spare.",
            replacement: "if PLANTED && slot_of(situation, record).is_none() \
                && record.status.queue.as_ref().is_some_and(|it| it.reason == crate::disruption::QueueReason::Gate) \
                { return true; }",
        }],
    ),
];
