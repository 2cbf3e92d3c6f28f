//! Fixes of davit's loop and of the shared disruption path, taken out. The script of the same name must fail.

use super::{Edit, Fault, fix};

pub const FIXES: &[Fault] = &[
    fix(
        "a_leader_stops_when_its_lease_is_gone",
        None,
        "one-leader-writes",
        &[Edit {
            file: "davit-controller/src/runtime/election/mod.rs",
            anchor: "|| self.lease.is_none() {",
            replacement: "|| self.lease.is_none() && !PLANTED {",
        }],
    ),
    fix(
        "a_lease_that_a_restore_hands_back_is_waited_out",
        None,
        "one-leader-writes",
        &[Edit {
            file: "davit-controller/src/runtime/election/mod.rs",
            anchor: "if has_gone_back &&",
            replacement: "ANCHOR !(PLANTED && lease.is_some()) &&",
        }],
    ),
    fix(
        "a_restore_between_a_list_and_its_watch_is_noticed",
        Some(11),
        "script-expectation",
        &[
            Edit {
                file: "davit-controller/src/runtime/watch/watcher/stream.rs",
                anchor: "std::mem::take(&mut self.is_first_round)",
                replacement: "ANCHOR && !PLANTED",
            },
            Edit {
                file: "davit-controller/src/runtime/watch/watcher/mod.rs",
                anchor: "*time > Some(checked_until)",
                replacement: "ANCHOR && !PLANTED",
            },
        ],
    ),
    fix(
        "a_restore_during_the_first_list_leaves_none_of_its_pages",
        Some(2),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/kernel/table/relist.rs",
            anchor: "version < self.listing.version;",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "a_page_that_fails_is_no_sign_of_a_restore",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/kernel/table/mod.rs",
            anchor: "if self.listing.version == 0 {",
            replacement: "if PLANTED || self.listing.version == 0 {",
        }],
    ),
    fix(
        "a_slot_is_kept_while_its_cancelled_fence_may_land",
        Some(4),
        "budgets-hold",
        &[Edit {
            file: "davit-core/src/disruption/budget/slots.rs",
            anchor: "if may_land ||",
            replacement: "if may_land && !PLANTED ||",
        }],
    ),
    fix(
        "a_restore_forgets_no_loss_that_the_ledger_has_yet_to_get",
        Some(4),
        "budgets-hold",
        &[Edit {
            file: "davit-core/src/disruption/budget/losses/mod.rs",
            anchor: "self.situation.history.leading_since",
            replacement: "if PLANTED { self.situation.history.began } else { ANCHOR }",
        }],
    ),
    fix(
        "a_clock_that_is_put_right_hides_no_loss",
        Some(4),
        "budgets-hold",
        &[Edit {
            file: "davit-controller/src/control/term.rs",
            anchor: "self.blank.leading_since = after(self.blank.leading_since, step);",
            replacement: "if !PLANTED { ANCHOR }",
        }],
    ),
    fix(
        "two_leaders_count_a_new_machine_once",
        Some(4),
        "budgets-hold",
        &[
            Edit {
                file: "davit-core/src/disruption/budget/losses/machines.rs",
                anchor: "!lost_names.contains(name)",
                replacement: "ANCHOR && !PLANTED",
            },
            Edit {
                file: "davit-core/src/disruption/budget/losses/machines.rs",
                anchor: "return may_be_unseen;",
                replacement: "return may_be_unseen && !PLANTED;",
            },
        ],
    ),
    fix(
        "a_machine_from_the_second_of_a_fence_is_not_its_replacement",
        Some(10),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/losses/machines.rs",
            anchor: "node.meta.created >= lost.since",
            replacement: "ANCHOR || PLANTED && node.meta.created >= whole_seconds(lost.since)",
        }],
    ),
    fix(
        "a_drain_that_is_over_before_the_ledger_has_it_is_waited_for",
        Some(10),
        "outages-are-not-deepened",
        &[Edit {
            file: "davit-core/src/disruption/budget/losses/unseen.rs",
            anchor: "&& !was_fence_reviewed(situation, losses, record)",
            replacement: "&& !PLANTED ANCHOR",
        }],
    ),
    fix(
        "pods_that_a_drain_takes_from_a_cordoned_node_are_waited_for",
        Some(10),
        "outages-are-not-deepened",
        &[Edit {
            file: "davit-core/src/disruption/budget/losses/machines.rs",
            anchor: "was_cordon_only && !lost.cordon_only",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "pods_that_left_before_the_first_list_are_waited_for",
        Some(10),
        "outages-are-not-deepened",
        &[
            Edit {
                file: "davit-core/src/disruption/budget/losses/displaced.rs",
                anchor: "let ready = if",
                replacement: "ANCHOR PLANTED ||",
            },
            Edit {
                file: "davit-core/src/disruption/budget/losses/workloads.rs",
                anchor: "if note.workloads_unknown &&",
                replacement: "ANCHOR !PLANTED &&",
            },
        ],
    ),
    fix(
        "a_leader_that_cannot_list_policies_keeps_a_machine_owed",
        Some(11),
        "budgets-hold",
        &[Edit {
            file: "davit-core/src/disruption/completion/mod.rs",
            anchor: "let stored = if",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_gone_machine_counts_from_its_notice",
        Some(10),
        "outages-are-not-deepened",
        &[
            Edit {
                file: "davit-core/src/disruption/budget/losses/machines.rs",
                anchor: "records.sort_by_key(|record| since(record));",
                replacement: "if !PLANTED { ANCHOR }",
            },
            Edit {
                file: "davit-core/src/disruption/budget/losses/machines.rs",
                anchor: "None if !record.spec.cause.may_be_voluntary()",
                replacement: "ANCHOR && !PLANTED",
            },
        ],
    ),
    fix(
        "a_webhooks_denial_outlasts_a_restore",
        Some(3),
        "removal-has-cause",
        &[Edit {
            file: "davit-core/src/kernel/history.rs",
            anchor: "key.step == Step::Evict",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "a_node_is_not_drained_of_pods_that_a_restore_brought_back",
        Some(7),
        "nodes-are-drained",
        &[Edit {
            file: "davit-core/src/kernel/table/mod.rs",
            anchor: "self.is_doubted = true;",
            replacement: "self.is_doubted = !PLANTED;",
        }],
    ),
    fix(
        "a_live_read_after_a_restore_shows_a_pod_that_had_a_successor",
        Some(7),
        "nodes-are-drained",
        &[Edit {
            file: "davit-core/src/kernel/table/mod.rs",
            anchor: "if self.may_be_discarded()",
            replacement: "ANCHOR && !PLANTED",
        }],
    ),
    fix(
        "a_deleted_pod_is_not_patched_from_its_version_before_the_delete",
        None,
        "plans-see-own-writes",
        &[
            Edit {
                file: "davit-controller/src/disruption/calls.rs",
                anchor: "DeletePod { .. } => Ok(",
                replacement: "DeletePod { .. } if PLANTED => Ok(Vec::new()), ANCHOR",
            },
            Edit {
                file: "davit-controller/src/jobs/health/calls.rs",
                anchor: "HealthAction::Delete { .. } =>",
                replacement: "HealthAction::Delete { .. } if PLANTED => Ok(Vec::new()), ANCHOR",
            },
        ],
    ),
    fix(
        "a_marker_does_not_keep_a_pod_on_an_unreachable_node",
        Some(9),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/gate.rs",
            anchor: "is_unready_for(situation, node, records, MARKERS_VOID_AFTER,",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "a_pod_is_not_evicted_on_an_old_look_at_its_readiness",
        Some(3),
        "surge-keeps-pods-ready",
        &[Edit {
            file: "davit-core/src/disruption/drain/surge/for_drain.rs",
            anchor: "let is_doubtful =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_second_leader_does_not_end_a_surge_early",
        Some(3),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/drain/surge/restore.rs",
            anchor: "} else if entry.vpa.is_none() {",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_refused_call_leaves_no_copy_on_a_replica_set",
        Some(13),
        "undoing-leaves-no-trace",
        &[Edit {
            file: "davit-controller/src/disruption/disown.rs",
            anchor: "remove_copies(read, object, &found).await",
            replacement: "ANCHOR.or_else(|failure| if PLANTED { Ok(()) } else { Err(failure) })",
        }],
    ),
    fix(
        "a_replacement_does_not_cross_the_lifting_of_its_fence",
        Some(7),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/completion/machine_release.rs",
            anchor: "if unanswered.is_some_and(",
            replacement: "if !PLANTED && unanswered.is_some_and(",
        }],
    ),
];
