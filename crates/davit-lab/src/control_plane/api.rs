//! The Kubernetes API as plain JSON, so that tests see the wire and not davit's own types.

use http::{Method, Request};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, kube::Error>;

/// A client of one API server. Every method takes a URL path, which may have a query.
#[derive(Clone)]
pub struct Api {
    /// The underlying client, for a call that these methods do not cover.
    pub client: kube::Client,
}

impl Api {
    /// Wraps a client, which may lead to a real API server or to a simulated one.
    pub fn new(client: kube::Client) -> Self {
        Self { client }
    }

    /// Reads one object, or a whole list with its metadata.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, "application/json", None).await
    }

    /// Reads the items of a collection, with no paging.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        match self.get(path).await?["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// Creates the object where its `apiVersion`, `kind` and namespace say.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.post(&collection(object), object).await
    }

    /// Creates the object unless one of its name exists.
    pub async fn ensure(&self, object: &Value) -> Result<()> {
        match self.create(object).await {
            Err(error) if status_code(&error) != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends `body` to a collection or a subresource, and returns the answer.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Method::POST, path, "application/json", Some(body)).await
    }

    /// Sends a JSON merge patch, which replaces each list whole.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, path, "application/merge-patch+json", Some(patch)).await
    }

    /// Sends a strategic merge patch, which merges conditions by type.
    pub async fn merge_by_key(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, path, "application/strategic-merge-patch+json", Some(patch)).await
    }

    /// Deletes an object with the default options.
    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.delete_with(path, &json!({})).await
    }

    /// Deletes an object with these `DeleteOptions`.
    pub async fn delete_with(&self, path: &str, options: &Value) -> Result<Value> {
        self.send(Method::DELETE, path, "application/json", Some(options)).await
    }

    /// Creates a namespace that takes pods at once, with or without a controller manager.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.ensure(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await?;
        let metadata = json!({"name": "default", "namespace": name});
        self.ensure(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = Request::builder().method(method).uri(path).header("content-type", content_type);
        self.client.request(request.body(body).map_err(kube::Error::HttpError)?).await
    }
}

/// The HTTP status, if the server answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

fn collection(object: &Value) -> String {
    let version = object["apiVersion"].as_str().unwrap_or_default();
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => kind + "es",
        None => kind + "s",
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    }
}
