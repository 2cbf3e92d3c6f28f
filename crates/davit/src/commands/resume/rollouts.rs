//! The part of `davit resume` for rollouts.

use anyhow::Result;
use davit_core::jobs::rollout::{Halted, MachineDeployment, NodeRollout, halts};
use jiff::Timestamp;

use super::lift;
use crate::commands::{
    output::{Style, Tone, print},
    rollouts::evidence,
    session::Session,
};

/// Prints each rollout that has halted, and lets it go on. Returns the workloads that were blamed, if any had halted.
pub async fn run(session: &Session, is_dry_run: bool) -> Result<Option<Vec<String>>> {
    let mut blamed = None;
    for rollout in halted(session).await? {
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
            continue;
        }
        let again = async || {
            let is_same = |it: &Halted| it.key == rollout.key && times(it) == times(&rollout);
            Ok(halted(session).await?.into_iter().find(is_same).map(|it| it.resume))
        };
        lift(session, rollout.resume.clone(), again).await?;
        print("Resumed: it goes on with a new canary, and no longer halts for these.\n")?;
    }
    Ok(blamed)
}

async fn halted(session: &Session) -> Result<Vec<Halted>> {
    Ok(halts(&session.any::<NodeRollout>().await?.items, &session.any::<MachineDeployment>().await?.items))
}

fn times(rollout: &Halted) -> Vec<Timestamp> {
    rollout.halts.iter().map(|halt| halt.since).collect()
}
