//! An Auto Scaling group or Cluster API behind the first nodes, and the story of their rollout.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use davit_lab::{
    Api, Kubelets, Machine,
    cluster_api::{ClusterApi, NAME},
    fleet::GROUP,
    group,
    group::{Group, Turnover},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    cluster::{names::POOL, node::SimNode},
    engine::{
        faults::Fault,
        network::client_for,
        state::{Actor, State, World},
    },
    jobs::rollout::{
        brake::images::ship, checks::is_rolled, deployment_controller::run_deployment_controller,
        draws::RolloutSetup,
    },
    server::Kind,
};

const PERIOD: Duration = Duration::from_secs(2);
/// How many periods a rollout gets, before the run's own time to settle.
const PATIENCE: usize = 300;
/// How long the autoscaler waits for an instance to become a Node.
const JOIN_TIME_MAX: Duration = Duration::from_secs(10);
/// How long cluster-autoscaler goes by a size that it has read.
const CACHE_TIME: Duration = Duration::from_secs(60);

/// Makes these machines a group's or a MachineDeployment's, and starts its controllers.
pub async fn install_rollout(
    world: &World,
    kubelets: &Kubelets,
    rollout: RolloutSetup,
    machines: &[Machine],
) {
    let (api, clock) = (Api::new(client_for(world, Actor::Other("machines"))), world.clone());
    // Their group or set launches what it lacks.
    world.lock().cloud.written_off.extend(machines.iter().map(|machine| machine.name.clone()));
    let limits = json!({"maxSurge": rollout.surge, "maxUnavailable": rollout.unavailable});
    if rollout.is_group {
        let (mut group, mut spec) = (Group::of(machines), limits);
        if rollout.was_rebalancing_suspended {
            group.suspended.insert("AZRebalance".into());
        }
        group.is_autoscaled = rollout.is_autoscaled;
        spec["groups"] = json!([GROUP]);
        world.lock().cloud.fleet.group = Some(group);
        world.lock().insert("setup", Kind::Rollout, NAME, json!({"metadata": {"name": NAME}, "spec": spec}));
        let mut absent = BTreeMap::new();
        return world.spawn(group::run(api, kubelets.clone(), PERIOD, move |nodes| {
            advance_group(&mut clock.lock(), nodes, &mut absent)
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
    let mode = if rollout.only_drains { "drain" } else { "managed" };
    edit_deployment(&mut world.lock(), |deployment| {
        deployment["metadata"]["annotations"] = json!({"davit.dev/rollout": mode});
        deployment["spec"]["rollout"] = json!({"strategy": {"rollingUpdate": limits}});
    });
    world.spawn(cluster_api.run(PERIOD));
    if rollout.only_drains {
        world.spawn(run_deployment_controller(world.clone(), rollout));
    }
}

/// `absent` holds, by name, when each instance that runs and has no Node was launched.
fn advance_group(
    state: &mut State,
    nodes: &BTreeSet<String>,
    absent: &mut BTreeMap<String, Timestamp>,
) -> Vec<Turnover> {
    let (now, never_join) = (state.now(), state.lasting.has(Fault::MachinesNeverJoin));
    let launch_error =
        if state.lasting.has(Fault::LaunchesNothing) { Some("There is no capacity.") } else { None };
    for (name, _) in absent
        .extract_if(.., |_, since| *since + JOIN_TIME_MAX <= now && !has_open_call(state))
        .collect::<Vec<_>>()
    {
        take_back(state, &name);
    }
    let Some(group) = &mut state.cloud.fleet.group else { return Vec::new() };
    group.launch_error = launch_error;
    if state.cloud.cached_size.0 + CACHE_TIME <= now {
        state.cloud.cached_size = (now, group.desired);
    }
    let mut turnover = group.advance(&nodes.iter().chain(absent.keys()).cloned().collect(), now);
    turnover.retain(|it| match it {
        Turnover::Boot(machine) if never_join => absent.insert(machine.name.clone(), now).is_some(),
        _ => true,
    });
    turnover
}

/// An autoscaler removes an instance that never joined, and lowers the group's size if it has no use for another.
fn take_back(state: &mut State, name: &str) {
    let (now, wanted) = (state.now(), state.settings.rollout.map_or(0, |it| it.size + it.growth));
    let Some(group) = &mut state.cloud.fleet.group else { return };
    let instance = group.instances.iter().find(|it| it.machine.name == name && it.state == "InService");
    let Some(id) = instance.map(|it| it.machine.instance_id.clone()) else { return };
    let is_surge = group.desired > wanted;
    state.cloud.has_unplanned_launch |= !is_surge;
    if group.terminate(&id, is_surge, now).is_ok() && is_surge {
        state.note_fault_without_excuse(Fault::SurgeTakenBack, Actor::Other("autoscaler"), name);
    }
}

/// Nobody else resizes the group meanwhile, which is the race that AWS leaves.
fn has_open_call(state: &State) -> bool {
    state.store().all(Kind::Rollout).any(|rollout| rollout.status()["groups"][0]["call"].is_object())
}

/// Has a person edit the MachineDeployment.
pub fn edit_deployment(state: &mut State, edit: impl FnOnce(&mut Value)) {
    state.edit("person", Kind::MachineDeployment, &format!("{POOL}/{NAME}"), edit);
}

/// What happens to the group or the MachineDeployment.
#[derive(Clone, Debug)]
pub enum RolloutStory {
    /// A new template, and perhaps another or the old one again.
    Roll { then_version: Option<u32> },
    /// An autoscaler takes one machine out of the group.
    GroupShrinks,
    /// For a while, the policy has a rollout's nodes fenced and not drained.
    OnlyCordon { length: Duration },
}

impl RolloutStory {
    /// Plays the story to its end.
    pub async fn play(self, node: &SimNode) {
        match self {
            Self::Roll { then_version } => node.roll(then_version).await,
            Self::GroupShrinks => node.shrink_group().await,
            Self::OnlyCordon { length } => node.only_cordon(length).await,
        }
    }
}

impl SimNode {
    async fn roll(&self, then_version: Option<u32>) {
        self.set_version(2);
        self.wait(0, 40_000).await;
        if let Some(version) = then_version {
            self.set_version(version);
        }
        self.wait(0, 10_000).await;
        let grown = self.grow_from_cache().await;
        while !self.grow(grown) {
            sleep(PERIOD).await;
        }
        for _ in 0..PATIENCE {
            sleep(PERIOD).await;
            if is_rolled(&self.world.lock()).is_ok() {
                break;
            }
        }
    }

    /// For a while, the policy has a rollout's nodes fenced and not drained.
    async fn only_cordon(&self, length: Duration) {
        let set = |causes: Value| {
            self.world.lock().edit("person", Kind::Policy, POOL, |policy| policy["spec"]["causes"] = causes)
        };
        set(json!([{"cause": "Rollout", "action": "Cordon"}]));
        sleep(length).await;
        set(json!([]));
    }

    /// Has the rollout bring its machines to this version.
    pub fn set_version(&self, version: u32) {
        ship(&mut self.world.lock(), version);
    }

    async fn shrink_group(&self) {
        while has_open_call(&self.world.lock()) {
            sleep(PERIOD).await;
        }
        let state = &mut *self.world.lock();
        let (now, store) = (state.now(), &state.server.store);
        let Some(group) = &mut state.cloud.fleet.group else { return };
        let is_open = |name| store.get(Kind::Node, name).is_some_and(|node| !node.is_cordoned());
        let victim = group.instances.iter().rfind(|it| it.state == "InService" && is_open(&it.machine.name));
        let Some(victim) = victim.map(|it| it.machine.clone()) else { return };
        if group.terminate(&victim.instance_id, true, now).is_ok() {
            state.cloud.shrunk_by += 1;
            state.note_fault_without_excuse(Fault::GroupShrinks, Actor::Other("autoscaler"), &victim.name);
        }
    }

    /// cluster-autoscaler asks for one machine more than it last saw. Returns how much that has added.
    async fn grow_from_cache(&self) -> isize {
        while has_open_call(&self.world.lock()) {
            sleep(PERIOD).await;
        }
        let grown = {
            let state = &mut *self.world.lock();
            let growth = state.settings.rollout.map_or(0, |it| it.growth);
            let Some(group) = state.cloud.fleet.group.as_mut().filter(|it| it.is_autoscaled && growth > 0)
            else {
                return 0;
            };
            let size = state.cloud.cached_size.1 + 1;
            // davit may take that for a raise of its own, and a real autoscaler would then ask again.
            if size == group.desired + 1 {
                return 0;
            }
            let grown = size as isize - std::mem::replace(&mut group.desired, size) as isize;
            state.note_fault_without_excuse(Fault::StaleResize, Actor::Other("autoscaler"), GROUP);
            grown
        };
        sleep(5 * PERIOD).await;
        grown
    }

    fn grow(&self, grown: isize) -> bool {
        let state = &mut *self.world.lock();
        let Some(RolloutSetup { size, growth, .. }) = state.settings.rollout else { return true };
        if has_open_call(state) {
            return false;
        }
        state
            .cloud
            .fleet
            .group
            .iter_mut()
            .for_each(|group| group.desired = (group.desired + growth).saturating_add_signed(-grown));
        edit_deployment(state, |deployment| deployment["spec"]["replicas"] = (size + growth).into());
        true
    }
}
