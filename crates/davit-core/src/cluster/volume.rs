//! Claims on volumes, and their attachments to nodes.

use crate::kernel::{Meta, Name, NodeName, objects};

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    pub meta: Meta,
    pub volume: Option<Name>,
    /// Pods on several nodes can mount it at once.
    pub is_shared: bool,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub meta: Meta,
    pub node: NodeName,
    /// The PersistentVolume. An inline volume has none.
    pub volume: Option<Name>,
}

objects!(Attachment, VolumeClaim);
