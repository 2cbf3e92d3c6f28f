//! `davit report`: what the disruptions of a span of time did to the apps, as a table, as data or as an HTML page.
//!
//! `account.rs` gathers the facts. `table.rs` prints them, and `page.rs` makes the page from `chart.rs`, which draws the
//! apps, and `timeline.rs`, which measures each drain.

mod account;
mod axis;
mod chart;
mod moment;
mod page;
mod table;
#[cfg(test)]
mod tests;
mod timeline;

use std::{ops::Range, path::PathBuf};

use account::Account;
use anyhow::{Context, Result, anyhow, ensure};
use davit_core::{
    disruption::Record,
    kernel::time::{before, seconds},
};
use jiff::{SignedDuration, Timestamp};
use moment::{Edge, Moment};

use super::{
    leader::{LeaseWatcher, Proof},
    output::{self, OutputArgs},
    session::Session,
    words::count,
};
use crate::args::values::cleaned;

/// Every record is kept for this long after it ends, so a report of this length lacks nothing.
const DEFAULT_LENGTH: SignedDuration = seconds(24 * 3600);

/// The arguments of `davit report`.
#[derive(clap::Args)]
#[group(id = "report")]
pub struct Args {
    /// Where the report begins: a duration such as 12h or 2d, or a time such as 22:00, "yesterday 10pm" or 2027-01-15T22:00+01:00.
    ///
    /// A time is in UTC unless an offset or a zone such as Europe/Berlin follows it. By default the report begins 24h
    /// before its end, or with --html at the oldest NodeDisruption.
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true, value_parser = cleaned(Moment::parse))]
    since: Option<Moment>,
    /// Where the report ends, in the same forms. A day with no time is included whole. By default now
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true, value_parser = cleaned(Moment::parse))]
    until: Option<Moment>,
    /// Write a page with the apps and the disruptions on one time axis to this file, or - for standard output
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

/// Prints the report, or writes its page.
pub async fn run(session: &Session, args: Args) -> Result<()> {
    let mut stretch = stretch(args.since.as_ref(), args.until.as_ref(), session.now())?;
    let records = session.all::<Record>().await?;
    let controllers = LeaseWatcher::default().controllers(session, Proof::Glance).await?;
    let now = session.now();
    // The records may tell of what happened while they were being read.
    if args.until.is_none() {
        stretch.end = now;
    }
    if args.html.is_some() && args.since.is_none() {
        stretch.start = records.iter().map(account::began_at).fold(stretch.start, Timestamp::min);
    }
    let account = Account::of(&records, stretch, controllers.have_stopped(), now);
    match &args.html {
        Some(path) if path.as_os_str() == "-" => return output::print(&page::render(&account)),
        Some(path) => {
            let name = path.display();
            std::fs::write(path, page::render(&account)).with_context(|| format!("Cannot write {name}"))?;
            if args.output.is_text() {
                return output::print(&format!(
                    "Wrote {name}, with {}.\n",
                    count(account.records.len(), "disruption")
                ));
            }
        }
        None => {}
    }
    output::print(&args.output.render(&account.data(), |style| table::render(&account, style))?)
}

/// The span of time that the flags ask for. It never reaches into the future.
fn stretch(since: Option<&Moment>, until: Option<&Moment>, now: Timestamp) -> Result<Range<Timestamp>> {
    let resolve = |flag, moment: Option<&Moment>, edge, latest| {
        let resolved = moment.map(|moment| moment.resolve(edge, latest, now)).transpose();
        resolved.map_err(|why| anyhow!("Cannot use {flag}: {why}."))
    };
    let end = resolve("--until", until, Edge::End, now)?.unwrap_or(now).min(now);
    let start = resolve("--since", since, Edge::Start, end)?.unwrap_or(before(end, DEFAULT_LENGTH));
    ensure!(
        start < now,
        "--since must be in the past. It is {start:.0}, and the time is {now:.0}; a time with no zone is in UTC."
    );
    ensure!(start < end, "--since must come before --until, but they are {start:.0} and {end:.0}.");
    Ok(start..end)
}
