//! The OOM kills that kube-state-metrics saw, and the sizes that the containers had then.

use std::collections::BTreeSet;

use davit_core::{
    jobs::vpa::{MEMORY_STEP, PastKill, Period, Series},
    kernel::Name,
};
use jiff::Timestamp;

use super::{Reader, ranges::RawSeries};
use crate::prometheus::failure::Failure;

fn of_containers(all: Vec<RawSeries>) -> impl Iterator<Item = Series> {
    all.into_iter().map(|series| series.of_container("pod", "container"))
}

impl Reader {
    /// The kills that first show in this period. A pod shows its last kill for as long as it lives, so `seen` holds
    /// the containers that have shown one.
    pub(super) async fn recorded_kills(
        &self,
        namespace: &str,
        period: Period,
        is_first: bool,
        seen: &mut BTreeSet<(Name, Name)>,
    ) -> Result<Vec<PastKill>, Failure> {
        let mut kills = Vec::new();
        let Some(steps) = period.steps(MEMORY_STEP, period.to) else { return Ok(kills) };
        let take = |_, all| {
            for Series { pod, container, points } in of_containers(all) {
                let Some(Ok(at)) = points.first().map(|(second, _)| Timestamp::from_second(*second)) else {
                    continue;
                };
                // One that shows from the very start happened before the history.
                if seen.insert((pod.clone(), container.clone()))
                    && !(is_first && at.as_second() <= steps.start)
                {
                    kills.push(PastKill { pod, container, at, ..PastKill::default() });
                }
            }
            Ok(())
        };
        self.caller.range(&[], steps, |_| self.schema.kills(namespace), take).await?;
        Ok(kills)
    }

    /// Gives each kill of this period the request and the limit of its hour.
    pub(super) async fn find_sizes(
        &self,
        namespace: &str,
        period: Period,
        kills: &mut [PastKill],
    ) -> Result<(), Failure> {
        let Some(steps) = period.steps(MEMORY_STEP, period.to) else { return Ok(()) };
        let pods = Vec::from_iter(kills.iter().map(|kill| kill.pod.clone()).collect::<BTreeSet<_>>());
        for field in ["requests", "limits"] {
            let take = |_, all| {
                for series in of_containers(all) {
                    for kill in
                        kills.iter_mut().filter(|it| it.pod == series.pod && it.container == series.container)
                    {
                        let hour = kill.at.as_second()..kill.at.as_second() + MEMORY_STEP;
                        if let Some((_, bytes)) =
                            series.points.iter().find(|(second, _)| hour.contains(second))
                        {
                            *if field == "requests" { &mut kill.request } else { &mut kill.limit } =
                                *bytes as u64;
                        }
                    }
                }
                Ok(())
            };
            let query = |pods: &[Name]| self.schema.memory_size(field, namespace, pods);
            self.caller.range_for_pods(&pods, steps, query, take).await?;
        }
        Ok(())
    }
}
