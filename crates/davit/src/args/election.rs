//! The flags that say which replica this is, and which Lease decides whether it acts.

use davit_controller::Election;
use davit_core::kernel::Key;

use super::values::{self, cleaned};

/// The Lease, the ledger beside it, and this replica's own pod.
#[derive(clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionArgs {
    /// Heed the Lease: a controller acts only while it holds it, and an agent drains only while no controller does
    #[arg(long, default_value = "true")]
    leader_elect: bool,
    /// The Lease's name. The ledger is the ConfigMap of this name with -ledger added
    #[arg(long, value_name = "NAME", default_value = "davit", value_parser = cleaned(values::object_name))]
    leader_elect_resource_name: String,
    /// The namespace of the Lease and the ledger. By default the service account's or the context's
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::object_name))]
    leader_elect_resource_namespace: Option<String>,
    /// davit's own pod, which is evicted last. By default $HOSTNAME
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::object_name))]
    pod_name: Option<String>,
    /// The namespace of davit's own pod. By default the service account's or the context's
    #[arg(long, value_name = "NAME", value_parser = cleaned(values::object_name))]
    pod_namespace: Option<String>,
}

impl ElectionArgs {
    /// The election to take part in, if there is one. Each call makes a new identity.
    ///
    /// A davit that only sizes pods has a Lease of its own, so that it can run beside one that drains.
    pub fn election(&self, default_namespace: &str, is_for_sizing: bool) -> Option<Election> {
        if !self.leader_elect {
            return None;
        }
        let pod_name = self.pod_name().unwrap_or_else(|| "davit".into());
        Some(Election {
            lease: self.beside_lease(default_namespace, if is_for_sizing { "-sizing" } else { "" }),
            identity: format!("{pod_name}_{:016x}", fastrand::u64(..)),
            is_for_sizing,
        })
    }

    /// The ConfigMap in which the leader keeps its slots and losses.
    pub fn ledger(&self, default_namespace: &str) -> Key {
        self.beside_lease(default_namespace, "-ledger")
    }

    /// The pod that this process runs in, which a drain evicts last.
    pub fn own_pod(&self, default_namespace: &str) -> Option<Key> {
        Some(Key::new(self.pod_namespace.as_deref().unwrap_or(default_namespace), self.pod_name()?))
    }

    fn pod_name(&self) -> Option<String> {
        self.pod_name.clone().or_else(|| std::env::var("HOSTNAME").ok())
    }

    fn beside_lease(&self, default_namespace: &str, suffix: &str) -> Key {
        let namespace = self.leader_elect_resource_namespace.as_deref().unwrap_or(default_namespace);
        Key::new(namespace, format!("{}{suffix}", self.leader_elect_resource_name))
    }
}
