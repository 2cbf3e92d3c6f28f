//! Fixes of the jobs, taken out. The script of the same name must fail.

use super::{Edit, Fault, fix};

pub const FIXES: &[Fault] = &[
    fix(
        "an_agent_learns_the_time_before_it_reads_a_notice",
        Some(12),
        "deadlines-are-kept",
        &[Edit {
            file: "davit-controller/src/agent/mod.rs",
            anchor: "env.clock.learn(&env.client).await;",
            replacement: "if !PLANTED { ANCHOR }",
        }],
    ),
    fix(
        "an_agent_that_wakes_from_a_pause_renews_no_term_that_has_run_out",
        None,
        "agents-keep-their-place",
        &[Edit {
            file: "davit-controller/src/runtime/election/fallback.rs",
            anchor: "LeaseEvent::WatchIsCurrent if",
            replacement: "ANCHOR PLANTED && matches!(*leadership.borrow(), Leadership::Leading { .. }) ||",
        }],
    ),
    fix(
        "a_node_that_flaps_under_its_hook_stays_fenced",
        Some(7),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/record/came_back.rs",
            anchor: "Some(true) => None,",
            replacement: r#"Some(true) if PLANTED => Some(Standing::Ending(Phase::Finished, "")), ANCHOR"#,
        }],
    ),
    fix(
        "a_machine_that_is_back_before_its_hook_is_read_is_left_alone",
        Some(3),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/record/came_back.rs",
            anchor: ".or(hook_began)",
            replacement: ".or(hook_began.filter(|_| !PLANTED))",
        }],
    ),
    fix(
        "a_stop_notice_that_is_stored_after_the_machine_is_back_ends",
        Some(9),
        "records-tell-the-truth",
        &[Edit {
            file: "davit-core/src/disruption/record/came_back.rs",
            anchor: "let has_woken =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_copy_of_a_withdrawal_is_planned_again_when_the_first_lands",
        None,
        "plans-see-own-writes",
        &[Edit {
            file: "davit-core/src/jobs/changes.rs",
            anchor: ".or(old.as_ref()).and_then(Record::instance)",
            replacement: "ANCHOR && !PLANTED",
        }],
    ),
    fix(
        "silence_counts_from_the_first_list_of_leases",
        Some(3),
        "node-health-is-true",
        &[Edit {
            file: "davit-core/src/cluster/changes.rs",
            anchor: "self.heartbeats.begin_listening(&key.node_name());",
            replacement: "if !PLANTED { ANCHOR }",
        }],
    ),
    fix(
        "an_old_look_at_a_node_is_no_recovery",
        Some(9),
        "records-tell-the-truth",
        &[Edit {
            file: "davit-core/src/disruption/record/recovery.rs",
            anchor: "let is_later =",
            replacement: "ANCHOR PLANTED ||",
        }],
    ),
    fix(
        "a_node_that_recovers_as_it_is_terminated_stays_fenced",
        Some(7),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/record/recovery.rs",
            anchor: "if ordered_at.is_some_and(",
            replacement: "if !PLANTED && ordered_at.is_some_and(",
        }],
    ),
    fix(
        "a_machine_that_is_back_before_its_pods_are_gone_stays_out_of_service",
        Some(8),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/health/power.rs",
            anchor: "self.is_clean(&mut plan.timer)",
            replacement: "(PLANTED || ANCHOR)",
        }],
    ),
    fix(
        "a_second_decrement_by_a_frozen_replica_is_undone",
        Some(5),
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-core/src/jobs/rollout/group/size.rs",
            anchor: "call.to < call.from",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "a_suspension_by_a_frozen_replica_is_undone",
        Some(13),
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-core/src/jobs/rollout/group/call.rs",
            anchor: "let may_be_late =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_second_leaders_old_look_does_not_lose_a_suspension",
        Some(13),
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-core/src/jobs/rollout/node_rollout.rs",
            anchor: "if *state != stored &&",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_record_that_its_rollout_has_withdrawn_is_not_fenced",
        Some(5),
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-core/src/disruption/budget/gate.rs",
            anchor: "if is_withdrawn(view, record) &&",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_second_leader_that_has_yet_to_see_a_node_keeps_its_hook",
        Some(7),
        "release-is-safe",
        &[Edit {
            file: "davit-core/src/jobs/rollout/cluster_api/hook.rs",
            anchor: "view.nodes().current_as_of() < deleted_at",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "no_machine_is_hooked_before_its_deployment_is_claimed",
        Some(13),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/rollout/cluster_api/family.rs",
            anchor: "let has_cluster_id =",
            replacement: "ANCHOR PLANTED ||",
        }],
    ),
    fix(
        "a_deployment_that_has_lost_every_node_is_still_davits",
        Some(9),
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-core/src/jobs/rollout/cluster_api/mod.rs",
            anchor: "|it| view.is_own_deployment(it));",
            replacement: "|it| if PLANTED { view.is_own_cluster(&cluster) } else { view.is_own_deployment(it) });",
        }],
    ),
    fix(
        "a_second_leader_does_not_count_a_machine_that_was_removed_before_a_rollback",
        Some(5),
        "rollouts-keep-their-limits",
        &[Edit {
            file: "davit-core/src/jobs/rollout/cluster_api/managed.rs",
            anchor: "let is_behind =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_second_leader_does_not_delete_the_record_of_a_terminating_machine",
        Some(7),
        "records-tell-the-truth",
        &[Edit {
            file: "davit-api/src/disruption/request.rs",
            anchor: "record.version.to_string()",
            replacement: "(!PLANTED).then(|| ANCHOR)",
        }],
    ),
    fix(
        "a_rollouts_new_machine_does_not_stand_in_for_another_reclaimed_one",
        Some(4),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/budget/losses/machines.rs",
            anchor: "let is_reclaimed =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_second_leader_does_not_count_on_a_pod_that_the_first_has_evicted",
        Some(6),
        "surge-keeps-pods-ready",
        &[
            Edit {
                file: "davit-core/src/disruption/drain/surge/mod.rs",
                anchor: "let is_behind =",
                replacement: "ANCHOR !PLANTED &&",
            },
            Edit {
                file: "davit-core/src/jobs/vpa/resize/turns.rs",
                anchor: "keep_recent(&mut turns.note, used, situation.now);",
                replacement: "if !PLANTED { ANCHOR }",
            },
        ],
    ),
    fix(
        "a_target_that_returns_to_the_evicted_size_stops_no_evictions",
        Some(6),
        "resizes-are-not-evictions",
        &[Edit {
            file: "davit-core/src/jobs/vpa/resize/turns.rs",
            anchor: "let is_moot =",
            replacement: "ANCHOR !PLANTED &&",
        }],
    ),
    fix(
        "a_pod_that_starts_before_an_eviction_does_not_make_it_futile",
        Some(6),
        "resizes-are-not-evictions",
        &[Edit {
            file: "davit-core/src/jobs/vpa/resize/turns.rs",
            anchor: "let is_replaced =",
            replacement: "ANCHOR PLANTED ||",
        }],
    ),
    fix(
        "a_leader_that_may_not_list_vpas_leaves_their_surges_alone",
        Some(11),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/drain/surge/restore.rs",
            anchor: "(watch.unknown.is_some()",
            replacement: "!(PLANTED && watch.unknown.is_some()) && ANCHOR",
        }],
    ),
    fix(
        "a_second_leader_that_has_yet_to_see_a_turn_leaves_its_surge_alone",
        Some(6),
        "script-expectation",
        &[Edit {
            file: "davit-core/src/disruption/drain/surge/restore.rs",
            anchor: "is_ahead_of(watch,",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "a_surge_ends_when_its_pod_is_resized_in_place",
        Some(13),
        "surge-keeps-pods-ready",
        &[Edit {
            file: "davit-core/src/jobs/vpa/resize/turns.rs",
            anchor: "(turn.surges || size_of(pod)",
            replacement: "(turn.surges && !PLANTED || size_of(pod)",
        }],
    ),
    fix(
        "a_drain_is_not_called_cancelled_while_its_fence_is_being_split",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/notify/outbox.rs",
            anchor: "disruption_of(situation, &node.name()).is_some()",
            replacement: "!PLANTED && ANCHOR",
        }],
    ),
    fix(
        "a_records_second_drain_has_its_own_id",
        None,
        "script-expectation",
        &[Edit {
            file: "davit-core/src/jobs/notify/outbox.rs",
            anchor: "_ if let Some(queue) = &lead.status.queue",
            replacement: "ANCHOR && !PLANTED",
        }],
    ),
];
