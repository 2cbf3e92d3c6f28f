//! The commands for people. They look at a whole cluster, so most of these tests have one to themselves.

mod check;
mod drain;
mod explain;
mod habits;
mod plan;
mod release;
mod rightsize;
mod status;

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};
use davit_lab::{eventually, install_crds};
use serde_json::{Value, json};

use crate::world::{World, binary};

const NEEDS_ATTENTION: i32 = 3;

#[derive(Debug)]
pub struct Answer {
    code: i32,
    pub out: String,
    err: String,
}

impl Answer {
    async fn to(command: Command) -> Result<Self> {
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
        let (out, err) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        Ok(Self { code: output.status.code().unwrap_or(-1), out, err })
    }

    pub fn json(&self) -> Value {
        self.out.parse().unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

fn command(kubeconfig: &Path, arguments: &str) -> Command {
    let mut command = Command::new(binary());
    command.env_clear().env("KUBECONFIG", kubeconfig).args(arguments.split(' '));
    command
}

/// Runs davit as the administrator.
pub async fn ask(world: &World, arguments: &str) -> Result<Answer> {
    Answer::to(command(&world.cluster.kubeconfig(), arguments)).await
}

/// Asks until the answer has this exit code and all of the phrases.
pub async fn await_answer(world: &World, arguments: &str, code: i32, phrases: &[&str]) -> Result<Answer> {
    eventually(&format!("`davit {arguments}` to say {phrases:?}"), || async {
        let answer = ask(world, arguments).await?;
        let has_phrases = phrases.iter().all(|phrase| answer.out.contains(phrase));
        ensure!(answer.code == code && has_phrases, "{}\n{}{}", answer.code, answer.out, answer.err);
        Ok(answer)
    })
    .await
}

async fn own_cluster(name: &'static str, nodes: usize) -> Result<World> {
    let world = World::alone(name, nodes).await?;
    install_crds(&world.cluster, binary()).await?;
    Ok(world)
}

/// Runs a pod under a PDB that, with no controller manager to count for it, allows nothing.
async fn hold(world: &World, name: &str, node: usize) -> Result<()> {
    let app = world.app(name, node).reading_annotations();
    world.run(app.clone()).await?;
    world.api.create(&app.budget(1)).await?;
    let path = format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets/{name}/status", world.name);
    let status =
        json!({"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    world.api.merge(&path, &json!({"status": status})).await?;
    Ok(())
}
