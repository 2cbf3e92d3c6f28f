//! What kube-state-metrics 2 says about a pod and its owners.

use super::{ContainerLife, Owner, PodLife, Seconds, Series};

/// The pod's owner, and the requests and restarts of those containers that have any.
pub fn pod_series(pod: &PodLife, times: &[Seconds]) -> Vec<Series> {
    let mut all = vec![owned(constant("kube_pod_owner", times, 1.0), pod.owner.as_ref())];
    for container in &pod.containers {
        let series = requests(container, times).into_iter().chain(restarts(container, times));
        all.extend(series.map(|one| one.with("container", &container.name)));
    }
    let uid = pod.uid();
    let labels = [("namespace", &*pod.namespace), ("pod", &pod.name), ("uid", &uid)];
    all.into_iter().map(|one| one.with_all(&labels)).collect()
}

/// Who owns a ReplicaSet or a Job. No such metric exists for other kinds.
pub fn owner_series(namespace: &str, owner: &Owner, times: &[Seconds]) -> Option<Series> {
    let (metric, label) = match owner.kind.as_str() {
        "ReplicaSet" => ("kube_replicaset_owner", "replicaset"),
        "Job" => ("kube_job_owner", "job_name"),
        _ => return None,
    };
    let series = constant(metric, times, 1.0).with("namespace", namespace).with(label, &owner.name);
    Some(owned(series, owner.parent.as_deref()))
}

fn owned(series: Series, owner: Option<&Owner>) -> Series {
    let Some(Owner { kind, name, .. }) = owner else { return series };
    series.with_all(&[("owner_kind", kind), ("owner_name", name), ("owner_is_controller", "true")])
}

fn requests(container: &ContainerLife, times: &[Seconds]) -> Vec<Series> {
    let Some(requests) = container.requests else { return Vec::new() };
    let series = |resource, unit, value| {
        constant("kube_pod_container_resource_requests", times, value)
            .with_all(&[("resource", resource), ("unit", unit)])
    };
    vec![series("cpu", "core", requests.cores), series("memory", "byte", requests.bytes)]
}

fn restarts(container: &ContainerLife, times: &[Seconds]) -> Vec<Series> {
    if container.restarts.is_empty() {
        return Vec::new();
    }
    let counts = times.iter().map(|at| (*at, container.restarts_by(*at) as f64)).collect();
    let mut all = vec![Series::new("kube_pod_container_status_restarts_total", counts)];
    let last_reason = |at| Some(container.restarts[container.restarts_by(at).checked_sub(1)?].1);
    for reason in ["Error", "OOMKilled"] {
        let times: Vec<_> = times.iter().copied().filter(|at| last_reason(*at) == Some(reason)).collect();
        all.push(
            constant("kube_pod_container_status_last_terminated_reason", &times, 1.0).with("reason", reason),
        );
    }
    all
}

fn constant(metric: &str, times: &[Seconds], value: f64) -> Series {
    Series::new(metric, times.iter().map(|at| (*at, value)).collect())
}
