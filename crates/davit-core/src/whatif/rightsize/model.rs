//! What the advice says of a workload and its containers.

use jiff::SignedDuration;
use serde::Serialize;

use super::App;
use crate::{
    cluster::{Amounts, Container, PerResource, Size},
    jobs::vpa::UsageSummary,
    kernel::Name,
};

/// Why a container is at risk, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Risk {
    /// It was killed for memory within the history.
    #[serde(rename = "OOMKilled")]
    OomKilled,
    /// Its peak of memory is above its request, so its node may evict it.
    MemoryOverRequest,
    /// It uses more CPU than it requests for over a tenth of the time.
    CpuOverRequest,
    /// It lacks a request for CPU or for memory.
    NoRequest,
}

/// What else a person should know of the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Note {
    /// The workload's history could not be read.
    Unreadable,
    /// Nothing is known of the container's use.
    NoHistory,
    /// Its history is shorter than `--min-history`.
    TooLittleHistory,
    /// Its pod has resources of its own, and davit sizes no such pod.
    PodLevelResources,
    /// Its VPA's policy or a LimitRange leaves a resource as it is.
    LeftAlone,
    /// A maximum in one of those keeps the target below what the container needs.
    Capped,
    /// An HPA scales the workload by CPU, and would take a new request for a change of load.
    HpaOnCpu,
    /// The same, for memory.
    HpaOnMemory,
    /// Its CPU limit would fall with the request, to below what it has used, so the advice leaves that limit alone.
    CpuLimitKept,
}

/// What the advice rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Source {
    /// History from Prometheus.
    Prometheus,
    /// The checkpoint of the workload's VPA.
    Checkpoint,
    /// Only the status of that VPA.
    #[serde(rename = "VPA")]
    Vpa,
}

/// One container of one workload.
#[derive(Clone, Debug)]
pub struct ContainerAdvice {
    /// The container's name.
    pub name: Name,
    /// What it has in the newest pod.
    pub size: Size,
    /// What it should request. Zero where there is no advice.
    pub target: Amounts,
    /// What it used.
    pub used: UsageSummary,
    /// The time from the first sample to the last.
    pub history: SignedDuration,
    /// Where that came from, if there is any.
    pub source: Option<Source>,
    /// Its risks, the worst first.
    pub risks: Vec<Risk>,
    /// What else to know.
    pub notes: Vec<Note>,
    /// The millicores and bytes that the advice would free over all pods. It is negative where more is needed.
    pub freed: PerResource<i64>,
}

/// One workload, with its advice.
#[derive(Clone, Debug)]
pub struct Advised<'a> {
    /// The workload.
    pub app: App<'a>,
    /// How many pods it has or, if it has none yet, wants.
    pub pods: usize,
    /// Each container that a VPA would size.
    pub containers: Vec<ContainerAdvice>,
    /// Every container of its template, with the size that it should have there.
    pub patch: Vec<(&'a Container, Size)>,
    /// Why its history could not be read.
    pub failure: Option<String>,
}
