//! What the commands have in common: one-sentence errors, running as a kubectl plugin, and shell completion.

use anyhow::Result;
use davit_lab::{Port, Scratch, tools};

use super::{Answer, ask, command};
use crate::world::{World, binary};

#[track_caller]
fn assert_fails_in_a_sentence(answer: Answer, phrase: &str) {
    let is_a_sentence = answer.err.lines().count() == 1 && answer.err.contains(phrase);
    assert!(answer.code == 1 && answer.out.is_empty() && is_a_sentence, "{answer:?}");
}

#[tokio::test]
async fn a_missing_crd_permission_login_or_cluster_is_one_sentence() -> Result<()> {
    let (world, scratch, closed) = (World::alone("sentences", 0).await?, Scratch::new()?, Port::claim()?);
    for arguments in ["status", "explain some-node", "report --html -"] {
        assert_fails_in_a_sentence(ask(&world, arguments).await?, "davit crds");
    }
    assert_fails_in_a_sentence(ask(&world, "status --context elsewhere").await?, "elsewhere");

    let (url, nobody) = (world.cluster.url(), world.cluster.service_account("default", "nobody").await?);
    let cases = [
        (&url, &*nobody, "status", "You need permission to list nodedisruptions"),
        (&url, &*nobody, "release", "You need permission to list leases"),
        (&url, "expired", "status", "rejects your credentials"),
        (&format!("https://127.0.0.1:{closed}"), "any", "status", "cannot be reached"),
    ];
    for (server, token, arguments, phrase) in cases {
        let kubeconfig =
            scratch.write("kubeconfig", &world.cluster.kubeconfig_text(server, token, "default"))?;
        assert_fails_in_a_sentence(Answer::to(command(&kubeconfig, arguments)).await?, phrase);
    }
    Ok(())
}

#[tokio::test]
async fn kubectl_runs_davit_as_a_plugin() -> Result<()> {
    let (world, scratch) = (World::new("plugin", 1).await?, Scratch::new()?);
    std::os::unix::fs::symlink(binary(), scratch.path().join("kubectl-davit"))?;
    let kubectl = async |arguments: &[&str]| {
        let mut kubectl = tools::KUBECTL.command()?;
        kubectl
            .env_clear()
            .env("HOME", scratch.path())
            .env("PATH", scratch.path())
            .arg("davit")
            .args(arguments);
        Answer::to(kubectl).await
    };
    let kubeconfig = format!("--kubeconfig={}", world.cluster.kubeconfig().display());
    assert_eq!(
        kubectl(&["explain", "plugin-0", "-ojson", &kubeconfig, "--context=lab"]).await?.json()["node"],
        "plugin-0"
    );
    let usage = kubectl(&["explain"]).await?;
    assert!(usage.code == 2 && usage.err.contains("Usage: kubectl davit explain"), "{usage:?}");
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_with_no_cluster() -> Result<()> {
    let scratch = Scratch::new()?;
    let script = Answer::to(command(&scratch.path().join("absent"), "completion bash")).await?.out;
    let complete = "COMP_WORDS=(davit expl); COMP_CWORD=1; _davit davit expl davit; echo ${COMPREPLY[*]}";
    let mut bash = std::process::Command::new("bash");
    bash.arg(scratch.write("complete", &format!("{script}\n{complete}\n"))?);
    assert_eq!(Answer::to(bash).await?.out, "explain\n");
    Ok(())
}
