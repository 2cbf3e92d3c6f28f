//! The AdmissionReview of an eviction, and the answer to it.

use davit_core::{
    jobs::guard::{Ask, Verdict},
    kernel::{Key, Name, Uid},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::kernel::{metadata::or_default, ownership::MANAGER};

/// The path on the webhook's server at which evictions are reviewed.
pub const PATH: &str = "/evictions";
/// The name of the guard's entry in its ValidatingWebhookConfiguration. Callers see it in every denial.
pub const WEBHOOK: &str = "guard.davit.dev";

/// The review of one eviction. It holds no pod, and only as much of the Eviction as its caller sent.
#[derive(Debug)]
pub struct EvictionReview {
    uid: String,
    /// `None` if the review is of anything else.
    pub ask: Option<Ask>,
}

#[derive(Deserialize)]
struct Envelope {
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    uid: String,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    namespace: Name,
    #[serde(default)]
    name: Name,
    #[serde(default, deserialize_with = "or_default")]
    user_info: User,
    #[serde(default, deserialize_with = "or_default")]
    dry_run: bool,
    #[serde(default, deserialize_with = "or_default")]
    options: Options,
    #[serde(default, deserialize_with = "or_default")]
    object: Eviction,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

/// The options of the call, or those of the deletion that it asks for.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    #[serde(deserialize_with = "or_default")]
    dry_run: Vec<IgnoredAny>,
    field_manager: String,
    #[serde(deserialize_with = "or_default")]
    preconditions: Preconditions,
}

#[derive(Default, Deserialize)]
struct Preconditions {
    uid: Option<Uid>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Eviction {
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    delete_options: Options,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    #[serde(deserialize_with = "or_default")]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Annotations {
    requested_by: String,
}

impl EvictionReview {
    /// Reads the body that the API server posted.
    pub fn decode(body: &[u8]) -> serde_json::Result<Self> {
        let Envelope { request } = serde_json::from_slice(body)?;
        let Eviction { metadata, delete_options } = request.object;
        let ask = (request.sub_resource == "eviction").then(|| Ask {
            pod: Key::new(request.namespace, request.name),
            uid: delete_options.preconditions.uid,
            user: request.user_info.username,
            is_own: request.options.field_manager == MANAGER,
            is_deschedulers: metadata.annotations.requested_by.contains("descheduler"),
            // `kubectl drain --dry-run=server` sets only the second.
            is_dry_run: request.dry_run || !delete_options.dry_run.is_empty(),
        });
        Ok(Self { uid: request.uid, ask })
    }

    /// The AdmissionReview that gives this verdict.
    pub fn answer(&self, verdict: &Verdict) -> Value {
        let response = match verdict {
            Verdict::Pass { warning, .. } => {
                let warnings: Vec<_> = warning.iter().collect();
                json!({"uid": self.uid, "allowed": true, "warnings": warnings})
            }
            // Callers try again after a 429, and give up after any other code.
            Verdict::Hold { message, .. } => json!({
                "uid": self.uid,
                "allowed": false,
                "status": {"code": 429, "reason": "TooManyRequests", "message": message},
            }),
        };
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// The CEL that keeps davit's own evictions from the webhook, so that a replica which hangs delays no deadline.
pub fn match_condition() -> Value {
    let is_own = format!("has(request.options.fieldManager) && request.options.fieldManager == '{MANAGER}'");
    json!({"name": "not-davit", "expression": format!("!({is_own})")})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(extra: Value) -> Option<Ask> {
        let mut request = json!({"uid": "1", "subResource": "eviction", "namespace": "shop", "name": "web-0",
            "userInfo": {"username": "jane"}, "dryRun": false, "oldObject": null,
            "object": {"metadata": {"name": "web-0", "creationTimestamp": null}}});
        request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        EvictionReview::decode(json!({"request": request}).to_string().as_bytes()).unwrap().ask
    }

    #[test]
    fn a_review_says_who_asks_for_which_pod_and_whether_in_earnest() {
        let plain = Ask { pod: Key::new("shop", "web-0"), user: "jane".into(), ..Ask::default() };
        let object = |object: Value| json!({"object": object});
        for (extra, wanted) in [
            (json!({"options": null}), plain.clone()),
            (object(json!({"deleteOptions": {"dryRun": null, "preconditions": null}})), plain.clone()),
            (json!({"dryRun": true}), Ask { is_dry_run: true, ..plain.clone() }),
            (
                object(json!({"deleteOptions": {"dryRun": ["All"]}})),
                Ask { is_dry_run: true, ..plain.clone() },
            ),
            (json!({"options": {"fieldManager": "davit"}}), Ask { is_own: true, ..plain.clone() }),
            (
                object(json!({"deleteOptions": {"preconditions": {"uid": "u"}}})),
                Ask { uid: Some("u".into()), ..plain.clone() },
            ),
            (
                object(json!({"metadata": {"annotations": {"requested-by": "sigs.k8s.io/descheduler"}}})),
                Ask { is_deschedulers: true, ..plain.clone() },
            ),
        ] {
            assert_eq!(ask(extra.clone()), Some(wanted), "{extra}");
        }
        assert_eq!(ask(json!({"subResource": "binding"})), None);
    }

    #[test]
    fn what_is_no_review_is_an_error() {
        let deep = format!(r#"{{"request": {{"uid": "1", "object": {}"#, "[".repeat(100_000));
        for body in [&b""[..], b"{}", b"\xff", br#"{"request": {"uid": 1}}"#, deep.as_bytes()] {
            assert!(EvictionReview::decode(body).is_err());
        }
    }
}
