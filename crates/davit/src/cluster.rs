//! Finds the cluster as kubectl does.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use davit_controller::Clock;
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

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
        let mut config = self.config().await?;
        if let Some(server) = &self.server {
            config.cluster_url = server.parse()?;
        }
        // kube would retry a refused eviction for minutes, and send a timed-out write again unasked.
        config.default_retry = false;
        config.headers.push((
            http::header::USER_AGENT,
            http::HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION"))),
        ));
        Client::try_from(config)
            .map_err(|error| anyhow!("The kubeconfig's certificates or credentials cannot be used: {error}"))
    }

    async fn config(&self) -> Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let is_absent = matches!(&file, Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)));
        let is_named = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|path| !path.is_empty());
        if is_absent && !is_named {
            return Config::incluster().map_err(|_| anyhow!("No cluster was found; pass --kubeconfig, set KUBECONFIG, or run davit in a pod with a service account."));
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await,
            Err(error) => Err(error),
        };
        // A YAML error goes on to quote the file, tokens and all.
        config.map_err(|error| {
            anyhow!("The kubeconfig cannot be used: {}", error.to_string().lines().next().unwrap_or_default())
        })
    }
}
