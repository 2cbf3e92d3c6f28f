//! aws-node-termination-handler as a contender.
//!
//! Flags after `--` go to the peer, whose calls are counted until it has emptied the queue. The peer is started under
//! `unshare`, which the system must allow.

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Context, Result};
use davit_lab::{AWS_ENVIRONMENT, Process, Scratch, grant, rule};
use serde_json::json;

use super::field::{CONTENDER, Field, Figures, Size};

/// The peer reads its credentials only from a pod's fixed path. A private user and mount namespace provides that path
/// without root, and changes nothing outside itself.
const AS_IN_A_POD: &str = r#"set -e
    mount -t tmpfs none /var/run
    account=/var/run/secrets/kubernetes.io/serviceaccount
    mkdir -p $account
    cp "$HOME/token" "$HOME/ca.crt" $account
    exec "$@""#;

pub async fn measure(binary: &Path, arguments: &[String], size: Size) -> Result<Figures> {
    let field = Field::prepare(size).await?;
    let rules = json!([
        rule("", "nodes", "get list patch update"),
        rule("", "pods", "get list"),
        rule("", "pods/eviction", "create"),
        rule("", "events", "create patch"),
        rule("apps", "daemonsets", "get"),
    ]);
    let home = Scratch::new()?;
    home.write("token", &grant(&field.cluster, CONTENDER, "peer", rules).await?)?;
    std::fs::copy(field.cluster.certificate(), home.path().join("ca.crt"))?;
    let url = field.cluster.url();
    let (_, port) = url.rsplit_once(':').context("the API server's URL has no port")?;

    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-c", AS_IN_A_POD, "sh"])
        .arg(binary)
        .args(arguments)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", home.path())
        .envs(AWS_ENVIRONMENT)
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", port)
        .env("NODE_NAME", "outside")
        .env("ENABLE_SQS_TERMINATION_DRAINING", "true")
        .env("TAINT_NODE", "true")
        .env("QUEUE_URL", field.cloud.queue_url())
        .env("AWS_ENDPOINT", field.cloud.endpoint())
        .env("INSTANCE_METADATA_URL", field.cloud.endpoint());
    let peer = Process::spawn(&mut command, home.path().join("peer.log"))?;
    tokio::select! {
        polling = field.await_receiver() => polling?,
        ended = until(&peer, || false) => ended.context("--peer needs unshare and user namespaces")?,
    }

    let work = async {
        field.send_notices();
        // The peer deletes a node's message once the node is drained.
        until(&peer, || field.cloud.queue().is_empty()).await
    };
    let figures = field.measure(work).await?;
    Ok(Figures { peak_memory_kib: Some(peer.peak_memory_kib()?), ..figures })
}

async fn until(peer: &Process, done: impl Fn() -> bool) -> Result<()> {
    while !done() {
        peer.check_running()?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
