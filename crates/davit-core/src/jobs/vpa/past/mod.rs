//! The history that Prometheus has of a workload, for `davit rightsize` and for a VPA with no checkpoint.
//!
//! `periods.rs` cuts the time into queries, `owners.rs` says whose a pod was, and `replay.rs` feeds the answers to the
//! recommender's own histories. `kills.rs` has the OOM kills, and `summary.rs` keeps what a person is shown of them.

mod kills;
mod owners;
mod periods;
mod replay;
mod summary;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
pub use kills::PastKill;
pub use owners::Owners;
pub use periods::{MEMORY_STEP, Period, Steps};
pub use replay::{Replay, Series};
pub use summary::{PLOT_CELLS, PlotCell, UsageSummary};

use super::{model::Vpa, recommend::Aggregate};
use crate::{
    cluster::{Pod, Size},
    kernel::{Name, Selector, Uid},
};

/// One workload whose history is wanted.
#[derive(Clone, Debug, Default)]
pub struct HistoryRequest {
    /// Its target is the workload, and its policies say how memory is aggregated.
    pub vpa: Vpa,
    /// The workload's selector, for pods of which only the labels are known.
    pub selector: Option<Selector>,
    /// The pods that it has now, by name. Their open memory windows go on under their UIDs.
    pub pods: BTreeMap<Name, Uid>,
    /// The containers that are wanted. With none, all are.
    pub containers: BTreeSet<Name>,
    /// The kills that those pods show.
    pub kills: Vec<PastKill>,
    /// The size that each container has now.
    pub sizes: BTreeMap<Name, Size>,
}

impl HistoryRequest {
    /// The request for a workload that has these pods now.
    pub fn new(vpa: Vpa, selector: Option<Selector>, pods: &[&Pod], containers: BTreeSet<Name>) -> Self {
        let kills = pods.iter().flat_map(|pod| PastKill::shown_by(pod)).collect();
        let newest = pods.iter().max_by_key(|pod| pod.meta.created).into_iter();
        let sizes =
            newest.flat_map(|pod| &pod.sizing.containers).map(|it| (it.name.clone(), it.spec)).collect();
        let pods = pods.iter().map(|pod| (pod.meta.key.name.clone(), pod.meta.uid.clone())).collect();
        Self { vpa, selector, pods, containers, kills, sizes }
    }
}

/// What one container has used.
#[derive(Clone, Debug)]
pub struct Past {
    /// Its history, as the recommender would have it. It is empty unless both CPU and memory were found.
    pub aggregate: Aggregate,
    /// The same in figures for people.
    pub summary: UsageSummary,
}

/// The past of each container of a workload, or why it cannot be had.
pub type PastOfWorkload = Result<BTreeMap<Name, Past>, String>;

fn at_second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}
