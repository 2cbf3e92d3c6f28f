//! `davit report`: writes an HTML page with the timeline of every disruption.

mod page;
mod timeline;

use std::path::PathBuf;

use anyhow::{Context, Result};
use davit_core::disruption::Record;

use super::{output, session::Session, words::count};

/// The arguments of `davit report`.
#[derive(clap::Args)]
#[group(id = "report")]
pub struct Args {
    /// The page to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    html: PathBuf,
}

/// Writes the page to a file, or to standard output.
pub async fn run(session: &Session, args: Args) -> Result<()> {
    let records = session.all::<Record>().await?;
    let page = page::render(&records, session.now());
    if args.html.as_os_str() == "-" {
        return output::print(&page);
    }
    let path = args.html.display();
    std::fs::write(&args.html, page).with_context(|| format!("Cannot write {path}"))?;
    output::print(&format!("Wrote {path}, with {}.\n", count(records.len(), "disruption")))
}
