//! A request to the API server, and those that are the same for every kind.

use std::time::Duration;

use davit_core::kernel::{Key, Meta};
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{
    keys::{AGENT_LABEL, NAME_LABEL, SETTINGS_ANNOTATION},
    kind::Kind,
    ownership::MANAGER,
};

const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// Merges conditions by type, where a plain merge patch would replace the list.
pub(crate) const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
/// How many objects one page of a list has, which is about 2 MB of pods. A fence waits while a page is decoded, so a
/// larger page would delay it, and a smaller one takes more requests.
const PAGE_SIZE: u32 = 250;
/// The bytes that are escaped in a path or a query.
pub(crate) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A call to the API server, not yet sent.
#[derive(Clone, Debug)]
pub struct Request {
    /// The HTTP method, which tells a read from a write.
    pub method: Method,
    /// The path, already escaped and without the query.
    pub path: String,
    pub(crate) query: String,
    pub(crate) body: Option<(&'static str, Value)>,
}

impl Request {
    pub(crate) fn get(path: String) -> Self {
        Self { method: Method::GET, path, query: String::new(), body: None }
    }

    pub(crate) fn post(path: String, body: Value) -> Self {
        Self { method: Method::POST, body: Some((JSON, body)), ..Self::get(path) }
            .with("fieldManager", MANAGER)
    }

    /// A patch that the server refuses unless the object is still at the version that it was planned from.
    pub(crate) fn patch(path: String, content_type: &'static str, object: &Meta, mut body: Value) -> Self {
        body["metadata"]["resourceVersion"] = object.version.to_string().into();
        Self { method: Method::PATCH, body: Some((content_type, body)), ..Self::get(path) }
            .with("fieldManager", MANAGER)
    }

    pub(crate) fn delete(path: String, options: Value) -> Self {
        Self { method: Method::DELETE, body: Some((JSON, options)), ..Self::get(path) }
    }

    /// Adds a parameter to the query.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let separator = if self.query.is_empty() { '?' } else { '&' };
        self.query.push_str(&format!("{separator}{name}={}", utf8_percent_encode(value, RESERVED)));
        self
    }

    /// Asks the server to give up when davit does, which bounds how late an abandoned write can land.
    pub fn within(self, timeout: Duration) -> Self {
        self.with("timeout", &format!("{}s", timeout.as_secs().max(1)))
    }

    /// The request as an agent sends it. An Eviction is labelled, so that the chart's admission policy can pick it out.
    pub fn by_agent(mut self) -> Self {
        if let Some((_, body)) = self.body.as_mut().filter(|(_, body)| body["kind"] == "Eviction") {
            body["metadata"]["labels"] = json!({AGENT_LABEL: "true"});
        }
        self
    }

    /// Has a write to the Lease publish its holder's settings too.
    pub fn publishing(mut self, settings: &str) -> Self {
        if let Some((_, body)) = &mut self.body {
            body["metadata"]["annotations"][SETTINGS_ANNOTATION] = settings.into();
        }
        self
    }

    /// Labels a new Lease as not a controller's, so that `davit status` does not take it for one.
    pub fn for_sizing(mut self) -> Self {
        if let Some((_, body)) = self.body.as_mut().filter(|(_, body)| body["kind"] == "Lease") {
            body["metadata"]["labels"][NAME_LABEL] = "davit-sizing".into();
        }
        self
    }

    /// The request with its headers and body, for a client that adds the host and the credentials.
    pub fn into_http(self) -> http::Result<http::Request<Vec<u8>>> {
        let builder = http::Request::builder()
            .method(self.method)
            .uri(self.path + &self.query)
            .header(http::header::ACCEPT, JSON);
        match self.body {
            Some((content_type, body)) => {
                builder.header(http::header::CONTENT_TYPE, content_type).body(body.to_string().into_bytes())
            }
            None => builder.body(Vec::new()),
        }
    }
}

pub(crate) fn collection<T: Kind>(namespace: &str) -> String {
    match namespace {
        "" => format!("{}/{}", T::API, T::PLURAL),
        _ => format!("{}/namespaces/{}/{}", T::API, utf8_percent_encode(namespace, RESERVED), T::PLURAL),
    }
}

pub(crate) fn path<T: Kind>(key: &Key) -> String {
    format!("{}/{}", collection::<T>(&key.namespace), utf8_percent_encode(&key.name, RESERVED))
}

/// Reads one object live.
pub fn read<T: Kind>(key: &Key) -> Request {
    Request::get(path::<T>(key))
}

/// Every object of a kind: the base of a list or a watch.
pub fn all<T: Kind>() -> Request {
    Request::get(collection::<T>(""))
}

/// Asks whether the kind's group and version are served. It needs no permission.
pub fn discovery<T: Kind>() -> Request {
    Request::get(T::API.into())
}

/// Every object of a kind in one namespace or, with an empty namespace, in all.
pub fn all_in<T: Kind>(namespace: &str) -> Request {
    Request::get(collection::<T>(namespace))
}

/// One object, as a collection that can be listed and watched.
pub fn only<T: Kind>(key: &Key) -> Request {
    Request::get(collection::<T>(&key.namespace))
        .with("fieldSelector", &format!("metadata.name={}", key.name))
}

/// One page of the collection. `next` is the token from the page before.
pub fn page(collection: &Request, next: Option<&str>) -> Request {
    let request = collection.clone().with("limit", &PAGE_SIZE.to_string());
    match next {
        Some(token) => request.with("continue", token),
        None => request,
    }
}

/// Watches the collection from `version`. The server ends the watch after `length`, which proves that it was alive.
pub fn watch(collection: &Request, version: u64, length: Duration) -> Request {
    let request = collection.clone().with("watch", "true").with("allowWatchBookmarks", "true");
    request
        .with("resourceVersion", &version.to_string())
        .with("timeoutSeconds", &length.as_secs().to_string())
}

/// Asks whether davit may do something, without doing it. `resource` may name a subresource after a slash.
pub fn review_access(verb: &str, group: &str, resource: &str) -> Request {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
    Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".into(), review)
}
