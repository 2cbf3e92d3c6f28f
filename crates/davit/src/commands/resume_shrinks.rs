//! The part of `davit resume` for workloads whose memory is no longer lowered.

use anyhow::{Result, bail};
use davit_controller::perform;
use davit_core::{
    jobs::{
        Action, View,
        vpa::{Vpa, resume_shrinks},
    },
    kernel::{Outcome, Refusal},
};

use super::{
    leader::Controllers,
    output::{Style, Tone, print},
    resume,
    session::{Session, TIMEOUT, add},
    words::plain,
};

/// A recommender writes a VPA about once a minute, so a conflict seldom comes twice.
const TRIES_MAX: usize = 10;

/// Prints each halted shrink, and lets it be tried again. Returns whether there was any.
pub async fn run(session: &Session, controllers: &Controllers, is_dry: bool) -> Result<bool> {
    let halts = read(session, controllers).await?;
    let has_halts = !halts.is_empty();
    for (halt, write) in halts {
        let verdict = if is_dry {
            "Resuming would let one pod try less memory again."
        } else {
            end(session, controllers, &halt, write).await?;
            "Resumed: one pod tries less memory again. A new kill halts it again."
        };
        print(&Style::default().lines(&[(Tone::Plain, halt), (Tone::Plain, verdict.into())]))?;
    }
    Ok(has_halts)
}

async fn read(session: &Session, controllers: &Controllers) -> Result<Vec<(String, Action)>> {
    let mut ledgers = resume::ledgers(session, controllers).await?.unwrap_or_default();
    ledgers.retain(|ledger| !ledger.turns.is_empty());
    let mut view = View::default();
    add(&mut view, ledgers);
    add(&mut view, session.any::<Vpa>().await?);
    Ok(resume_shrinks(&view))
}

async fn end(session: &Session, controllers: &Controllers, halt: &str, mut write: Action) -> Result<()> {
    for _ in 0..TRIES_MAX {
        match perform(&session.client, &write, session.now(), TIMEOUT).await.outcome {
            Outcome::Applied => return Ok(()),
            Outcome::Refused(Refusal::Outdated, _) | Outcome::Unknown(_) => {}
            Outcome::Refused(_, error) => bail!("Could not {write}: {}", plain(&error)),
        }
        // A write whose reply was lost may have landed, and nobody has looked at a halt that came after it.
        match read(session, controllers).await?.into_iter().find(|(stored, _)| stored == halt) {
            Some((_, again)) => write = again,
            None => return Ok(()),
        }
    }
    bail!("Could not {write} in {TRIES_MAX} tries; run the command again.")
}
