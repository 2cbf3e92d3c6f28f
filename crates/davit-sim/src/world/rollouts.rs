//! An Auto Scaling group or Cluster API behind the first nodes, and the story of their rollout.

use std::sync::Arc;
use std::time::Duration;

use davit_lab::cluster_api::{ClusterApi, NAME};
use davit_lab::fleet::GROUP;
use davit_lab::group::{self, Group};
use davit_lab::{Api, Kubelets, Machine};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Stage;
use crate::checks::rollouts::is_rolled;
use crate::names::POOL;
use crate::network;
use crate::scenario::Rollout;
use crate::server::Kind;
use crate::state::{Actor, State, World};

const PERIOD: Duration = Duration::from_secs(2);
/// How many periods a rollout gets, before the run's own time to settle.
const PATIENCE: usize = 300;

pub async fn install(world: &World, kubelets: &Kubelets, rollout: Rollout, machines: &[Machine]) {
    let (api, clock) = (Api::new(network::client(world, Actor::Other("machines"))), world.clone());
    let limits = json!({"maxSurge": rollout.surge, "maxUnavailable": rollout.unavailable});
    if rollout.is_group {
        let (mut group, mut spec) = (Group::of(machines), limits);
        group.suspended.extend(rollout.was_rebalancing_suspended.then(|| "AZRebalance".into()));
        spec["groups"] = json!([GROUP]);
        world.lock().cloud.fleet.group = Some(group);
        world.lock().insert("setup", Kind::Rollout, NAME, json!({"metadata": {"name": NAME}, "spec": spec}));
        return world.spawn(group::run(api, kubelets.clone(), PERIOD, move |nodes| {
            let (now, mut state) = (clock.now(), clock.lock());
            state.cloud.fleet.group.iter_mut().flat_map(|group| group.advance(nodes, now)).collect()
        }));
    }
    let (kubelets, clock) = (kubelets.clone(), Arc::new(move || clock.now()));
    let cluster_api =
        ClusterApi { management: api.clone(), workload: api, kubelets, clock, pool: POOL.into() };
    world.lock().insert(
        "setup",
        Kind::Namespace,
        "kube-system",
        json!({"metadata": {"name": "kube-system"}}),
    );
    cluster_api.install(machines, Value::Null).await.expect("Cluster API meets no faults");
    edit_deployment(&mut world.lock(), |deployment| {
        deployment["metadata"]["annotations"] = json!({"davit.dev/rollout": "managed"});
        deployment["spec"]["rollout"] = json!({"strategy": {"rollingUpdate": limits}});
    });
    world.spawn(cluster_api.run(PERIOD));
}

fn edit_deployment(state: &mut State, edit: impl FnOnce(&mut Value)) {
    state.edit("person", Kind::MachineDeployment, &format!("{POOL}/{NAME}"), edit);
}

impl Stage {
    pub(super) async fn roll(&self, then_version: Option<u32>) {
        self.set_version(2);
        self.wait(0, 40_000).await;
        then_version.into_iter().for_each(|version| self.set_version(version));
        self.wait(0, 10_000).await;
        while !self.grow() {
            sleep(PERIOD).await;
        }
        for _ in 0..PATIENCE {
            sleep(PERIOD).await;
            if is_rolled(&self.world.lock()).is_ok() {
                break;
            }
        }
    }

    fn set_version(&self, version: u32) {
        let state = &mut *self.world.lock();
        state.cloud.fleet.group.iter_mut().for_each(|group| group.version = version);
        edit_deployment(state, |it| {
            it["spec"]["template"]["spec"]["version"] = format!("v1.{}.0", 32 + version).into()
        });
    }

    /// Not while a call to the group is open, which is the race that AWS leaves.
    fn grow(&self) -> bool {
        let state = &mut *self.world.lock();
        let Some(Rollout { size, growth, .. }) = state.settings.rollout else { return true };
        if state.store().all(Kind::Rollout).any(|rollout| rollout.status()["groups"][0]["call"].is_object()) {
            return false;
        }
        state.cloud.fleet.group.iter_mut().for_each(|group| group.desired += growth);
        edit_deployment(state, |deployment| deployment["spec"]["replicas"] = (size + growth).into());
        true
    }
}
