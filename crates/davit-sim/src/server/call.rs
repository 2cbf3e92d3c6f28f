//! An HTTP request, read the way the API server routes it.

use std::fmt;

use http::{Method, header::CONTENT_TYPE, request::Parts};
use serde_json::Value;

use super::{Kind, Object, Refusal};

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Get,
    List,
    Watch,
    /// What the group version of the call's kind serves.
    Discover,
    Create,
    MergePatch,
    StrategicPatch,
    Delete,
    Evict,
    Resize,
}

/// A request that the server models.
#[derive(Clone, Debug)]
pub struct Call {
    pub verb: Verb,
    pub kind: Kind,
    /// The object's key. For a list or watch, the namespace with its slash, or nothing.
    pub key: String,
    pub on_status: bool,
    pub query: Query,
    pub body: Value,
}

/// The parameters of a request.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub limit: Option<usize>,
    pub continue_token: Option<String>,
    pub revision: Option<u64>,
    pub timeout_seconds: Option<u64>,
    pub bookmarks: bool,
    /// Paths of fields, and the values that they must hold.
    fields: Vec<(Vec<String>, String)>,
    watch: bool,
}

impl Call {
    /// A call with no parameters.
    pub fn new(verb: Verb, kind: Kind, key: &str, body: Value) -> Self {
        Self { verb, kind, key: key.to_owned(), on_status: false, query: Query::default(), body }
    }

    /// Anything that the server does not model is refused as such, which fails the run.
    pub fn parse(head: &Parts, body: &[u8]) -> Result<Self, Refusal> {
        let unknown = || Refusal::not_modelled(format!("{} {}", head.method, head.uri));
        let query = Query::parse(head.uri.query().unwrap_or_default()).ok_or_else(unknown)?;
        if head.method == Method::GET
            && let Some(kind) = discovered(head.uri.path())
        {
            return Ok(Self::new(Verb::Discover, kind, "", Value::Null));
        }
        let (kind, mut key, rest) = route(head.uri.path()).ok_or_else(unknown)?;
        let (name, subresource) = rest.split_once('/').unwrap_or((rest, ""));
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let verb = match (&head.method, name, subresource) {
            (&Method::GET, "", "") if query.watch => Verb::Watch,
            (&Method::GET, "", "") => Verb::List,
            (&Method::GET, _, "" | "status") => Verb::Get,
            (&Method::POST, "", "") => Verb::Create,
            (&Method::POST, _, "eviction") if kind == Kind::Pod => Verb::Evict,
            (&Method::PATCH, _, "resize") if kind == Kind::Pod => Verb::Resize,
            (&Method::DELETE, _, "") if !name.is_empty() => Verb::Delete,
            (&Method::PATCH, _, "" | "status") => match content_type {
                Some("application/merge-patch+json") => Verb::MergePatch,
                Some("application/strategic-merge-patch+json") => Verb::StrategicPatch,
                _ => return Err(unknown()),
            },
            _ => return Err(unknown()),
        };
        let body = match body {
            [] => Value::Null,
            json => serde_json::from_slice(json).map_err(|e| Refusal::bad_request(e.to_string()))?,
        };
        key.push_str(match verb {
            Verb::Create => super::text(&body["metadata"]["name"]),
            _ => name,
        });
        Ok(Self { verb, kind, key, on_status: subresource == "status", query, body })
    }

    /// Whether it may change anything.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch | Verb::Discover)
    }

    /// Whether it evicts or deletes a pod.
    pub fn removes_pod(&self) -> bool {
        self.kind == Kind::Pod && matches!(self.verb, Verb::Evict | Verb::Delete)
    }

    /// Only such an eviction names the version of its pod.
    pub fn evicts_for_size(&self) -> bool {
        self.verb == Verb::Evict && self.delete_options()["preconditions"]["resourceVersion"].is_string()
    }

    /// The DeleteOptions of a delete or an eviction.
    pub fn delete_options(&self) -> &Value {
        match self.verb {
            Verb::Evict => &self.body["deleteOptions"],
            _ => &self.body,
        }
    }

    /// The resourceVersion that a patch is conditional on.
    pub fn expected_revision(&self) -> Option<u64> {
        self.body["metadata"]["resourceVersion"].as_str()?.parse().ok()
    }

    /// Whether a list or watch includes the object.
    pub fn covers(&self, object: &Object) -> bool {
        let holds = |(path, wanted): &(Vec<String>, String)| {
            super::text(path.iter().fold(&object.value, |value, field| &value[field])) == wanted
        };
        object.kind == self.kind && object.key.starts_with(&self.key) && self.query.fields.iter().all(holds)
    }
}

/// A kind of the group version, if the path names nothing more.
fn discovered(path: &str) -> Option<Kind> {
    let version = path.strip_prefix("/api/").or_else(|| path.strip_prefix("/apis/"))?;
    Kind::ALL.into_iter().find(|kind| kind.shape().api_version == version)
}

/// The kind, the start of the key, and what follows the plural.
fn route(path: &str) -> Option<(Kind, String, &str)> {
    let path = path.strip_prefix("/api/").or_else(|| path.strip_prefix("/apis/"))?;
    Kind::ALL.into_iter().find_map(|kind| {
        let shape = kind.shape();
        let path = path.strip_prefix(shape.api_version)?.strip_prefix('/')?;
        let (namespace, path) = match path.strip_prefix("namespaces/") {
            Some(scoped) if shape.namespaced => scoped.split_at(scoped.find('/')? + 1),
            _ => ("", path),
        };
        let (plural, rest) = path.split_once('/').unwrap_or((path, ""));
        if plural == shape.plural { Some((kind, namespace.to_owned(), rest)) } else { None }
    })
}

impl Query {
    /// Whether it has a field or label selector.
    pub fn selects(&self) -> bool {
        !self.fields.is_empty()
    }

    fn parse(text: &str) -> Option<Self> {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*name {
                _ if value.is_empty() => {}
                "limit" => query.limit = Some(value.parse().ok()?),
                "continue" => query.continue_token = Some(value.into_owned()),
                "resourceVersion" => query.revision = Some(value.parse().ok()?),
                "timeoutSeconds" => query.timeout_seconds = Some(value.parse().ok()?),
                "allowWatchBookmarks" => query.bookmarks = value == "true",
                "watch" => query.watch = matches!(&*value, "true" | "1"),
                "fieldSelector" => {
                    for term in value.split(',') {
                        let (field, wanted) = term.split_once('=')?;
                        if field.ends_with('!') {
                            return None;
                        }
                        let path = field.split('.').map(str::to_owned).collect();
                        query.fields.push((path, wanted.trim_start_matches('=').to_owned()));
                    }
                }
                "labelSelector" => {
                    for term in value.split_terminator(',') {
                        let (label, wanted) =
                            term.split_once('=').filter(|(label, _)| !label.ends_with('!'))?;
                        query.fields.push((
                            ["metadata", "labels", label].map(str::to_owned).into(),
                            wanted.to_owned(),
                        ));
                    }
                }
                "timeout" | "fieldManager" => {}
                _ => return None,
            }
        }
        Some(query)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb {
            Verb::Get => "get",
            Verb::List => "list",
            Verb::Watch => "watch",
            Verb::Discover => return write!(f, "discover {}", self.kind.shape().api_version),
            Verb::Create => "create",
            Verb::MergePatch | Verb::StrategicPatch => "patch",
            Verb::Delete => "delete",
            Verb::Evict => "evict",
            Verb::Resize => "resize",
        };
        write!(f, "{verb} {}", self.kind.shape().name)?;
        if !self.key.is_empty() {
            write!(f, " {}", self.key)?;
        }
        if self.query.selects() {
            f.write_str(" by selector")?;
        }
        if self.on_status {
            f.write_str(" status")?;
        }
        Ok(())
    }
}
