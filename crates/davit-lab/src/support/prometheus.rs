//! A real Prometheus on loopback, whose series and alerts come from rules that a test writes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{Port, Process, Scratch, eventually, fetch, tools};

/// A Prometheus that scrapes nothing, and evaluates its rules twice a second. It ends when dropped.
pub struct Prometheus {
    /// The server, for a test that stops it.
    pub process: Process,
    home: Scratch,
    port: Port,
}

impl Prometheus {
    /// Starts one with a list of recording and alerting rules, and waits until it answers.
    pub async fn start(rules: Value) -> Result<Self> {
        let (home, port) = (Scratch::new()?, Port::claim()?);
        home.write("prometheus.yml", "global: {evaluation_interval: 500ms}\nrule_files: [rules.json]")?;
        write_rules(&home, rules)?;
        let mut command = tools::PROMETHEUS.command()?;
        command.current_dir(home.path()).arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let process = Process::spawn(command.arg("--web.enable-lifecycle"), home.path().join("log"))?;
        let prometheus = Self { process, home, port };
        eventually("Prometheus to be ready", || prometheus.call("GET", "/-/ready")).await?;
        Ok(prometheus)
    }

    /// The address that its API is under.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Replaces the rules.
    pub async fn set_rules(&self, rules: Value) -> Result<()> {
        write_rules(&self.home, rules)?;
        self.call("POST", "/-/reload").await.map(drop)
    }

    /// Waits until the metric has exactly this many series.
    pub async fn await_series(&self, metric: &str, count: usize) -> Result<()> {
        eventually(&format!("{count} series of {metric}"), || async {
            let reply: Value = self.call("GET", &format!("/api/v1/query?query={metric}")).await?.parse()?;
            ensure!(reply["data"]["result"].as_array().is_some_and(|all| all.len() == count), "{reply}");
            Ok(())
        })
        .await
    }

    async fn call(&self, method: &str, path: &str) -> Result<String> {
        self.process.check_running()?;
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url()));
        let response = fetch(request.body(String::new())?).await?;
        ensure!(response.status().is_success(), "{response:?}");
        Ok(response.into_body())
    }
}

fn write_rules(home: &Scratch, rules: Value) -> Result<()> {
    home.write("rules.json", &json!({"groups": [{"name": "lab", "rules": rules}]}).to_string()).map(drop)
}
