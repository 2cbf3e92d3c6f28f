//! `davit report`

mod page;
mod timeline;

use std::path::PathBuf;

use anyhow::{Context, Result};
use davit_core::disruption::Record;

use super::{output, session::Session, words::count};

#[derive(clap::Args)]
#[group(id = "report")]
pub struct Args {
    /// The page to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    html: PathBuf,
}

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
