//! The fixed range of seeds, the exhaustive crashes, replay, and the seeds that have failed.

use std::process::Command;

use davit_sim::{Scenario, Topic, crash_at_every_write, run, sweep};

const SEEDS: u64 = 250;

#[test]
fn a_fixed_range_of_seeds_keeps_every_promise_and_reaches_every_fault_and_branch() {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let sweep = sweep(Scenario::draw, 0..SEEDS, Topic::Any, threads, 1);
    assert_eq!(sweep.failures, [], "replay one with: cargo xtask sim --seed N");
    assert_eq!(sweep.runs, SEEDS);
    assert_eq!(sweep.coverage.unreached(), [""; 0]);
}

#[test]
fn a_crash_at_any_write_leaves_the_ending_the_same() {
    match crash_at_every_write(&[1]) {
        Ok(tried) => assert!(tried > 100, "only {tried} crashes were tried"),
        Err((point, violation)) => panic!("{point}: {violation:?}; see: cargo xtask sim --crashes"),
    }
}

#[test]
fn a_seed_replays_alike_in_every_process_with_or_without_its_timeline() {
    let replay = |seed: u64| {
        let output = Command::new(env!("CARGO_BIN_EXE_davit-sim")).arg(format!("--seed={seed}")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    let mut hashes = Vec::new();
    for seed in 0..12 {
        let (printed, hash) = (replay(seed), run(&Scenario::draw(seed), false).hash);
        assert_eq!(printed, replay(seed), "seed {seed}");
        assert!(printed.ends_with(&format!("settled\nhash {hash:016x}\n")), "seed {seed}");
        assert!(!hashes.contains(&hash));
        hashes.push(hash);
    }
}

macro_rules! once_failed {
    ($($name:ident: $seed:literal,)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(run(&Scenario::draw($seed), false).violations, [], "seed {}", $seed);
        }
    )*};
}

once_failed! {
    a_leader_that_cannot_list_policies_keeps_a_machine_owed: 5010360,
    a_second_decrement_by_a_frozen_replica_may_cost_a_victim: 5012777,
    a_webhooks_denial_outlasts_a_restore: 5015676,
    a_clock_that_is_put_right_hides_no_loss: 5019472,
    a_refused_call_leaves_no_copy_on_a_replica_set: 5001715,
    a_restore_does_not_forget_a_loss_that_the_ledger_has_yet_to_get: 5009826,
    a_replacement_does_not_cross_the_lifting_of_its_fence: 3201434,
    a_live_read_after_a_restore_shows_a_pod_that_had_a_successor: 3203598,
    a_restore_during_the_first_list_leaves_none_of_its_pages: 3105676,
    a_second_decrement_by_a_frozen_replica_is_undone: 3112157,
    a_node_that_flaps_under_its_hook_stays_fenced: 3008818,
    a_machine_that_is_back_before_its_hook_is_read_is_left_alone: 3100050,
    a_drain_that_is_over_before_the_ledger_has_it_is_waited_for: 3204762,
    an_agent_learns_the_time_before_it_reads_a_notice: 1947,
    a_page_that_fails_is_no_sign_of_a_restore: 1099,
    a_node_is_not_drained_of_pods_that_a_restore_brought_back: 4504,
    two_leaders_count_a_new_machine_once: 4446,
    a_machine_from_the_second_of_a_fence_is_not_its_replacement: 4872,
    pods_that_left_before_the_first_list_are_waited_for: 4836,
    a_new_leaders_old_look_at_a_node_is_no_recovery: 71018,
    a_target_that_returns_to_the_evicted_size_stops_no_evictions: 85523,
    a_replacement_is_not_evicted_on_an_old_look_at_its_readiness: 53968,
    a_leader_that_may_not_list_vpas_leaves_their_surges_alone: 25331,
    a_second_leader_does_not_count_a_machine_that_was_removed_before_a_rollback: 29477,
    a_resize_waits_behind_a_replacement_that_finds_no_node: 13511,
    a_record_that_its_rollout_has_withdrawn_is_not_fenced: 6557,
    a_second_leaders_old_look_does_not_lose_a_suspension: 6761,
    a_deployment_that_has_lost_every_node_is_still_davits: 1985,
    a_second_leaders_old_look_does_not_take_a_new_leaver_for_terminated: 293,
    a_second_leader_that_has_yet_to_see_a_turn_leaves_its_surge_alone: 9227,
    a_pod_born_before_an_eviction_does_not_make_it_futile: 6971,
    a_pdb_may_take_a_pod_for_its_evicted_namesake: 5027,
    a_second_leader_does_not_count_on_a_pod_that_the_first_has_evicted: 10487,
    a_hook_may_be_completed_just_after_its_node_has_gone: 15418,
    a_slot_is_kept_while_its_cancelled_fence_may_land: 18346,
    a_node_may_be_deleted_as_it_registers: 19031,
    a_surge_ends_when_its_pod_is_resized_in_place: 19487,
    no_machine_is_hooked_before_its_deployment_is_claimed: 21869,
    a_second_leader_that_has_yet_to_see_a_node_keeps_its_hook: 29573,
    a_node_that_recovers_as_it_is_terminated_stays_fenced: 33092,
    a_second_leader_does_not_suspend_rebalancing_after_the_end: 4217,
    a_second_leader_may_lift_a_fence_for_a_moment: 497,
    silence_counts_from_the_first_list_of_leases: 92,
    an_agent_that_wakes_from_a_pause_does_not_renew_a_term_that_has_run_out: 6443,
    a_marker_does_not_keep_a_pod_on_an_unreachable_node: 2356,
    a_machine_that_is_back_before_its_pods_are_gone_stays_out_of_service: 5606,
    a_second_leader_does_not_end_a_surge_early: 5632,
    a_record_that_moves_on_to_a_later_drain_may_lose_the_earlier_ones_end: 48771,
    a_record_that_moves_on_to_a_later_drain_may_lose_the_earlier_ones_start: 59683,
    a_pod_bound_past_the_fence_just_before_a_release_is_news_to_davit: 59687,
    a_slow_clock_does_not_evict_before_the_fence_for_a_deadline_edited_into_the_past: 45286,
    a_drain_is_not_called_cancelled_while_its_fence_is_being_split: 4394,
    a_drain_keeps_one_id_while_its_fence_is_being_split: 8155,
    a_slow_clock_does_not_enforce_a_deadline_older_than_its_record: 8816,
    a_slow_clock_may_put_the_last_call_on_karpenters_node_past_the_deadline: 10480,
    a_slow_clock_cuts_no_grace_for_a_deadline_edited_into_the_past: 15263,
    a_slow_clock_overrides_no_budget_for_a_deadline_edited_into_the_past: 16180,
    a_told_drain_may_leave_a_record_whose_node_is_gone: 16998,
    a_record_for_a_name_outside_the_selector_is_left_alone: 19738,
    a_drain_may_be_told_of_while_its_fence_is_refused: 445,
    a_drain_that_never_had_a_fence_is_not_counted_against_the_next: 916,
    a_crash_does_not_get_a_taint_past_admission: 1033,
    a_crash_does_not_get_a_taint_past_admission_before_the_cordon: 2503,
    a_deleted_pod_is_not_patched_from_its_version_before_the_delete: 2996,
    copies_of_a_withdrawal_are_planned_again_when_one_of_them_lands: 67,
    a_stop_notice_that_is_stored_after_the_machine_is_back_ends: 100,
    a_reboot_after_a_hang_finishes_a_rebalance_record: 46,
    a_slow_clock_may_put_the_override_of_a_pod_with_no_grace_past_the_deadline: 48,
    a_record_for_a_name_outside_the_selector_is_left_alone_23811: 23811,
    a_drain_is_told_of_unless_its_record_moves_on_24783: 24783,
    a_record_for_a_name_outside_the_selector_is_left_alone_25305: 25305,
    a_told_drain_may_leave_a_record_whose_node_is_gone_33105: 33105,
    a_record_for_a_name_outside_the_selector_is_left_alone_35056: 35056,
    a_record_for_a_name_outside_the_selector_is_left_alone_36246: 36246,
    a_drain_is_told_of_unless_its_record_moves_on_39736: 39736,
    a_drain_is_told_of_unless_its_record_moves_on_44499: 44499,
    a_drain_is_told_of_unless_its_record_moves_on_45294: 45294,
    a_slow_clock_cuts_no_grace_without_need_45601: 45601,
    a_slow_clock_cuts_no_grace_without_need_47255: 47255,
    a_record_for_a_name_outside_the_selector_is_left_alone_54579: 54579,
    a_record_for_a_name_outside_the_selector_is_left_alone_59112: 59112,
    a_record_for_a_name_outside_the_selector_is_left_alone_67945: 67945,
    a_drain_is_told_of_unless_its_record_moves_on_68681: 68681,
    a_drain_is_told_of_unless_its_record_moves_on_70117: 70117,
    a_told_drain_may_leave_a_record_whose_node_is_gone_70254: 70254,
    a_drain_is_told_of_unless_its_record_moves_on_71719: 71719,
    a_record_for_a_name_outside_the_selector_is_left_alone_73724: 73724,
    a_record_for_a_name_outside_the_selector_is_left_alone_77162: 77162,
    a_told_drain_may_leave_a_record_whose_node_is_gone_77531: 77531,
    a_told_drain_may_leave_a_record_whose_node_is_gone_87628: 87628,
    a_drain_is_told_of_unless_its_record_moves_on_87885: 87885,
    a_told_drain_may_leave_a_record_whose_node_is_gone_88605: 88605,
    a_record_for_a_name_outside_the_selector_is_left_alone_92307: 92307,
    a_record_for_a_name_outside_the_selector_is_left_alone_93270: 93270,
    a_slow_clock_cuts_no_grace_without_need_93864: 93864,
    a_slow_clock_cuts_no_grace_without_need_95755: 95755,
    a_drain_is_told_of_unless_its_record_moves_on_99615: 99615,
    a_record_for_a_name_outside_the_selector_is_left_alone_99859: 99859,
    a_leader_stops_when_its_lease_is_gone_3701772: 3701772,
    a_restore_between_a_list_and_its_watch_is_noticed_3803281: 3803281,
    a_restore_between_a_list_and_its_watch_is_noticed_3810217: 3810217,
    a_lease_that_a_restore_hands_back_is_waited_out_3811590: 3811590,
    a_gone_machine_counts_from_its_notice_3901579: 3901579,
    a_records_second_drain_has_its_own_id_3906712: 3906712,
    a_records_second_drain_has_its_own_id_4208694: 4208694,
}
