//! What a webhook is told about a drain, or about a rollout that has halted.

use crate::{
    disruption::{DrainAccount, Record, RecordSpec, Stage},
    jobs::HaltNotice,
    kernel::{Cause, Meta, Subject},
};

/// What a machine's metadata service says about it. Only the agent knows it; what is unknown is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineIdentity {
    /// The cloud account that owns the machine.
    pub account_id: String,
    /// The cloud's id for the machine.
    pub instance_id: String,
    /// The machine's type, such as `m5.large`.
    pub instance_type: String,
    /// How the machine is bought, such as `spot` or `on-demand`.
    pub life_cycle: String,
    /// The DNS name of its public address.
    pub public_hostname: String,
    /// Its public IPv4 address.
    pub public_ip: String,
    /// The DNS name of its private address.
    pub local_hostname: String,
    /// Its private IPv4 address.
    pub local_ip: String,
    /// The zone that it runs in.
    pub availability_zone: String,
    /// The region of that zone.
    pub region: String,
}

/// Which stages of a drain are told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stages {
    /// Only the start of the drain.
    Start,
    /// Only its end, whatever the outcome.
    #[default]
    End,
    /// The start, and then the end.
    Both,
}

impl Stages {
    /// Whether the webhook is told of this stage.
    pub fn include(self, stage: Stage) -> bool {
        matches!((self, stage), (Self::Both, _) | (Self::Start, Stage::Start) | (Self::End, Stage::End))
    }
}

/// One post to the webhook.
#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    /// Whether the drain has started or ended.
    pub stage: Stage,
    /// The record that leads the drain. It may have been deleted since.
    pub record: Record,
    /// The node and its pods. At the start, it has no `end`.
    pub drain: DrainAccount,
    /// The halt that is told of, in place of a drain.
    pub halt: Option<Box<HaltNotice>>,
}

impl Notification {
    /// The notification of a halt. Templates are written for drains, so it names its first node as a drain would.
    pub fn of_halt(halt: Box<HaltNotice>) -> Self {
        let spec = RecordSpec {
            node_name: halt.nodes.first().cloned(),
            cause: Cause::Rollout,
            ..RecordSpec::default()
        };
        let meta = Meta { key: halt.rollout.clone(), created: halt.since, ..Meta::default() };
        let drain = DrainAccount { id: halt.id.clone(), started_at: halt.since, ..DrainAccount::default() };
        Self {
            stage: Stage::End,
            record: Record { meta, spec, ..Record::default() },
            drain,
            halt: Some(halt),
        }
    }

    /// `start`, `end` or `halt`.
    pub fn stage_name(&self) -> &'static str {
        if self.halt.is_some() { "halt" } else { self.stage.as_str() }
    }

    /// The subject whose plan stores that this has been told.
    pub fn subject(&self) -> Subject {
        match &self.halt {
            Some(halt) => Subject::Rollout(halt.rollout.clone()),
            None => Subject::Node(self.node().into()),
        }
    }

    /// An id that is the same for every repeat, whichever leader sends it, so that a receiver can drop duplicates.
    pub fn id(&self) -> String {
        format!("{}-{}", self.drain.id, self.stage_name())
    }

    /// The name of the node that is drained, or an empty string if the record names none.
    pub fn node(&self) -> &str {
        self.record.node_name().map_or("", |name| name)
    }
}
