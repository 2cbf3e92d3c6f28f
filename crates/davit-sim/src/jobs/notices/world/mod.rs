//! The cloud's notices, and what then happens to the machine.

pub mod agent;
pub mod interruptions;
pub mod planned;

use std::time::Duration;

use crate::{cluster::node::SimNode, jobs::notices::world::interruptions::MachineEnding};

/// What the cloud announces about a machine, and then does to it.
#[derive(Clone, Debug)]
pub enum NoticeStory {
    /// A two-minute warning that is already `age` old when it is sent.
    Reclaim { age: Duration, ending: MachineEnding, is_reserved: bool },
    /// The machine goes with no warning.
    Shutdown { ending: MachineEnding },
    /// A terminate hook holds the machine.
    ScaleIn { ending: MachineEnding },
    /// AWS schedules a reboot, and may withdraw it.
    Maintenance { starts_in: Duration, withdrawn_after: Option<Duration> },
    /// A new machine is reclaimed before its Node has registered.
    Joining { registers_after: Duration },
    /// AWS recommends a rebalance.
    Rebalance,
    /// A notice for another cluster's instance.
    Stray,
    /// The queue gets a message that is no notice.
    Garbage,
}

impl NoticeStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::Reclaim { age, ending, is_reserved } => node.reclaim(age, ending, is_reserved).await,
            Self::Shutdown { ending } => node.shut_down(ending).await,
            Self::ScaleIn { ending } => node.scale_in(ending).await,
            Self::Maintenance { starts_in, withdrawn_after } => {
                node.maintain(starts_in, withdrawn_after).await
            }
            Self::Joining { registers_after } => node.reclaim_joining_node(registers_after).await,
            Self::Rebalance => node.recommend_rebalance().await,
            Self::Stray => node.send_stray().await,
            Self::Garbage => node.send_garbage().await,
        }
    }
}
