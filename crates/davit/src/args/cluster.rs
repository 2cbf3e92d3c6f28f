//! The flags that say which cluster to talk to. `cluster/` makes the clients from them.

use std::path::PathBuf;

use super::values::{self, cleaned};

/// kubectl's flags for finding a cluster, which every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig file. By default $KUBECONFIG, then ~/.kube/config, then the pod's service account.
    ///
    /// A cluster's proxy-url wins over HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A client key must be RSA of 2048 to 4096
    /// bits, ECDSA on P-256 or P-384, or Ed25519.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, if not its current one
    #[arg(long, global = true, value_name = "NAME", value_parser = cleaned(values::parsed::<String>))]
    pub context: Option<String>,
    /// The API server's address, if not the kubeconfig's or the pod's
    #[arg(long, global = true, value_name = "URL", value_parser = cleaned(values::url))]
    pub server: Option<String>,
}

/// Where Cluster API's objects are, if they are not in the cluster that davit drains.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster API")]
pub struct ManagementArgs {
    /// The kubeconfig of the cluster that holds Cluster API's objects, if that is another one
    #[arg(long, value_name = "FILE")]
    pub management_kubeconfig: Option<PathBuf>,
    /// The namespace of this cluster's Cluster API objects. By default davit looks in all
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::parsed::<String>))]
    management_namespace: Option<String>,
}

impl ManagementArgs {
    /// The namespace of Cluster API's objects, or the empty string for all of them.
    pub fn namespace(&self) -> &str {
        self.management_namespace.as_deref().unwrap_or_default()
    }
}
