//! What a run is about: the cluster, davit's settings, what happens to the nodes, and the faults.

pub mod build;
pub mod crashes;
pub mod draw;
pub mod mixed;
pub mod settings;
pub mod story;
pub mod topic;
pub mod worst_day;

use std::time::Duration;

use davit_lab::sqs::Quirks;

use crate::{
    cluster::apps::App,
    engine::faults::{Fault, FaultRates},
    runtime::world::RuntimeStory,
    scenario::{
        settings::Settings,
        story::{Story, TimedStory},
    },
    script::Steps,
};

/// How many nodes a cluster begins with.
pub const NODES: usize = 10;

/// All that decides a run.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The seed of all that the run draws.
    pub seed: u64,
    pub(crate) settings: Settings,
    pub(crate) apps: Vec<App>,
    pub(crate) stories: Vec<TimedStory>,
    pub(crate) fault_rates: FaultRates,
    pub(crate) quirks: Quirks,
    pub(crate) faults_last: Duration,
    /// How long davit must write nothing for the run to count as settled.
    pub(crate) quiet: Duration,
    pub(crate) crash: Option<Crash>,
    /// The most objects that a page of a list holds.
    pub(crate) page_max: usize,
    /// A script starts davit itself, and plays its steps in place of timed stories.
    pub(crate) steps: Option<Steps>,
}

/// One crash, at davit's nth write that is not to its Lease.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    pub write: usize,
    pub fault: Fault,
}

impl Default for Scenario {
    /// Ten empty nodes and one replica, with no story and no fault.
    fn default() -> Self {
        Self {
            seed: 0,
            settings: Settings::default(),
            apps: Vec::new(),
            stories: Vec::new(),
            fault_rates: FaultRates::default(),
            quirks: Quirks::default(),
            faults_last: Duration::ZERO,
            quiet: Duration::from_secs(12),
            crash: None,
            page_max: 500,
            steps: None,
        }
    }
}

impl Scenario {
    /// Has the story begin on the node at this time after davit's start.
    pub(crate) fn add_story(&mut self, at: Duration, node: usize, story: impl Into<Story>) {
        self.stories.push(TimedStory::new(at, node, story));
    }

    /// Whether davit sees every change at once, so that a check need allow no slack.
    pub(crate) fn is_undisturbed(&self) -> bool {
        let hides_truth = |it: &TimedStory| {
            matches!(
                it.story,
                Story::Runtime(RuntimeStory::Unlisted { .. } | RuntimeStory::EtcdRestored { .. })
            )
        };
        self.is_calm() && !self.stories.iter().any(hides_truth)
    }

    /// Whether no call, watch or process meets a fault, apart from lists that are refused and a restore of etcd.
    pub(crate) fn is_calm(&self) -> bool {
        let is_outage = |it: &TimedStory| {
            matches!(
                it.story,
                Story::Runtime(
                    RuntimeStory::ServerRestarts { .. }
                        | RuntimeStory::QueueUnreachable { .. }
                        | RuntimeStory::LeaderKilled
                )
            )
        };
        self.steps.is_none()
            && self.fault_rates.is_calm()
            && self.crash.is_none()
            && !self.stories.iter().any(is_outage)
    }
}
