//! Stories that the cloud announces and then waits on: a scale-in under a hook, and maintenance.

use std::time::Duration;

use davit_lab::{notice, notice::Transition};
use futures::future::join;
use tokio::time::sleep;

use crate::{
    cluster::node::SimNode,
    engine::check::Observation,
    jobs::notices::world::interruptions::{MachineEnding, whole_seconds},
};

/// As a hook's global time-out does, this ends a scale-in that a budget blocks for good.
const HOLD_MAX: Duration = Duration::from_secs(100);
const LOOK_INTERVAL: Duration = Duration::from_secs(4);

impl SimNode {
    pub(super) async fn scale_in(&self, ending: MachineEnding) {
        let (id, began) = (&self.machine.instance_id, self.world.now());
        self.world.lock().cloud.written_off.insert(self.machine.name.clone());
        let token = self.world.lock().cloud.fleet.hold(id, began);
        let transition = if ending == MachineEnding::Stopped {
            Transition::TerminateToWarmPool
        } else {
            Transition::Terminate
        };
        let body = notice::lifecycle_hook(id, whole_seconds(began), transition, &token);
        let end = async {
            while self.is_held(&token) && self.world.now() < began + HOLD_MAX {
                sleep(LOOK_INTERVAL).await;
            }
            let now = self.world.now();
            self.world.lock().cloud.fleet.complete(&token, now);
            self.shut_down(ending).await;
        };
        join(self.send(body, whole_seconds(began), "ScaleIn"), end).await;
    }

    fn is_held(&self, token: &str) -> bool {
        let mut state = self.world.lock();
        let action = state.cloud.fleet.actions[token].clone();
        let has_run_out = action.completed_at.is_none() && action.expires_at <= state.now();
        if has_run_out {
            state.observe(&Observation::HookTimedOut { instance: &action.instance_id });
        }
        action.completed_at.is_none() && !has_run_out
    }

    /// The machine reboots at the start of the window, unless the event is withdrawn first.
    pub(super) async fn maintain(&self, starts_in: Duration, withdrawn_after: Option<Duration>) {
        let (ids, issued) = ([self.machine.instance_id.as_str()], whole_seconds(self.world.now()));
        let announce =
            |start| self.send(notice::health("event", &ids, issued, start), issued, "ScheduledMaintenance");
        let end = async {
            sleep(withdrawn_after.unwrap_or(starts_in)).await;
            if withdrawn_after.is_some() {
                return announce(None).await;
            }
            self.note_deadline(issued);
            self.kubelets.power_off(&self.machine.name);
            self.stay_off(MachineEnding::Stopped).await;
        };
        join(announce(Some(issued + starts_in)), end).await;
    }
}
