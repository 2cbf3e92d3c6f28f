//! A Prometheus that has a week of every app's use, and that is away for a while.

use davit_controller::UsageHistory;
use davit_core::jobs::vpa::{
    HistoryRequest, MEMORY_STEP, PastOfWorkload, Period, RecommendSettings, Replay, Series,
};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::time::sleep;

use crate::engine::state::{Actor, World};

/// What each app used for one hour, days ago. No live sample is as high.
pub const PAST_PEAK: u64 = 5_000_000_000;
/// The target that another recommender has left. It too is above every live sample.
pub const INHERITED_TARGET: u64 = 4_900_000_000;

/// Prometheus as one davit process reaches it.
pub struct SimHistory {
    pub world: World,
    pub process: usize,
}

impl UsageHistory for SimHistory {
    fn read(
        &self,
        requests: Vec<HistoryRequest>,
        now: Timestamp,
    ) -> BoxFuture<'_, Result<Vec<PastOfWorkload>, String>> {
        async move {
            let (is_away, fails_whole, delay) = {
                let state = &mut *self.world.lock();
                let is_away = state.is_history_away;
                state.trace.say(Actor::Davit(self.process), format_args!("read history; away: {is_away}"));
                (is_away, state.rng.bool(), state.millis(1..=if is_away { 20_000 } else { 3_000 }))
            };
            sleep(delay).await;
            match (is_away, fails_whole) {
                (true, true) => Err("Prometheus answered 503.".into()),
                (true, false) => {
                    Ok(vec![Err("Prometheus' answer may be incomplete.".into()); requests.len()])
                }
                (false, _) => Ok(requests.iter().map(|request| week(request, now)).collect()),
            }
        }
        .boxed()
    }
}

/// One pod that has gone, with a sample an hour.
fn week(request: &HistoryRequest, now: Timestamp) -> PastOfWorkload {
    let (settings, now) = (RecommendSettings::default(), now.as_second());
    let period = Period { from: now - 7 * 86_400, to: now, cpu_step: MEMORY_STEP };
    let steps = period.steps(MEMORY_STEP, now).ok_or("The week has no hour.")?;
    let series = |usual: f64, peak: f64| {
        let point = |hour: i64| (steps.start + hour * MEMORY_STEP, if hour == 30 { peak } else { usual });
        Series {
            pod: "gone".into(),
            container: "main".into(),
            points: (0..steps.count() as i64).map(point).collect(),
        }
    };
    let mut replay = Replay::new(&settings, request, Vec::new(), period.from..now);
    replay.add_cpu(steps, &[series(0.1, 1.0)]);
    replay.add_memory(&series(3e8, PAST_PEAK as f64));
    Ok(replay.finish())
}
