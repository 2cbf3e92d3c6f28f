//! The pod that an owner would make in the place of one that leaves.
//!
//! A template does not show what admission would add, and the live pod does not show what it was given. Where a
//! difference may be either an edit or admission's work, the reading that keeps the pod's chances is taken for
//! selectors and tolerations, and the live pod's for sizes.

use std::{borrow::Cow, sync::Arc};

use super::Placer;
use crate::{
    cluster::{
        Amounts, ClusterView, Constraints, Container, Pod, PodTemplate, REVISION_LABEL, Resource, Role, Size,
    },
    kernel::{NodeName, Quantity},
};

/// The replacement, and the node that its template names, if it names one.
pub(super) fn of<'p>(view: &ClusterView, live: &'p Pod) -> (Cow<'p, Pod>, Option<NodeName>) {
    let template = Placer::template_owner(live).and_then(|owner| view.template_for(live, &owner));
    let Some(template) = template.filter(|it| applies_to(it, live)) else {
        return (Cow::Borrowed(live), None);
    };
    let revision = template.pod.labels.get(REVISION_LABEL);
    let is_outdated = revision.is_some() && revision != live.labels.get(REVISION_LABEL);
    let mut pod = live.clone();
    if is_outdated {
        update(&mut pod, &template.pod);
    } else if live.sizing.generation > 1 && !live.sizing.is_sized_by_vpa {
        for container in &mut Arc::make_mut(&mut pod.sizing).containers {
            if let Some(wanted) = template.pod.sizing.containers.iter().find(|it| it.name == container.name) {
                container.spec = resized(container.spec, wanted.spec);
            }
        }
    }
    (Cow::Owned(pod), template.pod.node)
}

/// Whether the pod would be made from this template, which it would not below a StatefulSet's partition.
fn applies_to(template: &PodTemplate, pod: &Pod) -> bool {
    let ordinal = pod.meta.key.name.rsplit('-').next().and_then(|it| it.parse::<u32>().ok());
    ordinal.is_none_or(|ordinal| ordinal >= template.partition)
        || template.pod.labels.get(REVISION_LABEL) == pod.labels.get(REVISION_LABEL)
}

/// A request that the template leaves out is its limit or, without that, the default that the live pod was given.
fn request(asked: Quantity, limit: Quantity, live: Quantity) -> Quantity {
    asked.if_set().or(limit.if_set()).unwrap_or(live)
}

fn resized(live: Size, wanted: Size) -> Size {
    Size {
        requests: Amounts::of(|it: Resource| {
            request(wanted.requests[it], wanted.limits[it], live.requests[it])
        }),
        limits: Amounts::of(|it| wanted.limits[it].if_set().unwrap_or(live.limits[it])),
    }
}

/// The template's containers, and those that were injected. Each new name is taken to replace one that has gone.
fn containers(live: &[Container], template: &[Container], keeps_sizes: bool) -> Box<[Container]> {
    let find = |all: &[Container], one: &Container| all.iter().find(|it| it.name == one.name).cloned();
    let mut injected: Vec<_> = live.iter().filter(|it| find(template, it).is_none()).cloned().collect();
    let mut all = Vec::new();
    for mut container in template.iter().cloned() {
        let old = find(live, &container);
        if old.is_none()
            && let Some(renamed) = injected.iter().position(|it| it.role == container.role)
        {
            injected.remove(renamed);
        }
        container.spec = match old {
            Some(old) if keeps_sizes => old.spec,
            _ => resized(old.map(|it| it.spec).unwrap_or_default(), container.spec),
        };
        for (asked, limit) in container.extra.iter_mut().flat_map(|extra| extra.others.values_mut()) {
            *asked = request(*asked, *limit, Quantity::ZERO);
        }
        all.push(container);
    }
    all.append(&mut injected);
    all.sort_by_key(|it| it.role == Role::Main);
    all.into()
}

/// Gives a StatefulSet's pod what its template has changed since.
fn update(pod: &mut Pod, template: &Pod) {
    pod.labels = pod.labels.iter().chain(template.labels.iter()).collect();
    let (own, new) = (Arc::make_mut(&mut pod.template), &template.template);
    add_missing(&mut own.tolerations, &new.tolerations);
    add_missing(&mut own.no_execute_tolerations, &new.no_execute_tolerations);
    add_missing(&mut own.claims, &new.claims);

    let (own, new) = (Arc::make_mut(&mut pod.sizing), &template.sizing);
    own.containers = containers(&own.containers, &new.containers, own.is_sized_by_vpa);
    own.node_terms = new.node_terms.clone();
    own.has_pod_resources = new.has_pod_resources;
    let class = new.quota_scopes.get("PriorityClass");
    let mut never_preempts = own.constraints().never_preempts;
    if class.is_some() && class != own.quota_scopes.get("PriorityClass") {
        // Only the PriorityClass has the number, so the pod may be able to preempt any other.
        (own.priority, never_preempts) = (i32::MAX, false);
        own.quota_scopes = new.quota_scopes.clone();
    }
    own.constraints = Some(Arc::new(Constraints { never_preempts, ..new.constraints().clone() }));
}

fn add_missing<T: Clone + PartialEq>(own: &mut Vec<T>, more: &[T]) {
    let missing: Vec<_> = more.iter().filter(|it| !own.contains(it)).cloned().collect();
    own.extend(missing);
}
