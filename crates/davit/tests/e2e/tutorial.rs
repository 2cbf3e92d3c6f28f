//! Follows `docs/tutorial.md` as a reader would, and checks that each command prints what the page shows.
//!
//! An `sh` block is one script, which must succeed. A `console` block has commands after `$ `, each followed by all
//! that it prints. There, a line of `...` stands for any number of lines.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use davit_lab::{
    Availability, Playground, Process, Scratch, eventually,
    object::{is_ready, items, name},
};

use crate::world::{MACHINE, binary};

const TUTORIAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/tutorial.md");
const README: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../README.md");
const PODS: &str = "/api/v1/namespaces/default/pods";

/// The commands that only read. A test types faster than any reader, so it repeats them until the cluster has caught
/// up.
const QUERIES: [&str; 4] = ["kubectl get ", "davit status", "davit explain ", "davit plan "];
/// The names that end differently on each run begin with one of these.
const GENERATED_NAMES: [&str; 3] = ["default/web-", "drain-node-", "davit_"];

#[tokio::test]
async fn the_tutorial_drains_a_node_and_gives_it_back_while_the_app_keeps_its_pods() -> Result<()> {
    let _share = MACHINE.read().await;
    let mut steps = steps(TUTORIAL).into_iter();
    assert_eq!(steps.next().context("the page has no command")?.command, "cargo xtask lab");
    let playground = Playground::start(binary(), Playground::NODES).await?;
    let mut terminal = Terminal { checkout: Scratch::new()?, sourced: String::new(), job: None };
    playground.write_settings(terminal.checkout.path())?;
    let api = playground.cluster.api()?;
    let availability = Availability::start(&api, PODS).await;
    let pods_before = api.list(PODS).await?;

    for step in steps {
        terminal.follow(&step).await.with_context(|| format!("at `{}`", step.command))?;
    }

    assert!(terminal.job.is_none(), "the page leaves davit running");
    assert_eq!(availability.fewest()["web"], Playground::MIN_AVAILABLE);
    let pods = api.list(PODS).await?;
    assert_eq!(pods.iter().filter(|pod| is_ready(pod)).count(), pods_before.len());
    for old in pods_before.iter().filter(|pod| pod["spec"]["nodeName"] == "node-0") {
        assert!(pods.iter().all(|pod| name(pod) != name(old)), "{} was not moved", name(old));
    }
    for node in api.list("/api/v1/nodes").await? {
        assert!(node["spec"]["unschedulable"] != true, "{node}");
        assert!(
            items(&node["spec"]["taints"]).iter().all(|it| it["key"] != "davit.dev/disruption"),
            "{node}"
        );
    }
    Ok(())
}

#[test]
fn the_readme_shows_only_output_that_the_tutorial_checks() {
    let checked = steps(TUTORIAL);
    let shown: Vec<_> = steps(README).into_iter().filter(|step| step.output.is_some()).collect();
    assert!(!shown.is_empty());
    for step in shown {
        assert!(checked.contains(&step), "{step:?}");
    }
}

#[derive(Debug, PartialEq)]
struct Step {
    command: String,
    /// What the page says that the command prints, if it says.
    output: Option<String>,
}

fn steps(file: &str) -> Vec<Step> {
    let page = std::fs::read_to_string(file).unwrap();
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("sh", script)) => steps.push(Step { command: script.trim().into(), output: None }),
            Some(("console", session)) => {
                for exchange in format!("\n{session}").split("\n$ ").skip(1) {
                    let (command, output) = exchange.split_once('\n').unwrap_or((exchange, ""));
                    steps.push(Step { command: command.into(), output: Some(output.trim().into()) });
                }
            }
            _ => {}
        }
    }
    steps
}

/// The reader's second terminal. Each command gets a new shell, so this keeps what one shell would remember.
struct Terminal {
    checkout: Scratch,
    sourced: String,
    job: Option<Process>,
}

impl Terminal {
    async fn follow(&mut self, step: &Step) -> Result<()> {
        if step.command.starts_with("source ") {
            self.sourced = step.command.clone();
        } else if let Some(command) = step.command.strip_suffix(" &") {
            let mut shell = self.shell(&format!("exec {command}"))?;
            self.job = Some(Process::spawn(&mut shell, self.checkout.path().join("job.log"))?);
        } else if step.command == "kill %1" {
            let job = self.job.take().context("nothing runs in the background")?;
            job.signal("TERM")?;
            eventually("davit to exit", || async { job.exit_status().context("it is running") }).await?;
        } else if QUERIES.iter().any(|query| step.command.starts_with(query)) {
            eventually("the output that the page shows", || self.run(step)).await?;
        } else {
            self.run(step).await?;
        }
        Ok(())
    }

    async fn run(&self, step: &Step) -> Result<()> {
        let mut shell = tokio::process::Command::from(self.shell(&step.command)?);
        let ended = tokio::time::timeout(davit_lab::PATIENCE, shell.kill_on_drop(true).output()).await??;
        let printed = String::from_utf8(ended.stdout)?;
        ensure!(ended.status.success(), "it failed:\n{printed}");
        if let Some(shown) = &step.output {
            ensure!(matches(&comparable(shown), &comparable(&printed)), "it printed:\n{printed}");
        }
        Ok(())
    }

    fn shell(&self, script: &str) -> Result<Command> {
        ensure!(!self.sourced.is_empty(), "the page has not pointed the shell at the lab yet");
        let home = self.checkout.path();
        let mut shell = Command::new("bash");
        shell.args(["-ec", &format!("exec 2>&1\n{}\n{script}", self.sourced)]).current_dir(home);
        shell.env_clear().env("HOME", home).env("PATH", std::env::var_os("PATH").unwrap_or_default());
        // Other tests may want the default ports.
        shell.env("DAVIT_PROMETHEUS_SERVER_PORT", "0").env("DAVIT_PROBES_SERVER_PORT", "0");
        Ok(shell)
    }
}

/// The lines, less what differs from run to run: ages, generated names and the width of columns.
fn comparable(text: &str) -> Vec<String> {
    let steady = |word| match GENERATED_NAMES.into_iter().find(|prefix| str::starts_with(word, prefix)) {
        Some(prefix) => prefix,
        None if is_age(word.trim_end_matches('.')) => "AGE",
        None => word,
    };
    text.trim()
        .lines()
        .map(|line| line.split_whitespace().map(steady).collect::<Vec<_>>().join(" "))
        .collect()
}

fn is_age(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit())
        && word.ends_with(['s', 'm'])
        && word.chars().all(|letter| letter.is_ascii_digit() || "sm".contains(letter))
}

fn matches(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((gap, rest)) if gap == "..." => (0..=printed.len()).any(|skip| matches(rest, &printed[skip..])),
        Some((line, rest)) => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}
