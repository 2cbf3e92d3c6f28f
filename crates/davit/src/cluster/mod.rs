//! Finds the cluster as kubectl does.

mod client;
mod kubeconfig;
mod token_file;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use davit_controller::Clock;
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::proxy::Proxy;

/// This machine's clock, which counts only until the cluster has told its own time.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig file. By default $KUBECONFIG, then ~/.kube/config, then the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, if not its current one
    #[arg(long, global = true, value_name = "NAME", value_parser = crate::flags::parsed::<String>)]
    context: Option<String>,
    /// The API server's address, if not the kubeconfig's or the pod's
    #[arg(long, global = true, value_name = "URL", value_parser = crate::flags::url)]
    server: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Machines")]
pub struct ManagementArgs {
    /// The kubeconfig of the cluster that holds Cluster API's objects, if that is another one
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,
    /// The namespace of this cluster's Cluster API objects. By default davit looks in all
    #[arg(long, value_name = "NAME", value_parser = crate::flags::parsed::<String>)]
    management_namespace: Option<String>,
}

impl ManagementArgs {
    pub async fn connect(&self) -> Result<Option<Client>> {
        let Some(path) = self.management_kubeconfig.clone() else { return Ok(None) };
        let cluster = ClusterArgs { kubeconfig: Some(path), context: None, server: None };
        cluster.connect().await.map(Some).context("Check --management-kubeconfig")
    }

    pub fn namespace(&self) -> &str {
        self.management_namespace.as_deref().unwrap_or_default()
    }
}

impl ClusterArgs {
    pub async fn connect(&self) -> Result<Client> {
        const UNUSABLE: &str = "The kubeconfig cannot be used";
        let file = self.read().context(UNUSABLE)?;
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match file.clone() {
            Some(file) => Config::from_custom_kubeconfig(file, &options).await.context(UNUSABLE)?,
            None => Config::incluster().map_err(|_| anyhow!("No cluster was found; pass --kubeconfig, set KUBECONFIG, or run davit in a pod with a service account."))?,
        };
        if let Some(server) = &self.server {
            config.cluster_url = server.parse()?;
        }
        let proxy = match file.map(|file| self.proxy_url(file)) {
            Some(Some(url)) => Some(Proxy::parse(&url).context("Check the kubeconfig's proxy-url")?),
            Some(None) => Proxy::from_variables(&config.cluster_url, |name| std::env::var(name).ok())?,
            // A pod's variables are there for the cloud, and it reaches its own API server directly.
            None => None,
        };
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION"))),
        ));
        client::build(config, proxy).context("The kubeconfig's certificates or credentials cannot be used")
    }

    /// `None` if there is no file and none was asked for. As in kubectl, a list may name files that are absent.
    fn read(&self) -> Result<Option<Kubeconfig>> {
        let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<_> = match &self.kubeconfig {
            Some(path) => vec![path.clone()],
            None => std::env::split_paths(&list).filter(|path| path != "").collect(),
        };
        let is_asked_for = !paths.is_empty() || self.context.is_some();
        paths.extend(std::env::home_dir().filter(|_| paths.is_empty()).map(|home| home.join(".kube/config")));
        let file = kubeconfig::merge(&paths)?;
        ensure!(file.is_some() || !is_asked_for, "no file exists at {paths:?}");
        Ok(file)
    }

    fn proxy_url(&self, file: Kubeconfig) -> Option<String> {
        let name = self.context.clone().or(file.current_context)?;
        let context = file.contexts.into_iter().find(|context| context.name == name)?.context?;
        let cluster = file.clusters.into_iter().find(|cluster| cluster.name == context.cluster)?.cluster?;
        cluster.proxy_url.filter(|url| !url.is_empty())
    }
}
