//! Parts of the trial of less memory, taken out. The script of the same name must fail.

use super::{Edit, Fault, fix};

pub const FAULTS: &[Fault] = &[
    fix(
        "a_pod_that_is_killed_after_it_shrinks_gets_its_size_back_and_the_rest_stay",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/vpa/resize/shrink/progress.rs",
            anchor: "let is_outdated =",
            replacement: "ANCHOR (PLANTED && self.shrunk.is_empty()) ||",
        }],
    ),
    fix(
        "a_second_leader_that_has_yet_to_see_a_pod_shrink_lets_no_other_follow",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/vpa/resize/shrink/progress.rs",
            anchor: "!is_within(running_since,",
            replacement: "PLANTED || ANCHOR",
        }],
    ),
];
