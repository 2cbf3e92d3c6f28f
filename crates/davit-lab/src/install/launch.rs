//! The real davit binary as a child process.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use anyhow::{Context, Result, ensure};
use http::{Request, Response};

use crate::{Cloud, Port, Process, Scratch, eventually, fetch, metadata::Metadata};

/// All that a child is told about AWS: made-up keys, and never to ask a metadata service.
pub const AWS_ENVIRONMENT: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", "lab"),
    ("AWS_SECRET_ACCESS_KEY", "lab-secret-key"),
    ("AWS_REGION", Cloud::REGION),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

/// How to start davit. It inherits nothing from this process's environment.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The path of the davit executable.
    pub binary: PathBuf,
    /// The subcommand, which is `run` unless changed.
    pub command: &'static str,
    /// The contents of its kubeconfig.
    pub kubeconfig: String,
    /// Flags that follow the lab's own, which set the ports and the kubeconfig.
    pub arguments: Vec<String>,
    /// The child's environment apart from `HOME`. It begins as [`AWS_ENVIRONMENT`].
    pub environment: BTreeMap<String, String>,
}

impl Launch {
    /// A `davit run` with no queue and no further flags.
    pub fn new(binary: &Path, kubeconfig: String) -> Self {
        Self {
            binary: binary.to_owned(),
            command: "run",
            kubeconfig,
            arguments: Vec::new(),
            environment: AWS_ENVIRONMENT.map(|(key, value)| (key.into(), value.into())).into(),
        }
    }

    /// A `davit agent` for `node`. It takes a metadata stand-in, since without one it would poll the real metadata
    /// address.
    pub fn agent(binary: &Path, kubeconfig: String, node: &str, metadata: &Metadata) -> Self {
        let launch = Self { command: "agent", ..Self::new(binary, kubeconfig) };
        launch.arg(format!("--node-name={node}")).arg(format!("--metadata-url={}", metadata.url()))
    }

    /// Appends one flag.
    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// Appends several flags, in order.
    pub fn args(self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// Has davit send its AWS calls to `endpoint`, and read the queue at `url`.
    pub fn queue(self, endpoint: &str, url: &str) -> Self {
        self.arg(format!("--aws-endpoint={endpoint}")).arg(format!("--queue-url={url}"))
    }

    /// Has davit use the stand-in for AWS, and read its queue.
    pub fn cloud(self, cloud: &Cloud) -> Self {
        self.queue(&cloud.endpoint(), &cloud.queue_url())
    }

    /// Starts davit on free loopback ports, and does not wait for it to be ready.
    pub fn spawn(&self) -> Result<Davit> {
        let (home, metrics, probes) = (Scratch::new()?, Port::claim()?, Port::claim()?);
        let mut command = Command::new(&self.binary);
        command
            .env_clear()
            .env("HOME", home.path())
            .envs(&self.environment)
            .args([self.command, "--bind-address=127.0.0.1", "--kubeconfig"])
            .arg(home.write("kubeconfig", &self.kubeconfig)?)
            .arg(format!("--prometheus-server-port={metrics}"))
            .arg(format!("--probes-server-port={probes}"))
            .args(&self.arguments);
        let process = Process::spawn(&mut command, home.path().join("davit.log"))?;
        Ok(Davit { process, metrics, probes, _home: home })
    }

    /// Spawns davit and waits until it is ready.
    pub async fn start(&self) -> Result<Davit> {
        let davit = self.spawn()?;
        davit.await_ready().await?;
        Ok(davit)
    }
}

/// A running davit, which is killed when dropped.
pub struct Davit {
    /// The child, for its log, its memory and sending it signals.
    pub process: Process,
    metrics: Port,
    probes: Port,
    _home: Scratch,
}

impl Davit {
    /// Asks `/healthz` or `/readyz`.
    pub async fn probe(&self, path: &str) -> Result<Response<String>> {
        get(&self.probes, path).await
    }

    /// Waits until `/readyz` answers 200, and fails at once if davit exits.
    pub async fn await_ready(&self) -> Result<()> {
        let check = || async {
            if let Err(ended) = self.process.check_running() {
                return Ok(Err(ended));
            }
            let answer = self.probe("/readyz").await?;
            ensure!(answer.status() == 200, "{}", answer.body());
            Ok(Ok(()))
        };
        eventually("davit to be ready", check).await?
    }

    /// Waits until the log contains `words`.
    pub async fn await_log(&self, words: &str) -> Result<()> {
        eventually(&format!("the log to say {words:?}"), || async {
            ensure!(self.process.log().contains(words), "it does not");
            Ok(())
        })
        .await
    }

    /// Waits until davit has ended, and returns how it did.
    pub async fn await_exit(&self) -> Result<ExitStatus> {
        eventually("davit to exit", || async { self.process.exit_status().context("it is running") }).await
    }

    /// Every sample, keyed by name and labels as they are written.
    pub async fn metrics(&self) -> Result<BTreeMap<String, f64>> {
        let page = get(&self.metrics, "/metrics").await?.into_body();
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            Some((series.to_owned(), value.parse().ok()?))
        };
        let lines = page.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| sample(line).with_context(|| format!("not a sample: {line}"))).collect()
    }

    /// The sum of the samples of `name` whose labels contain `label`, which may be empty.
    pub async fn metric(&self, name: &str, label: &str) -> Result<f64> {
        let wanted = |series: &str| {
            let (own_name, labels) = series.split_once('{').unwrap_or((series, ""));
            own_name == name && labels.contains(label)
        };
        let samples = self.metrics().await?;
        Ok(samples.iter().filter(|(series, _)| wanted(series)).map(|(_, value)| value).sum())
    }
}

async fn get(port: &Port, path: &str) -> Result<Response<String>> {
    fetch(Request::get(format!("http://127.0.0.1:{port}{path}")).body(String::new())?).await
}
