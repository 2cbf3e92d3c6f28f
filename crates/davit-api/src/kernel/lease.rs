//! The Lease by which replicas of davit elect a leader.

use std::time::Duration;

use davit_core::kernel::{Key, Meta, Name, Object};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    keys::NAME_LABEL,
    kind::Kind,
    lenient,
    metadata::Wire,
    request::{MERGE_PATCH, Request, collection, path},
};

/// A Lease, as leader election reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    /// Which Lease this is, and which version of it.
    pub meta: Meta,
    /// Who holds the Lease. `None` once it is released.
    pub holder: Option<String>,
    /// How long the holder says that a renewal lasts.
    pub duration_seconds: u32,
    /// The last renewal. It is on the holder's clock, so it is fit to show to people, but not to decide a takeover on.
    pub renewed_at: Option<Timestamp>,
    /// How often the Lease has changed hands.
    pub transitions: i32,
    /// The settings that a leader has published, which may be an earlier holder's.
    pub settings: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: Option<String>,
    lease_duration_seconds: Option<u32>,
    renew_time: Option<Timestamp>,
    lease_transitions: Option<i32>,
}

impl Object for Lease {
    type Name = Name;
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Kind for Lease {
    const API: &'static str = "/apis/coordination.k8s.io/v1";
    const PLURAL: &'static str = "leases";

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Spec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        Ok(Self {
            meta: metadata.meta(),
            holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
            duration_seconds: spec.lease_duration_seconds.unwrap_or_default(),
            renewed_at: spec.renew_time,
            transitions: spec.lease_transitions.unwrap_or_default(),
            settings: metadata.annotations.and_then(|annotations| annotations.settings),
        })
    }
}

/// Creates the Lease, takes it over or renews it, whichever `seen` calls for.
pub fn hold_lease(
    key: &Key,
    seen: Option<&Lease>,
    holder: &str,
    duration: Duration,
    now: Timestamp,
) -> Request {
    let now = format!("{now:.6}");
    let mut spec =
        json!({"holderIdentity": holder, "leaseDurationSeconds": duration.as_secs(), "renewTime": now});
    if seen.is_none_or(|lease| lease.holder.as_deref() != Some(holder)) {
        spec["acquireTime"] = now.into();
        spec["leaseTransitions"] = seen.map_or(0, |lease| lease.transitions.saturating_add(1)).into();
    }
    match seen {
        Some(lease) => Request::patch(path::<Lease>(key), MERGE_PATCH, &lease.meta, json!({"spec": spec})),
        None => {
            let metadata =
                json!({"name": key.name, "namespace": key.namespace, "labels": {NAME_LABEL: "davit"}});
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            Request::post(collection::<Lease>(&key.namespace), lease)
        }
    }
}

/// Gives the Lease up, so that a successor need not wait for it to run out.
pub fn release_lease(lease: &Lease) -> Request {
    Request::patch(
        path::<Lease>(&lease.meta.key),
        MERGE_PATCH,
        &lease.meta,
        json!({"spec": {"holderIdentity": null}}),
    )
}
