//! The client that posts notifications: it renders a body, and sends it to `--webhook-url`.
//!
//! The webhook that the API server calls is in `admission/`.

mod body;
mod http;
mod template;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use davit_controller::{PostError, Webhook};
use davit_core::{
    jobs::notify::{MachineIdentity, Notification, Stages},
    kernel::clean,
};
use futures::{FutureExt, future::BoxFuture};

pub use self::body::Format;
use self::{http::Endpoint, template::Template};
use crate::args::webhook::WebhookArgs;

struct HttpWebhook {
    endpoint: Endpoint,
    stages: Stages,
    /// The template's file, which is read again for each post.
    file: Option<PathBuf>,
    /// What the file held at start-up, or else the inline template.
    template: Option<Template>,
    /// The body that is posted when no template gives one.
    format: Format,
    machine: MachineIdentity,
}

impl WebhookArgs {
    /// Checks the flags and makes the client, or returns `None` without a URL. It sends nothing.
    pub fn connect(&self, machine: MachineIdentity) -> Result<Option<Arc<dyn Webhook>>> {
        let Some(url) = given(&self.webhook_url) else { return Ok(None) };
        let endpoint = Endpoint::new(url, given(&self.webhook_proxy), given(&self.webhook_headers))?;
        let file = self.webhook_template_file.clone();
        let from_file = match &file {
            Some(path) => parse_file(path, std::fs::read_to_string(path))?,
            None => None,
        };
        let template = match from_file {
            None => parse(self.webhook_template.as_deref().unwrap_or_default())
                .context("Check --webhook-template")?,
            template => template,
        };
        let stages = self.webhook_on;
        let format = self.webhook_format;
        Ok(Some(Arc::new(HttpWebhook { endpoint, stages, file, template, format, machine })))
    }
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}

/// A blank template counts as no template.
fn parse(text: &str) -> Result<Option<Template>> {
    if clean(text).is_empty() { Ok(None) } else { Template::parse(text).map(Some) }
}

fn parse_file(path: &Path, text: std::io::Result<String>) -> Result<Option<Template>> {
    let template = text.map_err(anyhow::Error::from).and_then(|text| parse(&text));
    template.with_context(|| format!("Check --webhook-template-file {}", path.display()))
}

impl HttpWebhook {
    async fn newest_template(&self) -> Option<Template> {
        let path = self.file.as_ref()?;
        let template = parse_file(path, tokio::fs::read_to_string(path).await);
        template.inspect_err(|error| tracing::warn!("{error:#}; using the template from start-up.")).ok()?
    }

    /// A template that gives nothing to post must not cost the notification, so the ready-made body stands in.
    async fn render(&self, notification: &Notification) -> String {
        let newest = self.newest_template().await;
        let template = newest.as_ref().or(self.template.as_ref());
        match template.map(|template| template.render(notification, &self.machine)) {
            Some(Ok(body)) if !clean(&body).is_empty() => return body,
            Some(Ok(_)) => {
                tracing::warn!("The webhook's template rendered nothing; posting the ready-made body.")
            }
            Some(Err(error)) => {
                tracing::warn!("The webhook's template failed ({error:#}); posting the ready-made body.")
            }
            None => {}
        }
        body::render(self.format, notification)
    }
}

impl Webhook for HttpWebhook {
    fn stages(&self) -> Stages {
        self.stages
    }

    fn post<'a>(&'a self, notification: &'a Notification) -> BoxFuture<'a, Result<(), PostError>> {
        async move { self.endpoint.post(&notification.id(), self.render(notification).await).await }.boxed()
    }
}

#[cfg(test)]
mod tests;
