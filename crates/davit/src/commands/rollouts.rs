//! The rollouts' part of `davit status`.

use anyhow::Result;
use davit_core::jobs::rollout::{Halt, MachineDeployment, NodeRollout, Progress, RolloutPhase, has_remark};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    halt: Option<Halt>,
}

impl Rollout {
    /// Every rollout that is not up to date, or has something to say.
    pub async fn all(session: &Session) -> Result<Vec<Self>> {
        let of_groups = session.any::<NodeRollout>().await?.items.into_iter().map(|rollout| {
            let message = "No controller has picked it up; davit needs --rollouts.".into();
            let unseen = Progress { phase: RolloutPhase::Blocked, message, ..Progress::default() };
            let halt = rollout.status.halt().cloned();
            let progress =
                if rollout.status.observed_generation == 0 { unseen } else { rollout.status.progress };
            Self { kind: "NodeRollout", name: rollout.meta.key.to_string(), progress, halt }
        });
        let deployments =
            session.any::<MachineDeployment>().await?.items.into_iter().filter_map(|deployment| {
                Some(Self {
                    kind: "MachineDeployment",
                    name: deployment.meta.key.to_string(),
                    progress: deployment.progress()?,
                    halt: deployment.halt().cloned(),
                })
            });
        let is_shown = |it: &Self| it.progress.phase != RolloutPhase::UpToDate || has_remark(&it.progress);
        Ok(of_groups.chain(deployments).filter(is_shown).collect())
    }

    /// Whether the rollout will not go on by itself.
    pub fn needs_attention(&self) -> bool {
        self.progress.phase >= RolloutPhase::Blocked
    }

    /// The rollout's lines in `davit status`.
    pub fn lines(&self) -> Vec<Phrase> {
        let Self { kind, name, progress: Progress { phase, message, replicas, updated }, halt } = self;
        let tone = if self.needs_attention() { Tone::Bad } else { Tone::Plain };
        let headline = (tone, format!("{kind} {name}: {phase}, {updated} of {replicas} updated. {message}"));
        [headline].into_iter().chain(halt.iter().flat_map(evidence)).collect()
    }
}

/// The first few nodes and pods that a halt rests on, in a line each.
pub fn evidence(halt: &Halt) -> Vec<Phrase> {
    const LINES_MAX: usize = 10;
    let nodes =
        halt.nodes.iter().map(|it| format!("  Node {} {}, since {:.0}.", it.node, it.message, it.since));
    let pods = halt.pods.iter().map(|it| {
        let what = if it.crashing { "keeps crashing" } else { "is not Ready" };
        format!("  Pod {} on {} {what}, since {:.0}.", it.pod, it.node, it.since)
    });
    let more = (halt.nodes.len() + halt.pods.len()).saturating_sub(LINES_MAX);
    let more = (more > 0).then(|| format!("  And {more} more, which `davit status -o json` lists."));
    nodes.chain(pods).take(LINES_MAX).chain(more).map(|line| (Tone::Plain, line)).collect()
}
