//! A real Prometheus on loopback, whose series come from rules that a test writes, or from a backfilled history.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{
    Port, Process, Scratch, eventually, fetch,
    history::{Series, remote_write},
    tools,
};

/// The head refuses a sample that is more than half a block older than its newest, so a block is made very long.
const HISTORY_FLAGS: &[&str] = &[
    "--web.enable-remote-write-receiver",
    "--web.enable-admin-api",
    "--storage.tsdb.min-block-duration=2y",
    "--storage.tsdb.max-block-duration=2y",
    "--storage.tsdb.retention.time=4y",
];

/// A Prometheus that scrapes nothing, and evaluates its rules twice a second. It ends when dropped.
pub struct Prometheus {
    /// The server, for a test that signals it or reads its log.
    pub process: Process,
    home: Scratch,
    port: Port,
    /// The flags that it has at every start.
    fixed_flags: &'static [&'static str],
    extra_flags: Vec<String>,
}

impl Prometheus {
    /// Starts one with a list of recording and alerting rules, and waits until it answers.
    pub async fn start(rules: Value) -> Result<Self> {
        Self::launch(rules, &[], &[]).await
    }

    /// Starts one that takes up to a year of history from [`Self::backfill`]. Write each flag as `--name=value`.
    ///
    /// The lab's own client has neither TLS nor a password. To test those, backfill first, and then
    /// [`Self::restart`] with `--web.config.file`.
    pub async fn with_history(extra_flags: &[&str]) -> Result<Self> {
        Self::launch(json!([]), HISTORY_FLAGS, extra_flags).await
    }

    async fn launch(
        rules: Value,
        fixed_flags: &'static [&'static str],
        extra_flags: &[&str],
    ) -> Result<Self> {
        let (home, port) = (Scratch::new()?, Port::claim()?);
        home.write("prometheus.yml", "global: {evaluation_interval: 500ms}\nrule_files: [rules.json]")?;
        write_rules(&home, rules)?;
        let process = serve(&home, &port, &[fixed_flags, extra_flags].concat()).await?;
        let extra_flags = extra_flags.iter().map(ToString::to_string).collect();
        Ok(Self { process, home, port, fixed_flags, extra_flags })
    }

    /// The address that its API is under, with any route prefix, and with `https` if its flags ask for TLS.
    pub fn url(&self) -> String {
        let web_config = self.flag("--web.config.file").map(|file| self.home.path().join(file));
        let web_config = web_config.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
        let scheme = if web_config.contains("tls_server_config") { "https" } else { "http" };
        let prefix = self.flag("--web.route-prefix").unwrap_or_default().trim_matches('/');
        format!("{scheme}://127.0.0.1:{}/{prefix}", self.port).trim_end_matches('/').to_owned()
    }

    /// Its working directory, for the files that flags name. It is removed with the Prometheus.
    pub fn home(&self) -> &Scratch {
        &self.home
    }

    /// Stores the series, which may come in any order. A later call may add only newer samples to a series.
    pub async fn backfill(&self, series: impl IntoIterator<Item = Series>) -> Result<()> {
        ensure!(
            self.flag("--web.config.file").is_none(),
            "backfill first, and then restart with --web.config.file"
        );
        self.process.check_running()?;
        remote_write::write(&format!("{}/api/v1/write", self.url()), series).await
    }

    /// Moves the history from memory to one block on disk, where a real server has all but its last hours.
    /// Only newer samples can be added afterwards.
    pub async fn compact(&mut self) -> Result<()> {
        let reply: Value = self.call("POST", "/api/v1/admin/tsdb/snapshot").await?.parse()?;
        let name = reply["data"]["name"].as_str().context("the snapshot has no name")?;
        self.stop().await?;
        let (data, old) = (self.home.path().join("data"), self.home.path().join("old"));
        fs::rename(&data, &old)?;
        fs::rename(old.join("snapshots").join(name), data)?;
        fs::remove_dir_all(old)?;
        let flags = self.extra_flags.clone();
        self.restart(&flags.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    /// Ends the server, so that its port refuses connections. The data and the port are kept for [`Self::restart`].
    pub async fn stop(&self) -> Result<()> {
        if self.process.exit_status().is_none() {
            self.process.signal("TERM")?;
        }
        eventually("Prometheus to stop", || async { self.process.exit_status().context("it is running") })
            .await
            .map(drop)
    }

    /// Stops the server if it runs, and starts it on the same data and port, with these in place of its extra flags.
    pub async fn restart(&mut self, extra_flags: &[&str]) -> Result<()> {
        self.stop().await?;
        self.process = serve(&self.home, &self.port, &[self.fixed_flags, extra_flags].concat()).await?;
        self.extra_flags = extra_flags.iter().map(ToString::to_string).collect();
        Ok(())
    }

    /// Replaces the rules.
    pub async fn set_rules(&self, rules: Value) -> Result<()> {
        write_rules(&self.home, rules)?;
        self.call("POST", "/-/reload").await.map(drop)
    }

    /// Asks an endpoint under `/api/v1`, such as `query` or `query_range`, and returns the list of results.
    pub async fn ask(&self, endpoint: &str, parameters: &[(&str, &str)]) -> Result<Vec<Value>> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let mut reply: Value = self.call("GET", &format!("/api/v1/{endpoint}?{query}")).await?.parse()?;
        Ok(serde_json::from_value(reply["data"]["result"].take())?)
    }

    /// Waits until the metric has exactly this many series.
    pub async fn await_series(&self, metric: &str, count: usize) -> Result<()> {
        eventually(&format!("{count} series of {metric}"), || async {
            let found = self.ask("query", &[("query", metric)]).await?;
            ensure!(found.len() == count, "{found:?}");
            Ok(())
        })
        .await
    }

    fn flag(&self, name: &str) -> Option<&str> {
        self.extra_flags.iter().find_map(|flag| flag.strip_prefix(name)?.strip_prefix('='))
    }

    async fn call(&self, method: &str, path: &str) -> Result<String> {
        self.process.check_running()?;
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url()));
        let response = fetch(request.body(String::new())?).await?;
        ensure!(response.status().is_success(), "{response:?}");
        Ok(response.into_body())
    }
}

/// Starts the server and waits until it is ready.
async fn serve(home: &Scratch, port: &Port, flags: &[&str]) -> Result<Process> {
    let mut command = tools::PROMETHEUS.command()?;
    command.current_dir(home.path()).arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let process = Process::spawn(command.arg("--web.enable-lifecycle").args(flags), home.path().join("log"))?;
    // The log is read because `/-/ready` may be behind TLS or a password.
    let is_settled = || process.log().contains("Server is ready") || process.exit_status().is_some();
    eventually("Prometheus to be ready", || async {
        is_settled().then_some(()).context(process.log_tail(5))
    })
    .await?;
    process.check_running()?;
    Ok(process)
}

fn write_rules(home: &Scratch, rules: Value) -> Result<()> {
    home.write("rules.json", &json!({"groups": [{"name": "lab", "rules": rules}]}).to_string()).map(drop)
}
