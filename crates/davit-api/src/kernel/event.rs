//! Writing a Kubernetes Event.

use davit_core::kernel::{Event, Meta, time::whole_seconds};
use serde_json::json;

use super::request::Request;

/// The Event's name is fixed by what it tells, so a second creation is refused and does no harm.
pub(crate) fn create_event(event: &Event) -> Request {
    let Meta { key, uid, .. } = &event.about;
    let (version, kind) = event.subject_kind();
    let mut about = json!({"apiVersion": version, "kind": kind, "name": key.name, "uid": uid});
    let namespace = if key.namespace.is_empty() { "default" } else { &key.namespace };
    if !key.namespace.is_empty() {
        about["namespace"] = namespace.into();
    }
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": event.name(), "namespace": namespace, "annotations": event.options.annotations},
        "involvedObject": about,
        "type": if event.is_warning() { "Warning" } else { "Normal" },
        "reason": event.reason(),
        "message": event.message,
        "source": {"component": event.component()},
        "reportingComponent": event.component(),
        "firstTimestamp": whole_seconds(event.at),
        "lastTimestamp": whole_seconds(event.at),
        "count": 1,
    });
    Request::post(format!("/api/v1/namespaces/{namespace}/events"), body)
}
