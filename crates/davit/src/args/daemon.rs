//! The flags for logs, metrics and probes, which `davit run` and `davit agent` share.

use std::net::IpAddr;

use tracing::Level;

use super::{
    help::COMMON,
    values::{self, cleaned},
};

/// What a long-running davit needs, whatever its jobs.
#[derive(clap::Args)]
pub struct DaemonArgs {
    #[command(flatten)]
    pub servers: ServerArgs,
    #[command(flatten)]
    pub log: LogArgs,
    /// Warnings about the settings, which `davit nth` leaves here to be logged at start-up.
    #[arg(skip)]
    pub remarks: Vec<String>,
}

/// Where metrics and probes are served.
#[derive(clap::Args)]
#[command(next_help_heading = "Metrics and probes")]
pub struct ServerArgs {
    /// The address that metrics and probes are served on
    #[arg(long, value_name = "IP", default_value = "0.0.0.0", value_parser = cleaned(values::parsed::<IpAddr>))]
    pub bind_address: IpAddr,
    /// The port for /metrics; 0 picks a free one. By default 9092, or a free one if that is taken
    #[arg(long, value_name = "PORT", value_parser = cleaned(values::parsed::<u16>))]
    pub prometheus_server_port: Option<u16>,
    /// The port for /healthz and /readyz; 0 picks a free one. By default 8080, or a free one if that is taken
    #[arg(long, value_name = "PORT", value_parser = cleaned(values::parsed::<u16>))]
    pub probes_server_port: Option<u16>,
    /// Listen on the port for metrics
    #[arg(long, default_value = "true")]
    pub enable_prometheus_server: bool,
    /// Listen on the port for probes
    #[arg(long, default_value = "true")]
    pub enable_probes_server: bool,
    /// Another path for /healthz
    #[arg(long, value_name = "PATH", default_value = "/healthz", value_parser = cleaned(path))]
    pub probes_server_endpoint: String,
}

/// What is logged, and in which format.
#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArgs {
    /// Write one JSON object a line instead of text
    #[arg(long)]
    pub json_logging: bool,
    /// The least level to log: debug, info, warn or error
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = cleaned(level), help_heading = COMMON)]
    pub log_level: Level,
}

fn level(value: &str) -> Result<Level, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "debug" => Ok(Level::DEBUG),
        "info" => Ok(Level::INFO),
        "warn" | "warning" => Ok(Level::WARN),
        "error" => Ok(Level::ERROR),
        _ => Err("write debug, info, warn or error"),
    }
}

fn path(path: &str) -> Result<String, &'static str> {
    if path.starts_with('/') { Ok(path.into()) } else { Err("a path begins with /") }
}
