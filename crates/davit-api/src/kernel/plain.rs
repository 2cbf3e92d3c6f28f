//! Requests for objects that no decision reads, and that so have no [`Kind`](super::kind::Kind): the webhooks' Secret
//! and their registrations.

use davit_core::kernel::Meta;
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::{
    keys::NAME_LABEL,
    request::{MERGE_PATCH, RESERVED, Request},
};

/// Reads one object.
pub fn read_plain(collection: &str, name: &str) -> Request {
    Request::get(format!("{collection}/{}", utf8_percent_encode(name, RESERVED)))
}

/// Creates the object, or patches the one that was `seen`, on the condition that it is still that.
pub fn write_plain(collection: &str, seen: Option<&Value>, body: Value) -> Request {
    let Some(metadata) = seen.map(|seen| &seen["metadata"]) else {
        return Request::post(collection.into(), body);
    };
    let version = metadata["resourceVersion"].as_str().and_then(|text| text.parse().ok()).unwrap_or_default();
    let path = read_plain(collection, metadata["name"].as_str().unwrap_or_default()).path;
    Request::patch(path, MERGE_PATCH, &Meta { version, ..Meta::default() }, body)
}

/// Lists the objects that are labelled as davit's.
pub fn list_own_plain(collection: &str) -> Request {
    Request::get(collection.into()).with("labelSelector", &format!("{NAME_LABEL}=davit"))
}

/// Deletes the object that was `seen`, on the condition that it is still that.
pub fn delete_plain(collection: &str, seen: &Value) -> Request {
    let metadata = &seen["metadata"];
    let path = read_plain(collection, metadata["name"].as_str().unwrap_or_default()).path;
    let preconditions = json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]});
    Request::delete(path, json!({"preconditions": preconditions}))
}
