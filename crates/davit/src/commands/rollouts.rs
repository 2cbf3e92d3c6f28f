//! The rollouts' part of `davit status` and of `davit resume`.

use anyhow::{Result, bail};
use davit_controller::perform;
use davit_core::{
    jobs::rollout::{Halt, Halted, MachineDeployment, NodeRollout, Progress, RolloutPhase, halts},
    kernel::{Outcome, Refusal},
};
use serde::Serialize;

use super::{
    output::{Phrase, Style, Tone, print},
    session::{Session, TIMEOUT},
    words::plain,
};

/// The controller seldom writes to a rollout that has halted, so one of this many tries gets in between.
const TRIES_MAX: u32 = 5;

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
    /// Every rollout that is not up to date.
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
        Ok(of_groups.chain(deployments).filter(|it| it.progress.phase != RolloutPhase::UpToDate).collect())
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
    let pods = halt
        .pods
        .iter()
        .map(|it| format!("  Pod {} on {} is not Ready, since {:.0}.", it.pod, it.node, it.since));
    let more = (halt.nodes.len() + halt.pods.len()).saturating_sub(LINES_MAX);
    let more = (more > 0).then(|| format!("  And {more} more, which `davit status -o json` lists."));
    nodes.chain(pods).take(LINES_MAX).chain(more).map(|line| (Tone::Plain, line)).collect()
}

async fn halted(session: &Session) -> Result<Vec<Halted>> {
    Ok(halts(&session.any::<NodeRollout>().await?.items, &session.any::<MachineDeployment>().await?.items))
}

/// Prints each rollout that has halted, and lets it go on. Returns the workloads that were blamed, if any had halted.
pub async fn resume(session: &Session, is_dry_run: bool) -> Result<Option<Vec<String>>> {
    let (all, mut blamed) = (halted(session).await?, None);
    for rollout in all {
        let Halted { kind, key, halts, .. } = &rollout;
        let mut lines = Vec::new();
        for halt in halts {
            lines.push((Tone::Plain, format!("{kind} {key} has halted. {}", halt.message)));
            lines.extend(evidence(halt));
            blamed.get_or_insert_with(Vec::new).extend(halt.pods.iter().map(|it| it.workload.clone()));
        }
        print(&Style::default().lines(&lines))?;
        if is_dry_run {
            print("Resuming would open those nodes to pods again, and go on with a new canary.\n")?;
        } else {
            lift(session, rollout).await?;
            print("Resumed: it goes on with a new canary, and no longer halts for these.\n")?;
        }
    }
    Ok(blamed)
}

async fn lift(session: &Session, mut rollout: Halted) -> Result<()> {
    let times = |it: &Halted| it.halts.iter().map(|halt| halt.since).collect::<Vec<_>>();
    for _ in 0..TRIES_MAX {
        let client = session.client_for(rollout.resume.is_for_management());
        match perform(client, &rollout.resume, session.now(), TIMEOUT).await.outcome {
            Outcome::Applied => return Ok(()),
            Outcome::Refused(Refusal::Outdated, _) | Outcome::Unknown(_) => {}
            Outcome::Refused(_, error) => bail!("Could not {}: {}", rollout.resume, plain(&error)),
        }
        // A write whose reply was lost may have landed, and nobody has looked at a later halt.
        match halted(session)
            .await?
            .into_iter()
            .find(|it| it.key == rollout.key && times(it) == times(&rollout))
        {
            Some(stored) => rollout = stored,
            None => return Ok(()),
        }
    }
    bail!("Could not {} in {TRIES_MAX} tries; run the command again.", rollout.resume)
}
