//! The pod that asks an autoscaler for room.

use davit_core::{
    cluster::{PLACEHOLDER_LABEL, Pod},
    disruption::{ASK_TIME, Placeholder, WORKLOAD_LABEL},
};
use serde_json::json;

use crate::{
    cluster::stand_in::stand_in_spec,
    kernel::request::{Request, collection},
};

pub(super) fn create_placeholder(placeholder: &Placeholder) -> Request {
    let Placeholder { key, record, original, workload, image, stand_in } = placeholder;
    let mut spec = stand_in_spec(stand_in);
    spec["containers"][0]["name"] = "pause".into();
    spec["containers"][0]["image"] = image.as_str().into();
    // With these it passes the restricted Pod Security Standard, unless it needs a host port.
    spec["containers"][0]["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    spec["securityContext"] =
        json!({"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}});
    spec["automountServiceAccountToken"] = false.into();
    spec["enableServiceLinks"] = false.into();
    // With no grace it would leave the API before its kubelet had freed its room, and the next pod could be rejected.
    spec["terminationGracePeriodSeconds"] = 1.into();
    // The kubelet frees its room even if davit is gone.
    spec["activeDeadlineSeconds"] = ASK_TIME.as_secs().into();
    let owner = json!({
        "apiVersion": "davit.dev/v1alpha1",
        "kind": "NodeDisruption",
        "name": record.key.name,
        "uid": record.uid,
    });
    let metadata = json!({
        "name": key.name,
        "labels": {
            PLACEHOLDER_LABEL: record.uid,
            WORKLOAD_LABEL: workload,
            // Admission policies and dashboards often expect every pod to have this one.
            "app": "davit-placeholder",
            "sidecar.istio.io/inject": "false",
        },
        "annotations": {
            "davit.dev/stands-for": original.to_string(),
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            "linkerd.io/inject": "disabled",
        },
        "ownerReferences": [owner],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    Request::post(collection::<Pod>(&key.namespace), pod)
}
