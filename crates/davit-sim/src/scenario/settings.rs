//! davit's settings in a run, and what surrounds it.

use std::time::Duration;

use crate::{
    cluster::names::{POOL, TAINT},
    disruption::draws::PolicySetup,
    jobs::{
        rollout::{draws::RolloutSetup, in_place::draws::InPlaceSetup},
        vpa::draws::ResizeSetup,
    },
    server::{Call, Kind, Object, Refusal, list},
};

/// The policy's `settleTimeout`, where there is a policy.
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(20);

/// How long before maintenance its drain starts.
pub const MAINTENANCE_LEAD_TIME: jiff::SignedDuration = jiff::SignedDuration::from_secs(40);

/// Most of these stand for a flag.
#[derive(Clone, Debug)]
pub struct Settings {
    pub replicas: usize,
    pub leader_elect: bool,
    pub exclude_from_load_balancers: bool,
    pub override_pdbs: bool,
    pub drain_on_rebalance: bool,
    /// davit's node selector leaves out this node.
    pub unselected_node: Option<usize>,
    pub admission_refuses_taint: bool,
    pub checks_tag: bool,
    /// AWS refuses heartbeats and hook look-ups.
    pub has_small_iam_policy: bool,
    /// Every node is Karpenter's, and Karpenter does nothing.
    pub has_claims: bool,
    pub deletes_claims: bool,
    /// A machine that is reclaimed runs an agent, which sees the notice too.
    pub has_agents: bool,
    pub notifies: bool,
    /// NTH's names, its out-of-service taint, no budgets, and no override of a PDB.
    pub is_nth: bool,
    pub policy: Option<PolicySetup>,
    /// The policy's `stuckTimeout` is a few seconds.
    pub gives_way_soon: bool,
    /// There is a Prometheus. The gate is the policy's if there is a policy, and otherwise the one for alerts.
    pub has_gate: bool,
    /// How many nodes an autoscaler can add for large pods.
    pub autoscaled_nodes: usize,
    pub surges: bool,
    pub guards: bool,
    pub health: HealthMode,
    /// A policy has silent nodes replaced.
    pub repairs: bool,
    pub rollout: Option<RolloutSetup>,
    pub in_place: Option<InPlaceSetup>,
    /// Pods crash on the first version that is rolled out.
    pub has_bad_image: bool,
    pub resize: Option<ResizeSetup>,
    /// Every app named `app…` has a VPA that is Off, and davit recommends for it.
    pub recommends: bool,
    /// The recommender gets its first history from a Prometheus.
    pub has_history: bool,
    /// A machine that davit has replaced goes. Otherwise its group is slower than any run.
    pub terminates_on_request: bool,
}

impl Default for Settings {
    /// One replica with no election, no policy, and no job but notices.
    fn default() -> Self {
        Self {
            replicas: 1,
            leader_elect: false,
            exclude_from_load_balancers: true,
            override_pdbs: true,
            drain_on_rebalance: false,
            unselected_node: None,
            admission_refuses_taint: false,
            checks_tag: false,
            has_small_iam_policy: false,
            has_claims: false,
            deletes_claims: false,
            has_agents: false,
            notifies: false,
            is_nth: false,
            policy: None,
            gives_way_soon: false,
            has_gate: false,
            autoscaled_nodes: 0,
            surges: false,
            guards: false,
            health: HealthMode::Off,
            repairs: false,
            rollout: None,
            in_place: None,
            has_bad_image: false,
            resize: None,
            recommends: false,
            has_history: false,
            terminates_on_request: false,
        }
    }
}

impl Settings {
    /// Whether the run is about notices and drains, and no other job.
    pub fn only_drains(&self) -> bool {
        self.health == HealthMode::Off && !self.rolls_out() && self.resize.is_none() && !self.recommends
    }

    /// Whether the run has a rollout of any kind.
    pub fn rolls_out(&self) -> bool {
        self.rollout.is_some() || self.in_place.is_some()
    }

    /// Whether davit may set `out-of-service`.
    pub fn frees_volumes(&self) -> bool {
        self.is_nth || self.health != HealthMode::Off
    }

    /// Whether the node is davit's to look after.
    pub fn selects(&self, node: &Object) -> bool {
        node.label("pool") == Some(POOL)
    }

    /// The refusal of an admission policy that does not know davit's taint.
    pub fn admission_refuses(&self, call: &Call) -> Option<Refusal> {
        let taints = || list(&call.body["spec"]["taints"]).iter().any(|taint| taint["key"] == TAINT);
        if !(self.admission_refuses_taint && call.kind == Kind::Node && taints()) {
            return None;
        }
        let why = "ValidatingAdmissionPolicy 'taints' denied request: no such taint here";
        Some(Refusal::invalid(Kind::Node, &call.key, "spec.taints", why))
    }
}

/// The value of `--node-health`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthMode {
    Off,
    /// davit works beside Kubernetes' own node controllers.
    Assist,
    /// davit does their work too.
    Replace,
}
