//! Reads what containers have used, for `davit rightsize` and for the recommender.
//!
//! `pods.rs` finds each workload's pods, `kills.rs` their OOM kills, and this file reads their use, with the PromQL of `queries.rs`. `ranges.rs`
//! sizes the queries and `caller.rs` repeats them. `absence.rs` says why nothing was found.

mod absence;
mod caller;
mod kills;
mod pods;
mod queries;
mod ranges;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use davit_controller::UsageHistory;
use davit_core::jobs::vpa::{
    HistoryRequest, MEMORY_STEP, PastOfWorkload, Period, RecommendSettings, Replay, Series,
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{OnceCell, oneshot};

pub use self::{
    caller::CALLS_IN_FLIGHT,
    queries::{PodLabelSource, Schema},
};
use self::{
    caller::Caller,
    pods::{PODS_MAX, Roster},
    ranges::RawSeries,
};
use super::{
    Client,
    failure::{Failure, Remedy},
};

/// The label by which Thanos, Mimir and the usual dashboards tell clusters apart.
const CLUSTER_LABEL: &str = "cluster";

/// A Prometheus, and how its history is to be read.
pub struct Reader {
    caller: Caller,
    schema: Schema,
    settings: RecommendSettings,
    resolution: SignedDuration,
    /// Set once both metrics have been found under the schema's names.
    has_metrics: OnceCell<()>,
}

impl Reader {
    /// `limit` is for one call, and `resolution` is the most time between two samples of recent CPU.
    pub fn new(
        client: Client,
        limit: Duration,
        schema: Schema,
        settings: RecommendSettings,
        resolution: SignedDuration,
    ) -> Self {
        Self {
            caller: Caller::new(client, limit),
            schema,
            settings,
            resolution,
            has_metrics: OnceCell::new(),
        }
    }

    /// Fails unless Prometheus answers, and has both metrics.
    pub async fn check(&self, now: Timestamp) -> Result<(), String> {
        let Schema { cpu_metric, memory_metric, .. } = &self.schema;
        let check = async || {
            let mut first_failure = None;
            // The latest hours nearly always have them, and are the least work to search.
            let periods = Period::all(&self.settings, self.resolution, now);
            let latest = periods.last().map(|it| Period { from: it.to - 2 * MEMORY_STEP, ..*it });
            for period in latest.into_iter().chain(periods.into_iter().rev()) {
                let both = async {
                    self.check_metric(memory_metric, "--history-memory-metric", period).await?;
                    self.check_metric(cpu_metric, "--history-cpu-metric", period).await?;
                    self.check_pod_labels(period).await
                };
                match both.await {
                    Err(failure) if failure.remedy == Remedy::None => first_failure.get_or_insert(failure),
                    other => return other,
                };
            }
            first_failure.map_or(Ok(()), Err)
        };
        self.has_metrics.get_or_try_init(check).await.map(drop).map_err(|failure| {
            let hint = match &failure.message {
                text if !text.contains("cannot be reached") => "",
                text if text.contains("certificate") => {
                    " For a private authority, pass --prometheus-ca-file."
                }
                _ => " Check the scheme, host and port in --prometheus-address.",
            };
            sentence(failure) + hint
        })
    }

    /// The past of each workload, in the order of the requests, which must be of one namespace. `done` is called as
    /// each one ends.
    pub async fn read(
        &self,
        requests: &[HistoryRequest],
        now: Timestamp,
        done: impl Fn(),
    ) -> Result<Vec<PastOfWorkload>, String> {
        let Some(first) = requests.first() else { return Ok(Vec::new()) };
        self.check(now).await?;
        let periods = Period::all(&self.settings, self.resolution, now);
        let rosters =
            self.rosters(&first.vpa.target.namespace, requests, &periods).await.map_err(sentence)?;
        let read = async |(place, (request, roster))| {
            let past = self.read_workload(request, roster, &periods, now).await;
            done();
            (place, past)
        };
        let all = stream::iter(requests.iter().zip(rosters).enumerate()).map(&read);
        let mut all: Vec<(usize, _)> = all.buffer_unordered(CALLS_IN_FLIGHT).collect().await;
        all.sort_by_key(|(place, _)| *place);
        Ok(all.into_iter().map(|(_, past)| past).collect())
    }

    async fn read_workload(
        &self,
        request: &HistoryRequest,
        roster: Roster,
        periods: &[Period],
        now: Timestamp,
    ) -> PastOfWorkload {
        if roster.count > PODS_MAX {
            return Err(format!("It has had more than {PODS_MAX} pods; pass a shorter --history-length."));
        }
        let (schema, namespace, now) = (&self.schema, &*request.vpa.target.namespace, now.as_second());
        let start = periods.first().map_or(now, |first| first.from);
        let mut replay = Replay::new(&self.settings, request, roster.kills, start..now);
        let of_container =
            |series: RawSeries| series.of_container(&schema.pod_label, &schema.container_label);
        let mut clusters = BTreeSet::new();
        for (period, pods) in periods.iter().zip(&roster.pods) {
            if let Some(steps) = period.steps(period.cpu_step, now) {
                let take = |steps, all: Vec<RawSeries>| {
                    clusters.extend(all.iter().filter_map(|it| it.labels.get(CLUSTER_LABEL).cloned()));
                    let all = Vec::from_iter(all.into_iter().map(of_container));
                    replay.add_cpu(steps, &all);
                    require_one(&clusters).and(require_container_names(&all))
                };
                self.caller
                    .range_for_pods(pods, steps, |pods| schema.cpu(namespace, pods), take)
                    .await
                    .map_err(sentence)?;
            }
            if let Some(steps) = period.steps(MEMORY_STEP, period.to) {
                let take = |_, all: Vec<RawSeries>| {
                    all.into_iter().for_each(|series| replay.add_memory(&of_container(series)));
                    Ok(())
                };
                self.caller
                    .range_for_pods(pods, steps, |pods| schema.memory(namespace, pods), take)
                    .await
                    .map_err(sentence)?;
            }
            replay.close(period.to);
        }
        Ok(replay.finish())
    }
}

/// A workload of the same name in a staging cluster would otherwise size the one in production.
fn require_one(clusters: &BTreeSet<String>) -> Result<(), Failure> {
    let (Some(one), Some(other)) = (clusters.first(), clusters.iter().nth(1)) else { return Ok(()) };
    let message = format!(
        "Its series are of several clusters, such as {one} and {other}; pass --prometheus-label {CLUSTER_LABEL}=NAME"
    );
    Err(Failure::new(Remedy::None, message))
}

/// Upstream's default label, `name`, has the runtime's name for a container. Every workload would seem to be new.
fn require_container_names(all: &[Series]) -> Result<(), Failure> {
    if all.iter().any(|series| series.container.len() > 63 || series.container.contains('_')) {
        let message = "The label that --container-name-label gives does not hold the names of containers; leave that flag out";
        return Err(Failure::new(Remedy::None, message));
    }
    Ok(())
}

fn sentence(failure: Failure) -> String {
    let mut letters = failure.message.trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// The reader, as the controller uses it.
pub struct InBackground(pub Arc<Reader>);

impl UsageHistory for InBackground {
    /// Each read has a thread of its own, because parsing megabytes on the control loop's would delay a fence.
    fn read(
        &self,
        requests: Vec<HistoryRequest>,
        now: Timestamp,
    ) -> BoxFuture<'_, Result<Vec<PastOfWorkload>, String>> {
        let (reader, (mut sender, answer)) = (self.0.clone(), oneshot::channel());
        let work = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                tokio::select! {
                    pasts = reader.read(&requests, now, || {}) => drop(sender.send(pasts)),
                    () = sender.closed() => {}
                }
            });
            std::io::Result::Ok(())
        };
        let thread = tokio::task::spawn_blocking(work);
        async move {
            match answer.await {
                Ok(pasts) => pasts,
                Err(_) => Err(format!("The thread that reads the history has failed: {:?}.", thread.await)),
            }
        }
        .boxed()
    }
}
