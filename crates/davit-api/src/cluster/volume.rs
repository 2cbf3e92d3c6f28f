//! PersistentVolumeClaims and VolumeAttachments.

use davit_core::{
    cluster::{Attachment, VolumeClaim},
    kernel::{Name, NodeName},
};
use serde::{Deserialize, de::IgnoredAny};

use crate::kernel::{
    kind::Kind,
    lenient,
    metadata::{Wire, or_default},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(deserialize_with = "or_default")]
    access_modes: Vec<String>,
    volume_name: Option<Name>,
}

impl Kind for VolumeClaim {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "persistentvolumeclaims";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<ClaimSpec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        let is_shared = spec.access_modes.iter().all(|mode| mode.ends_with("Many"));
        Ok(Self { meta: metadata.meta(), volume: spec.volume_name, is_shared })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: NodeName,
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<Name>,
}

impl Kind for Attachment {
    const API: &'static str = "/apis/storage.k8s.io/v1";
    const PLURAL: &'static str = "volumeattachments";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<AttachmentSpec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        Ok(Self { meta: metadata.meta(), node: spec.node_name, volume: spec.source.persistent_volume_name })
    }
}
