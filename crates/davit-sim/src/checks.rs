//! The list of all checks.

use crate::{
    disruption::{
        budget::{outages::OutagesAreNotDeepened, slots::BudgetsHold, unknown::UnknownIsNotEmpty},
        completion::release::ReleaseIsSafe,
        drain::{
            deadlines::DeadlinesAreKept, drained::NodesAreDrained, removal::RemovalHasCause,
            surge::SurgeKeepsPodsReady,
        },
        fence::{traces::UndoingLeavesNoTrace, whole::FenceIsWhole},
        gates::checks::GatesHold,
        impact::ImpactIsTrue,
        record::RecordsTellTheTruth,
        room::checks::RoomIsLookedFor,
    },
    engine::check::Check,
    jobs::{
        guard::checks::EvictionsAreGuarded,
        health::checks::{node_health::NodeHealthIsTrue, out_of_service::OutOfServiceHasProof},
        notices::checks::{agents::AgentsKeepTheirPlace, notices::NoNoticeIsLost},
        notify::checks::DrainsAreTold,
        rollout::{
            brake::checks::{bad_images::BadImagesHalt, causes::HaltsHaveACause, kept::HaltsAreKept},
            checks::RolloutsKeepTheirLimits,
            in_place::checks::NodesRebootOnce,
        },
        vpa::checks::{history::HistoryIsKept, labels::VpasFollowLabels, resizes::ResizesAreNotEvictions},
    },
    runtime::{leader::OneLeaderWrites, own_writes::PlansSeeOwnWrites, settling::ItSettles},
    scenario::Scenario,
};

/// Every check. None may be left out for any scenario: one that another job upsets must learn what that job may do.
pub fn all_checks(scenario: &Scenario) -> Vec<Box<dyn Check>> {
    vec![
        Box::new(NodeHealthIsTrue::new(scenario)),
        Box::new(RolloutsKeepTheirLimits::new(scenario)),
        Box::new(HaltsAreKept::new(scenario)),
        Box::new(HaltsHaveACause::new(scenario)),
        Box::new(BadImagesHalt::default()),
        Box::new(NodesRebootOnce::default()),
        Box::new(ResizesAreNotEvictions::new(scenario)),
        Box::new(HistoryIsKept),
        Box::new(VpasFollowLabels::default()),
        Box::new(EvictionsAreGuarded::default()),
        Box::new(NoNoticeIsLost::default()),
        Box::new(FenceIsWhole::default()),
        Box::new(RemovalHasCause::default()),
        Box::new(BudgetsHold::new(scenario)),
        Box::new(SurgeKeepsPodsReady::default()),
        Box::new(RecordsTellTheTruth),
        Box::new(ImpactIsTrue::default()),
        Box::new(NodesAreDrained::default()),
        Box::new(OutagesAreNotDeepened::new(scenario)),
        Box::new(RoomIsLookedFor::new(scenario)),
        Box::new(GatesHold::new(scenario)),
        Box::new(UnknownIsNotEmpty::new(scenario)),
        Box::new(DeadlinesAreKept::new(scenario)),
        Box::new(ReleaseIsSafe::default()),
        Box::new(OutOfServiceHasProof),
        Box::new(OneLeaderWrites::default()),
        Box::new(AgentsKeepTheirPlace::default()),
        Box::new(PlansSeeOwnWrites::default()),
        Box::new(DrainsAreTold::new(scenario)),
        Box::new(UndoingLeavesNoTrace),
        Box::new(ItSettles::new(scenario.quiet)),
    ]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::{Scenario, Topic};

    fn names(scenario: &Scenario) -> BTreeSet<&'static str> {
        super::all_checks(scenario).iter().map(|check| check.name()).collect()
    }

    #[test]
    fn every_check_in_the_manual_is_on_in_every_scenario() {
        let manual = include_str!("../../../docs/testing.md");
        let section =
            manual.split("\n#").find(|it| it.trim_start_matches(['#', ' ']).starts_with("Checks")).unwrap();
        let rows = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        let documented: BTreeSet<_> = rows.collect();
        let scripted = crate::all_scripts().flat_map(|script| script.timings());
        for scenario in (0..2_000).map(Scenario::draw).chain(scripted) {
            assert_eq!(names(&scenario), documented, "seed {}", scenario.seed);
        }
    }

    #[test]
    fn each_pair_of_jobs_is_drawn_without_the_others() {
        let jobs = [Topic::Notices, Topic::Health, Topic::Rollout, Topic::Resizes, Topic::Recommendations];
        let mixes: BTreeSet<_> =
            (0..10_000).map(Scenario::draw).map(|it| jobs.map(|job| it.has(job))).collect();
        let pairs = mixes.iter().filter(|mix| mix.iter().filter(|has| **has).count() == 2);
        assert_eq!(pairs.count(), jobs.len() * (jobs.len() - 1) / 2);
    }
}
