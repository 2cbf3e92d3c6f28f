//! One run: faults and stories, then calm, then a verdict.

use std::{pin::pin, time::Duration};

use futures::future::{join, join_all, select};
use tokio::{
    task::{LocalSet, spawn_local},
    time::{Instant, sleep},
};

use crate::{
    cluster::{controllers::is_pdb_closed_by_namesake, node::SimNode},
    engine::{
        check::Violation,
        coverage::Coverage,
        network::client_for,
        processes::keep_running,
        state::{Actor, World},
        trace::Timeline,
    },
    scenario::{Scenario, build::build_cluster, crashes::final_state},
};

/// davit starts this long into the timeline. No notice is older, since the cloud cannot warn of a machine before it exists.
const CLUSTER_AGE: Duration = Duration::from_secs(200);
/// How long davit gets after the last fault and story. Pods may still leave for minutes, and a stalled surge or a halt
/// is named five minutes after that.
const SETTLE_MAX: Duration = Duration::from_secs(600);
const SETTLE_STEP: Duration = Duration::from_secs(3);

/// How a run went.
#[derive(Debug)]
pub struct Outcome {
    /// The first failure of each check, in order of time.
    pub violations: Vec<Violation>,
    /// A hash of every request, reply and change, and its time.
    pub hash: u64,
    /// It is empty unless it was asked for.
    pub timeline: String,
    /// Which faults struck, and which rare branches were taken.
    pub coverage: Coverage,
    /// The simulated time from davit's start.
    pub simulated: Duration,
    pub(crate) writes: usize,
    pub(crate) ending: Vec<String>,
}

/// Plays the scenario on a runtime of its own. The same scenario gives the same outcome in every process of one build.
pub fn run(scenario: &Scenario, with_timeline: bool) -> Outcome {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().expect("a runtime with no I/O");
    LocalSet::new().block_on(&runtime, async {
        let start = Instant::now();
        let world = World::new(scenario, with_timeline);
        let _log = world.lock().trace.timeline.as_ref().map(Timeline::capture_log);
        let failed = world.lock().failed.clone();
        // It needs a task of its own, since this future is polled whenever any local task is.
        let play = spawn_local(world.clone().guard(play(world.clone(), scenario.clone())));
        select(pin!(failed.notified()), play).await;
        let state = world.lock();
        Outcome {
            violations: state.violations.clone(),
            hash: state.trace.hash(),
            timeline: state.trace.text(),
            coverage: state.coverage.clone(),
            simulated: start.elapsed().saturating_sub(CLUSTER_AGE),
            writes: state.writes_sent,
            ending: final_state(state.store()),
        }
    })
}

async fn play(world: World, scenario: Scenario) {
    world.lock().trace.say("world", format_args!("{:?}", scenario.settings));
    let nodes = build_cluster(&world, &scenario).await;
    sleep(CLUSTER_AGE).await;
    match &scenario.steps {
        Some(steps) => steps.play(&world, nodes).await,
        None => play_stories(&world, &scenario, &nodes).await,
    }
    settle(&world, &scenario).await;
}

async fn play_stories(world: &World, scenario: &Scenario, nodes: &[SimNode]) {
    for _ in 0..scenario.settings.replicas {
        spawn_local(world.clone().guard(keep_running(world.clone(), None)));
    }
    let stories = scenario.stories.iter().map(|story| story.clone().play(nodes));
    let heal = async {
        sleep(scenario.faults_last).await;
        world.lock().heal();
    };
    join(join_all(stories), heal).await;
}

/// Waits until every check is content with the state at rest, and fails those that never are.
async fn settle(world: &World, scenario: &Scenario) {
    let mut limit = Instant::now() + SETTLE_MAX + scenario.quiet;
    loop {
        // The pause also lets the last story's effects reach davit.
        sleep(SETTLE_STEP).await;
        let mut state = world.lock();
        // Time in which Kubernetes itself holds the work up does not count against davit.
        if is_pdb_closed_by_namesake(&state) {
            limit += SETTLE_STEP;
        }
        if state.unsettled().next().is_none() {
            return state.trace.say("world", format_args!("settled"));
        }
        if Instant::now() >= limit {
            for Violation { check, message } in state.unsettled().collect::<Vec<_>>() {
                state.fail(check, format!("it never settled: {message}"));
            }
            return;
        }
    }
}

/// A client of a new in-memory server with nothing around it, on the current runtime.
pub fn empty_server() -> kube::Client {
    let world = World::new(&Scenario::default(), false);
    client_for(&world, Actor::Other("test"))
}
