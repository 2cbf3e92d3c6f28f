//! A MachineDeployment in mid-rollout, with the test playing the API server.

mod drains;
mod managed;

use serde_json::json;

use super::{drain_rule::drain_rule, model::*};
use crate::{
    cluster::{Attachment, Machine, Marker, Namespace, Node, Pod, Readiness},
    disruption::DisruptionAction,
    jobs::{
        Action, Observation, Situation,
        rollout::{
            action::{MachineChange, RolloutAction, RolloutPatch},
            model::RolloutPhase,
        },
    },
    kernel::{Key, Meta, Outcome, Requirement, Selector, Subject, Update, time::seconds},
    testing::*,
};

fn machine(meta: Meta, set: &str, number: Option<usize>) -> Machine {
    Machine {
        meta,
        labels: [("cluster.x-k8s.io/deployment-name", "md")].into_iter().collect(),
        cluster: "c".into(),
        set: Some(set.into()),
        node: number.map(|number| format!("n{number}").into()),
        provider_id: number.map(|number| format!("aws:///zone/i-{number}")),
        is_available: number.is_some(),
        is_hooked: true,
        ..Machine::default()
    }
}

fn template(version: &str) -> MachineTemplate {
    MachineTemplate { identity: json!([version]).into(), ..MachineTemplate::default() }
}

impl World {
    /// Three old machines, and a new one that has no Node.
    fn in_mid_rollout(mode: RolloutMode) -> Self {
        let mut world = Self::pool(3);
        world.settings.rollout.is_on = true;
        world.subject = Subject::Rollout(Key::new("capi", "md"));
        world.put("", "kube-system", |meta| Namespace { meta, ..Namespace::default() });
        world.put("capi", "c", |meta| Cluster { meta, ..Cluster::default() });
        let paused = StatusCondition {
            kind: "Paused".into(),
            holds: Some(true),
            observed_generation: Some(1),
            ..StatusCondition::default()
        };
        world.put("capi", "md", |meta| MachineDeployment {
            meta,
            generation: 1,
            mode: Some(mode),
            cluster: "c".into(),
            replicas: Some(3),
            template: template("new"),
            status: Some(DeploymentStatus { conditions: vec![paused], ..DeploymentStatus::default() }),
            ..MachineDeployment::default()
        });
        let owner = OwnerReference {
            controller: Some(true),
            ..OwnerReference::to("MachineDeployment", &world.machine_deployment().meta)
        };
        for (name, replicas) in [("old", 3), ("new", 1)] {
            world.put("capi", name, |meta| MachineSet {
                meta,
                generation: 1,
                owners: vec![owner.clone()],
                cluster: "c".into(),
                replicas: Some(replicas),
                template: template(name),
                status: SetStatus { observed_generation: Some(1), ..SetStatus::default() },
                ..MachineSet::default()
            });
        }
        for number in 0..3 {
            world.put("capi", &format!("m{number}"), |meta| machine(meta, "old", Some(number)));
        }
        world.put("capi", "m3", |meta| machine(meta, "new", None));
        world
    }

    fn machine_deployment(&self) -> &MachineDeployment {
        self.view.machine_deployments().last_seen().iter().next().unwrap()
    }

    fn machine_set(&self, name: &str) -> &MachineSet {
        self.view.machine_sets().last_seen().get(&Key::new("capi", name)).unwrap()
    }

    fn edit_machine_deployment(&mut self, edit: impl FnOnce(&mut MachineDeployment)) {
        let mut deployment = self.machine_deployment().clone();
        edit(&mut deployment);
        self.put("capi", "md", |meta| MachineDeployment { meta, ..deployment });
    }

    /// Carries out the writes to the deployment and its sets. Returns the last plan's other actions.
    fn roll(&mut self) -> Vec<Action> {
        for _ in 0..50 {
            let (actions, version) = (self.plan().actions, self.version);
            for action in &actions {
                let Action::Rollout(RolloutAction::Patch { object, patch, .. }) = action else {
                    continue;
                };
                match patch.clone() {
                    RolloutPatch::DeploymentMetadata(edit) => {
                        self.edit_machine_deployment(|it| it.metadata = edit.to)
                    }
                    RolloutPatch::DeploymentStatus(edit) => {
                        self.edit_machine_deployment(|it| it.status = edit.to)
                    }
                    RolloutPatch::Set(edit) => {
                        self.put("capi", &object.key.name, |meta| MachineSet { meta, ..edit.to });
                    }
                    RolloutPatch::Machine(_) | RolloutPatch::Merge(_) => {}
                }
            }
            if self.version == version {
                return actions;
            }
        }
        panic!("it never settles: {:?}", self.plan().actions);
    }

    fn scale_to(&mut self, replicas: u32) -> u32 {
        self.edit_machine_deployment(|it| it.replicas = Some(replicas));
        self.roll();
        self.machine_set("old").size()
    }

    fn bring_new_machine_up(&mut self) {
        let provider_id = Some("aws:///zone/i-3".into());
        self.put_node(Node {
            meta: meta("", "n3"),
            provider_id,
            readiness: Readiness::Ready,
            ..Node::default()
        });
        self.put("capi", "m3", |meta| machine(meta, "new", Some(3)));
    }

    /// Deletes the first Machine, whose node has a pod, and drains that as far as the policies allow.
    fn delete_machine(&mut self, drain_timeout: Option<i64>) {
        self.put_pod(Pod { node: Some("n0".into()), ..pod("a") });
        let drain_timeout = drain_timeout.map(seconds);
        self.put("capi", "m0", |meta| Machine {
            is_deleting: true,
            drain_timeout,
            ..machine(meta, "old", Some(0))
        });
        let creation = self
            .roll()
            .into_iter()
            .find(|action| matches!(action, Action::Disruption(DisruptionAction::CreateRecord { .. })));
        self.finish(&creation.unwrap(), Outcome::Applied);
        let subject = std::mem::replace(&mut self.subject, Subject::Queue);
        self.settle();
        self.subject = subject;
    }

    /// The change that is to be made to a Machine.
    fn machine_write(&mut self) -> Option<MachineChange> {
        self.roll().into_iter().find_map(|action| match action {
            Action::Rollout(RolloutAction::Patch { patch: RolloutPatch::Machine(change), .. }) => {
                Some(change)
            }
            _ => None,
        })
    }

    fn rollout_verdict(&self) -> (RolloutPhase, String) {
        self.machine_deployment().progress().map(|it| (it.phase, it.message)).unwrap()
    }
}

fn failures() -> [(&'static str, Observation); 4] {
    [
        ("Machines", Observation::Machine(Update::Failed("403".into()))),
        ("MachineSets", Observation::MachineSet(Update::Failed("403".into()))),
        ("MachineDeployments", Observation::MachineDeployment(Update::Failed("403".into()))),
        ("Clusters", Observation::Cluster(Update::Failed("403".into()))),
    ]
}
