//! Keeps the webhooks' certificate, their registrations and the sizing webhook's Lease up to date.
//!
//! Every write has a precondition, so all replicas do this at once, with no election.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use davit_api::{request, wire::Lease};
use davit_controller::{
    Environment,
    call::{self, Failure, TIMEOUT},
};
use davit_core::kernel::{Key, clean};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{
    certificates::{Chain, Pair},
    registration::{Registration, Webhook},
};
use crate::args::admission::WebhookServerArgs;

/// How often all is checked and the Lease is renewed. It must stay well below
/// `--admission-controller-status-lease-timeout`, or evictions for resizes would stop between two renewals.
const PERIOD: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const SECRET_KEY: &str = "certificates.json";
const TOPIC: &str = "admission";

/// The loop behind the webhook's server. It hands each new certificate to the server through `publish`.
pub(super) struct Reconciler<'a> {
    pub args: &'a WebhookServerArgs,
    pub env: &'a Environment,
    pub webhooks: Vec<Webhook<'a>>,
    /// The Lease that says that new pods get their size, if they do.
    pub lease: Option<Key>,
    pub publish: watch::Sender<Option<TlsAcceptor>>,
}

fn described(failure: Failure) -> anyhow::Error {
    anyhow!("{}", failure.message())
}

impl Reconciler<'_> {
    /// Runs until the process ends.
    pub async fn run(self) {
        let mut served = Pair::default();
        let mut failures = 0_u32;
        self.env.telemetry.set_waiting(TOPIC, "The webhook has no certificate yet.");
        loop {
            let was_ready = self.env.telemetry.problems().is_empty();
            let result = self.round(&mut served).await;
            failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
            let problem = result.err().map(|error| format!("The webhook is not in order: {error:#}."));
            // Two replicas that start together conflict once. One that has a certificate stays ready, and goes on answering.
            match problem {
                Some(_) if failures > 1 && self.publish.borrow().is_none() => {
                    self.env.telemetry.set_problem(TOPIC, problem)
                }
                Some(problem) if failures % 60 == 2 => tracing::error!("{problem}"),
                _ => {}
            }
            let period = PERIOD.min(self.args.certificate_rotation.unsigned_abs() / 4);
            tokio::time::sleep(if was_ready && failures == 0 { period } else { period.min(RETRY_PAUSE) })
                .await;
        }
    }

    fn namespace(&self) -> &str {
        self.env.client.default_namespace()
    }

    async fn read(&self, collection: &str, name: &str) -> Result<Option<Value>> {
        match call::send(&self.env.client, request::read_plain(collection, name), TIMEOUT).await {
            Ok(body) => Ok(Some(serde_json::from_slice(&body)?)),
            Err(failure) if failure.code == Some(404) => Ok(None),
            Err(failure) => Err(described(failure)),
        }
    }

    async fn write(&self, collection: &str, seen: Option<&Value>, body: Value) -> Result<()> {
        call::send(&self.env.client, request::write_plain(collection, seen, body), TIMEOUT)
            .await
            .map_err(described)?;
        Ok(())
    }

    /// Checks everything once. The registrations are read first, so that a bundle from an older Secret can never
    /// replace a newer one.
    async fn round(&self, served: &mut Pair) -> Result<()> {
        let name = format!("{}.{}", self.args.webhook_service, self.namespace());
        let mut registrations = Vec::new();
        for webhook in self.webhooks.iter().filter(|_| self.args.register_webhook) {
            registrations.push((webhook, self.read(webhook.kind().collection, &name).await?));
        }
        let (pair, bundle) = match self.files()? {
            Some(files) => files,
            None => self.stored().await?,
        };
        let acceptor = if pair == *served { None } else { Some(pair.acceptor()?) };
        for (webhook, seen) in registrations {
            let wanted = Registration::new(*webhook, self.args, self.namespace(), &bundle);
            if let Some(body) = wanted.patch(&name, seen.as_ref()) {
                self.write(webhook.kind().collection, seen.as_ref(), body).await?;
            }
        }
        if acceptor.is_some() {
            tracing::info!("The webhook serves a new certificate.");
            self.publish.send_replace(acceptor);
            *served = pair;
            self.env.telemetry.set_problem(TOPIC, None);
        }
        self.renew_lease().await
    }

    /// Renews the Lease only while this replica is ready, since the Lease says that new pods will get their size.
    async fn renew_lease(&self) -> Result<()> {
        if let Some(lease) = &self.lease
            && self.env.telemetry.problems().is_empty()
        {
            let seen = call::read::<Lease>(&self.env.client, lease, TIMEOUT).await.map_err(described)?;
            let renewal =
                request::hold_lease(lease, seen.as_ref(), "davit", PERIOD * 3, self.env.clock.now())
                    .for_sizing();
            match call::send(&self.env.client, renewal, TIMEOUT).await {
                Err(failure) if failure.code != Some(409) => return Err(described(failure)),
                _ => {}
            }
        }
        Ok(())
    }

    /// The user's own certificate and the authority for it, if the flags name them.
    fn files(&self) -> Result<Option<(Pair, String)>> {
        let [Some(certificate), Some(key), Some(authority)] =
            [&self.args.tls_cert_file, &self.args.tls_private_key, &self.args.client_ca_file]
        else {
            return Ok(None);
        };
        let read = |path: &std::path::PathBuf| {
            let text =
                std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            // A PEM file ends with a newline, which `clean` takes off.
            anyhow::Ok(format!("{}\n", clean(&text)))
        };
        Ok(Some((Pair { certificate: read(certificate)?, key: read(key)? }, read(authority)?)))
    }

    /// davit's own certificate and bundle, from its Secret, which is first rotated if that is due.
    async fn stored(&self) -> Result<(Pair, String)> {
        let secrets = format!("/api/v1/namespaces/{}/secrets", self.namespace());
        let name = &self.args.webhook_service;
        let seen = self.read(&secrets, name).await?;
        let stored =
            seen.as_ref().and_then(|secret| STANDARD.decode(secret["data"][SECRET_KEY].as_str()?).ok());
        let mut chain: Chain = stored.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let service = format!("{name}.{}.svc", self.namespace());
        let host = self
            .args
            .admission_url
            .as_ref()
            .and_then(|url| url.host())
            .unwrap_or(&service)
            .trim_matches(['[', ']']);
        if let Some(next) = chain.successor(host, self.env.clock.now(), self.args.certificate_rotation)? {
            let data = json!({SECRET_KEY: STANDARD.encode(json!(next).to_string())});
            self.write(
                &secrets,
                seen.as_ref(),
                json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}),
            )
            .await?;
            chain = next;
        }
        Ok((chain.current.clone(), chain.bundle()))
    }
}
