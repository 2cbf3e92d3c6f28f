//! The production controller, given the simulator's client, queue, clock and seed.

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering::Relaxed},
};

use davit_controller::{Clock, Config, Election, Environment};
use davit_core::{
    disruption::{CauseSettings, DisruptionSettings, DrainSettings, FenceSettings},
    jobs::{
        Settings,
        health::HealthSettings,
        karpenter::KarpenterMode,
        notices::NoticeSettings,
        rollout::RolloutSettings,
        vpa::{RecommendSettings, ResizeSettings, VpaSettings},
    },
    kernel::Key,
};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::{
    cloud::Connection,
    names::{NAMESPACE, OWN_APP, POOL},
    network,
    receiver::Receiver,
    scenario::{DEFERRED_TIMEOUT, MAINTENANCE_LEAD_TIME, NODE_GRACE, TAINT_INTERVAL},
    state::{Actor, World},
};

pub async fn run(world: &World, process: usize, shutdown: impl Future<Output = ()>) {
    let client = network::client(world, Actor::Davit(process));
    let (settings, clock, seed) = {
        let mut state = world.lock();
        let (skew, step) = (state.processes[process].skew, state.troubles.clock_step.clone());
        let clock = SkewedClock { began_at: state.now(), began: Instant::now(), skew, step };
        (state.settings.clone(), clock, state.rng.u64(..))
    };
    let config = Config {
        settings: Settings {
            disruption: DisruptionSettings {
                node_selector: settings
                    .unselected_node
                    .map(|_| format!("pool={POOL}").parse().expect("a valid selector"))
                    .unwrap_or_default(),
                fence: FenceSettings {
                    exclude_from_load_balancers: settings.exclude_from_load_balancers,
                    out_of_service_taint: settings.is_nth,
                    ..FenceSettings::default()
                },
                drain: DrainSettings {
                    overrides_pdbs: settings.override_pdbs,
                    own_pod: Some(Key::new(NAMESPACE, format!("{OWN_APP}-0"))),
                    surges: settings.surges,
                    ..DrainSettings::default()
                },
                causes: CauseSettings {
                    drain_on_rebalance: settings.drain_on_rebalance,
                    maintenance_lead_time: MAINTENANCE_LEAD_TIME,
                    ..CauseSettings::default()
                },
                heeds_policies: !settings.is_nth,
                ..DisruptionSettings::default()
            },
            nth_names: settings.is_nth,
            notices: NoticeSettings { checks_tag: settings.checks_tag, ..NoticeSettings::default() },
            rollout: RolloutSettings { is_on: settings.rollout.is_some(), ..RolloutSettings::default() },
            vpa: VpaSettings {
                recommend: settings.recommends.then(|| RecommendSettings {
                    interval: SignedDuration::from_secs(4),
                    ..RecommendSettings::default()
                }),
                resize: settings.resize.map(|_| ResizeSettings {
                    min_replicas: 1,
                    deferred_timeout: DEFERRED_TIMEOUT.try_into().expect("a short time"),
                    admission: ResizeSettings::default()
                        .admission
                        .map(|(lease, _)| (lease, SignedDuration::from_hours(1))),
                    ..ResizeSettings::default()
                }),
                ..VpaSettings::default()
            },
            health: HealthSettings {
                mode: settings.health,
                grace: NODE_GRACE.try_into().expect("a short time"),
                eviction_rate: TAINT_INTERVAL.as_secs_f64().recip(),
                ..HealthSettings::default()
            },
            karpenter: match (settings.has_claims, settings.deletes_claims) {
                (false, _) => KarpenterMode::Off,
                (true, false) => KarpenterMode::Assist,
                (true, true) => KarpenterMode::Replace,
            },
            ..Settings::default()
        },
        election: settings.leader_elect.then(|| Election {
            lease: Key::new("davit", "davit"),
            identity: Actor::Davit(process).to_string(),
            is_for_sizing: false,
        }),
        ..Config::default()
    };
    let environment = Environment {
        client,
        management: None,
        queue: Some(Arc::new(Connection { world: world.clone(), process })),
        fleet: Some(Arc::new(Connection { world: world.clone(), process })),
        webhook: settings.notifies.then(|| Arc::new(Receiver { world: world.clone(), process }) as _),
        clock: Arc::new(davit_controller::ServerClock::new(clock)),
        seed,
        telemetry: Arc::default(),
        requests: Default::default(),
    };
    let post = world.lock().processes[process].post.clone();
    match post {
        Some(post) => post.run(world, process, config, environment, shutdown).await,
        None => davit_controller::run(config, environment, shutdown).await,
    }
}

struct SkewedClock {
    began_at: Timestamp,
    began: Instant,
    skew: SignedDuration,
    step: Arc<AtomicI64>,
}

impl Clock for SkewedClock {
    fn now(&self) -> Timestamp {
        self.began_at + self.began.elapsed() + self.skew + SignedDuration::from_secs(self.step.load(Relaxed))
    }
}
