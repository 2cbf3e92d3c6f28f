//! A MachineDeployment: what its plan does when a kind is unknown, its state is odd or an autoscaler resizes it.

use serde_json::{Value, json};

use super::{
    drain_rule::drain_rule,
    model::{
        Cluster, Document, DrainRule, HOOK_ANNOTATION, MachineDeployment, MachineSet, Namespace, OWN_VALUE,
        PAUSED_ANNOTATION, STATE_ANNOTATION,
    },
};
use crate::{
    cluster::{Attachment, Machine, Marker, Node, Pod, Readiness},
    disruption::DisruptionAction,
    jobs::{
        Action, Observation, Situation,
        rollout::{action::RolloutAction, model::RolloutPhase},
    },
    kernel::{Key, Meta, Outcome, Patched, Requirement, Selector, Subject, Update, time::seconds},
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

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *target = patch.clone() };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(target)) => drop(target.remove(key)),
            _ => merge(&mut target[key], value),
        }
    }
}

impl World {
    /// Three old machines, and a new one that has no Node.
    fn in_mid_rollout(mode: &str) -> Self {
        let mut world = Self::pool(3);
        (world.settings.rollout.is_on, world.subject) = (true, Subject::Rollout(Key::new("capi", "md")));
        world.put("", "kube-system", |meta| Namespace { meta, ..Namespace::default() });
        world.put("capi", "c", |meta| Cluster { meta, ..Cluster::default() });
        let spec = |version, replicas| json!({"clusterName": "c", "replicas": replicas, "template": {"spec": {"version": version}}});
        let body = json!({
            "metadata": {"generation": 1, "annotations": {"davit.dev/rollout": mode}},
            "spec": spec("new", 3),
            "status": {"conditions": [{"type": "Paused", "status": "True", "observedGeneration": 1}]},
        });
        world.put("capi", "md", |meta| MachineDeployment {
            meta,
            body: Document(body.into()),
            ..Default::default()
        });
        for (name, replicas) in [("old", 3), ("new", 1)] {
            let body = json!({
                "metadata": {"generation": 1, "ownerReferences": [{"controller": true, "name": "md", "uid": "uid-md"}]},
                "spec": spec(name, replicas),
                "status": {"observedGeneration": 1},
            });
            world.put("capi", name, |meta| MachineSet {
                meta,
                body: Document(body.into()),
                ..Default::default()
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

    fn patch_machine_deployment(&mut self, patch: &Value) {
        let mut body = (*self.machine_deployment().body.0).clone();
        merge(&mut body, patch);
        self.put("capi", "md", |meta| MachineDeployment {
            meta,
            body: Document(body.into()),
            ..Default::default()
        });
    }

    /// Carries out the writes to the deployment and its sets. Returns the last plan's other actions.
    fn roll(&mut self) -> Vec<Action> {
        for _ in 0..50 {
            let (actions, version) = (self.plan().actions, self.version);
            for action in &actions {
                let Action::Rollout(RolloutAction::Patch { kind, object, patch, .. }) = action else {
                    continue;
                };
                match kind {
                    Patched::Deployment | Patched::DeploymentStatus => self.patch_machine_deployment(patch),
                    Patched::Set => {
                        let mut body = (*self.machine_set(&object.key.name).body.0).clone();
                        merge(&mut body, patch);
                        self.put("capi", &object.key.name, |meta| MachineSet {
                            meta,
                            body: Document(body.into()),
                            ..Default::default()
                        });
                    }
                    _ => {}
                }
            }
            if self.version == version {
                return actions;
            }
        }
        panic!("it never settles: {:?}", self.plan().actions);
    }

    fn scale_to(&mut self, replicas: u32) -> u32 {
        self.patch_machine_deployment(&json!({"spec": {"replicas": replicas}}));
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

    /// The annotations that are to be written to a Machine.
    fn machine_write(&mut self) -> Option<Value> {
        self.roll().into_iter().find_map(|action| match action {
            Action::Rollout(RolloutAction::Patch { kind: Patched::Machine, patch, .. }) => {
                Some(patch["metadata"]["annotations"].clone())
            }
            _ => None,
        })
    }

    fn rollout_news(&self) -> (RolloutPhase, String) {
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

#[test]
fn an_autoscaler_that_takes_back_machines_that_never_join_costs_no_old_machine() {
    let mut world = World::in_mid_rollout("managed");
    assert_eq!([3, 2, 1].map(|replicas| world.scale_to(replicas)), [3, 3, 3]);
    assert!(
        world.rollout_news().0 == RolloutPhase::Blocked && world.rollout_news().1.contains("fell by 2"),
        "{:?}",
        world.rollout_news()
    );
    world.bring_new_machine_up();
    assert_eq!(world.scale_to(1), 0);
}

#[test]
fn a_scale_down_that_is_larger_than_the_surge_or_names_a_healthy_machine_is_obeyed_at_once() {
    let mut world = World::in_mid_rollout("managed");
    assert_eq!([3, 1].map(|replicas| world.scale_to(replicas)), [3, 1]);

    let mut world = World::in_mid_rollout("managed");
    world.roll();
    world.put("capi", "m0", |meta| Machine { named: Some(false), ..machine(meta, "old", Some(0)) });
    assert_eq!(world.scale_to(2), 2);
}

#[test]
fn no_set_shrinks_while_a_kind_is_unknown_and_the_status_names_it() {
    let policies = ("DisruptionPolicies", Observation::Policy(Update::Failed("403".into())));
    for (kind, failure) in failures().into_iter().chain([policies]) {
        let mut world = World::in_mid_rollout("managed");
        world.roll();
        world.bring_new_machine_up();
        world.view.observe(failure);
        assert_eq!(world.scale_to(3), 3, "{kind}");
        assert_eq!(
            world.rollout_news(),
            (RolloutPhase::Blocked, format!("Waiting for a current list of {kind} (403)."))
        );
        world.heal();
        assert_eq!(world.scale_to(3), 2, "{kind}");
    }
}

#[test]
fn no_machine_is_deleted_whose_drain_a_policy_would_ignore() {
    let mut world = World::in_mid_rollout("managed");
    world.put_policy("p", json!({"causes": [{"cause": "Rollout", "action": "Ignore"}]}));
    world.bring_new_machine_up();
    assert_eq!((world.scale_to(3), world.rollout_news().0), (3, RolloutPhase::Blocked));
}

#[test]
fn a_state_from_a_backup_or_one_that_cannot_be_read_wedges_nothing() {
    let (far, order) = (at(1_000_000_000), json!({"old": {"generation": 1, "replicas": 0}}));
    for state in [
        json!({"since": far, "at": far, "seen": u64::MAX, "sets": order}).to_string(),
        json!({"since": at(0), "at": at(0), "seen": u64::MAX}).to_string(),
        "{\"since\": 5".to_owned(),
    ] {
        let mut world = World::in_mid_rollout("managed");
        world.bring_new_machine_up();
        let annotations = json!({PAUSED_ANNOTATION: OWN_VALUE, STATE_ANNOTATION: state});
        world.patch_machine_deployment(&json!({"metadata": {"annotations": annotations}}));
        assert_eq!(world.scale_to(3), 2, "{state}");
    }
}

#[test]
fn the_hook_of_a_machine_that_was_only_fenced_stays_until_its_pods_have_gone_or_its_time_is_up() {
    let fenced = || {
        let mut world = World::in_mid_rollout("drain");
        world.put_policy("p", json!({"causes": [{"cause": "Rollout", "action": "Cordon"}]}));
        world.delete_machine(Some(600));
        assert_eq!(world.machine_write(), None);
        assert!(
            world.rollout_news().0 == RolloutPhase::Blocked && world.rollout_news().1.contains("pod app/a"),
            "{:?}",
            world.rollout_news()
        );
        world
    };
    let (mut emptied, mut overdue) = (fenced(), fenced());
    emptied.delete::<Pod>("app", "a");
    overdue.advance_to(600);
    let hook_alone = Some(json!({HOOK_ANNOTATION: null}));
    assert_eq!([emptied.machine_write(), overdue.machine_write()], [hook_alone.clone(), hook_alone]);
}

#[test]
fn an_unknown_kind_keeps_a_hook_on_but_not_past_the_machines_drain_timeout() {
    for (kind, failure) in failures() {
        let mut world = World::in_mid_rollout("drain");
        world.delete_machine(Some(600));
        let writes = [1, 600].map(|second| {
            world.advance_to(second);
            world.view.observe(failure.clone());
            world.machine_write().is_some()
        });
        assert_eq!(writes, [false, true], "{kind}");
    }
}

#[test]
fn a_drain_rule_is_unknown_only_where_the_missing_kind_could_change_it() {
    let is_unknown = |failure: Observation, node: usize, app: &str| {
        let mut world = World::in_mid_rollout("drain");
        world.put_node(Node { meta: meta("", "n9"), ..Node::default() });
        world.put("", "app", |meta| Namespace { meta, ..Namespace::default() });
        world.put("capi", "m0", |meta| Machine { is_deleting: true, ..machine(meta, "old", Some(0)) });
        let selector = |key: &str| Selector(vec![Requirement::In(key.into(), vec!["a".into()])]);
        let pods = vec![(selector("app"), selector("team"))];
        world.put("capi", "rule", |meta| DrainRule { meta, pods, ..DrainRule::default() });
        world.view.observe(failure);
        let World { view, history, settings, now, .. } = &world;
        drain_rule(
            Situation::new(view, history, settings, *now).for_job(&settings.rollout),
            world.numbered(node),
            &pod(app),
        )
        .is_err()
    };
    let rules = || Observation::DrainRule(Update::Failed("403".into()));
    let machines = || Observation::Machine(Update::Failed("403".into()));
    let namespaces = || Observation::Namespace(Update::Failed("403".into()));
    assert!(is_unknown(rules(), 0, "a") && !is_unknown(rules(), 1, "a"));
    assert!(is_unknown(machines(), 1, "a") && !is_unknown(machines(), 9, "a"));
    assert!(is_unknown(namespaces(), 0, "a") && !is_unknown(namespaces(), 0, "b"));
    assert!(!is_unknown(Observation::Cluster(Update::Failed("403".into())), 0, "a"));
}

#[test]
fn a_healthy_machine_that_is_marked_goes_in_a_scale_down_though_another_is_broken() {
    let mut world = World::in_mid_rollout("managed");
    world.delete::<Machine>("capi", "m3");
    world.delete::<MachineSet>("capi", "new");
    world.patch_machine_deployment(&json!({"spec": {"template": {"spec": {"version": "old"}}}}));
    world.put("capi", "m0", |meta| Machine { is_available: false, ..machine(meta, "old", Some(0)) });
    assert_eq!(world.scale_to(3), 3);
    world.put("capi", "m1", |meta| Machine { named: Some(false), ..machine(meta, "old", Some(1)) });
    assert_eq!([world.scale_to(3), world.scale_to(2)], [3, 2]);
}

#[test]
fn a_set_that_is_being_deleted_gets_a_successor_of_another_name() {
    let mut world = World::in_mid_rollout("managed");
    world.delete::<MachineSet>("capi", "new");
    let mut next = |deleting: Option<(Key, Value)>| {
        if let Some((key, mut body)) = deleting {
            body["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
            world.put("capi", &key.name, |meta| MachineSet {
                meta,
                body: Document(body.into()),
                ..Default::default()
            });
        }
        world.roll().into_iter().find_map(|action| match action {
            Action::Rollout(RolloutAction::CreateSet { key, body, .. }) => Some((key, body)),
            _ => None,
        })
    };
    let first = next(None).unwrap();
    let second = next(Some(first.clone())).unwrap();
    assert!(first.0 != second.0 && first.1["spec"]["selector"] != second.1["spec"]["selector"]);
    assert_eq!(next(None), Some(second));
}

#[test]
fn the_status_of_both_versions_says_when_too_few_machines_are_available() {
    let mut world = World::in_mid_rollout("managed");
    let why_unready = "* NodeHealthy: the kubelet is silent".into();
    world.put("capi", "m0", |meta| Machine {
        is_ready: Some(false),
        why_unready,
        ..machine(meta, "old", Some(0))
    });
    world.roll();
    let status = world.machine_deployment().body.status();
    let find = |all: &Value, kind: &str| {
        all["conditions"].as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap().clone()
    };
    for condition in [
        find(status, "Available"),
        find(&status["deprecated"]["v1beta1"], "Available"),
        find(&status["deprecated"]["v1beta1"], "Ready"),
    ] {
        assert_eq!(condition["status"], "False");
        assert_eq!(condition["message"], "0 of 3 replicas are available, and at least 3 must be");
    }
    assert!(
        find(status, "MachinesReady")["message"]
            .as_str()
            .unwrap()
            .starts_with("* Machine m0: NodeHealthy: the kubelet is silent\n")
    );
}

/// Deletes the first Machine as `edit` has it. Returns what its drain does, and whether its hook is then taken off.
fn drain_of_deleted(world: &mut World, edit: impl FnOnce(&mut Machine)) -> (Vec<Action>, bool) {
    world.roll();
    let mut deleted = Machine { is_deleting: true, ..machine(meta("capi", "m0"), "old", Some(0)) };
    edit(&mut deleted);
    world.put("capi", "m0", |meta| Machine { meta, ..deleted });
    let creation = world
        .roll()
        .into_iter()
        .find(|action| matches!(action, Action::Disruption(DisruptionAction::CreateRecord { .. })));
    world.finish(&creation.unwrap(), Outcome::Applied);
    let rollout = std::mem::replace(&mut world.subject, Subject::Node("n0".into()));
    let actions = world.settle();
    world.subject = rollout;
    (actions, world.roll().iter().any(|action| action.to_string() == "let go of Machine capi/m0"))
}

#[test]
fn the_pods_of_a_silent_node_whose_machine_failed_its_health_check_get_a_second_and_no_marker_holds_them() {
    for is_unhealthy in [true, false] {
        let mut world = World::in_mid_rollout("drain");
        let marker = Some(Marker::DoNotDisrupt { key: "safe-to-evict", until: None });
        world.put_pod(with(Pod { node: Some("n0".into()), ..pod("a") }, |it| {
            (it.grace, it.marker) = (seconds(3600), marker)
        }));
        let node = world.view.nodes().named(&"n0".into()).unwrap().clone();
        world.put_node(Node { readiness: Readiness::Unreachable, readiness_since: Some(world.now), ..node });
        let (actions, is_released) =
            drain_of_deleted(&mut world, |machine| machine.is_unhealthy = is_unhealthy);
        let grace = actions.iter().find_map(|it| {
            if let Action::Disruption(DisruptionAction::Evict { grace, .. }) = it {
                Some(grace.wanted)
            } else {
                None
            }
        });
        assert_eq!((grace, is_released), (is_unhealthy.then_some(seconds(1)), is_unhealthy));
    }
}

#[test]
fn a_machine_with_its_own_rule_for_volumes_is_not_held_for_them() {
    for has_rule in [true, false] {
        let mut world = World::in_mid_rollout("drain");
        world.put("", "attachment", |meta| Attachment {
            meta,
            node: "n0".into(),
            volume: Some("data".into()),
        });
        assert_eq!(drain_of_deleted(&mut world, |machine| machine.limits_volume_wait = has_rule).1, has_rule);
    }
}
