//! The flags that say which notices are davit's.

use crate::kernel::Name;

/// The settings of notices.
#[derive(Clone, Debug)]
pub struct NoticeSettings {
    /// Whether a queue's notice is acted on only if its instance has `managed_tag`.
    pub checks_tag: bool,
    /// The key of the tag that marks an instance as this cluster's.
    pub managed_tag: Name,
}

impl Default for NoticeSettings {
    fn default() -> Self {
        Self { checks_tag: false, managed_tag: "aws-node-termination-handler/managed".into() }
    }
}
