//! Which nodes each what-if takes, and how a spot node is known.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::words::{self, few};
use crate::{
    cluster::{ClusterView, Node},
    kernel::{Name, NodeName, time::seconds},
};

/// The notice that EC2 gives before it takes a spot instance.
const AWS_NOTICE: SignedDuration = seconds(120);
/// The notice that Compute Engine gives by default, and the least that Azure gives.
const SHORT_NOTICE: SignedDuration = seconds(30);

/// The labels that mark a spot node, each with the notice to assume if the node's providerID names no cloud.
const SPOT_LABELS: [(&str, &str, SignedDuration); 12] = [
    ("cloud.google.com/gke-spot", "true", SHORT_NOTICE),
    ("cloud.google.com/gke-preemptible", "true", SHORT_NOTICE),
    ("cloud.google.com/gke-provisioning", "spot", SHORT_NOTICE),
    ("kubernetes.azure.com/scalesetpriority", "spot", SHORT_NOTICE),
    ("kubernetes.azure.com/priority", "spot", SHORT_NOTICE),
    ("karpenter.sh/capacity-type", "spot", AWS_NOTICE),
    ("eks.amazonaws.com/capacityType", "spot", AWS_NOTICE),
    ("node.kubernetes.io/lifecycle", "spot", AWS_NOTICE),
    ("node-role.kubernetes.io/spot-worker", "true", AWS_NOTICE),
    ("cluster.x-k8s.io/interruptible", "", AWS_NOTICE),
    ("lifecycle", "Ec2Spot", AWS_NOTICE),
    ("lifecycle", "spot", AWS_NOTICE),
];
const ZONES_NAMED_MAX: usize = 12;

/// A loss that a person asks about.
#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    /// Each zone in turn.
    EachZone,
    /// The zone of this name, in any case.
    Zone(String),
    /// All spot nodes at once.
    Spot,
    /// These nodes at once.
    Nodes(Vec<NodeName>),
}

/// What the nodes of a what-if have in common, which decides the advice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Domain {
    Node,
    Zone,
    Spot,
    Chosen,
}

/// Nodes that are lost together.
pub(super) struct WhatIf {
    /// As in "node a", "zone b" or "all spot nodes". It follows "The loss of".
    pub name: Name,
    pub domain: Domain,
    pub nodes: BTreeSet<NodeName>,
}

/// How much notice the cloud gives before it takes the node, if that is a spot node.
pub(super) fn spot_notice(node: &Node) -> Option<SignedDuration> {
    let has = |key, value: &str| node.labels.get(key).is_some_and(|found| found.eq_ignore_ascii_case(value));
    let (.., by_label) = SPOT_LABELS.iter().find(|(key, value, _)| has(key, value))?;
    let cloud = node.provider_id.as_deref().and_then(|id| id.split_once("://"));
    Some(if matches!(cloud, Some(("gce" | "azure", _))) { SHORT_NOTICE } else { *by_label })
}

/// The what-ifs of these losses, each once. A loss of nothing would always pass, so it is an error.
pub(super) fn what_ifs(view: &ClusterView, losses: &[Loss]) -> Result<Vec<WhatIf>, String> {
    if view.nodes().count() == 0 {
        return Err("The cluster has no nodes; check --context.".into());
    }
    if losses.is_empty() {
        return Ok(view.nodes().iter().map(|node| of_nodes(&[node.name()])).collect());
    }
    let mut zones: BTreeMap<&str, BTreeSet<NodeName>> = BTreeMap::new();
    for (zone, node) in view.nodes().iter().filter_map(|node| Some((node.zone()?, node))) {
        zones.entry(zone).or_default().insert(node.name());
    }
    let of_zone = |(zone, nodes): (&&str, &BTreeSet<NodeName>)| WhatIf {
        name: format!("zone {zone}").into(),
        domain: Domain::Zone,
        nodes: nodes.clone(),
    };
    let mut all = Vec::new();
    for loss in losses {
        match loss {
            Loss::EachZone | Loss::Zone(_) if zones.is_empty() => {
                return Err(format!("No node has the label {}; name the nodes with -l.", Node::ZONE_LABEL));
            }
            Loss::EachZone => all.extend(zones.iter().map(of_zone)),
            Loss::Zone(typed) => {
                let alike = || zones.iter().find(|(zone, _)| zone.eq_ignore_ascii_case(typed));
                let Some(zone) = zones.get_key_value(typed.as_str()).or_else(alike) else {
                    let names = few(zones.keys(), ZONES_NAMED_MAX);
                    return Err(format!("No node is in the zone {typed}; the cluster has {names}."));
                };
                all.push(of_zone(zone));
            }
            Loss::Spot => all.push(of_spot(view)?),
            Loss::Nodes(names) if names.is_empty() => return Err("No node was named.".into()),
            Loss::Nodes(names) => all.push(of_nodes(names)),
        }
    }
    let mut seen = BTreeSet::new();
    all.retain(|what_if| seen.insert((what_if.name.clone(), what_if.nodes.clone())));
    Ok(all)
}

fn of_nodes(names: &[NodeName]) -> WhatIf {
    let domain = if names.len() == 1 { Domain::Node } else { Domain::Chosen };
    WhatIf { name: words::nodes(names).into(), domain, nodes: names.iter().cloned().collect() }
}

fn of_spot(view: &ClusterView) -> Result<WhatIf, String> {
    let nodes: BTreeSet<_> =
        view.nodes().iter().filter(|node| spot_notice(node).is_some()).map(Node::name).collect();
    if nodes.is_empty() {
        return Err(
            "No node has the spot label of EKS, Karpenter, GKE, AKS, kops or Cluster API; name yours with -l."
                .into(),
        );
    }
    Ok(WhatIf { name: "all spot nodes".into(), domain: Domain::Spot, nodes })
}
