//! Whether what a disruption took comes back: replacement machines, shortages, and owners who want less.

use std::time::Duration;

use davit_lab::Machine;
use tokio::time::sleep;

use super::Stage;
use crate::{faults::Fault, names::NAMESPACE, server::Kind, state::Actor};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);

impl Stage {
    pub(super) async fn run_short(&self, shortage: Fault, length: Duration, ends: bool) {
        self.world.lock().note_inexcusable(shortage, Actor::Other("world"), format_args!("for {length:?}"));
        self.world.lock().troubles.shortages.insert(shortage);
        sleep(length).await;
        if ends {
            let state = &mut *self.world.lock();
            state.troubles.shortages.remove(&shortage);
            state.wake(Kind::Deployment);
        }
    }

    /// Another machine joins under a new name, as soon as one can be launched.
    pub(super) fn launch_replacement(&self) {
        if !self.world.lock().cloud.written_off.insert(self.machine.name.clone()) {
            return;
        }
        let labels = self.machine.labels.clone();
        let (stage, machine) = (self.clone(), Machine { labels, ..Machine::new(&self.machine.name, 1) });
        self.world.lock().cloud.pool.note_successor(&self.machine, &machine);
        self.world.spawn(async move {
            stage.wait(0, 8_000).await;
            while stage.world.lock().troubles.has(Fault::LaunchesNothing) {
                sleep(LOOK_INTERVAL).await;
            }
            stage.boot(&machine).await;
        });
    }

    /// Never returns. It terminates each machine that davit asks the cloud to replace.
    pub(super) async fn carry_out_replacements(stages: Vec<Stage>) {
        let mut left = stages;
        loop {
            sleep(LOOK_INTERVAL).await;
            let is_due = |stage: &mut Stage| {
                stage.world.lock().cloud.fleet.replaced.contains(&stage.machine.instance_id)
            };
            for stage in left.extract_if(.., is_due) {
                stage.remove_node();
                stage.launch_replacement();
            }
        }
    }

    /// The owner of one app wants a pod less.
    pub(super) fn scale_app_down(&self, app: &str) {
        let state = &mut *self.world.lock();
        for kind in [Kind::ReplicaSet, Kind::StatefulSet] {
            state.edit("person", kind, &format!("{NAMESPACE}/{app}"), |set| {
                set["spec"]["replicas"] =
                    set["spec"]["replicas"].as_u64().map(|it| it.saturating_sub(1)).into();
            });
        }
        state.wake(Kind::Deployment);
    }
}
