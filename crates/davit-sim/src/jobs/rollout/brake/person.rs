//! The person who answers a halt, with `davit resume` or with a new revision.

use std::time::Duration;

use davit_core::{disruption::Losses, jobs::rollout::Brake};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{names::BRAKE_NOTE, node::SimNode},
    engine::state::State,
    jobs::rollout::{
        brake::{
            facts::{BRAKE_PATHS, stored_halt},
            images::{FIXED, is_bad, ship},
        },
        world::edit_deployment,
    },
    server::{Kind, list, text},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(3);

impl SimNode {
    /// Never returns. Some halts stand for longer than any stale leader could excuse.
    pub async fn answer_halts(self) {
        loop {
            sleep(LOOK_INTERVAL).await;
            if stored_halt(&self.world.lock()).is_none() {
                continue;
            }
            self.wait(3_000, 100_000).await;
            let state = &mut *self.world.lock();
            if is_bad(state, state.images.wanted()) && state.rng.u8(..4) > 0 {
                ship(state, FIXED);
            } else {
                resume(state);
            }
        }
    }
}

/// Makes the writes of `davit resume`, if the rollout has halted.
pub fn resume(state: &mut State) {
    let Some(halt) = stored_halt(state) else { return };
    let resumed = |brake: &Value| {
        json!(serde_json::from_value::<Brake>(brake.clone()).expect("davit has written it").resumed())
    };
    for key in keys(state, Kind::Rollout) {
        state.edit("person", Kind::Rollout, &key, |rollout| {
            for path in BRAKE_PATHS {
                rollout.pointer_mut(path).into_iter().for_each(|brake| *brake = resumed(brake));
            }
        });
    }
    edit_deployment(state, |deployment| {
        let note = &mut deployment["metadata"]["annotations"][BRAKE_NOTE];
        *note = resumed(&text(note).parse().unwrap_or_default()).to_string().into();
    });
    for key in keys(state, Kind::ConfigMap) {
        state.edit("person", Kind::ConfigMap, &key, |ledger| accept_losses(ledger, &halt));
    }
}

fn keys(state: &State, kind: Kind) -> Vec<String> {
    state.store().all(kind).map(|it| it.key.clone()).collect()
}

/// The pods that halted the rollout are losses too, and would hold it again.
fn accept_losses(ledger: &mut Value, halt: &Value) {
    let Ok(losses) = serde_json::from_str::<Losses>(text(&ledger["data"]["losses"])) else { return };
    let is_blamed = |workload: String| list(&halt["pods"]).iter().any(|pod| pod["workload"] == workload);
    let mut short = losses.workloads.iter().filter(|lost| lost.short_since.is_some());
    if losses.halts().next().is_some() || short.any(|lost| is_blamed(lost.baseline.to_string())) {
        ledger["data"]["losses"] = json!(losses.resumed()).to_string().into();
    }
}
