//! PersistentVolumeClaims, and the attachments of their volumes to nodes.

use crate::kernel::{Meta, Name, NodeName, objects};

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    /// Which object this is, and which version of it.
    pub meta: Meta,
    /// The PersistentVolume, once one is bound.
    pub volume: Option<Name>,
    /// Pods on several nodes can mount it at once.
    pub is_shared: bool,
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

objects!(Attachment, VolumeClaim);
