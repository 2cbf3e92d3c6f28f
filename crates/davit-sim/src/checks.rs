//! The list of all checks.

use crate::disruption::budget::outages::OutagesAreNotDeepened;
use crate::disruption::budget::slots::BudgetsHold;
use crate::disruption::budget::unknown::UnknownIsNotEmpty;
use crate::disruption::completion::release::ReleaseIsSafe;
use crate::disruption::drain::deadlines::DeadlinesAreKept;
use crate::disruption::drain::drained::NodesAreDrained;
use crate::disruption::drain::removal::RemovalHasCause;
use crate::disruption::drain::surge::SurgeKeepsPodsReady;
use crate::disruption::fence::traces::UndoingLeavesNoTrace;
use crate::disruption::fence::whole::FenceIsWhole;
use crate::disruption::record::RecordsTellTheTruth;
use crate::engine::check::Check;
use crate::jobs::health::checks::node_health::NodeHealthIsTrue;
use crate::jobs::health::checks::out_of_service::OutOfServiceHasProof;
use crate::jobs::health::draws::HealthMode;
use crate::jobs::notices::checks::agents::AgentsKeepTheirPlace;
use crate::jobs::notices::checks::notices::NoNoticeIsLost;
use crate::jobs::notify::checks::DrainsAreTold;
use crate::jobs::rollout::checks::RolloutsKeepTheirLimits;
use crate::jobs::vpa::checks::history::HistoryIsKept;
use crate::jobs::vpa::checks::resizes::ResizesAreNotEvictions;
use crate::runtime::leader::OneLeaderWrites;
use crate::runtime::own_writes::PlansSeeOwnWrites;
use crate::runtime::settling::ItSettles;
use crate::scenario::Scenario;
use crate::scenario::settings::Settings;

/// Those that apply. Some take every write of a kind for part of a drain, and so cannot judge a run of other jobs.
pub fn all_checks(scenario: &Scenario) -> Vec<Box<dyn Check>> {
    let Settings { health, rollout, resize, recommends, is_worst_day, .. } = scenario.settings;
    let has_health = health != HealthMode::Off;
    let drains = is_worst_day || scenario.settings.only_drains();
    fn when(applies: bool, check: impl Check + 'static) -> Option<Box<dyn Check>> {
        applies.then(|| Box::new(check) as _)
    }
    let checks = [
        when(has_health, NodeHealthIsTrue::new(scenario)),
        rollout.and_then(|it| when(true, RolloutsKeepTheirLimits::new(it, scenario.is_undisturbed()))),
        resize.and_then(|it| when(true, ResizesAreNotEvictions::new(it, scenario))),
        when(recommends, HistoryIsKept),
        when(drains, NoNoticeIsLost::default()),
        when(drains, FenceIsWhole::default()),
        when(drains || !has_health, RemovalHasCause::default()),
        when(drains || rollout.is_some(), BudgetsHold::new(scenario)),
        when(drains || resize.is_some(), SurgeKeepsPodsReady::default()),
        when(drains, RecordsTellTheTruth),
        when(drains, NodesAreDrained::default()),
        when(true, OutagesAreNotDeepened::new(scenario)),
        when(true, UnknownIsNotEmpty::new(scenario)),
        when(true, DeadlinesAreKept::new(scenario)),
        when(true, ReleaseIsSafe::default()),
        when(true, OutOfServiceHasProof),
        when(true, OneLeaderWrites::default()),
        when(drains, AgentsKeepTheirPlace::default()),
        when(true, PlansSeeOwnWrites::default()),
        when(drains, DrainsAreTold::new(scenario)),
        when(true, UndoingLeavesNoTrace),
        when(true, ItSettles::new(scenario.quiet)),
    ];
    checks.into_iter().flatten().collect()
}
