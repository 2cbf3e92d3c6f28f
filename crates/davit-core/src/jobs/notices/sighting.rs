//! What a machine's metadata service says about the machine.

use super::message::Notice;
use crate::disruption::NoticeOrigin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Gce,
    Azure,
}

impl Provider {
    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "aws" => Some(Self::Aws),
            "gce" => Some(Self::Gce),
            "azure" => Some(Self::Azure),
            _ => None,
        }
    }

    pub fn of(provider_id: &str) -> Option<Self> {
        Self::named(provider_id.split_once("://")?.0)
    }

    /// As in a record's `spec.notice.channel`.
    pub fn channel(self) -> &'static str {
        match self {
            Self::Aws => "imds",
            Self::Gce => "gce",
            Self::Azure => "azure",
        }
    }
}

/// One address that is polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    AwsSpot,
    AwsRebalance,
    AwsMaintenance,
    AwsLifecycle,
    GcePreemption,
    GceMaintenance,
    GceUpcoming,
    GceShutdown,
    AzureEvents,
}

impl Topic {
    pub const ALL: [Self; 9] = [
        Self::AwsSpot,
        Self::AwsRebalance,
        Self::AwsMaintenance,
        Self::AwsLifecycle,
        Self::GcePreemption,
        Self::GceMaintenance,
        Self::GceUpcoming,
        Self::GceShutdown,
        Self::AzureEvents,
    ];

    pub fn provider(self) -> Provider {
        match self {
            Self::AwsSpot | Self::AwsRebalance | Self::AwsMaintenance | Self::AwsLifecycle => Provider::Aws,
            Self::GcePreemption | Self::GceMaintenance | Self::GceUpcoming | Self::GceShutdown => {
                Provider::Gce
            }
            Self::AzureEvents => Provider::Azure,
        }
    }

    /// A metric's label, and the stored id of a notice that the cloud gives none.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AwsSpot => "instance-action",
            Self::AwsRebalance => "rebalance",
            Self::AwsMaintenance => "maintenance",
            Self::AwsLifecycle => "target-lifecycle-state",
            Self::GcePreemption => "preempted",
            Self::GceMaintenance => "maintenance-event",
            Self::GceUpcoming => "upcoming-maintenance",
            Self::GceShutdown => "shutdown-details",
            Self::AzureEvents => "scheduledevents",
        }
    }

    /// Whether the notice was seen here, and is over once it is no longer shown.
    pub fn withdraws(self, origin: &NoticeOrigin) -> bool {
        origin.channel.as_deref() == Some(self.provider().channel())
            && match self {
                Self::AwsSpot | Self::AwsRebalance => false,
                // A machine comes back from a warm pool.
                Self::AwsLifecycle => origin.kind == "scale-in" && origin.action.as_deref() == Some("stop"),
                Self::AwsMaintenance => origin.kind == "maintenance",
                Self::GcePreemption | Self::GceMaintenance | Self::GceUpcoming | Self::GceShutdown => {
                    origin.id.as_deref() == Some(self.as_str())
                }
                Self::AzureEvents => true,
            }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sighting {
    /// Its instance is empty: it is about whichever machine asked.
    pub notice: Notice,
    /// The cloud gave no time, so the notice's times count from the poll, and another poll would give others.
    pub is_undated: bool,
    /// The cloud lets this machine start the event early, and no other machine shares it.
    pub is_approvable: bool,
}

/// One topic's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub sightings: Vec<Sighting>,
    /// Why a part of the answer could not be read.
    pub flaw: Option<String>,
    /// What is not among the sightings is certainly not pending.
    pub is_complete: bool,
}
