//! The kinds that the server knows. A new kind is a variant here and a row in `shape`.

use davit_lab::cluster_api::API_VERSION;

/// A kind of object. `Record` is a NodeDisruption.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Pod,
    Pdb,
    Record,
    Lease,
    Event,
    NodeClaim,
    Policy,
    ConfigMap,
    Deployment,
    Autoscaler,
    Service,
    VolumeClaim,
    Attachment,
    Volume,
    CsiNode,
    Rollout,
    Namespace,
    Cluster,
    MachineDeployment,
    MachineSet,
    Machine,
    DrainRule,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    CronJob,
    Vpa,
    LimitRange,
    ResourceQuota,
    Checkpoint,
    PodMetrics,
}

/// How the API names a kind.
pub struct Shape {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

impl Kind {
    /// Every kind, in the order of the variants.
    pub const ALL: [Kind; 32] = [
        Kind::Node,
        Kind::Pod,
        Kind::Pdb,
        Kind::Record,
        Kind::Lease,
        Kind::Event,
        Kind::NodeClaim,
        Kind::Policy,
        Kind::ConfigMap,
        Kind::Deployment,
        Kind::Autoscaler,
        Kind::Service,
        Kind::VolumeClaim,
        Kind::Attachment,
        Kind::Volume,
        Kind::CsiNode,
        Kind::Rollout,
        Kind::Namespace,
        Kind::Cluster,
        Kind::MachineDeployment,
        Kind::MachineSet,
        Kind::Machine,
        Kind::DrainRule,
        Kind::ReplicaSet,
        Kind::StatefulSet,
        Kind::DaemonSet,
        Kind::CronJob,
        Kind::Vpa,
        Kind::LimitRange,
        Kind::ResourceQuota,
        Kind::Checkpoint,
        Kind::PodMetrics,
    ];

    /// How the API names it.
    pub fn shape(self) -> Shape {
        let (api_version, name, plural, namespaced) = match self {
            Kind::Node => ("v1", "Node", "nodes", false),
            Kind::Pod => ("v1", "Pod", "pods", true),
            Kind::Pdb => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", true),
            Kind::Record => ("davit.dev/v1alpha1", "NodeDisruption", "nodedisruptions", false),
            Kind::NodeClaim => ("karpenter.sh/v1", "NodeClaim", "nodeclaims", false),
            Kind::Lease => ("coordination.k8s.io/v1", "Lease", "leases", true),
            Kind::Event => ("v1", "Event", "events", true),
            Kind::Policy => ("davit.dev/v1alpha1", "DisruptionPolicy", "disruptionpolicies", false),
            Kind::ConfigMap => ("v1", "ConfigMap", "configmaps", true),
            Kind::Deployment => ("apps/v1", "Deployment", "deployments", true),
            Kind::Autoscaler => {
                ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true)
            }
            Kind::Service => ("v1", "Service", "services", true),
            Kind::VolumeClaim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", true),
            Kind::Attachment => ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", false),
            Kind::Volume => ("v1", "PersistentVolume", "persistentvolumes", false),
            Kind::CsiNode => ("storage.k8s.io/v1", "CSINode", "csinodes", false),
            Kind::Rollout => ("davit.dev/v1alpha1", "NodeRollout", "noderollouts", false),
            Kind::Namespace => ("v1", "Namespace", "namespaces", false),
            Kind::Cluster => (API_VERSION, "Cluster", "clusters", true),
            Kind::MachineDeployment => (API_VERSION, "MachineDeployment", "machinedeployments", true),
            Kind::MachineSet => (API_VERSION, "MachineSet", "machinesets", true),
            Kind::Machine => (API_VERSION, "Machine", "machines", true),
            Kind::DrainRule => (API_VERSION, "MachineDrainRule", "machinedrainrules", true),
            Kind::ReplicaSet => ("apps/v1", "ReplicaSet", "replicasets", true),
            Kind::StatefulSet => ("apps/v1", "StatefulSet", "statefulsets", true),
            Kind::DaemonSet => ("apps/v1", "DaemonSet", "daemonsets", true),
            Kind::CronJob => ("batch/v1", "CronJob", "cronjobs", true),
            Kind::Vpa => ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers", true),
            Kind::LimitRange => ("v1", "LimitRange", "limitranges", true),
            Kind::ResourceQuota => ("v1", "ResourceQuota", "resourcequotas", true),
            Kind::Checkpoint => (
                "autoscaling.k8s.io/v1",
                "VerticalPodAutoscalerCheckpoint",
                "verticalpodautoscalercheckpoints",
                true,
            ),
            Kind::PodMetrics => ("metrics.k8s.io/v1beta1", "PodMetrics", "pods", true),
        };
        Shape { api_version, name, plural, namespaced }
    }

    /// Defined by a CRD: no strategic merge, and empty values are kept.
    pub fn is_custom(self) -> bool {
        matches!(self.group(), "davit.dev" | "karpenter.sh" | "cluster.x-k8s.io" | "autoscaling.k8s.io")
    }

    /// Whether it has a status subresource.
    pub fn has_status(self) -> bool {
        !matches!(self, Kind::Lease | Kind::Event | Kind::ConfigMap | Kind::Checkpoint)
    }

    /// Whether a change to its spec raises its generation.
    pub fn has_generation(self) -> bool {
        self.is_custom() || matches!(self, Kind::Pod | Kind::Pdb | Kind::Deployment)
    }

    /// Its API group, which is empty for the core group.
    pub fn group(self) -> &'static str {
        self.shape().api_version.split_once('/').map_or("", |(group, _)| group)
    }
}
