//! VerticalPodAutoscalers, and the usage behind them.

pub mod history;
pub mod labels;
mod memory;
pub mod resizes;
pub mod usage;

use std::time::Duration;

use crate::cluster::node::SimNode;

/// What the apps use, and what is recommended for them.
#[derive(Clone, Debug)]
pub enum VpaStory {
    /// Every VPA gets the scenario's targets in turn.
    Recommend,
    /// Memory rises and falls, an owner goes missing for a while, and in the end a pod is killed.
    UseMemory { calm_after: Duration },
    /// Two namespaces ask for VPAs, and a person keeps changing the labels, workloads and VPAs of one.
    Label { calm_after: Duration },
}

impl VpaStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::Recommend => node.recommend().await,
            Self::UseMemory { calm_after } => node.use_memory(calm_after).await,
            Self::Label { calm_after } => node.label_namespaces(calm_after).await,
        }
    }
}
