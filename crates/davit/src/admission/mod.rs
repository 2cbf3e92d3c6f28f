//! `--admission`: the webhook that gives new pods their size. Every replica serves it.

mod certificates;
mod keeper;
mod registration;
mod server;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use davit_controller::Environment;
use davit_core::{
    jobs::vpa::{AdmissionSettings, VpaScope},
    kernel::{Key, Quantity},
};
use jiff::SignedDuration;
use keeper::Keeper;
use tokio::sync::watch;

use crate::flags;

#[derive(clap::Args)]
#[command(next_help_heading = "Admission")]
pub struct AdmissionArgs {
    /// Serve the webhook that sizes new pods and checks VerticalPodAutoscalers, in place of their admission controller
    #[arg(long)]
    admission: bool,
    /// Its port, on --bind-address
    #[arg(long, value_name = "PORT", default_value = "8000", value_parser = flags::parsed::<u16>)]
    admission_port: u16,
    /// The Service in davit's namespace that leads there. The Secret with its certificates has this name too
    #[arg(long, value_name = "NAME", default_value = "davit-sizing", value_parser = flags::object_name)]
    webhook_service: String,
    /// Where the API server reaches it, for a davit outside the cluster
    #[arg(long, value_name = "URL", value_parser = https)]
    admission_url: Option<http::Uri>,
    /// Keep the MutatingWebhookConfiguration SERVICE.NAMESPACE pointing here, with the right certificates
    #[arg(long, default_value = "true")]
    register_webhook: bool,
    /// How long the API server waits for it, before it lets a pod through unsized
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = clap::value_parser!(u8).range(1..=30))]
    webhook_timeout_seconds: u8,
    /// How often davit's own certificate is replaced
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = flags::positive)]
    certificate_rotation: SignedDuration,
    /// A certificate of yours, in place of davit's own. The three files are read again every 10 s
    #[arg(long, value_name = "FILE", requires_all = ["tls_private_key", "client_ca_file"])]
    tls_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key: Option<PathBuf>,
    /// The authority that the API server is to trust for it
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    client_ca_file: Option<PathBuf>,
    /// The most CPU that a start-up boost may request
    #[arg(long, value_name = "QUANTITY", value_parser = flags::parsed::<Quantity>)]
    max_allowed_cpu_boost: Option<Quantity>,
}

fn https(value: &str) -> Result<http::Uri, &'static str> {
    let url = flags::url(value).ok().and_then(|url| url.parse::<http::Uri>().ok());
    url.filter(|url| url.scheme_str() == Some("https")).ok_or("give a whole URL that begins with https://")
}

impl AdmissionArgs {
    pub fn settings(&self) -> Option<AdmissionSettings> {
        self.admission
            .then(|| AdmissionSettings { boost_max: self.max_allowed_cpu_boost.unwrap_or_default() })
    }

    /// Returns only if it cannot listen.
    pub async fn run(
        &self,
        env: &Environment,
        host: std::net::IpAddr,
        scope: &VpaScope,
        lease: Key,
    ) -> Result<()> {
        if !self.admission {
            return std::future::pending().await;
        }
        let address = SocketAddr::new(host, self.admission_port);
        let (publish, tls) = watch::channel(None);
        server::serve(address, tls, env.clone())
            .with_context(|| format!("Cannot listen on {address}; check --admission-port"))?;
        Keeper { args: self, env, scope, lease, publish }.run().await;
        Ok(())
    }
}
