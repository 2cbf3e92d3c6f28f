//! The rollouts' part of `davit status`.

use anyhow::Result;
use davit_core::jobs::rollout::{MachineDeployment, NodeRollout, Progress, RolloutPhase};
use serde::Serialize;

use super::{
    output::{Phrase, Tone},
    session::Session,
};

/// A NodeRollout or a MachineDeployment, as `-o json` shows it.
#[derive(Serialize)]
pub struct Rollout {
    kind: &'static str,
    name: String,
    #[serde(flatten)]
    progress: Progress,
}

impl Rollout {
    /// Every rollout that is not up to date.
    pub async fn all(session: &Session) -> Result<Vec<Self>> {
        let of_groups = session.any::<NodeRollout>().await?.items.into_iter().map(|rollout| {
            let message = "No controller has picked it up; davit needs --rollouts.".into();
            let unseen = Progress { phase: RolloutPhase::Blocked, message, ..Progress::default() };
            let progress =
                if rollout.status.observed_generation == 0 { unseen } else { rollout.status.progress };
            Self { kind: "NodeRollout", name: rollout.meta.key.to_string(), progress }
        });
        let deployments =
            session.any::<MachineDeployment>().await?.items.into_iter().filter_map(|deployment| {
                Some(Self {
                    kind: "MachineDeployment",
                    name: deployment.meta.key.to_string(),
                    progress: deployment.progress()?,
                })
            });
        Ok(of_groups.chain(deployments).filter(|it| it.progress.phase != RolloutPhase::UpToDate).collect())
    }

    /// Whether the rollout will not go on by itself.
    pub fn needs_attention(&self) -> bool {
        self.progress.phase >= RolloutPhase::Blocked
    }

    /// The rollout's line in `davit status`.
    pub fn line(&self) -> Phrase {
        let Self { kind, name, progress: Progress { phase, message, replicas, updated } } = self;
        let tone = if self.needs_attention() { Tone::Bad } else { Tone::Plain };
        (tone, format!("{kind} {name}: {phase}, {updated} of {replicas} updated. {message}"))
    }
}
