//! Answers, and the refusals that clients tell apart.

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Kind, Object, object::to_json};

/// What the server answers.
#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub body: Bytes,
    pub retry_after: Option<u64>,
    /// Of the object in the body.
    pub revision: Option<u64>,
    /// When the server took on a watch. The body then follows as a stream.
    pub watch_began: Option<Timestamp>,
}

impl Reply {
    pub fn new(code: u16, body: Bytes) -> Self {
        Self { code, body, retry_after: None, revision: None, watch_began: None }
    }

    pub(super) fn object(code: u16, object: &Object) -> Self {
        Self { revision: Some(object.version), ..Self::new(code, object.json().clone()) }
    }

    pub fn success(code: u16) -> Self {
        let body = r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success"}"#;
        Self::new(code, body.into())
    }

    /// API priority and fairness answers in plain text.
    pub fn flow_control(retry_after: u64) -> Self {
        let body = "Too many requests, please try again later.\n".into();
        Self { retry_after: Some(retry_after), ..Self::new(429, body) }
    }

    /// Whether the body holds these words.
    pub fn says(&self, words: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(words)
    }

    pub fn is_success(&self) -> bool {
        self.code < 300
    }
}

/// An error, as a Status object tells it.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    pub details: Value,
}

impl Refusal {
    const NOT_MODELLED: u16 = 501;

    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into(), details: Value::Null }
    }

    fn about(mut self, kind: Kind, key: &str) -> Self {
        let name = key.rsplit('/').next().unwrap_or(key);
        self.message = format!("{} {name:?} {}", kind.shape().plural, self.message);
        self.details = json!({"name": name, "kind": kind.shape().plural});
        if !kind.group().is_empty() {
            self.details["group"] = kind.group().into();
        }
        self
    }

    /// For a request that the server does not model, which fails the run.
    pub fn not_modelled(what: String) -> Self {
        Self::new(Self::NOT_MODELLED, "NotModelled", format!("the simulator does not model {what}"))
    }

    pub fn bad_request(message: String) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn not_found(kind: Kind, key: &str) -> Self {
        Self::new(404, "NotFound", "not found").about(kind, key)
    }

    pub fn already_exists(kind: Kind, key: &str) -> Self {
        Self::new(409, "AlreadyExists", "already exists").about(kind, key)
    }

    pub fn conflict(kind: Kind, key: &str) -> Self {
        Self::new(409, "Conflict", "has been modified").about(kind, key)
    }

    /// Unlike other conflicts, this names the kind and not its plural.
    pub fn wrong_uid(kind: Kind, key: &str) -> Self {
        let mut refusal = Self::new(409, "Conflict", "has another UID").about(kind, key);
        refusal.details["kind"] = kind.shape().name.into();
        refusal
    }

    pub fn invalid(kind: Kind, key: &str, field: &str, why: &str) -> Self {
        let message = format!("is invalid: {field}: {why}");
        let mut refusal = Self::new(422, "Invalid", message).about(kind, key);
        refusal.details["kind"] = kind.shape().name.into();
        refusal
    }

    pub fn forbidden(kind: Kind) -> Self {
        let message = format!("forbidden: User \"davit\" cannot use resource {:?}", kind.shape().plural);
        Self::new(403, "Forbidden", message)
    }

    pub fn expired() -> Self {
        Self::new(410, "Expired", "too old resource version")
    }

    /// A PDB's refusal. Only one whose status lags behind its spec comes with a Retry-After.
    pub fn by_pdb(budget: &str, lagging: bool) -> Self {
        let message = "Cannot evict pod as it would violate the pod's disruption budget.";
        let why = if lagging { "is still being processed by the server" } else { "has no room" };
        let cause = format!("The disruption budget {budget} {why}.");
        let mut details = json!({"causes": [{"reason": "DisruptionBudget", "message": cause}]});
        if lagging {
            details["retryAfterSeconds"] = 10.into();
        }
        Self { details, ..Self::new(429, "TooManyRequests", message) }
    }

    pub fn status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code,
        });
        if !self.reason.is_empty() {
            status["reason"] = self.reason.into();
        }
        if !self.details.is_null() {
            status["details"] = self.details.clone();
        }
        status
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self {
            code: refusal.code,
            body: to_json(&refusal.status()),
            retry_after: refusal.details["retryAfterSeconds"].as_u64(),
            revision: None,
            watch_began: None,
        }
    }
}
