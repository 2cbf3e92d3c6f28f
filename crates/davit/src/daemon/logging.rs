//! Logs go to standard error, as text or as one JSON object a line.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::args::daemon::LogArgs;

/// Installs the logger. A process may call this only once.
pub fn start(args: &LogArgs) {
    // Libraries stay silent at every level: their lines can hold credentials, and davit reports their errors itself.
    let filter = Targets::new().with_default(LevelFilter::OFF).with_target("davit", args.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if args.json_logging {
        lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    } else {
        lines
            .with_ansi(
                std::io::stderr().is_terminal()
                    && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            )
            .boxed()
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// Writes the last line of a process that cannot go on: in the log's format, if there is a log.
pub fn fatal(error: &anyhow::Error) {
    if tracing::dispatcher::has_been_set() {
        tracing::error!("{error:#}");
    } else {
        eprintln!("error: {error:#}");
    }
}
