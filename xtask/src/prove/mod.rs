//! `cargo xtask prove`: the chart and an image drain a real node, and a real pod says why it was stopped.

mod target;

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use davit_lab::{
    Chart, Process, Scratch,
    object::{TAINT, is_cordoned, is_terminating, items, name, phase, taint},
    within,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use target::Target;
use tokio::signal::unix::{SignalKind, signal};

use crate::{cargo::existing_file, image::ImageName};

/// The name of the namespace, the release and the record.
const NAME: &str = "davit-proof";
const IN_NAMESPACE: &str = "--namespace=davit-proof";
const RECORD: &str = "nodedisruptions.davit.dev/davit-proof";
const CRD: &str = "crd/nodedisruptions.davit.dev";
const DAVIT_PODS: &str = "--selector=app.kubernetes.io/name=davit";
const HOSTNAME: &str = "kubernetes.io/hostname";
const PATIENCE: Duration = Duration::from_secs(300);
/// The deadline is so far off that no pod's grace is cut.
const NOTICE: SignedDuration = SignedDuration::from_hours(24);
/// The script of the pod that reports why it was stopped. It writes a termination message, which reaches the API
/// server as the logs of a deleted pod do not.
const WITNESS: &str = r#"
report() { while read -r line || [ -n "$line" ]; do case $line in davit.dev/*) echo "$line";; esac; done </etc/pod/annotations; }
trap 'report; report >/dev/termination-log; exit' TERM
echo >/tmp/ready
while :; do sleep 1 & wait; done
"#;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The node to drain. Its pods are really evicted
    #[arg(long, value_name = "NAME")]
    node: String,
    /// davit's image, which the node must have or be able to pull
    #[arg(long, value_name = "REPOSITORY:TAG")]
    image: ImageName,
    /// An image with sh and sleep, for the pod that reports why it was stopped
    #[arg(long, value_name = "REPOSITORY:TAG", default_value = "busybox:1.37")]
    shell_image: ImageName,
    /// Run both pods on the host's network, for a cluster with no pod network
    #[arg(long)]
    host_network: bool,
    /// More values for the chart, such as imagePullSecrets
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    values: Option<PathBuf>,
    /// Do not ask before draining
    #[arg(long)]
    yes: bool,
}

struct Proof {
    arguments: Arguments,
    hostname: String,
    had_crd: bool,
}

pub async fn run(mut arguments: Arguments) -> Result<()> {
    arguments.node = arguments.node.trim().to_ascii_lowercase();
    let proof = Proof::prepare(arguments).await?;
    proof.confirm().await?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // The namespace is the lock: all that the clean-up removes is this run's.
    proof.arguments.target.kubectl(&["create", "namespace", NAME]).await?;
    let outcome = tokio::select! {
        outcome = proof.prove() => outcome,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    if let Err(error) = &outcome {
        println!("Failed: {error:#}");
    }
    println!("Cleaning up.");
    let cleaned = tokio::select! {
        cleaned = proof.clean_up() => cleaned,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
    };
    cleaned.with_context(|| {
        format!("not cleaned up; run `helm uninstall {NAME} {IN_NAMESPACE}`, then `davit release`, and delete that namespace")
    })?;
    println!("The node is open again, and all that was installed is gone.");
    outcome
}

impl Proof {
    /// Checks that the cluster and the node are fit for the proof, and changes nothing.
    async fn prepare(arguments: Arguments) -> Result<Self> {
        let Arguments { target, node: node_name, .. } = &arguments;
        let node = target.get(&[&format!("node/{node_name}")]).await?;
        ensure!(!node.is_null(), "context {} has no node {node_name:?}", target.context);
        ensure!(!is_cordoned(&node), "node {node_name} is cordoned; name another");
        let hostname = node["metadata"]["labels"][HOSTNAME].as_str();
        let hostname =
            hostname.with_context(|| format!("node {node_name} has no label {HOSTNAME}"))?.to_owned();
        if let Some(pod) =
            items(&target.get(&["pods", "--all-namespaces", DAVIT_PODS]).await?["items"]).first()
        {
            anyhow::bail!(
                "davit already runs here, in namespace {}, and would do the drain itself",
                pod["metadata"]["namespace"]
            );
        }
        let had_crd = !target.get(&[CRD]).await?.is_null();
        ensure!(!had_crd || target.get(&[RECORD]).await?.is_null(), "{RECORD} exists; delete it first");
        Ok(Self { arguments, hostname, had_crd })
    }

    async fn confirm(&self) -> Result<()> {
        let Arguments { target, node, yes, .. } = &self.arguments;
        let pods = target
            .get(&["pods", "--all-namespaces", &format!("--field-selector=spec.nodeName={node}")])
            .await?;
        println!(
            "This installs davit in context {} and drains node {node}, which has {} pods. PodDisruptionBudgets are honoured.",
            target.context,
            items(&pods["items"]).len()
        );
        if *yes {
            return Ok(());
        }
        ensure!(std::io::stdin().is_terminal(), "there is no terminal to ask on; pass --yes");
        print!("Drain {node}? [y/N] ");
        std::io::stdout().flush()?;
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&answer.trim().to_ascii_lowercase().as_str()), "nothing was changed");
        Ok(())
    }

    async fn prove(&self) -> Result<()> {
        let Arguments { target, node, image, .. } = &self.arguments;
        self.install().await?;
        let davit = self.await_ready_pod(DAVIT_PODS).await?;
        println!("Pod {davit} runs {image} on {node}, and is ready.");
        target.create(&self.witness()).await?;
        self.await_ready_pod("--selector=app=witness").await?;

        let scratch = Scratch::new()?;
        let mut watch = target.kubectl_command(&[
            "get",
            "pods",
            IN_NAMESPACE,
            "--watch",
            "--output=jsonpath={@}{\"\\n\"}",
        ])?;
        let watch = Process::spawn(&mut watch, scratch.path().join("pods"))?;
        await_seen(&watch, "the watch to open", |pod| name(pod) == "witness").await?;

        let deadline = Timestamp::from_second(Timestamp::now().as_second())? + NOTICE;
        let spec = json!({"nodeName": node, "cause": "Manual", "deadline": deadline, "force": true});
        let record = json!({"apiVersion": "davit.dev/v1alpha1", "kind": "NodeDisruption", "metadata": {"name": NAME}, "spec": spec});
        target.create(&record).await?;
        println!("Created a NodeDisruption with the deadline {deadline}.");

        let stopped = |pod: &Value| name(pod) == "witness" && termination_message(pod).is_some();
        let (witness_end, witness) = await_seen(&watch, "the witness to stop", stopped).await?;
        let said = termination_message(&witness).unwrap_or_default();
        println!("The witness's SIGTERM handler read:");
        for line in said.lines() {
            println!("  {}", line.replace(char::is_control, ""));
        }
        let expected =
            ["davit.dev/cause=\"Manual\"".to_owned(), format!("davit.dev/deadline=\"{deadline}\"")];
        ensure!(said.lines().eq(&expected), "it should have read {}", expected.join(" and "));

        within(PATIENCE, "the node to be drained", || async {
            let record = target.get(&[RECORD]).await?;
            ensure!(phase(&record) == "Drained", "{}", record["status"]);
            Ok(())
        })
        .await?;
        let evicted = |pod: &Value| name(pod) == davit && is_terminating(pod);
        let (own_eviction, _) = await_seen(&watch, "davit's own eviction", evicted).await?;
        ensure!(own_eviction > witness_end, "davit evicted itself before the witness had stopped");
        println!("davit then evicted its own pod, and its successor reported the node Drained.");
        Ok(())
    }

    async fn install(&self) -> Result<()> {
        let Arguments { target, image, host_network, values, .. } = &self.arguments;
        // Later values win, so no file can widen what this davit may touch.
        let fixed = json!({
            "image": {"repository": image.repository, "tag": image.tag, "digest": ""},
            "managedNodeSelector": format!("{HOSTNAME}={}", self.hostname),
            "queueURL": "",
            "dryRun": false,
            "overridePDBs": false,
            "crds": {"create": !self.had_crd},
            "controller": {
                "replicas": 1,
                "hostNetwork": host_network,
                "nodeSelector": {HOSTNAME: self.hostname},
                // davit's next pod must run on the fenced node, since there may be no other.
                "tolerations": [{"operator": "Exists"}],
            },
        });
        let chart = Chart::directory().display().to_string();
        let values = values.as_ref().map(|path| format!("--values={}", path.display()));
        let mut arguments = vec!["install", NAME, &chart, IN_NAMESPACE];
        arguments.extend(values.as_deref().into_iter().chain(["--values=-"]));
        target.helm(&arguments, fixed.to_string()).await
    }

    fn witness(&self) -> Value {
        let Arguments { node, shell_image, host_network, .. } = &self.arguments;
        let container = json!({
            "name": "shell",
            "image": shell_image.to_string(),
            "command": ["sh", "-c", WITNESS],
            "readinessProbe": {"exec": {"command": ["sh", "-c", "[ -e /tmp/ready ]"]}, "periodSeconds": 1, "timeoutSeconds": 5},
            "volumeMounts": [{"name": "pod", "mountPath": "/etc/pod"}, {"name": "tmp", "mountPath": "/tmp"}],
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        });
        let annotations = json!({"path": "annotations", "fieldRef": {"fieldPath": "metadata.annotations"}});
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "witness", "namespace": NAME, "labels": {"app": "witness"}},
            "spec": {
                "nodeName": node,
                "hostNetwork": host_network,
                "restartPolicy": "Never",
                "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [container],
                "volumes": [{"name": "pod", "downwardAPI": {"items": [annotations]}}, {"name": "tmp", "emptyDir": {}}],
            },
        })
    }

    async fn await_ready_pod(&self, selector: &str) -> Result<String> {
        within(PATIENCE, &format!("a ready pod ({selector})"), || async {
            let pod = self.arguments.target.get(&["pods", IN_NAMESPACE, selector]).await?["items"][0].take();
            ensure!(pod["status"]["containerStatuses"][0]["ready"] == true, "{}", pod["status"]);
            Ok(name(&pod).to_owned())
        })
        .await
    }

    /// Removes all that the proof made. davit lifts its own fence, so it is uninstalled only after that.
    async fn clean_up(&self) -> Result<()> {
        let Arguments { target, node, .. } = &self.arguments;
        let delete = async |object: &str| {
            target.kubectl(&["delete", object, "--ignore-not-found", "--timeout=5m"]).await
        };
        if !target.get(&[CRD]).await?.is_null() {
            delete(RECORD).await?;
        }
        within(PATIENCE, "davit to lift its fence", || async {
            let node = target.get(&[&format!("node/{node}")]).await?;
            let is_marked = |condition: &Value| {
                condition["message"].as_str().is_some_and(|text| text.starts_with("davit: "))
            };
            ensure!(taint(&node, TAINT).is_none(), "the taint is still there");
            ensure!(
                !items(&node["status"]["conditions"]).iter().any(is_marked),
                "its conditions are still there"
            );
            Ok(())
        })
        .await?;
        target.helm(&["uninstall", NAME, IN_NAMESPACE, "--ignore-not-found"], String::new()).await?;
        delete(&format!("namespace/{NAME}")).await?;
        if !self.had_crd {
            delete(CRD).await?;
        }
        Ok(())
    }
}

fn termination_message(pod: &Value) -> Option<&str> {
    let ended = pod["status"]["containerStatuses"][0]["state"].get("terminated")?;
    Some(ended["message"].as_str().unwrap_or_default())
}

/// The first version of any pod that passes `test`, and its place in the watch.
async fn await_seen(watch: &Process, what: &str, test: impl Fn(&Value) -> bool) -> Result<(usize, Value)> {
    within(PATIENCE, what, || async {
        let log = watch.log();
        let mut pods = log.lines().filter_map(|line| line.parse::<Value>().ok()).enumerate();
        pods.find(|(_, pod)| test(pod))
            .ok_or_else(|| watch.check_running().err().unwrap_or(anyhow!("not seen")))
    })
    .await
}
