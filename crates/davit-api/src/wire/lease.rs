use davit_core::{
    cluster::NodeLease,
    kernel::{Meta, Name, Object},
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{Kind, Wire, lenient};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub meta: Meta,
    pub holder: Option<String>,
    pub duration_seconds: u32,
    /// On the holder's clock: fit to show to people, but not to decide a takeover on.
    pub renewed_at: Option<Timestamp>,
    pub transitions: i32,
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
        })
    }
}

impl Kind for NodeLease {
    const API: &'static str = Lease::API;
    const PLURAL: &'static str = Lease::PLURAL;
    const LABEL: &'static str = "nodeleases";

    fn decode(json: &str) -> serde_json::Result<Self> {
        Lease::decode(json).map(|Lease { meta, renewed_at, .. }| Self { meta, renewed_at })
    }
}
