//! Finds the pods that each workload of a namespace has had.

use std::collections::{BTreeMap, BTreeSet};

use davit_core::{
    jobs::vpa::{HistoryRequest, MEMORY_STEP, Owners, PastKill, Period, Steps},
    kernel::Name,
};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{Reader, ranges::Patience};
use crate::prometheus::failure::Failure;

/// Bounds the memory and the queries that one workload takes. A CronJob that runs each minute has this many in 34 days.
pub const PODS_MAX: usize = 50_000;

/// What one workload has had.
#[derive(Clone, Default)]
pub struct Roster {
    /// The names of its pods, for each period.
    pub pods: Vec<Vec<Name>>,
    /// How many those are in all. Past [`PODS_MAX`] they are only counted.
    pub count: usize,
    pub kills: Vec<PastKill>,
}

/// A series of `kube_pod_owner`, `kube_replicaset_owner` or `kube_job_owner`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ownership {
    #[serde(rename = "__name__")]
    metric: String,
    pod: String,
    replicaset: String,
    job_name: String,
    owner_kind: String,
    owner_name: String,
}

impl Reader {
    /// One roster for each request. Only Prometheus' index is read for the pods, and none of their samples.
    pub(super) async fn rosters(
        &self,
        namespace: &str,
        requests: &[HistoryRequest],
        periods: &[Period],
    ) -> Result<Vec<Roster>, Failure> {
        let mut rosters =
            vec![Roster { pods: vec![Vec::new(); periods.len()], ..Roster::default() }; requests.len()];
        let mut killed = BTreeSet::new();
        for (index, period) in periods.iter().enumerate() {
            let mut pods = BTreeSet::<Name>::new();
            let (endpoint, usage) = (
                format!("label/{}/values", self.schema.pod_label),
                self.schema.all_usage(&self.schema.memory_metric, Some(namespace)),
            );
            self.look_up(&endpoint, &[usage], *period, |pod| pods.extend([pod])).await?;
            if pods.is_empty() {
                continue;
            }
            let owners = self.owners(namespace, requests, *period).await?;
            for pod in pods {
                for place in owners.of_pod(&pod) {
                    let roster = &mut rosters[place];
                    roster.count += 1;
                    roster.pods[index].extend((roster.count <= PODS_MAX).then(|| pod.clone()));
                }
            }
            let mut kills = self.recorded_kills(namespace, *period, index == 0, &mut killed).await?;
            kills.retain(|kill| !owners.of_pod(&kill.pod).is_empty());
            let shown = requests.iter().flat_map(|request| &request.kills);
            let is_due = |kill: &&PastKill| (period.from + 1..=period.to).contains(&kill.at.as_second());
            kills.extend(shown.filter(|kill| kill.request == 0).filter(is_due).cloned());
            self.find_sizes(namespace, *period, &mut kills).await?;
            for kill in kills {
                owners
                    .of_pod(&kill.pod)
                    .into_iter()
                    .for_each(|place| rosters[place].kills.push(kill.clone()));
            }
        }
        Ok(rosters)
    }

    async fn owners(
        &self,
        namespace: &str,
        requests: &[HistoryRequest],
        period: Period,
    ) -> Result<Owners, Failure> {
        let mut owners = Owners::of(requests);
        let add_owner = |it: Ownership| {
            // The series of a ReplicaSet may have a `pod` too, which is that of kube-state-metrics itself.
            let object = match &*it.metric {
                "kube_replicaset_owner" => ("ReplicaSet", &*it.replicaset),
                "kube_job_owner" => ("Job", &*it.job_name),
                _ => ("Pod", &*it.pod),
            };
            owners.add_owner(object, (&it.owner_kind, &it.owner_name));
        };
        self.look_up("series", &self.schema.owners(namespace), period, add_owner).await?;
        if let Some(source) = &self.schema.pod_labels {
            let add_labels = |all: BTreeMap<String, String>| {
                let own =
                    all.iter().filter_map(|(key, value)| Some((key.strip_prefix(&source.prefix)?, &**value)));
                if let Some(pod) = all.get(&source.pod_label) {
                    owners.add_labels(pod, &own.collect());
                }
            };
            self.look_up("series", &[self.schema.pod_labels(source, Some(namespace))], period, add_labels)
                .await?;
        }
        Ok(owners)
    }

    /// Takes each item that an endpoint of the index lists for these selectors. If it is too much, the time is halved.
    pub(super) async fn look_up<T: DeserializeOwned>(
        &self,
        endpoint: &str,
        selectors: &[String],
        period: Period,
        mut take: impl FnMut(T),
    ) -> Result<(), Failure> {
        let whole = Steps { start: period.from + MEMORY_STEP, end: period.to, step: MEMORY_STEP };
        let (mut parts, mut patience) = (vec![whole], Patience::of(&self.caller));
        while let Some(hours) = parts.pop() {
            let ([start, end], began) =
                ([hours.start - MEMORY_STEP, hours.end].map(|it| it.to_string()), Instant::now());
            let matches = selectors.iter().map(|selector| ("match[]", selector.as_str()));
            let parameters: Vec<_> = matches.chain([("start", &*start), ("end", &*end)]).collect();
            // Servers that are written in Go may say null for an empty list.
            match self.caller.get::<Option<Vec<T>>>(endpoint, &parameters).await {
                Ok(items) => items.into_iter().flatten().for_each(&mut take),
                Err(failure) if patience.allows_halves(&failure, began.elapsed()) => {
                    parts.extend(hours.halves().ok_or(failure)?)
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }
}
