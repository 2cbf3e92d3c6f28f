//! Finds the cluster as kubectl does.

mod client;
mod kubeconfig;
mod token_file;

use anyhow::{Context, Result, anyhow, ensure};
use davit_controller::Clock;
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

pub use self::token_file::TokenFile;
use crate::{
    args::cluster::{ClusterArgs, ManagementArgs},
    net::proxy::Proxy,
};

/// This machine's clock, which counts only until the cluster has told its own time.
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl ManagementArgs {
    /// The client of the management cluster, or `None` if that is the cluster that davit drains.
    pub async fn connect(&self) -> Result<Option<Client>> {
        let Some(path) = self.management_kubeconfig.clone() else { return Ok(None) };
        let cluster = ClusterArgs { kubeconfig: Some(path), context: None, server: None };
        cluster.connect().await.map(Some).context("Check --management-kubeconfig")
    }
}

impl ClusterArgs {
    /// Makes the client. It sends nothing yet.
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

    /// Reads the kubeconfig, or returns `None` if there is no file and none was asked for. As in kubectl, a list may
    /// name files that are absent.
    fn read(&self) -> Result<Option<Kubeconfig>> {
        let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let mut paths: Vec<_> = match &self.kubeconfig {
            Some(path) => vec![path.clone()],
            None => std::env::split_paths(&list).filter(|path| path != "").collect(),
        };
        let is_asked_for = !paths.is_empty() || self.context.is_some();
        if paths.is_empty()
            && let Some(home) = std::env::home_dir()
        {
            paths.push(home.join(".kube/config"));
        }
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
