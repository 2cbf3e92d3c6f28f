//! Which MachineDrainRule covers a pod. The rules are Cluster API's:
//! <https://github.com/kubernetes-sigs/cluster-api/blob/f6b547f83afae7bf92153128fc441965226f795b/docs/proposals/20240930-machine-drain-rules.md>

use crate::{
    cluster::{Node, Pod},
    disruption::{DrainBehavior, PodDrainRule, PodRules, Record},
    jobs::rollout::Situation,
    kernel::{Key, Labels, Selector, Subject, Unknown},
};

/// What the MachineDrainRules say of each pod on the node, for its drain.
pub(crate) fn pod_rules(situation: Situation<'_>, node: &Node) -> PodRules {
    let of_pod = |pod: &Pod| {
        let rule = drain_rule(situation, node, pod).transpose()?;
        let rule = rule
            .map(|(name, behavior)| PodDrainRule { source: format!("MachineDrainRule {name}"), behavior });
        Some((pod.meta.uid.clone(), rule))
    };
    PodRules(situation.view.pods_on(&node.name()).filter_map(of_pod).collect())
}

/// The first MachineDrainRule by name that covers the pod, if its node's Machine is being deleted.
///
/// A kind that cannot be listed is an error only if it could change the answer.
pub(super) fn drain_rule<'a>(
    situation: Situation<'a>,
    node: &Node,
    pod: &Pod,
) -> Result<Option<(&'a Key, DrainBehavior)>, Unknown> {
    let view = situation.view;
    let machine = view.machine_of(node);
    // A deletion cannot be undone, so one that has been seen needs no current list.
    let Some(machine) = machine.filter(|machine| machine.is_deleting) else {
        let records = || view.records_of(&Subject::Node(node.name()));
        let has_machine = || machine.is_some() || node.machine.is_some() || records().any(is_for_machine);
        return match view.machines().known() {
            Err(unknown) if situation.settings.is_on && !view.is_partial() && has_machine() => Err(unknown),
            _ => Ok(None),
        };
    };
    let cluster = || {
        let cluster = view.clusters().known()?.get(&machine.cluster_key());
        Ok(cluster.map(|cluster| &cluster.labels))
    };
    let namespace = || {
        let (namespaces, name) = (view.namespaces(), &pod.meta.key.namespace);
        // A pod's namespace exists, so the watch is behind if it lacks it.
        let lagging = || namespaces.unknown(format!("{name} has yet to be seen").into());
        Ok(Some(&namespaces.known()?.named(name).ok_or_else(lagging)?.labels))
    };
    for rule in view.drain_rules().known()?.in_namespace(&machine.meta.key.namespace) {
        match (covers(&rule.machines, &machine.labels, cluster), covers(&rule.pods, &pod.labels, namespace)) {
            (Ok(false), _) | (_, Ok(false)) => {}
            (Err(unknown), _) | (_, Err(unknown)) => return Err(unknown),
            (Ok(true), Ok(true)) => return Ok(Some((&rule.meta.key, rule.behavior))),
        }
    }
    Ok(None)
}

/// Whether davit made the live record because the node's Machine is being deleted.
pub(crate) fn is_for_machine(record: &Record) -> bool {
    let origin = record.spec.rollout.as_ref();
    !record.has_ended() && origin.is_some_and(|origin| !Key::parse(&origin.name).namespace.is_empty())
}

/// Whether any term selects both the object, by its `own` labels, and its Cluster or namespace.
fn covers<'a>(
    terms: &[(Selector, Selector)],
    own: &Labels,
    parent: impl Fn() -> Result<Option<&'a Labels>, Unknown>,
) -> Result<bool, Unknown> {
    let mut of_parent =
        terms.iter().filter(|(selector, _)| selector.matches(own)).map(|(_, selector)| selector);
    if terms.is_empty() || of_parent.clone().any(|selector| selector.0.is_empty()) {
        return Ok(true);
    }
    if of_parent.clone().next().is_none() {
        return Ok(false);
    }
    Ok(parent()?.is_some_and(|labels| of_parent.any(|selector| selector.matches(labels))))
}
