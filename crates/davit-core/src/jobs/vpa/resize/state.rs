//! What a pod shows of its size.

use serde_json::{Value, json};

use crate::{
    cluster::{Container, Pod, Qos, ResizeStage, Resource, Role, Size},
    jobs::vpa::action::ResizeAction,
    kernel::{Quantity, digest},
};

/// Whether the two differ only by rounding. The runtime reads CPU back from shares and quotas, and memory from whole
/// pages.
fn is_rounding(resource: Resource, asked: Quantity, reported: Quantity) -> bool {
    let slack = match resource {
        Resource::Cpu => 10.max(asked.millis() / 50),
        Resource::Memory => (64 << 10) * 1000,
    };
    (asked.millis() - reported.millis()).abs() <= slack
}

fn has_its_spec(container: &Container) -> bool {
    let (spec, actual) = (container.spec, container.actual());
    let agrees = |it, asked: Quantity, reported: Quantity| {
        asked.if_set().is_none() || is_rounding(it, asked, reported)
    };
    Resource::ALL.into_iter().all(|it| {
        agrees(it, spec.requests[it], actual.requests[it]) && agrees(it, spec.limits[it], actual.limits[it])
    })
}

/// Whether the kubelet has seen the spec and has nothing left to do, and the runtime agrees.
pub(super) fn has_taken_effect(pod: &Pod) -> bool {
    pod.sizing.open.is_none() && pod.sizing.containers.iter().all(has_its_spec)
}

/// Whether a resize that may restart a container is still under way.
pub(super) fn may_be_restarting(pod: &Pod) -> bool {
    let restarts = |container: &Container| container.restarts_for.cpu || container.restarts_for.memory;
    pod.sizing.containers.iter().any(restarts) && !has_taken_effect(pod)
}

pub(super) fn specs(pod: &Pod) -> Vec<Size> {
    pod.sizing.containers.iter().map(|container| container.spec).collect()
}

/// What each container runs with, in the spec's own figures wherever only rounding differs.
pub(super) fn current(pod: &Pod) -> Vec<Size> {
    let Some(open) = &pod.sizing.open else { return specs(pod) };
    let of = |container: &Container| {
        let (spec, actual, mut size) = (container.spec, container.actual(), container.spec);
        for it in Resource::ALL {
            let (request, limit) = (spec.requests[it], spec.limits[it]);
            let unless_rounded =
                |asked, reported| if is_rounding(it, asked, reported) { asked } else { reported };
            let is_admitted = container.allocated()[it] == request;
            if is_admitted && open.stage != ResizeStage::InProgress {
                continue;
            }
            let old_request = if is_admitted {
                unless_rounded(request, actual.requests[it])
            } else {
                container.allocated()[it]
            };
            // A limit cannot be taken off again.
            let old_limit =
                limit.if_set().map(|_| unless_rounded(limit, actual.limits[it].if_set().unwrap_or(limit)));
            (size.requests[it], size.limits[it]) = match old_limit {
                None => (old_request, limit),
                Some(old_limit) if request == limit && old_request == request => (old_limit, old_limit),
                Some(_) if request == limit && is_rounding(it, old_request, actual.limits[it]) => {
                    (old_request, old_request)
                }
                Some(old_limit) => (old_request, old_limit.max(old_request)),
            };
        }
        size
    };
    pod.sizing.containers.iter().map(of).collect()
}

/// The write that puts the spec back to what the pod runs with, if the server would take one.
pub(super) fn withdrawal(pod: &Pod) -> Option<ResizeAction> {
    let (specs, current) = (specs(pod), current(pod));
    let (attempt, spec) = (pod.meta.uid.clone().into(), patch(pod, &current));
    (specs != current && Qos::of(&specs) == Qos::of(&current)).then(|| ResizeAction::Resize {
        attempt,
        pod: pod.meta.clone(),
        spec,
        withdraws: true,
    })
}

/// Whether the change restarts a container, by its `resizePolicy`.
pub(super) fn restarts(pod: &Pod, from: &[Size], to: &[Size]) -> bool {
    pod.sizing.containers.iter().zip(from.iter().zip(to)).any(|(container, (from, to))| {
        let changes = |it| (from.requests[it], from.limits[it]) != (to.requests[it], to.limits[it]);
        Resource::ALL.into_iter().any(|it| container.restarts_for[it] && changes(it))
    })
}

/// A digest of the requests. It is stored, so what goes into it must never change.
pub(super) fn size_digest(sizes: &[Size]) -> String {
    let requests =
        sizes.iter().map(|it| format!("{} {}", it.requests.cpu.millis(), it.requests.memory.millis()));
    digest(&requests.collect::<Vec<_>>().join(","))
}

/// A strategic merge patch of the spec. It names every container, so that their order stays.
pub(super) fn patch(pod: &Pod, sizes: &[Size]) -> Value {
    let mut lists = [Vec::new(), Vec::new()];
    for (container, size) in pod.sizing.containers.iter().zip(sizes) {
        let mut entry = json!({"name": container.name});
        for it in Resource::ALL {
            for (field, old, new) in [
                ("requests", container.spec.requests, size.requests),
                ("limits", container.spec.limits, size.limits),
            ] {
                if old[it] != new[it] {
                    entry["resources"][field][it.as_str()] = it.print(new[it]).into();
                }
            }
        }
        lists[usize::from(container.role == Role::Main)].push(entry);
    }
    let changed = ["initContainers", "containers"].into_iter().zip(lists);
    let changed = changed.filter(|(_, list)| list.iter().any(|entry| entry["resources"].is_object()));
    Value::Object(changed.map(|(field, list)| (field.to_owned(), list.into())).collect())
}
