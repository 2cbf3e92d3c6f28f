//! Takes davit's webhooks out of the cluster, for `davit release`.

use std::{fmt, time::Duration};

use davit_api::request::{self, Request};
use davit_controller::call::{self, Failure};
use kube::Client;
use serde_json::{Value, json};

use super::registration::{Kind, MUTATING, NOTE, VALIDATING, list};

/// A configuration that still has a webhook of davit's.
pub struct Leftover {
    kind: Kind,
    seen: Value,
}

impl Leftover {
    /// Every such configuration, whichever installation made it.
    pub async fn find(client: &Client, timeout: Duration) -> Result<Vec<Self>, Failure> {
        let mut found = Vec::new();
        for kind in [VALIDATING, MUTATING] {
            let body = call::send(client, request::list_own_plain(kind.collection), timeout).await?;
            let all: Value = serde_json::from_slice(&body).unwrap_or_default();
            let has_entry = |seen: &Value| list(&seen["webhooks"]).iter().any(|it| it["name"] == kind.entry);
            found.extend(list(&all["items"]).into_iter().filter(has_entry).map(|seen| Self { kind, seen }));
        }
        Ok(found)
    }

    /// The write that removes the webhook. The chart's configuration stays, empty, since a davit that the chart has
    /// installed may not create another.
    pub fn removal(&self) -> Request {
        let mut others = list(&self.seen["webhooks"]);
        others.retain(|it| it["name"] != self.kind.entry);
        if others.is_empty() && self.seen["metadata"]["labels"]["app.kubernetes.io/managed-by"].is_null() {
            return request::delete_plain(self.kind.collection, &self.seen);
        }
        let patch = json!({"metadata": {"annotations": {NOTE: null}}, "webhooks": others});
        request::write_plain(self.kind.collection, Some(&self.seen), patch)
    }
}

/// Completes "Would ..." and "Could not ...".
impl fmt::Display for Leftover {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.seen["metadata"]["name"].as_str().unwrap_or_default();
        write!(out, "remove the webhook {} of {} {name}", self.kind.entry, self.kind.name)
    }
}
