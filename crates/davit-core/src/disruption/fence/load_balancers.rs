//! When a node may leave its load balancers.

use crate::{
    cluster::{EXCLUSION_LABEL, Node, Pod, Readiness, Service},
    disruption::{Situation, budget::disruption_of, record::Disruption},
    kernel::Timer,
};

/// What keeps the node in its load balancers, in words that follow "Waiting for".
pub(crate) fn local_traffic(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    timer: &mut Timer,
) -> Option<String> {
    let Situation { view, settings, .. } = situation;
    let is_in = settings.fence.exclude_from_load_balancers && node.labels.get(EXCLUSION_LABEL).is_none();
    if !is_in || node.readiness != Readiness::Ready || !disruption.can_wait(situation, node, timer) {
        return None;
    }
    if let Err(unknown) = timer.require_known(view.services()).and(timer.require_known(view.pods())) {
        return Some(unknown.to_string());
    }
    let can_take_over = |pod: &Pod| {
        let other = pod.node.as_ref().and_then(|name| view.nodes().named(name));
        pod.is_serving()
            && other.is_some_and(|other| {
                other.readiness == Readiness::Ready
                    && other.labels.get(EXCLUSION_LABEL).is_none()
                    && disruption_of(situation, &other.name())
                        .is_none_or(|other| !situation.evicts_for(other.lead))
            })
    };
    let depends_on_it = |service: &&Service| {
        let serves = |pod: &&Pod| service.is_served_locally_by(pod);
        !view.pods().last_seen().in_namespace(&service.meta.key.namespace).filter(serves).any(can_take_over)
    };
    let mut served = view.pods_on(&node.name()).flat_map(|pod| {
        view.local_services(&pod.meta.key.namespace).filter(|service| service.is_served_locally_by(pod))
    });
    let service = served.find(depends_on_it)?;
    // A change to another node outdates no plan of this one.
    timer.awaits_view = true;
    Some(format!(
        "Service {} to be Ready on another node, before this one leaves its load balancers",
        service.meta.key
    ))
}
