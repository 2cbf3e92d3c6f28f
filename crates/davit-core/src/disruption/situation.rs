//! What a shared step may depend on, and what it answers with.

use jiff::{SignedDuration, Timestamp};

use super::{
    action::DisruptionAction,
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
    pub(crate) fn heeds_policies(self) -> bool {
        self.settings.heeds_policies && !self.view.stands_alone()
    }

    /// Whether a record that fences its node also takes the pods off it.
    pub(crate) fn evicts_for(self, record: &Record) -> bool {
        let node = record.node_name().and_then(|name| self.view.nodes().named(name));
        Rules::of(self, node).response(record) == Response::Drain
    }

    /// The same, for the two kinds that every plan has.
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

    pub(crate) fn has_been_unready_for(self, node: &Node, span: SignedDuration, timer: &mut Timer) -> bool {
        node.readiness != Readiness::Ready
            && timer.set(after(self.view.heartbeats().readiness_since(node), span)).is_due()
    }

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
    pub live_records: Vec<(Cause, Phase)>,
    pub blocked_pods: usize,
    /// Past half of its notice, with pods that are not yet leaving.
    pub is_at_risk: bool,
    /// When the record that has been Queued the longest joined the queue.
    pub queued_since: Option<Timestamp>,
    pub slots_held: usize,
    /// How many workloads and machines voluntary work waits for, and how many of those have halted it.
    pub missing: usize,
    pub halts: usize,
    pub invalid_policies: usize,
    pub is_surged: bool,
}
