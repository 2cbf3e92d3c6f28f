//! The flags of the server that `--admission` and `--guard-evictions` share. Those that the Vertical Pod Autoscaler's
//! admission controller has keep its names.

use std::path::PathBuf;

use jiff::SignedDuration;

use super::values::{self, cleaned};

/// Where the webhooks listen, how they are registered, and which certificate they serve.
#[derive(clap::Args)]
#[command(next_help_heading = "Admission webhooks: server")]
pub struct WebhookServerArgs {
    /// The webhooks' port, on --bind-address
    #[arg(long, value_name = "PORT", default_value = "8000", value_parser = cleaned(values::parsed::<u16>))]
    pub admission_port: u16,
    /// The Service in davit's namespace that leads to the webhooks. The Secret with its certificates has this name too
    #[arg(long, value_name = "NAME", default_value = "davit-sizing", value_parser = cleaned(values::object_name))]
    pub webhook_service: String,
    /// Where the API server reaches the webhooks, for a davit outside the cluster.
    ///
    /// davit then creates the Secret and the webhook configurations itself. `davit release` deletes the
    /// configurations, and you delete the Secret.
    #[arg(long, value_name = "URL", value_parser = cleaned(https))]
    pub admission_url: Option<http::Uri>,
    /// Keep the webhook configurations named SERVICE.NAMESPACE pointing here, with the right certificates
    #[arg(long, default_value = "true")]
    pub register_webhook: bool,
    /// How long the API server waits for a webhook, before it lets a pod through unsized or an eviction unguarded
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = clap::value_parser!(u8).range(1..=30))]
    pub webhook_timeout_seconds: u8,
    /// How often davit's own certificate is replaced
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = cleaned(values::positive))]
    pub certificate_rotation: SignedDuration,
    /// A certificate of yours, in place of davit's own. The three files are read again every 10 s
    #[arg(long, value_name = "FILE", requires_all = ["tls_private_key", "client_ca_file"])]
    pub tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_private_key: Option<PathBuf>,
    /// The authority that the API server is to trust for --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub client_ca_file: Option<PathBuf>,
}

fn https(value: &str) -> Result<http::Uri, &'static str> {
    let url = values::url(value).ok().and_then(|url| url.parse::<http::Uri>().ok());
    url.filter(|url| url.scheme_str() == Some("https")).ok_or("give a whole URL that begins with https://")
}
