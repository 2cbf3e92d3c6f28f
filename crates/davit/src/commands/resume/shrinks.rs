//! The part of `davit resume` for workloads whose memory is no longer lowered.

use anyhow::Result;
use davit_core::jobs::{
    Action, View,
    vpa::{Vpa, resume_shrinks},
};

use super::{ledgers, lift};
use crate::commands::{
    leader::Controllers,
    output::{Style, Tone, print},
    session::{Session, add},
};

/// Prints each halted shrink, and lets it be tried again. Returns whether there was any.
pub async fn run(session: &Session, controllers: &Controllers, is_dry: bool) -> Result<bool> {
    let halts = read(session, controllers).await?;
    let has_halts = !halts.is_empty();
    for (halt, write) in halts {
        let verdict = if is_dry {
            "Resuming would let one pod try less memory again."
        } else {
            let again = async || {
                Ok(read(session, controllers).await?.into_iter().find(|it| it.0 == halt).map(|it| it.1))
            };
            lift(session, write, again).await?;
            "Resumed: one pod tries less memory again. A new kill halts it again."
        };
        print(&Style::default().lines(&[(Tone::Plain, halt), (Tone::Plain, verdict.into())]))?;
    }
    Ok(has_halts)
}

async fn read(session: &Session, controllers: &Controllers) -> Result<Vec<(String, Action)>> {
    let mut ledgers = ledgers(session, controllers).await?.unwrap_or_default();
    ledgers.retain(|ledger| !ledger.turns.is_empty());
    let mut view = View::default();
    add(&mut view, ledgers);
    add(&mut view, session.any::<Vpa>().await?);
    Ok(resume_shrinks(&view))
}
