//! The cluster that the user named. No call can reach another.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use davit_lab::tools;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::cargo::existing_file;

#[derive(clap::Args)]
pub struct Target {
    /// The kubeconfig. $KUBECONFIG is not read
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    kubeconfig: PathBuf,
    /// The context in it
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub context: String,
}

impl Target {
    pub fn kubectl_command(&self, arguments: &[&str]) -> Result<Command> {
        let mut kubectl = tools::KUBECTL.command()?;
        kubectl.arg("--kubeconfig").arg(&self.kubeconfig).args(["--context", &self.context]).args(arguments);
        Ok(kubectl)
    }

    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        output(self.kubectl_command(arguments)?, String::new()).await
    }

    /// Runs `kubectl get`, and returns null if there is no such object.
    pub async fn get(&self, arguments: &[&str]) -> Result<Value> {
        let text =
            self.kubectl(&[&["get", "--output=json", "--ignore-not-found"], arguments].concat()).await?;
        Ok(if text.trim().is_empty() { Value::Null } else { text.parse()? })
    }

    pub async fn create(&self, object: &Value) -> Result<()> {
        output(self.kubectl_command(&["create", "--filename=-"])?, object.to_string()).await.map(drop)
    }

    pub async fn helm(&self, arguments: &[&str], input: String) -> Result<()> {
        let mut helm = tools::HELM.command()?;
        // Helm's own variables would win over the kubeconfig.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_KUBE"))
        {
            helm.env_remove(name);
        }
        helm.arg("--kubeconfig")
            .arg(&self.kubeconfig)
            .args(["--kube-context", &self.context])
            .args(arguments);
        output(helm, input).await.map(drop)
    }
}

async fn output(command: Command, input: String) -> Result<String> {
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn()?;
    // A failed write can be ignored: a child that has stopped reading has failed, and its stderr says why.
    let _ = child.stdin.take().context("no pipe")?.write_all(input.as_bytes()).await;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}
