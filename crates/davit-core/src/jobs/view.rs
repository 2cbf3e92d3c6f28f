//! The whole view: what the shared steps know, with each job's index beside it.

use std::{collections::BTreeSet, ops::Deref};

use jiff::Timestamp;

use super::{
    guard::GuardIndex,
    health::HealthIndex,
    kinds::Observation,
    notices::NoticeIndex,
    rollout::RolloutIndex,
    vpa::{LabelledIndex, VpaIndex},
};
use crate::{
    disruption::{DisruptionView, room},
    kernel::{Subject, Update},
};

/// What davit knows of the cluster and the queue, and which plans are out of date.
///
/// The view derefs to the [`DisruptionView`] below it. Each job adds its own methods in its `index.rs`.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub(super) shared: DisruptionView,
    pub(super) notices: NoticeIndex,
    pub(super) health: HealthIndex,
    pub(super) rollout: RolloutIndex,
    pub(super) vpa: VpaIndex,
    pub(super) labelled: LabelledIndex,
    pub(super) guard: GuardIndex,
    /// The jobs' own subjects whose plans are out of date.
    pub(super) outdated: BTreeSet<Subject>,
}

impl Deref for View {
    type Target = DisruptionView;

    fn deref(&self) -> &DisruptionView {
        &self.shared
    }
}

impl View {
    /// An agent's view: one node, its pods, and those of its records that the server can select. It has no PDBs.
    pub fn partial() -> Self {
        let mut view = Self::default();
        view.shared.cluster.is_partial = true;
        view
    }

    /// Gives the time of the observations that follow. After a jump of the clock, each node's silence counts afresh.
    pub fn set_time(&mut self, now: Timestamp, has_jumped: bool) {
        self.shared.cluster.heartbeats.now = now;
        if has_jumped {
            self.shared.cluster.heartbeats.start_over();
            self.outdate_all();
        }
        self.shared.sweep_accounts();
        self.guard.sweep(now);
    }

    /// Has no workload's owner read to tell whether it is back, for a davit that has no permission to.
    pub fn leave_owners_unread(&mut self) {
        self.shared.leave_owners_unread();
    }

    /// How many nodes or pods the subject's plan may look at, if that can grow with the cluster.
    pub fn breadth_of(&self, subject: &Subject) -> usize {
        match subject {
            Subject::Queue | Subject::Zones | Subject::Rollout(_) => self.nodes.count(),
            Subject::Node(name) if room::may_be_sought(self, name) => self.nodes.count(),
            Subject::Resize(workload) => self.pod_count_of(workload),
            Subject::Shortages => self.followed_count() + self.records.count(),
            _ => 0,
        }
    }

    /// Has this subject's plan made again.
    pub fn outdate(&mut self, subject: Subject) {
        self.outdated.insert(subject);
    }

    /// The subjects whose plans have become out of date since the last call.
    pub fn take_outdated(&mut self) -> BTreeSet<Subject> {
        self.outdated.append(&mut self.shared.take_outdated());
        std::mem::take(&mut self.outdated)
    }

    /// Has every plan made again.
    pub fn outdate_all(&mut self) {
        self.shared.outdate_all();
        self.outdate_messages(|_| true);
        self.outdate_all_health();
        self.outdate_rollouts();
        self.outdate_resizes();
        self.outdate_checkpoints();
        self.outdate_labelled();
    }

    /// Takes in one thing that davit has learned.
    pub fn observe(&mut self, observation: Observation) {
        match &observation {
            Observation::Node(update) => self.shared.cluster.notice_gap(update),
            Observation::NodeLease(update) => self.shared.cluster.hear_live_read(update),
            _ => {}
        }
        let first_lists = |view: &Self| (view.has_listed_pods(), view.vpas().current_as_of().is_some());
        let before = first_lists(self);
        let is_input = matches!(
            observation,
            Observation::Rollout(_) | Observation::MachineDeployment(_) | Observation::Vpa(_)
        );
        let is_list = matches!(observation, Observation::Pod(Update::Listed { .. }));
        self.shared.catch_up_once_listed();
        self.apply(observation);
        self.shared.finish_observation(is_list);
        for deployment in std::mem::take(&mut self.shared.touched_surges) {
            self.outdate_sizes_of(&deployment);
        }
        if is_input {
            self.hand_over_availability();
        }
        if first_lists(self) != before {
            self.outdate_all();
        }
    }

    /// Tells the shared steps how far the kinds behind their inputs can be trusted.
    pub(super) fn hand_over_availability(&mut self) {
        self.shared.inputs.leavers.availability = self.rollouts().availability();
        self.shared.inputs.pool_sizes.availability = self.machine_deployments().availability();
        self.shared.inputs.surge_requests.availability = self.vpas().availability();
    }

    /// Forgets every cached answer of the cloud and of live reads, so that each is asked for again.
    pub(super) fn forget_answers(&mut self) {
        self.shared.forget_answers();
        self.notices.tags = Default::default();
        self.health.power = Default::default();
        self.rollout.groups = Default::default();
        self.rollout.jobs = Default::default();
        self.vpa.webhook_lease = None;
        self.guard = GuardIndex::default();
    }
}
