//! The Leases that kubelets renew as their heartbeats.

use davit_core::cluster::NodeLease;

use crate::kernel::{kind::Kind, lease::Lease};

impl Kind for NodeLease {
    const API: &'static str = Lease::API;
    const PLURAL: &'static str = Lease::PLURAL;
    const LABEL: &'static str = "nodeleases";

    fn decode(json: &str) -> serde_json::Result<Self> {
        Lease::decode(json).map(|Lease { meta, renewed_at, .. }| Self { meta, renewed_at })
    }
}
