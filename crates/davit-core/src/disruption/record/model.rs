//! A NodeDisruption, which the code calls a record.

use jiff::Timestamp;

use super::{
    spec::RecordSpec,
    status::{Phase, RecordStatus},
};
use crate::{
    cluster::{Node, instance_of},
    disruption::policy::AfterDrain,
    kernel::{InstanceId, Meta, NodeName, Subject, Uid, objects},
};

/// A NodeDisruption: one reason to take the pods off one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// Its name, UID, resourceVersion and creation time.
    pub meta: Meta,
    /// Its `metadata.generation`, which is above 1 once the spec has been edited.
    pub generation: i64,
    /// What is asked for.
    pub spec: RecordSpec,
    /// What davit has done about it.
    pub status: RecordStatus,
}

impl Record {
    /// The node that the spec names, or else the one that davit pinned the record to.
    pub fn node_name(&self) -> Option<&NodeName> {
        self.spec.node_name.as_ref().or(self.status.node_name.as_ref())
    }

    /// The UID of the one Node that the record may act on. It is `None` until the record is pinned.
    pub fn node_uid(&self) -> Option<&Uid> {
        self.spec.node_uid.as_ref().or(self.status.node_uid.as_ref())
    }

    /// The machine in `spec.providerID`.
    pub fn instance(&self) -> Option<InstanceId> {
        self.spec.provider_id.as_deref().map(instance_of)
    }

    /// Whether it is Finished or Cancelled. Until then it is live.
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Finished | Phase::Cancelled))
    }

    /// Whether it is Draining or Drained.
    pub fn has_started(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Draining | Phase::Drained))
    }

    /// Whether all of the node's pods are to leave. A tool that evicts from an open node takes only some.
    pub(crate) fn empties(&self, node: &Node) -> bool {
        self.spec.eviction.is_none() || node.is_closed_by_others()
    }

    /// Whether davit has asked for another machine in place of its node's, or is about to.
    pub(crate) fn is_replaced_by_davit(&self) -> bool {
        self.status.replaced_at.is_some()
            || matches!(self.status.then, Some(AfterDrain::Replace | AfterDrain::Remediate))
    }

    /// When the cloud gave notice or, for a hand-written record, when it was created.
    pub fn noticed_at(&self) -> Timestamp {
        self.spec.notice.as_ref().map_or(self.meta.created, |notice| notice.time)
    }

    /// Whether the cloud said that the machine will never run again.
    pub fn is_terminal(&self) -> bool {
        let action = self.spec.notice.as_ref().and_then(|notice| notice.action.as_deref());
        matches!(action, Some("terminate" | "shutting-down" | "terminated"))
    }

    /// The subject whose plan looks after the record.
    pub fn subject(&self) -> Subject {
        match self.node_name() {
            Some(name) if self.spec.eviction.is_some() => Subject::Evictions(name.clone()),
            Some(name) => Subject::Node(name.clone()),
            None => Subject::Instance(self.instance().unwrap_or_default()),
        }
    }
}

objects!(Record);
