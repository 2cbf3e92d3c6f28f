//! The status of a MachineDeployment and of a MachineSet.
//!
//! A field is `None` where the object lacks it, so that a write of 0 to an absent counter is seen as a change.

/// The status of a MachineDeployment, which davit writes while it has taken that over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeploymentStatus {
    /// The generation that the status describes.
    pub observed_generation: Option<i64>,
    /// The sums over its sets.
    pub counts: ReplicaCounts,
    /// Such as `Running` or `ScalingUp`.
    pub phase: Option<String>,
    /// Its selector in kubectl's syntax, for the scale subresource.
    pub selector: Option<String>,
    /// How many machines run each version of Kubernetes.
    pub versions: Option<Vec<VersionCount>>,
    /// All of its conditions, with `Paused`, which stays Cluster API's to write.
    pub conditions: Vec<StatusCondition>,
    /// What a client of `v1beta1` reads as the status.
    pub v1beta1: V1Beta1Status,
}

/// `status.deprecated.v1beta1` of a MachineDeployment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct V1Beta1Status {
    /// How many machines the new set has.
    pub updated: Option<u32>,
    /// How many machines are Ready.
    pub ready: Option<u32>,
    /// How many machines have been Ready for `minReadySeconds`.
    pub available: Option<u32>,
    /// How many of the machines that the sets ask for are not available.
    pub unavailable: Option<u32>,
    /// The conditions in their old form, which has a severity.
    pub conditions: Vec<StatusCondition>,
}

/// The status of a MachineSet, which only Cluster API writes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SetStatus {
    /// The generation that the status describes.
    pub observed_generation: Option<i64>,
    /// How many machines it has, and in what state.
    pub counts: ReplicaCounts,
    /// How many machines run each version of Kubernetes. An older Cluster API reports none.
    pub versions: Vec<VersionCount>,
    /// Its `Ready` condition of `v1beta1`, which the deployment repeats for its new set.
    pub v1beta1_ready: Option<StatusCondition>,
}

/// The counters that a deployment and a set both have. One that is negative is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReplicaCounts {
    /// How many Machines exist, with those that are being deleted.
    pub replicas: Option<u32>,
    /// How many Machines are Ready.
    pub ready: Option<u32>,
    /// How many Machines have been Ready for `minReadySeconds`.
    pub available: Option<u32>,
    /// How many Machines have the deployment's template.
    pub up_to_date: Option<u32>,
}

/// An entry of `status.versions`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VersionCount {
    /// A version of Kubernetes.
    pub version: Option<String>,
    /// How many machines run that version.
    pub replicas: u64,
}

/// A condition of either version of the API. It is kept whole, because a patch replaces the whole list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusCondition {
    /// Its `type`.
    pub kind: String,
    /// Its `status`, with `None` for Unknown.
    pub holds: Option<bool>,
    /// Why it has that status, in one word.
    pub reason: Option<String>,
    /// Why it has that status, for a person.
    pub message: Option<String>,
    /// How much a false condition matters. Only `v1beta1` has this.
    pub severity: Option<String>,
    /// The generation that it describes. Only `v1beta2` has this.
    pub observed_generation: Option<i64>,
    /// When its status last changed. davit only carries this over, so it stays as it is written.
    pub last_transition_time: Option<String>,
}
