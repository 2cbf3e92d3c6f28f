//! What a webhook is told about a drain.

use crate::disruption::{DrainAccount, Record, Stage};

/// What a machine's metadata service says about it. Only the agent knows it; what is unknown is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineIdentity {
    pub account_id: String,
    pub instance_id: String,
    pub instance_type: String,
    /// Such as spot or on-demand.
    pub life_cycle: String,
    pub public_hostname: String,
    pub public_ip: String,
    pub local_hostname: String,
    pub local_ip: String,
    pub availability_zone: String,
    pub region: String,
}

/// Which stages of a drain are told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stages {
    Start,
    #[default]
    End,
    Both,
}

impl Stages {
    pub fn include(self, stage: Stage) -> bool {
        matches!((self, stage), (Self::Both, _) | (Self::Start, Stage::Start) | (Self::End, Stage::End))
    }
}

/// One post to the webhook.
#[derive(Clone, Debug, PartialEq)]
pub struct Notification {
    pub stage: Stage,
    /// The record that leads the drain. It may have been deleted since.
    pub record: Record,
    /// Has no `end` at the start.
    pub drain: DrainAccount,
}

impl Notification {
    /// The same for every repeat, whichever leader sends it.
    pub fn id(&self) -> String {
        format!("{}-{}", self.drain.id, self.stage.as_str())
    }

    pub fn node(&self) -> &str {
        self.record.node_name().map_or("", |name| name)
    }
}
