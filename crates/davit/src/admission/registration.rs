//! davit's entries in its webhook configurations.
//!
//! Managed control planes edit every webhook, and put their edits back if they are undone. davit therefore notes what it
//! last asked for, and changes a field only when that changes, or when the webhook would no longer reach it.

use base64::{Engine, engine::general_purpose::STANDARD};
use davit_api::{guard, keys::NAME_LABEL};
use davit_core::jobs::vpa::VpaScope;
use serde_json::{Value, json};

use crate::args::admission::WebhookServerArgs;

/// The annotation that holds what davit last asked for, less the `clientConfig`.
pub(super) const NOTE: &str = "davit.dev/registered";
const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];

/// One of davit's webhooks.
#[derive(Clone, Copy)]
pub(super) enum Webhook<'a> {
    Sizing(&'a VpaScope),
    Guard,
}

/// The kind of configuration that a webhook is registered in, and the name of its entry there.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub name: &'static str,
    pub collection: &'static str,
    pub entry: &'static str,
}

pub(super) const MUTATING: Kind = Kind {
    name: "MutatingWebhookConfiguration",
    collection: "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    entry: "sizing.davit.dev",
};
pub(super) const VALIDATING: Kind = Kind {
    name: "ValidatingWebhookConfiguration",
    collection: "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    entry: guard::WEBHOOK,
};

impl Webhook<'_> {
    pub fn kind(self) -> Kind {
        match self {
            Self::Sizing(_) => MUTATING,
            Self::Guard => VALIDATING,
        }
    }

    /// The fields in which the two entries differ.
    fn fields(self) -> Value {
        let rule = |group: &str, resource: &str, operations: &[&str]| json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": operations, "scope": "Namespaced"});
        let Self::Sizing(scope) = self else {
            // An Eviction has none of its pod's labels, so no selector can narrow this.
            return json!({
                "rules": [rule("", "pods/eviction", &["CREATE"])],
                "namespaceSelector": {},
                "objectSelector": {},
                "matchConditions": [guard::match_condition()],
                "sideEffects": "NoneOnDryRun",
            });
        };
        let selector = |key: &str, operator: &str, values: Value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let ignored: Vec<_> = scope.ignored.iter().filter(|name| !name.is_empty()).collect();
        let namespaces = match &scope.only {
            Some(only) => selector("kubernetes.io/metadata.name", "In", json!([only])),
            None if ignored.is_empty() => json!({}),
            None => selector("kubernetes.io/metadata.name", "NotIn", json!(ignored)),
        };
        json!({
            "rules": [rule("", "pods", &["CREATE"]), rule("autoscaling.k8s.io", "verticalpodautoscalers", &["CREATE", "UPDATE"])],
            "namespaceSelector": namespaces,
            "objectSelector": selector(NAME_LABEL, "NotIn", json!(["davit"])),
            // Webhooks are called in the order of their names, and upstream's comes after most that inject a container.
            "reinvocationPolicy": "IfNeeded",
            "sideEffects": "None",
        })
    }
}

/// The webhook entry that davit wants.
pub(super) struct Registration {
    kind: Kind,
    client: Value,
    /// The rest of the entry. It has every field that the server would default, so that it reads back the same.
    fields: Value,
}

pub(super) fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

impl Registration {
    /// The entry for these flags, trusting the certificates in `bundle`.
    pub fn new(webhook: Webhook<'_>, args: &WebhookServerArgs, namespace: &str, bundle: &str) -> Self {
        let mut client = match &args.admission_url {
            Some(url) => json!({"url": url.to_string()}),
            None => json!({"service": {"namespace": namespace, "name": args.webhook_service, "port": 443}}),
        };
        match (webhook, &args.admission_url) {
            (Webhook::Guard, Some(url)) => {
                client["url"] = format!("{}{}", url.to_string().trim_end_matches('/'), guard::PATH).into()
            }
            (Webhook::Guard, None) => client["service"]["path"] = guard::PATH.into(),
            (Webhook::Sizing(_), _) => {}
        }
        client["caBundle"] = STANDARD.encode(bundle).into();
        let mut fields = webhook.fields();
        fields["name"] = webhook.kind().entry.into();
        fields["failurePolicy"] = "Ignore".into();
        fields["matchPolicy"] = "Equivalent".into();
        fields["timeoutSeconds"] = args.webhook_timeout_seconds.into();
        fields["admissionReviewVersions"] = json!(["v1"]);
        Self { kind: webhook.kind(), client, fields }
    }

    /// A merge patch for the configuration that was `seen`, or all of a new one. `None` if it is as it should be.
    pub fn patch(&self, name: &str, seen: Option<&Value>) -> Option<Value> {
        let seen = seen.unwrap_or(&Value::Null);
        let noted =
            seen["metadata"]["annotations"][NOTE].as_str().and_then(|text| text.parse::<Value>().ok());
        let noted = noted.unwrap_or_default();
        let mut webhooks = list(&seen["webhooks"]);
        match webhooks.iter_mut().find(|it| it["name"] == self.kind.entry) {
            Some(own) => self.merge(own, &noted),
            None => {
                webhooks.push(json!({}));
                self.merge(webhooks.last_mut()?, &Value::Null);
            }
        }
        if webhooks == list(&seen["webhooks"]) && noted == self.fields {
            return None;
        }
        let metadata = json!({"name": name, "labels": {NAME_LABEL: "davit"}, "annotations": {NOTE: self.fields.to_string()}});
        Some(
            json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": self.kind.name, "metadata": metadata, "webhooks": webhooks}),
        )
    }

    fn merge(&self, webhook: &mut Value, noted: &Value) {
        webhook["clientConfig"] = self.client.clone();
        for (field, wanted) in self.fields.as_object().into_iter().flatten() {
            if SELECTORS.contains(&field.as_str()) && !noted.is_null() {
                let [mut terms, old, new] =
                    [&webhook[field], &noted[field], wanted].map(|it| list(&it["matchExpressions"]));
                terms.retain(|term| new.contains(term) || !old.contains(term));
                let missing: Vec<_> =
                    new.into_iter().filter(|term| !terms.contains(term) && !old.contains(term)).collect();
                terms.extend(missing);
                if terms != list(&webhook[field]["matchExpressions"]) {
                    webhook[field]["matchExpressions"] = terms.into();
                }
            } else if noted[field] != *wanted || webhook[field].is_null() {
                webhook[field] = wanted.clone();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanting(bundle: &str, timeout: u8, terms: &[&str]) -> Registration {
        let fields = json!({"name": MUTATING.entry, "timeoutSeconds": timeout, "namespaceSelector": {"matchExpressions": terms}});
        Registration { kind: MUTATING, client: json!({"caBundle": bundle}), fields }
    }

    #[test]
    fn what_a_platform_adds_or_edits_stays_through_a_rotation_and_a_change_of_flags() {
        let mut stored = wanting("a", 30, &["own"]).patch("n", None).unwrap();
        stored["webhooks"][0]["namespaceSelector"]["matchExpressions"] = json!(["theirs", "own"]);
        stored["webhooks"][0]["matchConditions"] = json!(["theirs"]);
        stored["webhooks"][0]["timeoutSeconds"] = 15.into();
        stored["webhooks"].as_array_mut().unwrap().push(json!({"name": "theirs"}));
        assert_eq!(wanting("a", 30, &["own"]).patch("n", Some(&stored)), None);

        let rotated = wanting("b", 30, &["own"]).patch("n", Some(&stored)).unwrap();
        stored["webhooks"][0]["clientConfig"]["caBundle"] = "b".into();
        assert_eq!(rotated, stored);

        let changed = wanting("b", 5, &["new"]).patch("n", Some(&stored)).unwrap();
        stored["webhooks"][0]["namespaceSelector"]["matchExpressions"] = json!(["theirs", "new"]);
        stored["webhooks"][0]["timeoutSeconds"] = 5.into();
        assert_eq!(changed["webhooks"], stored["webhooks"]);
    }
}
