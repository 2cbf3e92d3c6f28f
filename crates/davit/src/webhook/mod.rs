//! The real webhook: flags in, a body rendered and posted.

mod args;
mod body;
mod http;
mod template;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
pub use args::{Format, WebhookArgs};
use davit_controller::{PostError, Webhook};
use davit_core::notification::{MachineIdentity, Notification, Stages};
use futures::{FutureExt, future::BoxFuture};

use self::{http::Endpoint, template::Template};
use crate::flags;

struct HttpWebhook {
    endpoint: Endpoint,
    stages: Stages,
    body: Body,
    machine: MachineIdentity,
}

enum Body {
    ReadyMade(Format),
    Inline(Template),
    /// With the template that the file held at start-up.
    File(PathBuf, Template),
}

impl WebhookArgs {
    /// Checks the flags and sends nothing. `None` without a URL.
    pub fn connect(&self, machine: MachineIdentity) -> Result<Option<Arc<dyn Webhook>>> {
        let Some(url) = given(&self.webhook_url) else { return Ok(None) };
        let endpoint = Endpoint::new(url, given(&self.webhook_proxy), given(&self.webhook_headers))?;
        let inline = self.webhook_template.as_deref().filter(|text| !flags::trimmed(text).is_empty());
        let body = match (&self.webhook_template_file, inline) {
            (Some(path), _) => Body::File(path.clone(), parse_file(path, std::fs::read_to_string(path))?),
            (None, Some(text)) => Body::Inline(Template::parse(text).context("Check --webhook-template")?),
            (None, None) => Body::ReadyMade(self.webhook_format),
        };
        Ok(Some(Arc::new(HttpWebhook { endpoint, stages: self.webhook_on, body, machine })))
    }
}

fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().map(flags::trimmed).filter(|value| !value.is_empty())
}

fn parse_file(path: &Path, text: std::io::Result<String>) -> Result<Template> {
    let template = text.map_err(anyhow::Error::from).and_then(|text| Template::parse(&text));
    template.with_context(|| format!("Check --webhook-template-file {}", path.display()))
}

impl HttpWebhook {
    async fn render(&self, notification: &Notification) -> Result<String> {
        match &self.body {
            Body::ReadyMade(format) => Ok(body::render(*format, notification)),
            Body::Inline(template) => template.render(notification, &self.machine),
            Body::File(path, first) => {
                let newest = parse_file(path, tokio::fs::read_to_string(path).await).inspect_err(|error| {
                    tracing::warn!("{error:#}; using the template that it held at start-up.")
                });
                newest.as_ref().unwrap_or(first).render(notification, &self.machine)
            }
        }
    }
}

impl Webhook for HttpWebhook {
    fn stages(&self) -> Stages {
        self.stages
    }

    fn post<'a>(&'a self, notification: &'a Notification) -> BoxFuture<'a, Result<(), PostError>> {
        async move {
            let body = self.render(notification).await;
            let body = body.map_err(|error| PostError::lasting(format!("the template failed: {error:#}")))?;
            self.endpoint.post(&notification.id(), body).await
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests;
