//! Faults in the steps of a repair, and in how repair resumes after a storm.

use super::{Edit, Fault, fix};

const STORM: &str = "davit-core/src/disruption/budget/storm.rs";

pub const FAULTS: &[Fault] = &[
    fix(
        "repair_cools_down_after_a_storm_whoever_leads",
        None,
        "script-expectation",
        &[Edit { file: STORM, anchor: "let was_halted =", replacement: "ANCHOR !PLANTED &&" }],
    ),
    fix(
        "repairs_start_one_at_a_time_after_a_storm",
        None,
        "script-expectation",
        &[Edit {
            file: STORM,
            anchor: "if interval(repair).is_zero() {",
            replacement: "if PLANTED || interval(repair).is_zero() {",
        }],
    ),
    fix(
        "a_new_leader_waits_out_a_reboot_and_then_replaces_the_machine",
        Some(9),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/completion/ladder/mod.rs",
            anchor: "&& let Some(next) = self.steps.get(status.steps.len())",
            replacement: "&& (!PLANTED || status.steps.is_empty()) ANCHOR",
        }],
    ),
];
