//! The kinds that the shared steps read.

use davit_api::request::{self, Request};
use davit_core::{
    cluster::{
        Attachment, Autoscaler, CsiNode, Deployment, Namespace, Node, Pdb, Pod, ResourceQuota, Service,
        Volume, VolumeClaim,
    },
    disruption::{DisruptionSettings, Ledger, Policy, Record},
    kernel::{Key, NodeName},
};

use crate::{
    Config, Environment,
    runtime::watch::{Watch, Watches},
};

/// All of the cluster that an agent reads.
pub(crate) struct OwnNode {
    pub name: NodeName,
    /// Selects the node's records by `spec.nodeName`. Kubernetes 1.30 cannot select on that, so there an agent sees
    /// only the records that are labelled `davit.dev/node`.
    pub records: Request,
}

/// What every drain reads.
pub(crate) fn drain_watches<'a>(watches: &Watches, env: &'a Environment) -> Vec<Watch<'a>> {
    vec![
        watches.all::<Node>(env),
        watches.all_with_version_check::<Record>(env),
        watches.all::<Pod>(env),
        watches.all::<Pdb>(env),
    ]
}

/// What an agent reads to drain its own node.
pub(crate) fn watches_of_node<'a>(
    OwnNode { name, records }: &OwnNode,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    vec![
        watches.some::<Node>(env, request::only::<Node>(&Key::cluster(name.clone()))),
        watches.some::<Record>(env, records.clone()),
        watches.some::<Pod>(env, request::pods_on(name)),
    ]
}

/// What DisruptionPolicies and their budgets need.
pub(crate) fn policy_watches<'a>(
    settings: &DisruptionSettings,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    if !settings.heeds_policies {
        return Vec::new();
    }
    let ledger = watches.some::<Ledger>(env, request::only::<Ledger>(&settings.ledger));
    vec![watches.all::<Policy>(env), ledger, watches.all::<Service>(env)]
}

/// VolumeAttachments and PersistentVolumeClaims, if the shared steps or a job need them.
pub(crate) fn volume_watches<'a>(
    settings: &DisruptionSettings,
    a_job_needs_them: bool,
    places_pods: bool,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    let mut all = Vec::new();
    let follows_volumes = settings.heeds_policies || a_job_needs_them;
    if follows_volumes {
        all.push(watches.all::<Attachment>(env));
    }
    if follows_volumes || places_pods || settings.drain.surges {
        all.push(watches.all::<VolumeClaim>(env));
    }
    all
}

/// What else it takes to tell where a pod could be placed. Rollouts read Namespaces too.
pub(crate) fn placement_watches<'a>(
    settings: &DisruptionSettings,
    places_pods: bool,
    a_job_needs_namespaces: bool,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    let mut all = Vec::new();
    if places_pods {
        all.extend([watches.all::<Volume>(env), watches.all::<CsiNode>(env)]);
    }
    if places_pods || a_job_needs_namespaces {
        all.push(watches.all::<Namespace>(env));
    }
    if settings.heeds_policies {
        all.push(watches.all::<ResourceQuota>(env));
    }
    all
}

/// What `--surge` raises. Without that flag, only the objects that an earlier davit has left raised are watched.
pub(crate) fn surge_watches<'a>(
    config: &Config,
    a_job_watches_autoscalers: bool,
    watches: &Watches,
    env: &'a Environment,
) -> Vec<Watch<'a>> {
    let mut all = Vec::new();
    if config.settings.disruption.drain.surges {
        all.extend([watches.all::<Deployment>(env), watches.all::<Autoscaler>(env)]);
    } else if config.restores_surges && !config.dry_run {
        let need = ("patch", "apps", "deployments");
        all.push(watches.while_allowed::<Deployment>(env, request::surged::<Deployment>(), need));
        if !a_job_watches_autoscalers {
            let need = ("patch", "autoscaling", "horizontalpodautoscalers");
            all.push(watches.while_allowed::<Autoscaler>(env, request::surged::<Autoscaler>(), need));
        }
    }
    all
}
