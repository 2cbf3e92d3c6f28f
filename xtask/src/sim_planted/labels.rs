//! Faults in the VPAs that davit keeps for a labelled namespace.

use super::{Edit, Fault, FoundBy::Seeds};

pub const FAULTS: &[Fault] = &[Fault {
    name: "a saved copy of davit's VPA, taken for its own",
    promise: None,
    found_by: Seeds { with: "recommendations", checks: &["vpas-follow-labels"] },
    edits: &[Edit {
        file: "davit-core/src/jobs/vpa/labelled/own.rs",
        anchor: "label == seal(vpa)",
        replacement: "PLANTED || ANCHOR",
    }],
}];
