//! `davit drain` and `davit undrain`: they write records, and follow what the controller makes of them.

mod records;
mod watch;

use anyhow::{Result, bail};
use davit_core::{
    cluster::Node,
    disruption::{Phase, Record, RecordSpec, Revision},
    kernel::{
        Cause, NodeName,
        time::{after, whole_millis},
    },
};
use jiff::SignedDuration;
use records::Records;

use super::{
    output::{Style, agree, print, remark},
    plan,
    session::Session,
    summary::target,
    targets::Targets,
    words::{few, plain, span},
};
use crate::args::values::{self, cleaned};

/// The arguments of `davit drain`.
#[derive(clap::Args)]
#[group(id = "drain")]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    /// Show progress until every node is drained
    #[arg(long)]
    wait: bool,
    /// Give up on the nodes that still have pods after this long, and give them back. The controller sees to it
    #[arg(long, value_name = "DURATION", value_parser = cleaned(positive))]
    timeout: Option<SignedDuration>,
    /// Set a hard deadline this far ahead, to which budgets, PodDisruptionBudgets and do-not-disrupt give way. It asks first
    #[arg(long, value_name = "DURATION", value_parser = cleaned(positive))]
    force_after: Option<SignedDuration>,
    /// Drain even if a pod would have nowhere to go. PodDisruptionBudgets still hold
    #[arg(long)]
    ignore_room: bool,
    /// Drain past the do-not-disrupt markers of the nodes and their pods. PodDisruptionBudgets still hold
    #[arg(long)]
    ignore_do_not_disrupt: bool,
    /// Do not ask before setting that deadline
    #[arg(short, long)]
    yes: bool,
}

/// The arguments of `davit undrain`.
#[derive(clap::Args)]
#[group(id = "undrain")]
pub struct UndrainArgs {
    #[command(flatten)]
    targets: Targets,
}

/// A deadline that has passed by the time it is stored would override nothing.
fn positive(value: &str) -> Result<SignedDuration, &'static str> {
    let span = values::duration(value)?;
    if span.as_secs() >= 2 { Ok(span) } else { Err("write at least 2s, or leave the flag out for no limit") }
}

/// Asks for the drains, and returns whether it gave up on any node.
pub async fn run(session: &Session, args: Args) -> Result<bool> {
    let (all, stored) = tokio::try_join!(session.all::<Node>(), session.all::<Record>())?;
    let nodes = args.targets.among(&all)?;
    if let Some(notice) = args.force_after {
        let names: Vec<_> = nodes.iter().map(|node| node.name()).collect();
        confirm(session, all, &names, notice, args.yes).await?;
    }
    let ahead = |span: Option<SignedDuration>| span.map(|span| whole_millis(after(session.now(), span)));
    let terms = RecordSpec {
        deadline: ahead(args.force_after),
        force: args.force_after.is_some(),
        give_up_at: ahead(args.timeout),
        ignore_room: args.ignore_room,
        ignore_do_not_disrupt: args.ignore_do_not_disrupt,
        ..RecordSpec::default()
    };
    let mut records = Vec::new();
    for node in &nodes {
        match Records(session).ensure(node, &stored, &terms).await {
            Ok(record) => records.push(record),
            Err(error) if records.is_empty() => return Err(error),
            Err(error) => bail!(
                "{error:#} The drains of {} go on; run the command again for the rest.",
                named(&records)
            ),
        }
    }
    if args.wait {
        remark("The controller does the work, so it goes on if you close this. `davit undrain` reverses it.");
        return watch::follow(session, records).await;
    }
    watch::await_pick_up(session, records).await?;
    print("Follow it with `davit status --watch`, and reverse it with `davit undrain`.\n")?;
    Ok(false)
}

fn named(records: &[Record]) -> String {
    few(&records.iter().map(target).collect::<Vec<_>>())
}

async fn confirm(
    session: &Session,
    all: Vec<Node>,
    names: &[NodeName],
    notice: SignedDuration,
    is_agreed: bool,
) -> Result<()> {
    let preview = plan::what_if(session, all, names, Cause::Manual, false).await?;
    print(&plan::render(&preview, names, Style::default()))?;
    print(&format!(
        "\nWith a deadline in {}, davit overrides all of that in time: the nodes go past any budget or pause, and their pods \
         past PodDisruptionBudgets and do-not-disrupt, with less grace if need be.\n",
        span(notice)
    ))?;
    if is_agreed { Ok(()) } else { agree("Set the deadline?", "Nothing was drained") }
}

/// Cancels the drains, and returns whether any node stays fenced, or may.
pub async fn undrain(session: &Session, args: UndrainArgs) -> Result<bool> {
    let (all, stored) = tokio::try_join!(session.all::<Node>(), session.all::<Record>())?;
    let mut cancelled = Vec::new();
    let mut needs_attention = false;
    let mut lines = String::new();
    for node in args.targets.among(&all)? {
        let name = node.name();
        // Another tool's evictions are that tool's to stop.
        let own = stored.iter().filter(|record| record.spec.eviction.is_none());
        let live = own.filter(|record| !record.has_ended() && record.node_name() == Some(&name));
        let (undoable, others): (Vec<_>, Vec<_>) = live.partition(|record| is_undoable(record));
        let holder = others.iter().find(|record| record.has_started());
        if let Some(Record { meta, spec, .. }) = holder {
            let record = &meta.key;
            let cause = spec.cause;
            lines += &plain(&format!(
                "{name} stays fenced, because its machine is going: NodeDisruption {record} ({cause})."
            ));
            lines += "\n";
            needs_attention = true;
        } else if undoable.is_empty() {
            let cordon =
                if node.cordoned && node.note.is_none() { " Its cordon is someone else's." } else { "" };
            lines += &format!("{name} has no drain to undo.{cordon}\n");
        }
        for record in undoable {
            let cancel = |record: &Record| is_undoable(record).then_some(Revision::Cancel);
            cancelled.push(Records(session).revise(record.clone(), cancel).await?);
        }
    }
    print(&lines)?;
    Ok(!watch::await_end(session, cancelled).await? || needs_attention)
}

/// Cancelling what the cloud has announced would only send pods back to a machine that is about to go.
fn is_undoable(record: &Record) -> bool {
    let is_acted_on = record.status.phase != Some(Phase::Noted) || record.spec.cause == Cause::Manual;
    is_acted_on
        && record.status.replaced_at.is_none()
        && record.spec.cause.may_be_voluntary()
        && record.spec.cause != Cause::ScheduledMaintenance
}
