//! PersistentVolumeClaims, PersistentVolumes, VolumeAttachments and CSINodes.

use std::sync::Arc;

use davit_core::{
    cluster::{Attachment, CsiNode, Volume, VolumeClaim, VolumeTopology},
    kernel::{Labels, Name, NodeName, Selector, Share},
};
use serde::{Deserialize, de::IgnoredAny};

use super::affinity::{NodeTerms, node_terms};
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
        let is_for_one_pod = spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
        Ok(Self { meta: metadata.meta(), volume: spec.volume_name, is_shared, is_for_one_pod })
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

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    csi: Option<CsiSource>,
    host_path: Option<IgnoredAny>,
    node_affinity: Option<VolumeAffinity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiSource {
    driver: Name,
    volume_handle: Name,
}

#[derive(Deserialize)]
struct VolumeAffinity {
    required: Option<NodeTerms>,
}

impl Kind for Volume {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "persistentvolumes";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<VolumeSpec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        let mut is_guess = false;
        let required = spec.node_affinity.and_then(|it| it.required);
        let mut node_terms = node_terms(&Labels::default(), required, &mut is_guess);
        for term in &mut node_terms {
            // The scheduler shows a volume's terms only the node's labels.
            is_guess |= std::mem::take(&mut term.fields) != Selector::default();
            // It first gives the volume of a built-in plug-in the labels of the CSI driver that has taken over.
            is_guess |=
                spec.csi.is_none() && term.labels.0.iter().any(|it| it.key().starts_with("failure-domain."));
        }
        let listed = |(label, _): (&'static str, _)| {
            let values: Vec<_> = metadata.labels.get(label)?.split("__").map(str::to_owned).collect();
            values.iter().all(|value| !value.is_empty()).then_some((label, values))
        };
        let zones = VolumeTopology::ZONE_LABELS.into_iter().filter_map(listed).collect();
        Ok(Self {
            meta: metadata.meta(),
            csi: spec.csi.map(|csi| (csi.driver.share(), csi.volume_handle)),
            is_host_path: spec.host_path.is_some(),
            topology: Arc::new(VolumeTopology { node_terms, zones, is_guess }).share(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsiNodeSpec {
    #[serde(deserialize_with = "or_default")]
    drivers: Vec<Driver>,
}

#[derive(Deserialize)]
struct Driver {
    name: Name,
    allocatable: Option<AttachLimit>,
}

#[derive(Deserialize)]
struct AttachLimit {
    count: Option<u32>,
}

impl Kind for CsiNode {
    const API: &'static str = "/apis/storage.k8s.io/v1";
    const PLURAL: &'static str = "csinodes";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<CsiNodeSpec, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
        let limit = |driver: Driver| Some((driver.name.share(), driver.allocatable?.count?));
        Ok(Self { meta: metadata.meta(), limits: spec.drivers.into_iter().filter_map(limit).collect() })
    }
}
