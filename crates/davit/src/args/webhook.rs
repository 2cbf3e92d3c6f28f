//! The flags for notifications, which `davit run` and `davit agent` share.

use std::path::PathBuf;

use davit_core::jobs::notify::Stages;

use super::{
    help::COMMON,
    values::{self, cleaned},
};
use crate::webhook::Format;

/// Where and how notifications are posted.
///
/// The URL, the proxy and the headers may hold secrets. This struct therefore has no `Debug`, and [`Self::connect`]
/// checks them in place of clap, whose errors quote the value.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Notifications")]
pub struct WebhookArgs {
    /// Post a notification for each drain to this URL. Prefer the variable, which process lists do not show.
    ///
    /// A user:password@ in the URL becomes Basic credentials. Redirects are not followed.
    #[arg(long, value_name = "URL", value_parser = cleaned(values::parsed::<String>), help_heading = COMMON)]
    pub webhook_url: Option<String>,
    /// When to post: at a drain's start, its end, or both
    #[arg(long, value_name = "STAGE", default_value = "end", value_parser = cleaned(stages))]
    pub webhook_on: Stages,
    /// The ready-made body: slack, json, or nth for aws-node-termination-handler's
    #[arg(long, value_name = "FORMAT", default_value = "slack", value_parser = cleaned(format))]
    pub webhook_format: Format,
    /// A Go template for the body, in place of --webhook-format.
    ///
    /// A template that renders nothing, loops 100,000 times or writes over 1 MiB is replaced by --webhook-format's
    /// body. .Kind can also be MANUAL, UNHEALTHY or ROLLOUT.
    #[arg(long, value_name = "TEMPLATE")]
    pub webhook_template: Option<String>,
    /// A file that holds the template, read again for each post. It wins over --webhook-template
    #[arg(long, value_name = "PATH")]
    pub webhook_template_file: Option<PathBuf>,
    /// The headers, as a JSON object of strings. They replace the default, {"Content-Type":"application/json"}
    #[arg(long, value_name = "JSON", value_parser = cleaned(values::parsed::<String>))]
    pub webhook_headers: Option<String>,
    /// An HTTP or SOCKS5 proxy for the webhook. HTTP_PROXY and HTTPS_PROXY are not consulted.
    ///
    /// The address may begin with http://, https:// or socks5://, and hold user:password@. tcp:// and no scheme mean
    /// http://.
    #[arg(long, value_name = "URL", value_parser = cleaned(values::parsed::<String>))]
    pub webhook_proxy: Option<String>,
}

fn stages(value: &str) -> Result<Stages, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "start" => Ok(Stages::Start),
        "end" => Ok(Stages::End),
        "both" => Ok(Stages::Both),
        _ => Err("write start, end or both"),
    }
}

fn format(value: &str) -> Result<Format, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "slack" => Ok(Format::Slack),
        "json" => Ok(Format::Json),
        "nth" => Ok(Format::Nth),
        _ => Err("write slack, json or nth"),
    }
}
