//! The webhook's flags, which `davit run` and `davit agent` share.

use std::path::PathBuf;

use davit_core::jobs::notify::Stages;

use crate::flags;

/// The URL, the proxy and the headers may hold secrets. So this has no `Debug`, and they are checked by
/// [`Self::connect`] and not by clap, whose errors quote the value.
#[derive(Clone, Default, clap::Args)]
pub struct WebhookArgs {
    /// Post a notification for each drain to this URL. Prefer the variable, which process lists do not show
    #[arg(long, value_name = "URL", help_heading = "Notifications")]
    pub webhook_url: Option<String>,
    /// When to post: at a drain's start, its end, or both
    #[arg(long, value_name = "STAGE", default_value = "end", value_parser = stages, help_heading = "Notifications")]
    pub webhook_on: Stages,
    /// The ready-made body: slack, json, or nth for aws-node-termination-handler's
    #[arg(long, value_name = "FORMAT", default_value = "slack", value_parser = format, help_heading = "Notifications")]
    pub webhook_format: Format,
    /// A Go template for the body, in place of --webhook-format
    #[arg(long, value_name = "TEMPLATE", help_heading = "Notifications")]
    pub webhook_template: Option<String>,
    /// A file that holds the template, read again for each post. It wins over --webhook-template
    #[arg(long, value_name = "PATH", help_heading = "Notifications")]
    pub webhook_template_file: Option<PathBuf>,
    /// The headers, as a JSON object of strings. They replace the default, {"Content-Type":"application/json"}
    #[arg(long, value_name = "JSON", help_heading = "Notifications")]
    pub webhook_headers: Option<String>,
    /// An HTTP or SOCKS5 proxy for the webhook. HTTP_PROXY and HTTPS_PROXY are not consulted
    #[arg(long, value_name = "URL", help_heading = "Notifications")]
    pub webhook_proxy: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Slack,
    Json,
    /// aws-node-termination-handler's default body, made valid JSON.
    Nth,
}

fn stages(value: &str) -> Result<Stages, &'static str> {
    match flags::trimmed(value).to_ascii_lowercase().as_str() {
        "start" => Ok(Stages::Start),
        "end" => Ok(Stages::End),
        "both" => Ok(Stages::Both),
        _ => Err("write start, end or both"),
    }
}

fn format(value: &str) -> Result<Format, &'static str> {
    match flags::trimmed(value).to_ascii_lowercase().as_str() {
        "slack" => Ok(Format::Slack),
        "json" => Ok(Format::Json),
        "nth" => Ok(Format::Nth),
        _ => Err("write slack, json or nth"),
    }
}
