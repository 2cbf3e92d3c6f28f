//! Faults in looking for room, asking for it, and giving way.

use super::{Edit, Fault, FoundBy::Seeds, fix};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a voluntary drain that does not look for room",
        promise: Some(10),
        found_by: Seeds { with: "room", checks: &["room-is-looked-for"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/room/mod.rs",
            anchor: "rules.situation.settings.room.is_checked",
            replacement: "!PLANTED && ANCHOR",
        }],
    },
    Fault {
        name: "a lack of room that is never judged again",
        promise: Some(9),
        found_by: Seeds { with: "room", checks: &["room-is-looked-for", "budgets-hold"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/room/check.rs",
            anchor: "if !self.has_templates(&departure, plan) {",
            replacement: "if PLANTED && was_lacking || !self.has_templates(&departure, plan) {",
        }],
    },
    fix(
        "a_drain_with_no_room_takes_no_slot",
        Some(9),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/pass.rs",
            anchor: "let is_granted = match answer {",
            replacement: "ANCHOR Answer::Lacks(_) if PLANTED => true,",
        }],
    ),
    fix(
        "room_that_goes_after_the_slot_stops_the_eviction",
        Some(10),
        "room-is-looked-for",
        &[Edit {
            file: "davit-core/src/disruption/drain/room.rs",
            anchor: "if !applies {",
            replacement: "if PLANTED || !applies {",
        }],
    ),
    fix(
        "placeholders_bring_the_node_that_a_drain_needs",
        Some(9),
        "room-is-looked-for",
        &[Edit {
            file: "davit-core/src/disruption/budget/room/placeholders.rs",
            anchor: "if !settings.room.makes_placeholders {",
            replacement: "if PLANTED || !settings.room.makes_placeholders {",
        }],
    ),
    fix(
        "placeholders_go_with_a_record_that_is_deleted_between_leaders",
        Some(13),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/queue.rs",
            anchor: "if !situation.view.is_partial() {",
            replacement: "if !PLANTED && !situation.view.is_partial() {",
        }],
    ),
    fix(
        "a_stuck_drain_gives_way",
        Some(9),
        "room-is-looked-for",
        &[Edit {
            file: "davit-core/src/disruption/budget/pass.rs",
            anchor: "if self.stuck.is_empty() ||",
            replacement: "ANCHOR PLANTED ||",
        }],
    ),
    fix(
        "a_second_leader_leaves_open_a_node_that_was_given_back",
        Some(4),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/gate.rs",
            anchor: "!may_be_given_back {",
            replacement: "(PLANTED || !may_be_given_back) {",
        }],
    ),
];
