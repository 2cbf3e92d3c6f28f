//! What a shared step may depend on, and what it answers with.

use jiff::{SignedDuration, Timestamp};

use super::{
    action::DisruptionAction,
    impact::AppSummary,
    inputs::JobsOn,
    policy::Response,
    record::{Phase, Record, Rules},
    settings::DisruptionSettings,
    view::DisruptionView,
};
use crate::{
    cluster::{Node, Readiness},
    kernel::{
        Cause, History, PlanOf, Timer, Unknown,
        time::{after, seconds},
    },
};

/// How long a new leader holds urgent work back for the first list of policies, which may say to leave it alone.
/// The wait comes out of the notice, but with none a node could be drained for a cause that a policy ignores.
const POLICY_WAIT: SignedDuration = seconds(3);

/// Everything that a decision may depend on.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    /// What davit knows of the cluster.
    pub view: &'a DisruptionView,
    /// How this leader's earlier calls for the subject have ended.
    pub history: &'a History,
    /// davit's flags.
    pub settings: &'a DisruptionSettings,
    pub(crate) jobs: JobsOn,
    /// The time on the API server's clock.
    pub now: Timestamp,
}

impl Situation<'_> {
    /// Whether work can be voluntary at all. It cannot for an agent in a cluster with no controller.
    pub(crate) fn heeds_policies(self) -> bool {
        self.settings.heeds_policies && !self.view.stands_alone()
    }

    /// Whether a record that fences its node also takes the pods off it.
    pub(crate) fn evicts_for(self, record: &Record) -> bool {
        let node = record.node_name().and_then(|name| self.view.nodes().named(name));
        Rules::of(self, node).response(record) == Response::Drain
    }

    /// Requires a current view of nodes and records, the two kinds that every plan has.
    pub(crate) fn current_nodes_and_records(self, timer: &mut Timer) -> Result<(), Unknown> {
        let (nodes, records) = (self.view.nodes(), self.view.records());
        for (kind, time, failure) in [
            ("nodes", nodes.current_as_of(), nodes.failure()),
            ("NodeDisruptions", records.current_as_of(), records.failure()),
        ] {
            let current_as_of = if failure.is_none() { time } else { None };
            if !timer.require_recent(&[current_as_of]) {
                let reason = failure.cloned().unwrap_or_else(|| "the watch has stalled".into());
                return Err(Unknown { kind, reason });
            }
        }
        Ok(())
    }

    pub(super) fn has_been_unready_for(self, node: &Node, span: SignedDuration, timer: &mut Timer) -> bool {
        node.readiness != Readiness::Ready
            && timer.set(after(self.view.heartbeats().readiness_since(node), span)).is_due()
    }

    /// Whether a new leader is still waiting for its first list of policies.
    pub(crate) fn awaits_policies(self, timer: &mut Timer) -> bool {
        self.settings.heeds_policies
            && !self.view.is_partial()
            && self.view.policies().current_as_of().is_none()
            && timer.set(after(self.history.began, POLICY_WAIT)).is_pending()
    }
}

/// The plan of a shared step.
pub(crate) type Plan = PlanOf<DisruptionAction, DisruptionSummary>;

/// What the subject adds to the gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DisruptionSummary {
    /// The cause and the phase of each record that has not ended.
    pub live_records: Vec<(Cause, Phase)>,
    /// How many pods hold the drain up.
    pub blocked_pods: usize,
    /// The drain is past half of its notice, with pods that are not yet leaving.
    pub is_at_risk: bool,
    /// When the record that has been Queued the longest joined the queue.
    pub queued_since: Option<Timestamp>,
    /// How many slots the ledger holds.
    pub slots_held: usize,
    /// How many workloads and machines voluntary work waits for.
    pub missing: usize,
    /// How many losses have halted voluntary work.
    pub halts: usize,
    /// How many DisruptionPolicies cannot be used.
    pub invalid_policies: usize,
    /// How many gates hold a record with the series that they return.
    pub closed_gates: usize,
    /// How many hold one because their query cannot be answered.
    pub failing_gates: usize,
    /// The Deployment's count, or its autoscaler's, is raised at present.
    pub is_surged: bool,
    /// The apps that are short. Only one subject has this.
    pub apps: Option<Box<AppSummary>>,
}
