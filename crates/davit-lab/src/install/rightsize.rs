//! One run of `davit rightsize`, with its time and its memory.

use std::{
    fs::{self, File},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::{io::AsyncReadExt, process::Command, time::timeout};

use crate::{Cluster, Scratch, support::process::status_kib};

const MEMORY_INTERVAL: Duration = Duration::from_millis(20);

/// A run that ended with the exit code 0.
pub struct Rightsize {
    /// What it printed.
    pub output: String,
    /// From its start to its exit.
    pub time: Duration,
    /// Its `VmHWM` at the last reading, which is taken 50 times a second and with each piece of output.
    pub peak_memory_kib: u64,
}

impl Rightsize {
    /// Runs the command as the cluster's administrator, against the Prometheus at `url`.
    pub async fn run(binary: &Path, cluster: &Cluster, url: &str, arguments: &[&str]) -> Result<Self> {
        let home = Scratch::new()?;
        let log = home.path().join("log");
        let mut command = Command::new(binary);
        command.env_clear().env("HOME", home.path()).env("KUBECONFIG", cluster.kubeconfig());
        command.args(["rightsize", "--prometheus-address", url]).args(arguments);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?).kill_on_drop(true);
        let began = Instant::now();
        let mut child = command.spawn().with_context(|| format!("starting {}", binary.display()))?;
        let (id, mut pipe) = child.id().zip(child.stdout.take()).context("davit has no output")?;
        let (mut output, mut peak_memory_kib) = (Vec::new(), 0);
        loop {
            // The kernel forgets the figure when the process exits, so it is read until then.
            peak_memory_kib = status_kib(id, "VmHWM:").unwrap_or(peak_memory_kib);
            if let Ok(read) = timeout(MEMORY_INTERVAL, pipe.read_buf(&mut output)).await
                && read? == 0
            {
                break;
            }
        }
        let status = child.wait().await?;
        let time = began.elapsed();
        ensure!(status.success(), "davit rightsize failed ({status}): {}", fs::read_to_string(log)?);
        Ok(Self { output: String::from_utf8(output)?, time, peak_memory_kib })
    }

    /// The rows of a run with `-o json`.
    pub fn containers(&self) -> Result<Vec<Value>> {
        let mut report: Value = self.output.parse().context("the report is not JSON")?;
        serde_json::from_value(report["containers"].take()).context("the report has no containers")
    }
}
