//! What a machine's metadata service says about the machine.

use super::message::Notice;
use crate::disruption::NoticeOrigin;

/// A cloud whose metadata service the agent can poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    /// Amazon EC2.
    Aws,
    /// Google Compute Engine.
    Gce,
    /// Microsoft Azure.
    Azure,
}

impl Provider {
    /// The cloud with this name, as a flag or a providerID's scheme gives it.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "aws" => Some(Self::Aws),
            "gce" => Some(Self::Gce),
            "azure" => Some(Self::Azure),
            _ => None,
        }
    }

    /// The cloud that a Node's providerID names.
    pub fn of(provider_id: &str) -> Option<Self> {
        Self::named(provider_id.split_once("://")?.0)
    }

    /// The cloud's name in a record's `spec.notice.channel`.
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
    /// EC2 is about to take a spot instance.
    AwsSpot,
    /// EC2 recommends moving off a spot instance.
    AwsRebalance,
    /// EC2 has scheduled maintenance.
    AwsMaintenance,
    /// An Auto Scaling group is taking the instance out of service.
    AwsLifecycle,
    /// GCE has preempted the machine.
    GcePreemption,
    /// GCE is about to maintain the host.
    GceMaintenance,
    /// GCE has scheduled maintenance for later.
    GceUpcoming,
    /// GCE is shutting the machine down.
    GceShutdown,
    /// Azure's scheduled events, of every kind.
    AzureEvents,
}

impl Topic {
    /// Every topic of every cloud.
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

    /// The cloud whose metadata service has this address.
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

/// One notice, as a poll found it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sighting {
    /// The notice. Its instance is empty, since it is about whichever machine asked.
    pub notice: Notice,
    /// The cloud gave no time, so the notice's times count from the poll, and another poll would give others.
    pub is_undated: bool,
    /// The cloud lets this machine start the event early, and no other machine shares it.
    pub is_approvable: bool,
}

/// One topic's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    /// The notices that the answer shows.
    pub sightings: Vec<Sighting>,
    /// Why a part of the answer could not be read.
    pub flaw: Option<String>,
    /// What is not among the sightings is certainly not pending.
    pub is_complete: bool,
}
