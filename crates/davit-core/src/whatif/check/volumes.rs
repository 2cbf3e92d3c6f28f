//! Pods whose data is on their node's own disk.

use super::{
    apps::{App, Apps},
    finding::{Finding, FindingKind, Severity, nodes_of},
    words::nodes,
};
use crate::{
    cluster::{ClusterView, NodeTerm, Pod, Volume},
    kernel::{Key, Name, Requirement, Unknown},
};

/// How the labels that name one node end: Kubernetes' own, and those of TopoLVM's, OpenEBS' and other local drivers.
const NODE_LABEL_ENDS: [&str; 4] = ["/hostname", "/node", "/nodename", "/nodeid"];

/// A claim whose volume is on one node.
#[derive(Clone, Copy)]
pub(super) struct LocalClaim<'a> {
    pub name: &'a Name,
    /// The scheduler knows it. Otherwise the pod would start elsewhere, without its data.
    pub ties_pod: bool,
}

/// The pod's first such claim. An ephemeral volume is made anew with its pod, and does not count.
pub(super) fn local_claim<'a>(view: &ClusterView, pod: &'a Pod) -> Option<LocalClaim<'a>> {
    let local = pod.template.claims.iter().filter_map(|name| {
        let key = Key::new(pod.meta.key.namespace.clone(), name.clone());
        let volume =
            view.volumes().last_seen().named(view.volume_claims().last_seen().get(&key)?.volume.as_ref()?)?;
        let ties_pod = is_on_one_node(volume);
        (ties_pod || volume.is_host_path).then_some(LocalClaim { name, ties_pod })
    });
    local.min_by_key(|claim| !claim.ties_pod)
}

fn is_on_one_node(volume: &Volume) -> bool {
    let [NodeTerm { labels, .. }] = &*volume.topology.node_terms else { return false };
    labels.0.iter().any(|requirement| match requirement {
        Requirement::In(key, values) => {
            values.len() == 1 && NODE_LABEL_ENDS.iter().any(|end| key.ends_with(end))
        }
        _ => false,
    })
}

/// The kinds that would tell of local volumes and are not known, if any pod has a claim.
pub(super) fn missing(apps: &Apps<'_>) -> Vec<Unknown> {
    let view = apps.situation.view;
    if !apps.members.iter().any(|member| member.is_in_scope && !member.pod.template.claims.is_empty()) {
        return Vec::new();
    }
    view.volume_claims().known().err().into_iter().chain(view.volumes().known().err()).collect()
}

pub(super) fn finding(apps: &Apps<'_>, app: &App<'_>) -> Option<Finding> {
    let members =
        apps.these(&app.members).filter(|member| member.is_in_scope && member.local_claim.is_some());
    let claim =
        members.clone().filter_map(|member| member.local_claim).min_by_key(|claim| !claim.ties_pod)?;
    let (severity, fate) = match claim.ties_pod {
        true => (Severity::Critical, "could start on no other node"),
        false => (Severity::Warning, "would start on another node without its data"),
    };
    let message = format!(
        "It keeps data on the disk of {}, as with the claim {}. A pod whose node went {fate}.",
        nodes(&nodes_of(members.clone())),
        claim.name
    );
    let fix =
        "Move it to a StorageClass of network volumes, or accept this if it keeps copies on other nodes.";
    Some(Finding::about(app, FindingKind::LocalVolume, severity, message, fix.into()).with_pods(members))
}
