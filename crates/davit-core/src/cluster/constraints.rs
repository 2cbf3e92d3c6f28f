//! What a pod asks of the scheduler, beyond its containers' requests, its tolerations and its node affinity.

use std::collections::BTreeMap;

use crate::kernel::{Name, NodeName, Quantity, Selector};

/// The rarer of a pod's demands on the scheduler. Most pods have none of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    /// The ports that it takes on its node.
    pub host_ports: Vec<HostPort>,
    /// Its required pod affinity.
    pub affinity: Vec<PodTerm>,
    /// Its required pod anti-affinity.
    pub anti_affinity: Vec<PodTerm>,
    /// Its topology spread constraints that say `DoNotSchedule`.
    pub spread: Vec<Spread>,
    /// The pod-level request and limit of each resource, which take the place of its containers' sums.
    pub pod_resources: BTreeMap<Name, (Quantity, Quantity)>,
    /// Its `schedulerName`, unless that is the default.
    pub scheduler: Option<Name>,
    /// The node on which the scheduler is making room for it.
    pub nominated_node: Option<NodeName>,
    /// Its `preemptionPolicy` is Never.
    pub never_preempts: bool,
    /// It has `resourceClaims`.
    pub claims_devices: bool,
    /// It has `schedulingGates`.
    pub is_gated: bool,
    /// Some of its rules were too many or not understood, so what is kept of them is a guess.
    pub is_guess: bool,
}

impl Constraints {
    /// No constraint at all.
    pub const NONE: &Self = &Self {
        host_ports: Vec::new(),
        affinity: Vec::new(),
        anti_affinity: Vec::new(),
        spread: Vec::new(),
        pod_resources: BTreeMap::new(),
        scheduler: None,
        nominated_node: None,
        never_preempts: false,
        claims_devices: false,
        is_gated: false,
        is_guess: false,
    };

    /// Every term by which it selects pods.
    pub(crate) fn terms(&self) -> impl Iterator<Item = &PodTerm> {
        self.affinity.iter().chain(&self.anti_affinity).chain(self.spread.iter().map(|it| &it.term))
    }
}

/// A port of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// The port's number.
    pub port: u16,
    /// TCP, UDP or SCTP.
    pub protocol: Name,
    /// The `hostIP`. `None` is every address.
    pub address: Option<Name>,
}

impl HostPort {
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

/// Some pods, and the label whose values divide the nodes into domains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTerm {
    /// What the pods' labels must match, with `matchLabelKeys` and `mismatchLabelKeys` worked in.
    pub selector: Selector,
    /// The pods' namespaces. A term that names and selects none has its own pod's here.
    pub namespaces: Vec<Name>,
    /// Selects further namespaces.
    pub namespace_selector: Option<Selector>,
    /// The node label.
    pub topology_key: Name,
}

impl PodTerm {
    /// Whether it takes the labels of Namespaces to tell which pods it is about.
    pub(crate) fn reads_namespaces(&self) -> bool {
        self.namespace_selector.as_ref().is_some_and(|selector| !selector.0.is_empty())
    }
}

/// A topology spread constraint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The pods that are counted, and the domains that they are counted in.
    pub term: PodTerm,
    /// How many more pods a domain may have than the emptiest.
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest counts as having no pod.
    pub min_domains: u32,
    /// `nodeAffinityPolicy` is Ignore, so nodes that the pod does not select are domains too.
    pub ignores_node_affinity: bool,
    /// `nodeTaintsPolicy` is Honor, so nodes whose taints keep the pod off are no domains.
    pub honors_taints: bool,
}
