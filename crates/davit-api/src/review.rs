//! AdmissionReviews: what the API server asks the webhook, and its answers.

use base64::{Engine, engine::general_purpose::STANDARD};
use davit_core::{
    model::{BOOST_ANNOTATION, Pod, Quantity, Resource, Role, Size, UpdateMode, Vpa},
    plan::Birth,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wire::Kind;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review {
    uid: String,
    #[serde(default)]
    namespace: String,
    kind: Value,
    #[serde(default)]
    operation: String,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
}

impl Review {
    pub fn decode(body: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            request: Review,
        }
        serde_json::from_slice::<Envelope>(body).map(|envelope| envelope.request)
    }

    pub fn is_of_vpa(&self) -> bool {
        self.kind["kind"] == "VerticalPodAutoscaler" && self.object.is_object()
    }

    /// `None` for anything that is to pass unchanged. Containers that outgrow their pod's own resources would be refused.
    pub fn new_pod(&self) -> Option<Pod> {
        let has_own = self.object["spec"]["resources"].as_object().is_some_and(|it| !it.is_empty());
        let is_wanted = self.kind["kind"] == "Pod" && self.operation == "CREATE" && !has_own;
        let mut pod = Pod::decode(&is_wanted.then(|| self.object.to_string())?).ok()?;
        pod.meta.key.namespace = self.namespace.as_str().into();
        Some(pod)
    }

    fn answer(&self, mut response: Value) -> Value {
        response["uid"] = self.uid.as_str().into();
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }

    /// Each change is a path and its new value.
    pub fn allow(&self, changes: &[(String, Value)], warnings: &[&str]) -> Value {
        let mut response = json!({"allowed": true, "warnings": warnings});
        if !changes.is_empty() {
            let patch: Value = changes
                .iter()
                .map(|(path, value)| json!({"op": "add", "path": path, "value": value}))
                .collect();
            (response["patchType"], response["patch"]) =
                ("JSONPatch".into(), STANDARD.encode(patch.to_string()).into());
        }
        self.answer(response)
    }

    pub fn allow_sized(&self, pod: &Pod, birth: &Birth) -> Value {
        let (mut changes, mut updates) = (Vec::new(), Vec::new());
        let mut annotations = self.object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        let first_main = pod.sizing.containers.iter().filter(|it| it.role != Role::Main).count();
        for (place, (container, (size, before_boost))) in
            pod.sizing.containers.iter().zip(&birth.sizes).enumerate()
        {
            let (list, noun, index) = match place.checked_sub(first_main) {
                Some(index) => ("containers", "container", index),
                None => ("initContainers", "init container", place),
            };
            let (resources, words) =
                with_size(&self.object["spec"][list][index]["resources"], container.spec, *size);
            if !words.is_empty() {
                changes.push((format!("/spec/{list}/{index}/resources"), resources));
                updates.push(format!("{noun} {index}: {}", words.join(", ")));
            }
            let original = before_boost
                .map(|it| json!({"requests": it.requests.to_json(), "limits": it.limits.to_json()}));
            annotations.extend(
                original.map(|it| (format!("{BOOST_ANNOTATION}{}", container.name), it.to_string().into())),
            );
        }
        let seen: Vec<_> =
            pod.sizing.containers.iter().filter(|it| it.role != Role::Init).map(|it| &*it.name).collect();
        annotations.insert("vpaObservedContainers".into(), seen.join(", ").into());
        let summary = format!("Pod resources updated by {}: {}", birth.vpa, updates.join("; "));
        annotations.extend((!updates.is_empty()).then(|| ("vpaUpdates".into(), summary.into())));
        changes.push(("/metadata/annotations".into(), annotations.into()));
        self.allow(&changes, &[])
    }

    /// A change that leaves the spec alone always passes, so that a bad VPA can still be annotated or deleted.
    pub fn judge_vpa(&self) -> Value {
        let spec = &self.object["spec"];
        if *spec == self.old_object["spec"] {
            return self.allow(&[], &[]);
        }
        let vpa = Vpa::decode(&json!({"metadata": {}, "spec": spec}).to_string()).unwrap_or_default();
        if let Some(message) = vpa.error.or_else(|| ambiguity(spec)) {
            return self.answer(json!({"allowed": false, "status": {"code": 400, "message": message}}));
        }
        let default = spec["updatePolicy"]
            .is_null()
            .then(|| ("/spec/updatePolicy".into(), json!({"updateMode": "Recreate"})));
        let warning = (vpa.mode == UpdateMode::Auto)
            .then_some("updateMode Auto is deprecated; write Recreate or InPlaceOrRecreate");
        self.allow(default.as_slice(), warning.as_slice())
    }
}

/// The container's resources with the new size in them, and the name of each part that changed.
fn with_size(resources: &Value, old: Size, new: Size) -> (Value, Vec<String>) {
    let (mut resources, mut words) =
        (if resources.is_object() { resources.clone() } else { json!({}) }, Vec::new());
    for (field, noun, old, new) in
        [("requests", "request", old.requests, new.requests), ("limits", "limit", old.limits, new.limits)]
    {
        for it in Resource::ALL.into_iter().filter(|it| old[*it] != new[*it]) {
            if !resources[field].is_object() {
                resources[field] = json!({});
            }
            resources[field][it.as_str()] = it.print(new[it]).into();
            words.push(format!("{} {noun}", it.as_str()));
        }
    }
    (resources, words)
}

/// What davit could work with, but is more likely a slip.
fn ambiguity(spec: &Value) -> Option<String> {
    if spec["updatePolicy"].is_object() && spec["updatePolicy"]["updateMode"].is_null() {
        return Some("spec.updatePolicy has no updateMode".into());
    }
    spec["resourcePolicy"]["containerPolicies"].as_array()?.iter().enumerate().find_map(|(index, policy)| {
        let is_too_fine = |bound: &&str| {
            let text = |it: &str| policy[*bound][it].as_str().unwrap_or_default();
            Quantity::is_too_fine(text("cpu"))
                || text("memory").parse::<Quantity>().is_ok_and(|it| it.millis() % 1000 > 0)
        };
        let what = match ["minAllowed", "maxAllowed"].into_iter().find(is_too_fine) {
            Some(bound) => format!(".{bound} is finer than a millicore or a byte"),
            None if policy["mode"] == "Off" && policy["controlledValues"] == "RequestsAndLimits" => {
                " has controlledValues, but its mode is Off".into()
            }
            None => return None,
        };
        Some(format!("spec.resourcePolicy.containerPolicies[{index}]{what}"))
    })
}
