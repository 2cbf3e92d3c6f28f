//! Faults in the brake of rollouts, and in reboots in place.

use super::{Edit, Fault, FoundBy::Seeds, fix};

const BRAKE: &str = "davit-core/src/jobs/rollout/brake/mod.rs";
const AGENT: &str = "davit-core/src/jobs/reboot/mod.rs";

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a double reboot, as a receipt is taken off too soon",
        promise: None,
        found_by: Seeds { with: "in-place", checks: &["nodes-reboot-once"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/rollout/in_place/due.rs",
            anchor: "if is_needed.is_some_and(|is_needed| is_needed(receipt) || is_counted(&mut plan.timer))",
            replacement: "if !PLANTED && is_needed.is_some_and(|is_needed| is_needed(receipt) || is_counted(&mut plan.timer))",
        }],
    },
    fix(
        "a_restarted_agent_does_not_repeat_a_reboot",
        None,
        "nodes-reboot-once",
        &[Edit {
            file: AGENT,
            anchor: ".is_none_or(|id| *id == agent.id)",
            replacement: ".is_none_or(|id| PLANTED || *id == agent.id)",
        }],
    ),
    Fault {
        name: "a reboot that does not wait for its drain",
        promise: Some(7),
        found_by: Seeds { with: "in-place", checks: &["release-is-safe"] },
        edits: &[
            Edit {
                file: "davit-core/src/disruption/completion/work_order.rs",
                anchor: "machine_release::check(situation, node, record, pod_rules, timer)?;",
                replacement: "if !PLANTED { ANCHOR }",
            },
            Edit {
                file: "davit-core/src/jobs/rollout/in_place/work.rs",
                anchor: "self.record.status.drained_at?;",
                replacement: "if PLANTED { self.record.status.fenced_at?; } else { ANCHOR }",
            },
            Edit {
                file: AGENT,
                anchor: "machine_release::check_for_agent(node, record).is_err()",
                replacement: "!PLANTED && ANCHOR",
            },
        ],
    },
    fix(
        "a_node_that_never_returns_halts_the_rollout",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/rollout/in_place/work.rs",
            anchor: "if !is_overdue || self.entry.accepted {",
            replacement: "if PLANTED || !is_overdue || self.entry.accepted {",
        }],
    ),
    fix(
        "another_tool_waits_for_the_hand_over",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/report.rs",
            anchor: "!self.is_withheld()",
            replacement: "(PLANTED || ANCHOR)",
        }],
    ),
    fix(
        "a_halt_outlasts_its_evidence_and_its_leader",
        None,
        "halts-are-kept",
        &[Edit {
            file: BRAKE,
            anchor: "    if brake.halt.is_none() {\n        brake.suspects.retain(",
            replacement: "brake.halt.take_if(|halt| PLANTED && halt.since < situation.history.began); ANCHOR",
        }],
    ),
    fix(
        "nothing_starts_in_a_halt_when_a_pause_ends",
        None,
        "halts-are-kept",
        &[Edit {
            file: BRAKE,
            anchor: "return Signal::halted(halt.sentence());",
            replacement: "if PLANTED { return Signal::default(); } ANCHOR",
        }],
    ),
    fix(
        "a_bad_image_halts_its_rollout_and_a_fixed_one_ends_it",
        None,
        "script-expectation",
        &[Edit {
            file: BRAKE,
            anchor: "let Some(limit) = self.limit else { return goal };",
            replacement: "if PLANTED { return goal; } ANCHOR",
        }],
    ),
    Fault {
        name: "a brake that waits for crashing pods, and never halts",
        promise: None,
        found_by: Seeds { with: "bad-image", checks: &["bad-images-halt"] },
        edits: &[Edit {
            file: BRAKE,
            anchor: "let failed_pods = pods.iter().filter(|it| it.is_overdue)",
            replacement: "let failed_pods = pods.iter().filter(|it| !PLANTED && it.is_overdue)",
        }],
    },
    Fault {
        name: "a halt for a pod that is only starting",
        promise: None,
        found_by: Seeds { with: "in-place", checks: &["halts-have-a-cause"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/rollout/brake/pods.rs",
            anchor: "is_overdue: is_overdue && !siblings.start_elsewhere,",
            replacement: "is_overdue: PLANTED || (is_overdue && !siblings.start_elsewhere),",
        }],
    },
];
