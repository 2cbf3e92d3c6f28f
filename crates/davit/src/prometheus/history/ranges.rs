//! Range queries, cut to a size that Prometheus will answer and that davit can hold.

use std::{collections::BTreeMap, time::Duration};

use davit_core::{jobs::vpa::Steps, kernel::Name};
use serde::{Deserialize, Deserializer, de::Error as _};
use tokio::time::Instant;

use super::caller::Caller;
use crate::prometheus::failure::{Failure, Remedy};

/// About 2 MiB of JSON.
const POINTS_WANTED: usize = 60_000;
/// Keeps a URL within the 8 KiB that proxies allow by default.
const PODS_MAX: usize = 64;

#[derive(Deserialize)]
struct Matrix {
    result: Vec<RawSeries>,
}

/// One series of a range query.
#[derive(Deserialize)]
pub struct RawSeries {
    #[serde(rename = "metric")]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    values: Vec<(f64, Number)>,
}

/// Prometheus writes values as strings, so that they can be NaN.
struct Number(f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&str>::deserialize(deserializer)?.parse().map(Self).map_err(D::Error::custom)
    }
}

impl RawSeries {
    /// The series, with its pod and container taken from these labels.
    pub fn of_container(self, pod_label: &str, container_label: &str) -> davit_core::jobs::vpa::Series {
        let [pod, container] =
            [pod_label, container_label].map(|it| self.labels.get(it).map_or("", String::as_str).into());
        let points = self.values.into_iter().map(|(second, Number(value))| (second as i64, value)).collect();
        davit_core::jobs::vpa::Series { pod, container, points }
    }
}

/// Decides whether a query that has failed is worth asking in halves.
pub struct Patience {
    left: Duration,
}

impl Patience {
    /// Time-outs may cost twice the limit on one call. A query has thousands of parts, and each could take as long.
    pub fn of(caller: &Caller) -> Self {
        Self { left: caller.limit * 2 }
    }

    pub fn allows_halves(&mut self, failure: &Failure, took: Duration) -> bool {
        match failure.remedy {
            Remedy::AskLess => true,
            Remedy::AskLessSlowly => {
                self.left = self.left.saturating_sub(took);
                !self.left.is_zero()
            }
            _ => false,
        }
    }
}

impl Caller {
    /// Asks `query` for all of the pods, a few at a time. Each pod's answers are taken in the order of time.
    pub async fn range_for_pods(
        &self,
        pods: &[Name],
        steps: Steps,
        query: impl Fn(&[Name]) -> String,
        mut take: impl FnMut(Steps, Vec<RawSeries>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (mut left, mut size) = (pods, POINTS_WANTED / 2 / steps.count().max(1));
        while !left.is_empty() {
            let (batch, rest) = left.split_at(size.clamp(1, PODS_MAX).min(left.len()));
            let points = self.range(batch, steps, &query, &mut take).await?;
            // Pods that lived for a minute have few points, and those with many containers have more.
            (left, size) = (rest, (batch.len() * POINTS_WANTED / points.max(1)).min(batch.len() * 4));
        }
        Ok(())
    }

    /// Asks one query. If it is too large, the pods are halved, and then the time. Returns how many points came.
    pub async fn range(
        &self,
        pods: &[Name],
        steps: Steps,
        query: impl Fn(&[Name]) -> String,
        mut take: impl FnMut(Steps, Vec<RawSeries>) -> Result<(), Failure>,
    ) -> Result<usize, Failure> {
        let (mut parts, mut patience, mut points) = (vec![(pods, steps)], Patience::of(self), 0);
        while let Some((pods, steps)) = parts.pop() {
            let [start, end, step] = [steps.start, steps.end, steps.step].map(|it| it.to_string());
            // Prometheus is told the limit too, so that it does not go on with a query that nobody waits for.
            let (query, limit, began) = (query(pods), self.limit.as_secs().to_string(), Instant::now());
            let parameters =
                [("query", &*query), ("start", &start), ("end", &end), ("step", &step), ("timeout", &limit)];
            match self.get::<Matrix>("query_range", &parameters).await {
                Ok(Matrix { result }) => {
                    points += result.iter().map(|series| series.values.len()).sum::<usize>();
                    take(steps, result)?;
                }
                Err(failure) if !patience.allows_halves(&failure, began.elapsed()) => return Err(failure),
                Err(_) if pods.len() > 1 => {
                    let (first, second) = pods.split_at(pods.len() / 2);
                    parts.extend([(second, steps), (first, steps)]);
                }
                Err(failure) => {
                    let [earlier, later] = steps.halves().ok_or(failure)?;
                    parts.extend([(pods, later), (pods, earlier)]);
                }
            }
        }
        Ok(points)
    }
}
