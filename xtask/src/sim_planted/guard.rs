//! Faults in the guard of other tools' evictions.

use super::{Edit, Fault, FoundBy::Seeds, fix};

const REVIEW: &str = "davit-core/src/jobs/guard/review.rs";

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a guard that gives every node its turn",
        promise: Some(4),
        found_by: Seeds { with: "guard", checks: &["budgets-hold"] },
        edits: &[Edit {
            file: REVIEW,
            anchor: "if !has_turn && outside::needs_slot(rules, node, timer) {",
            replacement: "if !PLANTED && !has_turn && outside::needs_slot(rules, node, timer) {",
        }],
    },
    fix(
        "a_new_leader_finishes_the_surge_for_an_eviction",
        None,
        "surge-keeps-pods-ready",
        &[Edit {
            file: REVIEW,
            anchor: "Surge::Wanted | Surge::Starting => {",
            replacement: "Surge::Wanted | Surge::Starting if PLANTED => None, ANCHOR",
        }],
    ),
    fix(
        "a_surge_outlasts_a_pause_and_is_undone_once_its_caller_has_stopped",
        Some(13),
        "evictions-are-guarded",
        &[Edit {
            file: "davit-core/src/disruption/record/eviction.rs",
            anchor: "match (is_kept, is_under_way) {",
            replacement: "match (is_kept || PLANTED, is_under_way) {",
        }],
    ),
    fix(
        "a_held_eviction_passes_at_its_bound",
        Some(9),
        "evictions-are-guarded",
        &[Edit {
            file: REVIEW,
            anchor: "if timer.set(patience.hold_ends(since)).is_due() {",
            replacement: "if !PLANTED && timer.set(patience.hold_ends(since)).is_due() {",
        }],
    ),
    fix(
        "evictions_pass_when_no_leader_takes_them_up",
        Some(9),
        "script-expectation",
        &[Edit { file: REVIEW, anchor: "if !is_taken_up &&", replacement: "if !PLANTED && !is_taken_up &&" }],
    ),
    fix(
        "a_watch_that_fails_for_a_moment_costs_no_app_its_surge",
        None,
        "script-expectation",
        &[Edit {
            file: REVIEW,
            anchor: "match doubt.may_clear(",
            replacement: "match !PLANTED && doubt.may_clear(",
        }],
    ),
    fix(
        "another_tools_drain_takes_the_only_slot",
        Some(4),
        "budgets-hold",
        &[
            Edit {
                file: "davit-core/src/disruption/budget/outside.rs",
                anchor: "    situation.heeds_policies()\n",
                replacement: "    !PLANTED && situation.heeds_policies()\n",
            },
            Edit {
                file: "davit-core/src/disruption/budget/census.rs",
                anchor: "for (record, node) in draining {",
                replacement: "ANCHOR if PLANTED && record.spec.eviction.is_some() { continue; }",
            },
        ],
    ),
    fix(
        "an_eviction_waits_for_the_pods_that_another_took",
        Some(10),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/outside.rs",
            anchor: "    if !situation.heeds_policies() {",
            replacement: "    if PLANTED || !situation.heeds_policies() {",
        }],
    ),
    fix(
        "a_new_leader_waits_for_the_pods_that_another_tool_took",
        Some(10),
        "outages-are-not-deepened",
        &[Edit {
            file: "davit-core/src/disruption/budget/losses/unseen.rs",
            anchor: "Some(node) if asked_at.is_some() =>",
            replacement: "Some(node) if asked_at.is_some() && !PLANTED =>",
        }],
    ),
];
