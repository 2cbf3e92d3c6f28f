//! `davit release`: undoes davit's marks before it is uninstalled, once no leader lives.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use davit_api::{request, wire::Kind};
use davit_controller::{call, perform};
use davit_core::{
    cluster::{Autoscaler, Deployment, Machine, Namespace, Node, Pod},
    disruption::Record,
    jobs::{
        Action, Settings, Situation, View,
        rollout::{MachineDeployment, MachineSet, NodeRollout},
        vpa::{Checkpoint, Vpa},
    },
    kernel::{Attempt, History},
    whatif::{Release, release},
};
use futures::{StreamExt, stream};

use super::{
    leader::{LeaseWatcher, Proof},
    output::{print, remark},
    session::{Session, TIMEOUT, add, advice, view_of},
    words::{count, plain},
};
use crate::admission::Leftover;

const CALLS_IN_FLIGHT: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(300);

/// The arguments of `davit release`.
#[derive(clap::Args)]
#[group(id = "release")]
pub struct Args {
    /// Print what would be undone, and write nothing. This works while a leader lives
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub management: crate::args::cluster::ManagementArgs,
}

/// Returns whether it refused, because a leader lives.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let proof = if args.dry_run { Proof::Quick } else { Proof::Strict };
    let controllers = LeaseWatcher::default().controllers(session, proof).await?;
    match (controllers.alive(), controllers.0.as_deref()) {
        (Some(leader), _) => {
            let holder = leader.holder.as_deref().unwrap_or_default();
            let lease = &leader.lease;
            let refusal = if args.dry_run { "A real release would refuse" } else { "Nothing was released" };
            remark(&format!("{refusal}: {holder} holds the Lease {lease}, so stop davit first."));
            if !args.dry_run {
                return Ok(true);
            }
        }
        (None, None) if !args.dry_run => {
            bail!("You need permission to list leases in every namespace, to make sure that no leader lives.")
        }
        (None, Some([])) => remark(
            "No Lease was found. A davit that runs with --leader-elect=false cannot be seen from here.",
        ),
        (None, _) => {}
    }

    let (nodes, records, pods) =
        tokio::try_join!(every::<Node>(session), every::<Record>(session), every::<Pod>(session))?;
    let mut view = view_of(nodes, records, pods, Vec::new());
    add(&mut view, session.any::<Deployment>().await?);
    add(&mut view, session.any::<Autoscaler>().await?);
    add(&mut view, session.any::<Vpa>().await?);
    if view.vpas().last_seen().iter().any(Vpa::is_own) {
        add(&mut view, session.any::<Checkpoint>().await?);
    } else if let Ok(checkpoints) = session.all::<Checkpoint>().await {
        // A VPA of davit's may have left one, but nobody need have the permission to look.
        add(&mut view, checkpoints);
    }
    add(&mut view, session.any::<NodeRollout>().await?);
    add(&mut view, session.any::<MachineDeployment>().await?);
    add(&mut view, session.any::<MachineSet>().await?);
    add(&mut view, session.any::<Machine>().await?);
    if view.machine_deployments().last_seen().iter().next().is_some() {
        add(&mut view, session.any::<Namespace>().await?);
    }
    let mut history = History::new(session.now());
    let mut settings = Settings::default();
    settings.disruption.heeds_policies = false;
    let webhooks = match Leftover::find(&session.client, TIMEOUT).await {
        Ok(found) => found,
        Err(failure) if failure.code == Some(403) => {
            remark("warning: you may not list webhook configurations, so any of davit's are left.");
            Vec::new()
        }
        Err(failure) => {
            bail!("Nothing was released, as the webhooks cannot be listed: {}", plain(failure.message()))
        }
    };
    let mut webhooks_left = 0;
    if !args.dry_run {
        for webhook in &webhooks {
            webhooks_left += usize::from(!remove(session, webhook).await);
        }
        undo(session, &mut view, &mut history, &settings).await;
    }
    let left = release(Situation::new(&view, &history, &settings, session.now()));
    if args.dry_run {
        print(&preview(&webhooks, &left))?;
        return Ok(false);
    }
    print(&kept(&left))?;
    for action in left.undoings.iter().flatten() {
        let key = action.key();
        if let Some(attempt) = history.last(key.step, &key.object) {
            remark(&failure(action, attempt));
        }
    }
    ensure!(
        left.undoings.len() + webhooks_left == 0,
        "The release is incomplete on {}; run it again once that is put right.",
        count(left.undoings.len() + webhooks_left, "object")
    );
    let was_clean = history.iter().next().is_none() && webhooks.is_empty();
    print(if was_clean { "There was nothing to undo.\n" } else { "Released.\n" })?;
    Ok(false)
}

/// Lists a kind, and fails if any object is unreadable: that one could be the record that keeps a dying machine
/// fenced.
async fn every<T: Kind>(session: &Session) -> Result<Vec<T>> {
    match call::list::<T>(&session.client, &request::all::<T>()).await {
        Ok(listing) => match listing.undecodable.first() {
            Some(error) => bail!(
                "Nothing was released, because one of the {} is unreadable: {}",
                T::PLURAL,
                plain(&error.to_string())
            ),
            None => Ok(listing.items),
        },
        // Marks outlive a CRD that was removed first.
        Err(failure) if failure.code == Some(404) && T::PLURAL == Record::PLURAL => Ok(Vec::new()),
        Err(failure) => Err(advice::<T>(&failure)),
    }
}

/// Returns whether the webhook is gone.
async fn remove(session: &Session, webhook: &Leftover) -> bool {
    let what = plain(&webhook.to_string());
    match call::send(&session.client, webhook.removal(), TIMEOUT).await {
        Err(failure) if failure.code != Some(404) => {
            remark(&format!("Could not {what}: {}", failure.message()));
            false
        }
        _ => {
            let _ = print(&format!("Done: {what}.\n"));
            true
        }
    }
}

/// Plans again after each round of writes, so a conflict is retried from a fresh read.
async fn undo(session: &Session, view: &mut View, history: &mut History, settings: &Settings) {
    loop {
        let situation = Situation::new(view, history, settings, session.now());
        let left = release(situation);
        let actions = left.next_actions(situation);
        if actions.is_empty() {
            let Some(time) = left.wake_at else { return };
            tokio::time::sleep(time.duration_since(situation.now).unsigned_abs()).await;
        }
        let send = async |action: Action| {
            (
                perform(session.client_for(action.is_for_management()), &action, session.now(), TIMEOUT)
                    .await,
                action,
            )
        };
        let mut replies = stream::iter(actions).map(send).buffered(CALLS_IN_FLIGHT);
        let mut has_failed = false;
        while let Some((reply, action)) = replies.next().await {
            for observation in reply.observations {
                view.observe(observation);
            }
            if history.note(action.key(), reply.outcome, session.now()).was_applied() {
                // A reader that has left, such as `head`, must not stop the release halfway.
                let _ = print(&format!("Done: {}.\n", plain(&action.to_string())));
            } else {
                has_failed = true;
            }
        }
        if has_failed {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn failure(action: &Action, attempt: &Attempt) -> String {
    format!("Could not {action}: {}", attempt.outcome.error().unwrap_or("something keeps undoing the write"))
}

fn kept(release: &Release) -> String {
    let line = |(node, cause): &(_, _)| {
        plain(&format!("Node {node} stays fenced: its machine is going or gone ({cause}).")) + "\n"
    };
    release
        .kept_fenced
        .iter()
        .map(line)
        .chain(release.chores.iter().map(|chore| plain(chore) + "\n"))
        .collect()
}

fn preview(webhooks: &[Leftover], release: &Release) -> String {
    let actions = release.undoings.iter().flatten().map(ToString::to_string);
    let actions = webhooks.iter().map(ToString::to_string).chain(actions);
    let steps: String = actions.map(|action| plain(&format!("Would {action}.")) + "\n").collect();
    let ending = if steps.is_empty() { "There is nothing to undo.\n" } else { "Nothing was written.\n" };
    steps + &kept(release) + ending
}
