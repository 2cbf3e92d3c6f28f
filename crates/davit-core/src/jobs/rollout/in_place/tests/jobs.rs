//! The method Job.

use super::*;

#[test]
fn a_job_runs_once_on_each_drained_node_and_can_be_followed_by_a_reboot() {
    for (reboot, reboots) in [(false, 0), (true, 2)] {
        let mut fleet = Fleet::asked(
            2,
            json!({"inPlace": {"method": "Job", "job": {"cronJob": "patch", "reboot": reboot}}}),
        );
        fleet.pass(25);
        assert_eq!((fleet.jobs.len(), fleet.reboots.len()), (2, reboots));
        fleet.assert_no_trace();
    }
}

#[test]
fn a_failed_job_halts_the_rollout_with_its_node_fenced_and_runs_again_on_resume() {
    let mut fleet =
        Fleet::asked(2, json!({"inPlace": {"method": "Job", "job": {"cronJob": "patch", "reboot": true}}}));
    fleet.job_state = JobState::Failed("out of disk".into());
    fleet.pass(20);
    assert_eq!((fleet.phase(), fleet.jobs.len(), fleet.fenced()), (RolloutPhase::Halted, 1, vec![0]));
    assert!(fleet.reboots.is_empty() && fleet.message().contains("out of disk"), "{}", fleet.message());
    fleet.job_state = JobState::Complete;
    fleet.resume();
    fleet.pass(25);
    assert_eq!((fleet.jobs.len(), &fleet.reboots[..]), (3, &[0, 1][..]));
}

#[test]
fn a_job_is_refused_without_a_namespace_for_it() {
    let mut fleet = Fleet::asked(1, json!({"inPlace": {"method": "Job", "job": {"cronJob": "patch"}}}));
    fleet.world.settings.rollout.job_namespace = None;
    fleet.pass(5);
    assert_eq!((fleet.phase(), fleet.most_fenced), (RolloutPhase::Refused, 0));
}
