//! Excuses in the checks, taken out. The script of the same name must fail, which shows that the excuse is needed.

use super::{Edit, Fault, fix};

pub const EXCUSES: &[Fault] = &[
    fix(
        "a_resize_waits_behind_a_replacement_that_finds_no_node",
        None,
        "surge-keeps-pods-ready",
        &[Edit {
            file: "davit-sim/src/disruption/drain/surge.rs",
            anchor: "let is_stalled =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_hook_may_be_completed_just_after_its_node_has_gone",
        None,
        "release-is-safe",
        &[Edit {
            file: "davit-sim/src/disruption/completion/release.rs",
            anchor: "&& was_drained(node)",
            replacement: "ANCHOR && !PLANTED",
        }],
    ),
    fix(
        "a_manual_drain_may_overtake_the_fence_of_a_rollout",
        None,
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-sim/src/jobs/rollout/checks.rs",
            anchor: "self.manual_fences.push(change.at);",
            replacement: "if !PLANTED { ANCHOR }",
        }],
    ),
];
