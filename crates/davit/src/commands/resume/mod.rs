//! `davit resume`, and the halts that `davit status` shows.

mod rollouts;
mod shrinks;

use anyhow::{Result, bail};
use davit_api::{keys::NAME_LABEL, request};
use davit_controller::{call, perform};
use davit_core::{
    disruption::{DisruptionAction, Ledger},
    jobs::Action,
    kernel::{Key, Outcome, Refusal},
};

use super::{
    leader::{Controllers, LeaseWatcher, Proof},
    output::{Style, Tone, print},
    session::{Session, TIMEOUT, advice},
    words::plain,
};
use crate::args::cluster::ManagementArgs;

/// The controller writes the ledger at most a few times a second, so one of this many tries gets in between.
const TRIES_MAX: u32 = 10;

/// The arguments of `davit resume`.
#[derive(clap::Args)]
#[group(id = "resume")]
pub struct Args {
    /// Print what has halted the work, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub management: ManagementArgs,
}

/// The ledger of each installation, or `None` if the user may not read them.
pub async fn ledgers(session: &Session, controllers: &Controllers) -> Result<Option<Vec<Ledger>>> {
    let labelled = request::all::<Ledger>().with("labelSelector", &format!("{NAME_LABEL}=davit"));
    match call::list(&session.client, &labelled).await {
        Ok(listing) => return Ok(Some(listing.items)),
        Err(failure) if failure.code != Some(403) => return Err(advice::<Ledger>(&failure)),
        Err(_) => {}
    }
    // Few people may list every ConfigMap, and a ledger is beside its Lease.
    let mut found = Vec::new();
    for controller in controllers.0.iter().flatten() {
        match call::read(&session.client, &Key::parse(&format!("{}-ledger", controller.lease)), TIMEOUT).await
        {
            Ok(ledger) => found.extend(ledger),
            Err(failure) if failure.code == Some(403) => return Ok(None),
            Err(failure) => return Err(advice::<Ledger>(&failure)),
        }
    }
    Ok(controllers.0.as_ref().map(|_| found))
}

/// Prints what has halted voluntary work, and lets that work go on.
pub async fn run(session: &Session, args: Args) -> Result<()> {
    let blamed = rollouts::run(session, args.dry_run).await?;
    let controllers = LeaseWatcher::default().controllers(session, Proof::Quick).await?;
    let Some(mut ledgers) = ledgers(session, &controllers).await? else {
        bail!("You need permission to get and patch davit's ledger, the ConfigMap beside its Lease.");
    };
    let has_shrinks = shrinks::run(session, &controllers, args.dry_run).await?;
    // The pods that halted a rollout are losses too, and would hold it again.
    for ledger in &mut ledgers {
        let lost = ledger.losses.workloads.iter_mut().filter(|lost| lost.short_since.is_some());
        for lost in lost.filter(|lost| blamed.iter().flatten().any(|it| *it == lost.baseline.to_string())) {
            lost.halted = true;
        }
    }
    ledgers.retain(|ledger| ledger.losses.halts().next().is_some());
    if ledgers.is_empty() && blamed.is_none() && !has_shrinks {
        return print("Nothing is halted.\n");
    }
    for ledger in ledgers {
        let mut lines: Vec<_> = ledger.losses.halts().map(|halt| (Tone::Plain, halt)).collect();
        let verdict = if args.dry_run {
            "Resuming would let voluntary work go on without waiting for these."
        } else {
            resume(session, ledger).await?;
            "Resumed: voluntary work no longer waits for these. A new loss halts it again."
        };
        lines.push((Tone::Plain, verdict.into()));
        print(&Style::default().lines(&lines))?;
    }
    Ok(())
}

async fn resume(session: &Session, ledger: Ledger) -> Result<()> {
    let key = ledger.meta.key.clone();
    let accepted: Vec<_> =
        ledger.losses.workloads.iter().filter(|it| it.halted).map(|it| it.baseline.clone()).collect();
    let write = |ledger: Ledger| {
        let losses = ledger.losses.resumed();
        Action::Disruption(DisruptionAction::WriteLedger { losses, ledger: ledger.meta, slots: ledger.slots })
    };
    let is_left = |stored: &Ledger| {
        let mut short = stored.losses.workloads.iter().filter(|lost| lost.short_since.is_some());
        stored.losses.halts().next().is_some() || short.any(|lost| accepted.contains(&lost.baseline))
    };
    let again = async || {
        let stored = call::read(&session.client, &key, TIMEOUT).await;
        Ok(stored.map_err(|failure| advice::<Ledger>(&failure))?.filter(is_left).map(write))
    };
    lift(session, write(ledger), again).await
}

/// Makes the write that ends a halt. `again` makes it anew from what is stored, if that still has the same halt: a write
/// whose reply was lost may have landed, and nobody has looked at a halt that came after it.
async fn lift(
    session: &Session,
    mut write: Action,
    again: impl AsyncFn() -> Result<Option<Action>>,
) -> Result<()> {
    for _ in 0..TRIES_MAX {
        let client = session.client_for(write.is_for_management());
        match perform(client, &write, session.now(), TIMEOUT).await.outcome {
            Outcome::Applied => return Ok(()),
            Outcome::Refused(Refusal::Outdated, _) | Outcome::Unknown(_) => {}
            Outcome::Refused(_, error) => bail!("Could not {write}: {}", plain(&error)),
        }
        match again().await? {
            Some(next) => write = next,
            None => return Ok(()),
        }
    }
    bail!("Could not {write} in {TRIES_MAX} tries; run the command again.")
}
