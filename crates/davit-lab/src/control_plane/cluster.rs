//! A real control plane on loopback.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use crate::{
    Api, Port, Process, Scratch,
    tools::{self, Tool},
    within,
};

const START_LIMIT: Duration = Duration::from_secs(300);
/// The API server signs this pair itself, before it reads its service account key.
const CERTIFICATE: &str = "certs/apiserver.crt";
const KEY: &str = "certs/apiserver.key";
/// These controllers are enough for Deployments, DaemonSets, autoscalers, PDBs and node failure. The rest only slow
/// the start.
const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,disruption,horizontalpodautoscaling,nodelifecycle,\
    taint-eviction-controller,job,podgc,garbagecollector,namespace,serviceaccount";

/// The optional parts of a [`Cluster`]. By default there is only etcd and the API server.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterOptions {
    /// Also run kube-controller-manager and kube-scheduler.
    pub controllers: bool,
    /// Record every request made by a service account.
    pub audit: bool,
}

/// A running control plane, which stops when dropped. It holds nothing that belongs to a tokio runtime, so tests can
/// share one.
pub struct Cluster {
    // Fields drop in order: the processes must go before their directory.
    processes: Vec<Process>,
    scratch: Scratch,
    api_port: Port,
    etcd_ports: [Port; 2],
    admin_token: String,
    audit: bool,
}

/// A request as the API server saw it.
#[derive(Clone, Debug)]
pub struct AuditEntry {
    /// Who sent the request, such as `system:serviceaccount:shop:davit`.
    pub user: String,
    /// The RBAC verb, such as `patch` or `watch`.
    pub verb: String,
    /// The resource with any subresource, such as `nodes` or `pods/eviction`.
    pub resource: String,
    /// The object's name, which is empty for a whole collection.
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u16,
    /// When the request reached the API server.
    pub received_at: Timestamp,
    /// When the answer was complete or, for a watch, began.
    pub answered_at: Timestamp,
}

impl Cluster {
    /// Installs the programs if need be, and returns once the API server is ready.
    pub async fn start(options: ClusterOptions) -> Result<Self> {
        let mut cluster = Self {
            processes: Vec::new(),
            scratch: Scratch::new()?,
            api_port: Port::claim()?,
            etcd_ports: [Port::claim()?, Port::claim()?],
            admin_token: random_token()?,
            audit: options.audit,
        };
        let kubeconfig = cluster.kubeconfig_text(&cluster.url(), &cluster.admin_token, "default");
        cluster.scratch.write("kubeconfig", &kubeconfig)?;
        // A start takes a whole core for seconds, and several at once starve the clusters that are running.
        static STARTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = STARTING.lock().await;
        cluster.start_etcd()?;
        cluster.start_api_server()?;
        cluster.await_ready().await?;
        cluster.api()?.create_namespace("default").await?;
        if options.controllers {
            cluster.start_controllers()?;
        }
        Ok(cluster)
    }

    /// The API server's HTTPS address on loopback.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory().join("kubeconfig")
    }

    /// The file with the API server's self-signed certificate, which clients must trust.
    pub fn certificate(&self) -> PathBuf {
        self.directory().join(CERTIFICATE)
    }

    /// The directory that holds each program's log. It is removed with the cluster.
    pub fn directory(&self) -> &Path {
        self.scratch.path()
    }

    /// A new administrator's client on the current runtime.
    pub fn api(&self) -> Result<Api> {
        self.api_as(Some(&self.admin_token))
    }

    /// A client that presents `token`, or no credentials at all. It never retries.
    pub fn api_as(&self, token: Option<&str>) -> Result<Api> {
        let text = self.kubeconfig_text(&self.url(), token.unwrap_or_default(), "default");
        let (kubeconfig, options) = (Kubeconfig::from_yaml(&text)?, KubeConfigOptions::default());
        // Blocking is safe, because loading a kubeconfig that holds a plain token awaits nothing.
        let loading = kube::Config::from_custom_kubeconfig(kubeconfig, &options);
        let mut config = futures::executor::block_on(loading)?;
        config.default_retry = false;
        config.proxy_url = None;
        if token.is_none() {
            config.auth_info = Default::default();
        }
        Ok(Api::new(config.try_into()?))
    }

    /// A kubeconfig for reaching this cluster at `server`, which may be a proxy.
    pub fn kubeconfig_text(&self, server: &str, token: &str, namespace: &str) -> String {
        let cluster = json!({"server": server, "certificate-authority": self.certificate()});
        let context = json!({"cluster": "lab", "user": "lab", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": context}],
        });
        format!("{config:#}\n")
    }

    /// Creates a service account if need be, and returns a token for it.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<String> {
        let api = self.api()?;
        api.create_namespace(namespace).await?;
        let metadata = json!({"name": name, "namespace": namespace});
        api.ensure(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let issued = api.post(&path, &json!({"spec": {"expirationSeconds": 30 * 86_400}})).await?;
        Ok(issued["status"]["token"].as_str().context("no token was issued")?.to_owned())
    }

    /// Runs kubectl as the administrator and returns what it printed.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        let mut command = self.command(tools::KUBECTL)?;
        command.arg("--kubeconfig=kubeconfig").args(arguments);
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "kubectl {}: {complaint}", arguments.join(" "));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Applies YAML documents.
    pub async fn apply(&self, manifests: &str) -> Result<()> {
        let name = format!("manifests-{:x}.yaml", fastrand::u64(..));
        self.scratch.write(&name, manifests)?;
        self.kubectl(&["apply", "--server-side", "--validate=false", "-f", &name]).await.map(drop)
    }

    /// One entry for each request that has been answered. Needs [`ClusterOptions::audit`].
    pub fn audit(&self) -> Result<Vec<AuditEntry>> {
        let log = fs::read(self.directory().join("audit.log")).context("reading the audit log")?;
        // The last line may be half written.
        let lines = log.split(|byte| *byte == b'\n');
        Ok(lines.filter_map(|line| audit_entry(&serde_json::from_slice(line).ok()?)).collect())
    }

    /// Kills the API server, and returns once another is ready at its address.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.processes.retain(|process| !process.name().ends_with(tools::API_SERVER.binary));
        self.start_api_server()?;
        self.await_ready().await
    }

    /// Fails with the end of its log if any of the programs has exited.
    pub fn check_running(&self) -> Result<()> {
        self.processes.iter().try_for_each(Process::check_running)
    }

    fn start_etcd(&mut self) -> Result<()> {
        let [client, peer] = self.etcd_ports.each_ref().map(|port| format!("http://127.0.0.1:{port}"));
        let arguments = format!(
            "--data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 --heartbeat-interval=20 --election-timeout=200 \
             --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} \
             --initial-cluster=default={peer}"
        );
        self.spawn(tools::ETCD, &arguments)
    }

    fn start_api_server(&mut self) -> Result<()> {
        self.scratch.write("tokens", &format!("{},admin,admin,system:masters\n", self.admin_token))?;
        // Without TaintNodesByCondition a Node is usable at once, with no controller manager.
        let mut arguments = format!(
            "--etcd-servers=http://127.0.0.1:{} --secure-port={} --bind-address=127.0.0.1 \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs \
             --token-auth-file=tokens --authorization-mode=RBAC --allow-privileged --profiling=false \
             --service-account-key-file={KEY} --service-account-signing-key-file={KEY} \
             --service-account-issuer=https://lab.invalid --service-cluster-ip-range=192.0.2.0/24 \
             --disable-admission-plugins=TaintNodesByCondition",
            self.etcd_ports[0], self.api_port
        );
        if self.audit {
            let policy = json!({
                "apiVersion": "audit.k8s.io/v1",
                "kind": "Policy",
                "omitStages": ["RequestReceived"],
                "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
            });
            self.scratch.write("audit-policy.json", &policy.to_string())?;
            arguments += " --audit-policy-file=audit-policy.json --audit-log-path=audit.log";
        }
        self.spawn(tools::API_SERVER, &arguments)
    }

    fn start_controllers(&mut self) -> Result<()> {
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
        let rate = "--kube-api-qps=500 --kube-api-burst=1000";
        self.spawn(
            tools::CONTROLLER_MANAGER,
            &format!(
                "{common} {rate} --controllers={CONTROLLERS} --horizontal-pod-autoscaler-sync-period=1s"
            ),
        )?;
        self.spawn(tools::SCHEDULER, &format!("{common} {rate}"))
    }

    /// A kube-controller-manager or a kube-scheduler with flags of its own, for a cluster that was started without
    /// them. It runs under a service account in `kube-system`, until the process is dropped.
    pub async fn run_component(&self, tool: Tool, flags: &str) -> Result<Process> {
        let everything = json!([crate::rule("*", "*", "*")]);
        let token = crate::grant(self, "kube-system", tool.binary, everything).await?;
        let name = format!("{}-{:x}", tool.binary, fastrand::u32(..));
        self.scratch.write(&name, &self.kubeconfig_text(&self.url(), &token, "kube-system"))?;
        let arguments = format!("--kubeconfig={name} --leader-elect=false --secure-port=0 {flags}");
        self.process(tool, &arguments, &name)
    }

    async fn await_ready(&self) -> Result<()> {
        let check = || async {
            // A program that has ended will not come back, so that is an answer too.
            if let Err(ended) = self.check_running() {
                return Ok(Err(ended));
            }
            let request = http::Request::get("/readyz").body(Vec::new())?;
            self.api()?.client.request_text(request).await?;
            Ok(Ok(()))
        };
        within(START_LIMIT, "the API server to start", check).await?
    }

    fn spawn(&mut self, tool: Tool, arguments: &str) -> Result<()> {
        self.processes.push(self.process(tool, arguments, tool.binary)?);
        Ok(())
    }

    fn process(&self, tool: Tool, arguments: &str, name: &str) -> Result<Process> {
        let mut command = self.command(tool)?;
        // Fewer collections trade memory for the CPU that everything here shares.
        command.args(arguments.split_whitespace()).env("GOGC", "200");
        Process::spawn(&mut command, self.directory().join(format!("{name}.log")))
    }

    fn command(&self, tool: Tool) -> Result<Command> {
        let mut command = tool.command()?;
        command.current_dir(self.directory()).env_clear().env("HOME", self.directory());
        Ok(command)
    }
}

fn audit_entry(event: &Value) -> Option<AuditEntry> {
    // A watch is logged twice. Take its start, since it may still be open.
    let stage = if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" };
    if event["stage"] != stage {
        return None;
    }
    let object = &event["objectRef"];
    let resource = ["resource", "subresource"].map(|key| object[key].as_str());
    Some(AuditEntry {
        user: event["user"]["username"].as_str()?.to_owned(),
        verb: event["verb"].as_str()?.to_owned(),
        resource: resource.into_iter().flatten().collect::<Vec<_>>().join("/"),
        name: object["name"].as_str().unwrap_or_default().to_owned(),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default().try_into().ok()?,
        received_at: event["requestReceivedTimestamp"].as_str()?.parse().ok()?,
        answered_at: event["stageTimestamp"].as_str()?.parse().ok()?,
    })
}

fn random_token() -> Result<String> {
    let uuid = fs::read_to_string("/proc/sys/kernel/random/uuid").context("the lab needs Linux")?;
    Ok(uuid.trim().to_owned())
}
