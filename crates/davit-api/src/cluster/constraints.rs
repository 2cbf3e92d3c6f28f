//! A pod's host ports, its required affinity to other pods, and its topology spread.

use std::{collections::BTreeMap, mem::take, sync::Arc};

use davit_core::{
    cluster::{Constraints, HostPort, NodeTerm, PodTerm, Spread},
    kernel::{Labels, Name, Requirement, Selector},
};
use serde::Deserialize;

use super::{
    affinity::{Expression, PodAffinity, node_terms, nothing},
    pod::{Spec, Status},
    sizing::Resources,
};
use crate::kernel::metadata::or_default;

/// Each term and port is checked for every node, so a pod's lists of them are cut here. Real pods have a handful of
/// terms, and a media server may have some hundred ports.
const TERMS_MAX: usize = 32;
const PORTS_MAX: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WirePort {
    container_port: i64,
    host_port: i64,
    protocol: Option<String>,
    #[serde(rename = "hostIP")]
    host_ip: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSelector {
    #[serde(deserialize_with = "or_default")]
    match_labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WirePodTerm {
    label_selector: Option<WireSelector>,
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<Name>,
    namespace_selector: Option<WireSelector>,
    topology_key: Name,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    mismatch_label_keys: Vec<String>,
}

impl WirePodTerm {
    pub fn crosses_namespaces(&self) -> bool {
        self.namespace_selector.is_some() || !self.namespaces.is_empty()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireSpread {
    label_selector: Option<WireSelector>,
    topology_key: Name,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<String>,
    when_unsatisfiable: String,
    max_skew: u32,
    min_domains: Option<u32>,
    node_affinity_policy: Option<String>,
    node_taints_policy: Option<String>,
}

/// Reads the terms of one pod.
struct Reader<'a> {
    namespace: &'a Name,
    labels: &'a Labels,
    is_guess: bool,
}

impl Reader<'_> {
    fn at_most<T>(&mut self, most: usize, mut all: Vec<T>) -> Vec<T> {
        self.is_guess |= all.len() > most;
        all.truncate(most);
        all
    }

    fn selector(&mut self, wire: WireSelector) -> Selector {
        let equalities = wire.match_labels.into_iter().map(|(key, value)| Requirement::In(key, vec![value]));
        let expressions = wire.match_expressions.into_iter().map(|it| it.read(&mut self.is_guess));
        Selector(equalities.chain(expressions).collect())
    }

    /// The API server may have worked the label keys in already, and a second copy selects the same pods.
    fn term(&mut self, wire: WirePodTerm) -> PodTerm {
        let crosses_namespaces = wire.crosses_namespaces();
        let mut selector =
            wire.label_selector.map_or_else(|| Selector(vec![nothing()]), |it| self.selector(it));
        let own = |key: String| self.labels.get(&key).map(|value| (key, vec![value.to_owned()]));
        let same = wire.match_label_keys.into_iter().filter_map(own);
        selector.0.extend(same.map(|(key, values)| Requirement::In(key, values)));
        let other = wire.mismatch_label_keys.into_iter().filter_map(own);
        selector.0.extend(other.map(|(key, values)| Requirement::NotIn(key, values)));
        PodTerm {
            selector,
            namespaces: if crosses_namespaces { wire.namespaces } else { vec![self.namespace.clone()] },
            namespace_selector: wire.namespace_selector.map(|it| self.selector(it)),
            topology_key: wire.topology_key,
        }
    }

    fn required(&mut self, affinity: Option<PodAffinity>) -> Vec<PodTerm> {
        let all = affinity.and_then(|it| it.required).unwrap_or_default();
        self.at_most(TERMS_MAX, all).into_iter().map(|wire| self.term(wire)).collect()
    }

    fn spread(&mut self, wire: WireSpread) -> Spread {
        let WireSpread { label_selector, topology_key, match_label_keys, .. } = wire;
        let mut term =
            self.term(WirePodTerm { label_selector, topology_key, match_label_keys, ..Default::default() });
        // Here, unlike anywhere else, the scheduler counts no pod for an empty selector.
        if term.selector.0.is_empty() {
            term.selector.0.push(nothing());
        }
        Spread {
            term,
            max_skew: wire.max_skew.max(1),
            min_domains: wire.min_domains.unwrap_or(1),
            ignores_node_affinity: wire.node_affinity_policy.as_deref() == Some("Ignore"),
            honors_taints: wire.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}

/// The ports of the containers that keep running. A template on the host's network need not repeat them as host ports.
fn host_ports(spec: &Spec) -> Vec<HostPort> {
    let lasting = spec.init_containers.iter().filter(|it| it.is_sidecar()).chain(&spec.containers);
    let of_host = |wire: &WirePort| {
        let number = if spec.host_network { wire.container_port } else { wire.host_port };
        Some(HostPort {
            port: number.try_into().ok().filter(|port| *port > 0)?,
            protocol: wire.protocol.as_deref().filter(|it| !it.is_empty()).unwrap_or("TCP").into(),
            address: wire.host_ip.clone().filter(|it| !["", "0.0.0.0"].contains(&&**it)),
        })
    };
    lasting.flat_map(|container| &container.ports).filter_map(of_host).collect()
}

/// Takes the pod's node affinity, and what else it asks of the scheduler, out of its spec.
pub(super) fn read(
    namespace: &Name,
    labels: &Labels,
    spec: &mut Spec,
    status: &Status,
) -> (Box<[NodeTerm]>, Option<Arc<Constraints>>) {
    let mut reader = Reader { namespace, labels, is_guess: false };
    let required = spec.affinity.as_mut().and_then(|it| it.take_node_terms());
    let node_terms = node_terms(&spec.node_selector, required, &mut reader.is_guess);
    let (near, far) = spec.affinity.take().map_or((None, None), |it| (it.pod_affinity, it.pod_anti_affinity));
    let mut spread = take(&mut spec.topology_spread_constraints);
    spread.retain(|it| it.when_unsatisfiable == "DoNotSchedule");
    let is_default = ["", "default-scheduler"].contains(&&*spec.scheduler_name);
    let constraints = Constraints {
        host_ports: reader.at_most(PORTS_MAX, host_ports(spec)),
        affinity: reader.required(near),
        anti_affinity: reader.required(far),
        spread: reader.at_most(TERMS_MAX, spread).into_iter().map(|wire| reader.spread(wire)).collect(),
        pod_resources: spec.resources.as_ref().map(Resources::all).unwrap_or_default(),
        scheduler: (!is_default).then(|| spec.scheduler_name.as_str().into()),
        nominated_node: if spec.node_name.is_none() { status.nominated_node_name.clone() } else { None },
        never_preempts: spec.preemption_policy == "Never",
        claims_devices: !spec.resource_claims.is_empty(),
        is_gated: !spec.scheduling_gates.is_empty(),
        is_guess: reader.is_guess,
    };
    (node_terms, (constraints != *Constraints::NONE).then(|| Arc::new(constraints)))
}
