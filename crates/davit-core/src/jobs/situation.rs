//! What a job's planner is given, and what it answers with.

use jiff::Timestamp;

use super::{
    action::Action,
    guard::GuardSettings,
    health::{HealthMode, HealthSettings, ZoneHealth},
    karpenter::KarpenterMode,
    notices::NoticeSettings,
    rollout::{RolloutPhase, RolloutSettings},
    view::View,
    vpa::{LabelledState, RecommendationSummary, ResizeCounts, VpaSettings},
};
use crate::{
    disruption::{self, DisruptionSettings, DisruptionSummary, JobsOn},
    kernel::{History, Key, NodeName, PlanOf},
};

/// The settings of the shared steps and of every job. A planner gets only its own job's, and the shared ones.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Records, budgets, fences, drains and completions.
    pub disruption: DisruptionSettings,
    /// The queue of notices.
    pub notices: NoticeSettings,
    /// `--karpenter`.
    pub karpenter: KarpenterMode,
    /// `--node-health`.
    pub health: HealthSettings,
    /// `--rollouts`.
    pub rollout: RolloutSettings,
    /// `--resize`, `--recommend` and `--admission`.
    pub vpa: VpaSettings,
    /// `--guard-evictions`.
    pub guard: GuardSettings,
    /// Whether taints, labels and Events are named as aws-node-termination-handler names them.
    pub nth_names: bool,
}

/// Everything that a job's decision may depend on. `S` is the job's own settings.
pub struct SituationOf<'a, S> {
    /// What davit knows of the cluster and the queue.
    pub view: &'a View,
    /// How this leader's earlier calls for the subject have ended.
    pub history: &'a History,
    /// The job's own settings.
    pub settings: &'a S,
    /// The settings of the shared steps.
    pub disruption: &'a DisruptionSettings,
    /// What the shared steps need to know of which jobs are on.
    pub(crate) jobs: JobsOn,
    /// The time on the API server's clock.
    pub now: Timestamp,
}

impl<S> Clone for SituationOf<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for SituationOf<'_, S> {}

/// The situation with every job's settings.
pub type Situation<'a> = SituationOf<'a, Settings>;

impl<'a> Situation<'a> {
    /// The situation that a plan is made in.
    pub fn new(view: &'a View, history: &'a History, settings: &'a Settings, now: Timestamp) -> Self {
        let jobs = JobsOn {
            watches_node_claims: settings.karpenter != KarpenterMode::Off,
            watches_machines: settings.rollout.is_on,
            repairs_nodes: settings.health.mode != HealthMode::Off,
            asks_for_surges: settings.vpa.resize.is_some(),
            manages_taints: settings.health.mode == HealthMode::Replace,
        };
        Self { view, history, settings, disruption: &settings.disruption, jobs, now }
    }

    /// The same situation for the one job whose settings these are.
    pub fn for_job<S>(self, settings: &'a S) -> SituationOf<'a, S> {
        let Self { view, history, disruption, jobs, now, .. } = self;
        SituationOf { view, history, settings, disruption, jobs, now }
    }
}

impl<'a, S> SituationOf<'a, S> {
    /// The same situation as the shared steps see it, with nothing of any job.
    pub fn shared(self) -> disruption::Situation<'a> {
        let Self { view, history, disruption, jobs, now, .. } = self;
        disruption::Situation { view, history, settings: disruption, jobs, now }
    }
}

/// The plan for any subject.
pub type Plan = PlanOf<Action, Summary>;

impl Plan {
    /// Whether nothing is under way, so that the subject's history can go.
    pub fn is_idle(&self) -> bool {
        self.actions.is_empty()
            && self.summary.disruption.live_records.is_empty()
            && !self.timer.awaits_view
            && !self.keeps_history
    }

    /// Has a shared step add to this plan, and returns what that step returns.
    pub(super) fn with_shared<T>(&mut self, step: impl FnOnce(&mut disruption::Plan) -> T) -> T {
        let mut shared = PlanOf {
            actions: Vec::new(),
            events: std::mem::take(&mut self.events),
            timer: self.timer.clone(),
            keeps_history: self.keeps_history,
            forgets_subject: self.forgets_subject,
            summary: std::mem::take(&mut self.summary.disruption),
        };
        let answer = step(&mut shared);
        self.actions.extend(shared.actions.into_iter().map(Action::Disruption));
        self.events = shared.events;
        self.timer = shared.timer;
        self.keeps_history = shared.keeps_history;
        self.forgets_subject = shared.forgets_subject;
        self.summary.disruption = shared.summary;
        answer
    }
}

/// What a subject adds to the gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// Records, slots and blocked pods.
    pub disruption: DisruptionSummary,
    /// In how many policies repair has halted.
    pub halted_repairs: usize,
    /// The health of each zone.
    pub zones: Vec<ZoneHealth>,
    /// The phase of the rollout that the subject is.
    pub rollout: Option<RolloutPhase>,
    /// That rollout's halt, while the webhook has yet to be told of it.
    pub halt: Option<Box<HaltNotice>>,
    /// What is decided for the pods of the workload that the subject is.
    pub resizes: Option<Box<ResizeCounts>>,
    /// The state of the VPA that the subject is.
    pub recommendation: Option<RecommendationSummary>,
    /// What has become of the workload of a labelled namespace that the subject is.
    pub labelled: Option<LabelledState>,
}

/// What a webhook is told of a rollout that has halted.
#[derive(Clone, Debug, PartialEq)]
pub struct HaltNotice {
    /// Tells one halt from the next, and is the same for every leader.
    pub id: String,
    /// NodeRollout or MachineDeployment.
    pub kind: &'static str,
    /// The rollout's name.
    pub rollout: Key,
    /// When it halted.
    pub since: Timestamp,
    /// Which rollout has halted and why, in two sentences.
    pub message: String,
    /// The nodes that are blamed.
    pub nodes: Vec<NodeName>,
    /// The pods that fail on them, as namespace/name.
    pub pods: Vec<String>,
}
