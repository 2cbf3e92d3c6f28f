//! The Helm chart, rendered.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Scratch, tools};

/// A release named `davit`.
#[derive(Clone, Debug)]
pub struct Chart {
    namespace: String,
    values: Value,
}

impl Chart {
    /// Where the chart's source is in the checkout.
    pub fn directory() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/davit")
    }

    /// The chart's default values, with an image that is never pulled.
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), values: json!({}) }
            .set("image.repository", "lab.invalid/davit")
    }

    /// Sets a value by its dotted path.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *path.split('.').fold(&mut self.values, |parent, key| &mut parent[key]) = value.into();
        self
    }

    /// The namespace that the release goes into.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// What `helm template` prints.
    pub async fn objects(&self) -> Result<Vec<Value>> {
        let manifests = self.helm(&["template", "davit"], None).await?;
        serde_saphyr::from_multiple(&manifests).context("reading what helm template printed")
    }

    /// Runs Helm with the chart and its values as the last arguments, and returns what it printed.
    pub async fn helm(&self, arguments: &[&str], kubeconfig: Option<&Path>) -> Result<String> {
        let home = Scratch::new()?;
        let mut helm = tokio::process::Command::from(tools::HELM.command()?);
        helm.env_clear().env("HOME", home.path()).envs(kubeconfig.map(|path| ("KUBECONFIG", path)));
        helm.args(arguments).arg(Self::directory()).args(["--namespace", &self.namespace, "--values"]);
        helm.arg(home.write("values.json", &self.values.to_string())?);
        let output = helm.kill_on_drop(true).output().await.context("starting helm")?;
        let [printed, complaint] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "helm {}: {complaint}{printed}", arguments.join(" "));
        Ok(printed.into_owned())
    }
}
