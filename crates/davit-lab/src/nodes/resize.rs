//! What a kubelet reports of a resize, and the VerticalPodAutoscalers that ask for one. Only CPU takes room here.

use davit_core::kernel::Quantity;
use serde_json::{Value, json};

use crate::{
    minimal_definition,
    object::{condition, items, name},
};

/// How many cores every node has. A resize beyond this is infeasible, and one that must wait for room is deferred.
pub const NODE_CORES: u64 = 64;
/// A pod annotation that makes every resize fail, with this message.
pub const ERROR: &str = "lab.davit.dev/resize-error";
/// The type of the pod condition for a resize that is deferred or infeasible.
pub const PENDING: &str = "PodResizePending";
/// The type of the pod condition for a resize that has its room and is not yet applied.
pub const IN_PROGRESS: &str = "PodResizeInProgress";

/// Enough of a CRD to store VerticalPodAutoscalers, with none of upstream's validation.
pub fn vpa_definition() -> Value {
    let mut definition =
        minimal_definition("autoscaling.k8s.io", "v1", "VerticalPodAutoscaler", "Namespaced");
    definition["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
    definition
}

/// The API path of one VerticalPodAutoscaler.
pub fn vpa_path(namespace: &str, name: &str) -> String {
    format!("/apis/autoscaling.k8s.io/v1/namespaces/{namespace}/verticalpodautoscalers/{name}")
}

/// A VerticalPodAutoscaler in this update mode, named as its target is.
pub fn vpa(target: &Value, mode: &str) -> Value {
    let reference = json!({"apiVersion": target["apiVersion"], "kind": target["kind"], "name": name(target)});
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscaler",
        "metadata": {"name": name(target), "namespace": target["metadata"]["namespace"]},
        "spec": {"targetRef": reference, "updatePolicy": {"updateMode": mode}},
    })
}

/// A VPA's status, with bounds a tenth off the target.
pub fn recommendation(containers: &[&str], millicores: u64) -> Value {
    let cpu = |tenths: u64| json!({"cpu": format!("{}m", millicores * tenths / 10)});
    let one =
        |name| json!({"containerName": name, "target": cpu(10), "lowerBound": cpu(9), "upperBound": cpu(11)});
    json!({"recommendation": {"containerRecommendations": containers.iter().map(one).collect::<Value>()}})
}

/// A VPA's status for the memory of the container `main`, with bounds a tenth off the target.
pub fn memory_recommendation(mebibytes: u64) -> Value {
    let memory = |tenths: u64| json!({"memory": format!("{}Mi", mebibytes * tenths / 10)});
    let row = json!({"containerName": "main", "target": memory(10), "lowerBound": memory(9), "upperBound": memory(11)});
    json!({"recommendation": {"containerRecommendations": [row]}})
}

/// The `lastState` of a container that was killed for memory at this time.
pub fn killed_for_memory(at: impl Into<Value>) -> Value {
    let at = at.into();
    json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "startedAt": at, "finishedAt": at}})
}

/// The memory that the pod runs with.
pub fn actual_mebibytes(pod: &Value) -> u64 {
    let memory =
        |status: &Value| status["resources"]["requests"]["memory"].as_str()?.parse::<Quantity>().ok();
    statuses(pod).filter_map(memory).sum::<Quantity>().in_units_of(1000 << 20)
}

/// A container's resources with this CPU request, and twice that as the limit.
pub fn resources(millicores: u64) -> Value {
    json!({"requests": {"cpu": format!("{millicores}m")}, "limits": {"cpu": format!("{}m", 2 * millicores)}})
}

/// The CPU in a list of resources, or 0 if it has none.
pub fn millicores(list: &Value) -> u64 {
    list["cpu"].as_str().and_then(|text| text.parse::<Quantity>().ok()).map_or(0, |cpu| cpu.millis() as u64)
}

/// The CPU that the spec asks for.
pub fn requested(pod: &Value) -> u64 {
    containers(pod).map(|container| millicores(&container["resources"]["requests"])).sum()
}

/// The CPU that the pod runs with.
pub fn actual(pod: &Value) -> u64 {
    statuses(pod).map(|status| millicores(&status["resources"]["requests"])).sum()
}

/// Whether the pod runs with the CPU that it asks for, and no resize is pending or in progress.
pub fn is_settled(pod: &Value) -> bool {
    condition(pod, PENDING).or(condition(pod, IN_PROGRESS)).is_none() && requested(pod) == actual(pod)
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]))
}

fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).iter().chain(items(&pod["status"]["containerStatuses"]))
}

/// How far a kubelet says that a resize has got.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Report {
    /// The resize has no room, for this reason.
    Pending(&'static str),
    Admitted,
    Applied,
}

/// A strategic merge patch of the status. It is empty for a pod that asks for nothing.
pub(crate) fn status(pod: &Value, report: Report, now: &str) -> Value {
    let (generation, error) =
        (&pod["metadata"]["generation"], pod["metadata"]["annotations"][ERROR].as_str());
    if containers(pod).all(|container| container["resources"].as_object().is_none_or(|it| it.is_empty())) {
        return json!({"conditions": []});
    }
    let set = |kind: &str, status: &str, reason: &str, message: &str| json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now, "observedGeneration": generation});
    let clear = |kind: &str| json!({"type": kind, "$patch": "delete"});
    let mut conditions = match report {
        Report::Pending(reason) => {
            vec![set(PENDING, "True", reason, "Node didn't have enough resource: cpu")]
        }
        Report::Admitted => vec![
            clear(PENDING),
            set(IN_PROGRESS, "True", error.map_or("", |_| "Error"), error.unwrap_or_default()),
        ],
        Report::Applied => vec![clear(PENDING), clear(IN_PROGRESS)],
    };
    let mut patch = json!({"observedGeneration": generation});
    if let Report::Pending(_) = report {
        patch["conditions"] = conditions.into();
        return patch;
    }
    let mut restarts_any = false;
    for (list, field) in [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")] {
        let status = |container: &Value| {
            let old =
                statuses(pod).find(|status| status["name"] == container["name"]).unwrap_or(&Value::Null);
            let (wanted, policies) = (&container["resources"], items(&container["resizePolicy"]));
            let restarts = policies.iter().any(|it| it["restartPolicy"] == "RestartContainer")
                && old.is_object()
                && millicores(&old["resources"]["requests"]) != millicores(&wanted["requests"]);
            restarts_any |= restarts;
            let count =
                old["restartCount"].as_u64().unwrap_or(0) + u64::from(restarts && report == Report::Applied);
            json!({
                "name": container["name"], "image": container["image"], "imageID": "", "ready": true, "restartCount": count,
                "state": {"running": {"startedAt": now}},
                "allocatedResources": wanted["requests"],
                "resources": if report == Report::Applied { as_the_runtime_has_it(wanted) } else { old["resources"].clone() },
            })
        };
        let all: Vec<_> = items(&pod["spec"][list]).iter().map(status).collect();
        if !all.is_empty() {
            patch[field] = all.into();
        }
    }
    let is_ready = report == Report::Applied || !restarts_any;
    if restarts_any || (statuses(pod).next().is_some() && condition(pod, IN_PROGRESS).is_some()) {
        conditions.push(set("Ready", if is_ready { "True" } else { "False" }, "", ""));
    }
    patch["conditions"] = conditions.into();
    patch
}

/// The resources as the container runtime reports them. The systemd cgroup driver rounds a CPU quota up to 10m.
fn as_the_runtime_has_it(resources: &Value) -> Value {
    let mut rounded = resources.clone();
    if let limit @ 1.. = millicores(&resources["limits"]) {
        rounded["limits"]["cpu"] = format!("{}m", limit.next_multiple_of(10)).into();
    }
    rounded
}
