//! The production controller, given the simulator's client, queue, clock and seed.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use davit_controller::{Clock, Config, Election, Environment};
use davit_core::model::Key;
use davit_core::plan;
use davit_core::plan::{HealthSettings, Karpenter, ResizeSettings};
use davit_core::recommend::RecommendSettings;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::cloud::Connection;
use crate::cluster::names::{NAMESPACE, OWN_APP, POOL};
use crate::engine::network::client_for;
use crate::engine::state::{Actor, World};
use crate::jobs::health::draws::{NODE_GRACE, TAINT_INTERVAL};
use crate::jobs::notify::world::Receiver;
use crate::jobs::vpa::draws::DEFERRED_TIMEOUT;
use crate::scenario::settings::{HealthMode, MAINTENANCE_LEAD_TIME, Settings};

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
        clock: Arc::new(davit_controller::ServerClock::new(clock)),
        seed,
        telemetry: Arc::default(),
        desk: Default::default(),
    };
    let agent_host = world.lock().processes[process].agent_host.clone();
    match agent_host {
        Some(agent_host) => agent_host.run(world, process, config, environment, shutdown).await,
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

fn controller_settings(settings: &Settings) -> plan::Settings {
    let mut own = plan::Settings {
        exclude_from_load_balancers: settings.exclude_from_load_balancers,
        override_budgets: settings.override_pdbs,
        drain_on_rebalance: settings.drain_on_rebalance,
        own_pod: Some(Key::new(NAMESPACE, format!("{OWN_APP}-0"))),
        maintenance_lead_time: MAINTENANCE_LEAD_TIME,
        nth_names: settings.is_nth,
        out_of_service_taint: settings.is_nth,
        checks_tag: settings.checks_tag,
        heeds_policies: !settings.is_nth,
        surges: settings.surges,
        rolls_out: settings.rollout.is_some(),
        health: HealthSettings {
            mode: match settings.health {
                HealthMode::Off => plan::HealthMode::Off,
                HealthMode::Assist => plan::HealthMode::Assist,
                HealthMode::Replace => plan::HealthMode::Replace,
            },
            grace: NODE_GRACE.try_into().expect("a short time"),
            eviction_rate: TAINT_INTERVAL.as_secs_f64().recip(),
            ..HealthSettings::default()
        },
        karpenter: match (settings.has_claims, settings.deletes_claims) {
            (false, _) => Karpenter::Off,
            (true, false) => Karpenter::Assist,
            (true, true) => Karpenter::Replace,
        },
        ..plan::Settings::default()
    };
    if settings.unselected_node.is_some() {
        own.node_selector = format!("pool={POOL}").parse().expect("a valid selector");
    }
    if settings.recommends {
        own.recommend = Some(RecommendSettings {
            interval: SignedDuration::from_secs(4),
            ..RecommendSettings::default()
        });
    }
    if settings.resize.is_some() {
        own.resize = Some(ResizeSettings {
            min_replicas: 1,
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
