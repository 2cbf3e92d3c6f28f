//! The production controller, given the simulator's client, queue, clock and seed.

use std::sync::Arc;

use davit_controller::{Clock, Config, Election, Environment};
use davit_core::model::Key;
use davit_core::plan::Settings;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::cloud::Connection;
use crate::names::{NAMESPACE, OWN_APP, POOL};
use crate::network;
use crate::state::{Actor, World};

pub async fn run(world: &World, process: usize, shutdown: impl Future<Output = ()>) {
    let client = network::client(world, Actor::Davit(process));
    let (settings, clock, seed) = {
        let mut state = world.lock();
        let clock =
            SkewedClock { began_at: state.now(), began: Instant::now(), skew: state.processes[process].skew };
        (state.settings.clone(), clock, state.rng.u64(..))
    };
    let config = Config {
        settings: Settings {
            node_selector: format!("pool={POOL}").parse().expect("a valid selector"),
            exclude_from_load_balancers: settings.exclude_from_load_balancers,
            override_budgets: settings.override_pdbs,
            drain_on_rebalance: settings.drain_on_rebalance,
            own_pod: Some(Key::new(NAMESPACE, format!("{OWN_APP}-0"))),
            ..Settings::default()
        },
        election: settings.leader_elect.then(|| Election {
            lease: Key::new("davit", "davit"),
            identity: Actor::Davit(process).to_string(),
        }),
        ..Config::default()
    };
    let environment = Environment {
        client,
        queue: Some(Arc::new(Connection { world: world.clone(), process })),
        fleet: None,
        clock: Arc::new(clock),
        seed,
        telemetry: Arc::default(),
    };
    davit_controller::run(config, environment, shutdown).await;
}

struct SkewedClock {
    began_at: Timestamp,
    began: Instant,
    skew: SignedDuration,
}

impl Clock for SkewedClock {
    fn now(&self) -> Timestamp {
        self.began_at + self.began.elapsed() + self.skew
    }
}
