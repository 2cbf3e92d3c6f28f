//! Discovery, lists in pages, and the lines of a watch.

use std::io::Write;

use serde_json::json;

use super::{Call, Change, Kind, Object, Refusal, Reply, Store, object::to_json};

/// Answers a request for what a group version serves.
pub fn discover(api_version: &str) -> Reply {
    let shapes = Kind::ALL.into_iter().map(Kind::shape).filter(|shape| shape.api_version == api_version);
    let resources: Vec<_> =
        shapes.map(|it| json!({"name": it.plural, "kind": it.name, "namespaced": it.namespaced})).collect();
    let document = json!({"kind": "APIResourceList", "groupVersion": api_version, "resources": resources});
    Reply::new(200, to_json(&document))
}

/// `page_max` lets a small cluster need several pages: a server may always send fewer than asked.
pub fn list(store: &Store, call: &Call, page_max: usize) -> Result<Reply, Refusal> {
    let (revision, after) = match &call.query.continue_token {
        None => (store.version(), ""),
        Some(token) => token
            .split_once('_')
            .and_then(|(revision, key)| Some((revision.parse().ok()?, key)))
            .ok_or_else(|| Refusal::bad_request("continue key is not valid".into()))?,
    };
    if revision > store.version() {
        return Err(Refusal::expired());
    }
    let limit = call.query.limit.filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit.min(page_max));
    let mut page =
        store.page(call.kind, store.revision_at(revision), after, limit.saturating_add(1), |object| {
            call.covers(object)
        });
    let has_more = page.len() > limit;
    page.truncate(limit);
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if has_more && let Some(last) = page.last() {
        metadata["continue"] = format!("{revision}_{}", last.key).into();
    }
    let shape = call.kind.shape();
    let mut body = format!(
        r#"{{"kind":"{}List","apiVersion":"{}","metadata":{metadata},"items":["#,
        shape.name, shape.api_version
    )
    .into_bytes();
    for (index, object) in page.iter().enumerate() {
        if index > 0 {
            body.push(b',');
        }
        body.extend_from_slice(object.json());
    }
    body.extend_from_slice(b"]}");
    Ok(Reply::new(200, body.into()))
}

/// Lines of a watch, gathered to be sent together.
#[derive(Default)]
pub struct WatchLines(pub Vec<u8>);

impl WatchLines {
    /// An object that enters or leaves the selection is added or deleted, to this watch.
    pub fn change(&mut self, call: &Call, change: &Change) {
        let was_in = change.before.as_ref().is_some_and(|before| call.covers(before));
        let is_in = change.after().is_some_and(|after| call.covers(after));
        match (was_in, is_in) {
            (false, false) => {}
            (false, true) => self.added(&change.object),
            (true, true) => self.line("MODIFIED", change.object.json()),
            (true, false) => self.line("DELETED", change.object.json()),
        }
    }

    /// Adds the line for an object that exists when the watch begins.
    pub fn added(&mut self, object: &Object) {
        self.line("ADDED", object.json());
    }

    /// Adds a bookmark.
    pub fn bookmark(&mut self, call: &Call, revision: u64) {
        let shape = call.kind.shape();
        let object = format!(
            r#"{{"kind":"{}","apiVersion":"{}","metadata":{{"resourceVersion":"{revision}"}}}}"#,
            shape.name, shape.api_version
        );
        self.line("BOOKMARK", object.as_bytes());
    }

    /// Adds the error that ends a watch.
    pub fn error(&mut self, refusal: &Refusal) {
        self.line("ERROR", refusal.status().to_string().as_bytes());
    }

    fn line(&mut self, event: &str, object: &[u8]) {
        self.0.reserve(object.len() + 32);
        write!(self.0, r#"{{"type":"{event}","object":"#).expect("a Vec takes any write");
        self.0.extend_from_slice(object);
        self.0.extend_from_slice(b"}\n");
    }
}
