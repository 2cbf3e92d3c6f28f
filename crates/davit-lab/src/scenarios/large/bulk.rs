//! The parts that the objects of a large cluster have in common.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::Timestamp;
use serde_json::{Value, json};

static PARTS: LazyLock<BTreeMap<&[u8], String>> = LazyLock::new(|| {
    let then = format!("{:.0}", Timestamp::now());
    let digest = format!("sha256:{}", "0123456789abcdef".repeat(4));
    let conditions = |ready: &str| {
        let condition = |kind: &str, status: &str| json!({"type": kind, "status": status, "lastProbeTime": null, "lastTransitionTime": then});
        let started =
            ["PodReadyToStartContainers", "Initialized", "PodScheduled"].map(|kind| condition(kind, "True"));
        started
            .into_iter()
            .chain(["Ready", "ContainersReady"].map(|kind| condition(kind, ready)))
            .collect::<Value>()
    };
    let toleration = |key: &str| json!({"key": format!("node.kubernetes.io/{key}"), "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    let variable = |number| json!({"name": format!("SERVICE_SETTING_{number}"), "value": "backend.team.svc.cluster.local:8443"});
    let image =
        |number| json!({"names": [format!("lab.invalid/image-{number}@{digest}")], "sizeBytes": 123_456_789});
    let fields = |count| {
        let field = |number| {
            (format!("k:{{\"name\":\"field-{number}\"}}"), json!({".": {}, "f:name": {}, "f:value": {}}))
        };
        json!({"f:spec": (0..count).map(field).collect::<Value>()})
    };
    let manager = |name: &str, count: usize| json!({"manager": name, "operation": "Update", "apiVersion": "v1", "time": then, "fieldsType": "FieldsV1", "fieldsV1": fields(count)});
    let token = json!({"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}});
    let namespace =
        json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
    let used = |name: &str| json!({"name": name, "usage": {"cpu": "190000000n", "memory": "440000Ki"}});
    let parts = [
        ("then", json!(then)),
        ("digest", json!(digest)),
        ("ready", conditions("True")),
        ("unready", conditions("False")),
        ("running", json!({"running": {"startedAt": then}})),
        ("linux", json!({"kubernetes.io/os": "linux"})),
        ("tolerations", json!(["not-ready", "unreachable"].map(toleration))),
        ("env", (0..10).map(variable).collect()),
        ("images", (0..25).map(image).collect()),
        ("managedFields", json!([manager("kube-controller-manager", 28), manager("kubelet", 12)])),
        (
            "annotations",
            json!({"checksum/config": digest, "prometheus.io/port": "9090", "prometheus.io/scrape": "true"}),
        ),
        (
            "probe",
            json!({"httpGet": {"path": "/readyz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10, "failureThreshold": 3}),
        ),
        ("mounts", json!([{"name": "config", "mountPath": "/etc/config", "readOnly": true}])),
        (
            "volumes",
            json!([{"name": "config", "projected": {"sources": [token, {"downwardAPI": {"items": [namespace]}}]}}]),
        ),
        ("usage", json!(super::CONTAINERS.map(used))),
    ];
    parts.into_iter().map(|(name, part)| (name.as_bytes(), part.to_string())).collect()
});

/// Puts each part in the place of its name. `"@now"` is the time.
pub fn expand(json: &[u8]) -> Vec<u8> {
    let (mut whole, mut copied) = (Vec::with_capacity(json.len() * 4), 0);
    let now = format!("\"{:.0}\"", Timestamp::now());
    for start in memchr::memmem::find_iter(json, b":\"@").map(|place| place + 1) {
        let name = json[start + 2..].split(|byte| *byte == b'"').next().unwrap_or_default();
        let part = if name == b"now" { Some(&now) } else { PARTS.get(name) };
        if let Some(part) = part {
            whole.extend_from_slice(&json[copied..start]);
            whole.extend_from_slice(part.as_bytes());
            copied = start + name.len() + 3;
        }
    }
    whole.extend_from_slice(&json[copied..]);
    whole
}
