//! The production controller, given the simulator's client, queue, clock and seed.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use davit_controller::{Clock, Config, Election, Environment};
use davit_core::{
    disruption::{CauseSettings, DisruptionSettings, DrainSettings, FenceSettings},
    jobs::{
        self,
        guard::GuardSettings,
        health::{self, HealthSettings},
        karpenter::KarpenterMode,
        notices::NoticeSettings,
        rollout::RolloutSettings,
        vpa::{RecommendSettings, ResizeSettings},
    },
    kernel::Key,
};
use futures::future::select;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::{
    cloud::Connection,
    cluster::names::{NAMESPACE, OWN_APP, POOL},
    disruption::gates::world::{SimPrometheus, gate_settings},
    engine::{
        network::client_for,
        state::{Actor, World},
    },
    jobs::{
        guard::webhook::serve_reviews,
        health::draws::{NODE_GRACE, TAINT_INTERVAL},
        notify::world::Receiver,
        vpa::{draws::DEFERRED_TIMEOUT, world::history::SimHistory},
    },
    scenario::settings::{HealthMode, MAINTENANCE_LEAD_TIME, Settings},
};

/// Runs one controller or agent until `shutdown`. It is the only place that configures the product.
pub async fn run_davit(world: &World, process: usize, shutdown: impl Future<Output = ()>) {
    let client = client_for(world, Actor::Davit(process));
    let (settings, clock, seed) = {
        let mut state = world.lock();
        let (skew, step) = (state.processes[process].skew, state.lasting.clock_step.clone());
        let clock = SkewedClock { began_at: state.now(), began: Instant::now(), skew, step };
        (state.settings.clone(), clock, state.rng.u64(..))
    };
    let mut config = Config { settings: controller_settings(&settings), ..Config::default() };
    if settings.leader_elect {
        let identity = Actor::Davit(process).to_string();
        config.election =
            Some(Election { lease: Key::new("davit", "davit"), identity, is_for_sizing: false });
    }
    let environment = Environment {
        client,
        management: None,
        queue: Some(Arc::new(Connection { world: world.clone(), process })),
        fleet: Some(Arc::new(Connection { world: world.clone(), process })),
        webhook: if settings.notifies {
            Some(Arc::new(Receiver { world: world.clone(), process }))
        } else {
            None
        },
        prometheus: Some(Arc::new(SimPrometheus { world: world.clone(), process })),
        usage_history: Some(Arc::new(SimHistory { world: world.clone(), process })),
        clock: Arc::new(davit_controller::ServerClock::new(clock)),
        seed,
        telemetry: Arc::default(),
        requests: Default::default(),
        unstored_asks: Default::default(),
    };
    let agent_host = world.lock().processes[process].agent_host.clone();
    match agent_host {
        Some(agent_host) => agent_host.run(world, process, config, environment, shutdown).await,
        None if settings.guards => {
            let reviews = pin!(serve_reviews(world, process, &environment));
            select(pin!(davit_controller::run(config, environment.clone(), shutdown)), reviews).await;
        }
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

fn controller_settings(settings: &Settings) -> jobs::Settings {
    let mut own = jobs::Settings {
        disruption: DisruptionSettings {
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
            gates: gate_settings(settings),
            ..DisruptionSettings::default()
        },
        nth_names: settings.is_nth,
        notices: NoticeSettings { checks_tag: settings.checks_tag, ..NoticeSettings::default() },
        guard: GuardSettings { is_on: settings.guards },
        rollout: RolloutSettings { is_on: settings.rolls_out(), job_namespace: None },
        health: HealthSettings {
            mode: match settings.health {
                HealthMode::Off => health::HealthMode::Off,
                HealthMode::Assist => health::HealthMode::Assist,
                HealthMode::Replace => health::HealthMode::Replace,
            },
            grace: NODE_GRACE.try_into().expect("a short time"),
            eviction_rate: TAINT_INTERVAL.as_secs_f64().recip(),
            ..HealthSettings::default()
        },
        karpenter: match (settings.has_claims, settings.deletes_claims) {
            (false, _) => KarpenterMode::Off,
            (true, false) => KarpenterMode::Assist,
            (true, true) => KarpenterMode::Replace,
        },
        ..jobs::Settings::default()
    };
    if settings.unselected_node.is_some() {
        own.disruption.node_selector = format!("pool={POOL}").parse().expect("a valid selector");
    }
    if settings.recommends {
        own.vpa.namespace_vpas = true;
        own.vpa.recommend = Some(RecommendSettings {
            interval: SignedDuration::from_secs(4),
            seeds: settings.has_history,
            ..RecommendSettings::default()
        });
    }
    if settings.resize.is_some() {
        own.vpa.resize = Some(ResizeSettings {
            min_replicas: 1,
            shrink_soak: SignedDuration::from_secs(40),
            deferred_timeout: DEFERRED_TIMEOUT.try_into().expect("a short time"),
            // Nobody renews the Lease of the simulated webhook.
            admission: ResizeSettings::default()
                .admission
                .map(|(lease, _)| (lease, SignedDuration::from_hours(1))),
            ..ResizeSettings::default()
        });
    }
    own
}
