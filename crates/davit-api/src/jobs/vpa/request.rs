//! The requests of `--resize` and `--recommend`.

use davit_core::{
    cluster::{Pod, RESIZE_ANNOTATION},
    jobs::vpa::{
        Checkpoint, MANAGED_LABEL, PEAKS_ANNOTATION, Recommendation, ResizeAction, Vpa, WINDOWS_ANNOTATION,
        WRITTEN_ANNOTATION, Written, seal,
    },
    kernel::Meta,
};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::checkpoint::checkpoint_status;
use crate::{
    disruption::ledger::write_ledger,
    kernel::{
        lease::Lease,
        request::{MERGE_PATCH, RESERVED, Request, STRATEGIC_PATCH, collection, path, read},
    },
};

pub(crate) fn of_action(action: &ResizeAction) -> Request {
    match action {
        ResizeAction::Resize { pod, spec, .. } => {
            Request::patch(path::<Pod>(&pod.key) + "/resize", STRATEGIC_PATCH, pod, json!({"spec": spec}))
        }
        ResizeAction::Annotate { pod, annotations, .. } => Request::patch(
            path::<Pod>(&pod.key),
            MERGE_PATCH,
            pod,
            json!({"metadata": {"annotations": annotations}}),
        ),
        ResizeAction::NoteTurns { vpa, note, .. } => {
            let note = (*note != Default::default()).then(|| json!(note).to_string());
            let annotations = json!({RESIZE_ANNOTATION: note});
            Request::patch(
                path::<Vpa>(&vpa.key),
                MERGE_PATCH,
                vpa,
                json!({"metadata": {"annotations": annotations}}),
            )
        }
        ResizeAction::NoteTurnsInLedger { ledger, turns, .. } => {
            write_ledger(ledger, json!({"turns": json!(turns).to_string()}))
        }
        ResizeAction::WriteVpa { vpa, spec, written, .. } => write_vpa(vpa, spec, written),
        ResizeAction::DeleteVpa { vpa } => {
            let preconditions = json!({"uid": vpa.uid, "resourceVersion": vpa.version.to_string()});
            Request::delete(path::<Vpa>(&vpa.key), json!({"preconditions": preconditions}))
        }
        ResizeAction::SetRecommendation { vpa, generation, containers, conditions } => {
            let recommendation = (!containers.is_empty()).then(|| json!({"containerRecommendations": containers.iter().map(recommendation).collect::<Value>()}));
            let status = json!({"observedGeneration": generation, "recommendation": recommendation, "conditions": conditions});
            Request::patch(path::<Vpa>(&vpa.key) + "/status", MERGE_PATCH, vpa, json!({"status": status}))
        }
        ResizeAction::SaveCheckpoint { checkpoint, vpa, container, old, new, .. } => {
            let windows: Value =
                new.windows.iter().map(|(pod, window)| (pod.to_string(), json!(window))).collect();
            let annotations = json!({WINDOWS_ANNOTATION: windows.to_string(), PEAKS_ANNOTATION: json!(new.peaks).to_string()});
            let body = json!({
                "apiVersion": "autoscaling.k8s.io/v1",
                "kind": "VerticalPodAutoscalerCheckpoint",
                "metadata": {"name": checkpoint.key.name, "annotations": annotations},
                "spec": {"vpaObjectName": vpa, "containerName": container},
                "status": checkpoint_status(old, new),
            });
            if checkpoint.uid.is_empty() {
                Request::post(collection::<Checkpoint>(&checkpoint.key.namespace), body)
            } else {
                Request::patch(path::<Checkpoint>(&checkpoint.key), MERGE_PATCH, checkpoint, body)
            }
        }
        ResizeAction::DeleteCheckpoint { checkpoint } => {
            let preconditions =
                json!({"uid": checkpoint.uid, "resourceVersion": checkpoint.version.to_string()});
            Request::delete(path::<Checkpoint>(&checkpoint.key), json!({"preconditions": preconditions}))
        }
        ResizeAction::ReadAdmission { lease, .. } => read::<Lease>(lease),
    }
}

fn write_vpa(vpa: &Meta, spec: &Value, written: &Written) -> Request {
    let metadata = json!({
        "name": vpa.key.name,
        "labels": {MANAGED_LABEL: seal(&vpa.key)},
        "annotations": {WRITTEN_ANNOTATION: json!(written).to_string()},
    });
    let mut body = json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": metadata, "spec": spec});
    if vpa.uid.is_empty() {
        return Request::post(collection::<Vpa>(&vpa.key.namespace), body);
    }
    // A merge patch keeps what it does not name, and a null removes it.
    for field in ["resourcePolicy", "recommenders", "startupBoost"] {
        body["spec"][field] = spec[field].clone();
    }
    for field in ["minReplicas", "evictionRequirements", "evictAfterOOMSeconds"] {
        body["spec"]["updatePolicy"][field] = spec["updatePolicy"][field].clone();
    }
    Request::patch(path::<Vpa>(&vpa.key), MERGE_PATCH, vpa, body)
}

fn recommendation(it: &Recommendation) -> Value {
    json!({
        "containerName": it.container_name,
        "target": it.target.to_json(),
        "lowerBound": it.lower_bound.to_json(),
        "upperBound": it.upper_bound.to_json(),
        "uncappedTarget": it.uncapped_target.to_json(),
    })
}

/// The versions of the metrics API, which have one shape. The second came with Kubernetes 1.37.
pub const METRICS_VERSIONS: [&str; 2] = ["v1beta1", "v1"];

/// The present use of the pods in one namespace or, with an empty namespace, in all.
pub fn pod_metrics(version: &str, namespace: &str) -> Request {
    let scope = if namespace.is_empty() {
        String::new()
    } else {
        format!("namespaces/{}/", utf8_percent_encode(namespace, RESERVED))
    };
    Request::get(format!("/apis/metrics.k8s.io/{version}/{scope}pods"))
}

/// Asks which resources the core API serves, which shows whether pods can be resized in place.
pub fn core_resources() -> Request {
    Request::get("/api/v1".into())
}
