//! PersistentVolumeClaims, their volumes, and the attachments of those to nodes.

use std::sync::Arc;

use super::size::NodeTerm;
use crate::kernel::{Meta, Name, NodeName, objects, pools};

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The PersistentVolume, once one is bound.
    pub volume: Option<Name>,
    /// Pods on several nodes can mount it at once.
    pub is_shared: bool,
    /// It is ReadWriteOncePod.
    pub is_for_one_pod: bool,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// Its CSI driver, and the handle by which that knows it.
    pub csi: Option<(Name, Name)>,
    /// It is a `hostPath`: a directory on whichever node its pod is on.
    pub is_host_path: bool,
    /// The nodes that can reach it.
    pub topology: Arc<VolumeTopology>,
}

/// The nodes that can reach a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeTopology {
    /// Its node affinity. A node must match one of these, if there are any.
    pub node_terms: Box<[NodeTerm]>,
    /// Each of its labels for a zone or a region, with the values that it lists.
    pub zones: Vec<(&'static str, Vec<String>)>,
    /// The scheduler may read the node affinity otherwise than davit does.
    pub is_guess: bool,
}

impl VolumeTopology {
    /// Each label that says where a volume is, with the node label that has since taken its place.
    pub const ZONE_LABELS: [(&str, &str); 4] = [
        ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
        ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
        ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
        ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ];

    pub(crate) fn current_label(label: &str) -> &str {
        Self::ZONE_LABELS.iter().find(|(old, _)| *old == label).map_or(label, |(_, current)| current)
    }
}

/// A CSINode, which has its Node's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// How many volumes the node can attach, for each driver that has a limit.
    pub limits: Box<[(Name, u32)]>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The node that the volume is attached to.
    pub node: NodeName,
    /// The PersistentVolume. An inline volume has none.
    pub volume: Option<Name>,
}

pools!(VolumeTopology);

objects!(Attachment, CsiNode, Volume, VolumeClaim);
