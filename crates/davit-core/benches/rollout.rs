//! `cargo bench -p davit-core`: planning a managed MachineDeployment of 5,000 machines, halfway through its rollout.

use std::{hint::black_box, time::Instant};

use davit_core::{
    cluster::{Machine, Node, Readiness, RolloutMark, Taint},
    jobs::{
        Action, Observed, Settings, Situation, View, plan,
        rollout::{
            Cluster, Document, Goal, MachineDeployment, MachineSet, RolloutAction, RolloutSettings, Set,
            plan_sizes,
        },
    },
    kernel::{History, Key, Meta, Patched, Subject, Update},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const MACHINES: u32 = 5000;
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn meta(namespace: &str, name: &str) -> Meta {
    Meta { key: Key::new(namespace, name), uid: name.into(), version: 1, created: NOW }
}

fn put<T: Observed>(view: &mut View, object: T) {
    view.observe(T::observed(Update::Changed(object)));
}

fn add_machine(view: &mut View, number: u32) {
    let (name, is_old) = (format!("workers-{number}"), number.is_multiple_of(2));
    let provider_id = Some(format!("aws:///eu-west-1a/i-{number:017x}"));
    let node = Node {
        meta: meta("", &name),
        provider_id: provider_id.clone(),
        readiness: Readiness::Ready,
        taints: is_old.then(|| Taint::no_schedule("davit.dev/outdated", "")).into_iter().collect(),
        rollout_mark: is_old.then(|| RolloutMark { rollout: "prod/workers".into(), shielded: false }),
        ..Node::default()
    };
    put(view, node);
    let machine = Machine {
        meta: meta("prod", &name),
        labels: [("cluster.x-k8s.io/deployment-name", "workers")].into_iter().collect(),
        cluster: "prod".into(),
        set: Some(if is_old { "old" } else { "new" }.into()),
        node: Some(name.into()),
        provider_id,
        is_available: true,
        is_hooked: true,
        ..Machine::default()
    };
    put(view, machine);
}

fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        None => target.clone_from(patch),
    }
}

/// In microseconds.
fn median_time(mut work: impl FnMut()) -> f64 {
    let mut time = |_| {
        let began = Instant::now();
        work();
        began.elapsed()
    };
    let mut times: Vec<_> = (0..1001).map(&mut time).collect();
    times.sort();
    times[500].as_secs_f64() * 1e6
}

fn main() {
    let (mut view, history) = (View::default(), History::new(NOW));
    (0..MACHINES).for_each(|number| add_machine(&mut view, number));
    put(&mut view, Cluster { meta: meta("prod", "prod"), ..Cluster::default() });
    let spec = |version, replicas| {
        let template = json!({"metadata": {"labels": {"pool": "workers"}}, "spec": {"version": version}});
        json!({"clusterName": "prod", "replicas": replicas, "template": template})
    };
    let annotations = json!({"davit.dev/rollout": "managed", "cluster.x-k8s.io/paused": "davit", "davit.dev/rollout-state": "{}"});
    let body =
        Document(json!({"metadata": {"annotations": annotations}, "spec": spec("new", MACHINES)}).into());
    put(&mut view, MachineDeployment { has_davits_fields: true, meta: meta("prod", "workers"), body });
    for name in ["old", "new"] {
        let metadata = json!({"ownerReferences": [{"uid": "workers", "controller": true}]});
        let body = Document(json!({"metadata": metadata, "spec": spec(name, MACHINES / 2)}).into());
        put(&mut view, MachineSet { has_davits_fields: true, meta: meta("prod", name), body });
    }
    view.assume_current(NOW);
    let settings = Settings {
        rollout: RolloutSettings { is_on: true, ..RolloutSettings::default() },
        ..Settings::default()
    };
    let subject = Subject::Rollout(Key::new("prod", "workers"));
    let plan_for = |view: &View| plan(Situation::new(view, &history, &settings, NOW), &subject);
    // No order is made until the sets have all that they inherit.
    for action in plan_for(&view).actions {
        if let Action::Rollout(RolloutAction::Patch { kind: Patched::Set, object, patch, .. }) = action {
            let mut body = view
                .machine_sets()
                .last_seen()
                .get(&object.key)
                .map(|set| (*set.body.0).clone())
                .unwrap_or_default();
            merge(&mut body, &patch);
            put(
                &mut view,
                MachineSet {
                    has_davits_fields: true,
                    meta: Meta { version: 2, ..object },
                    body: Document(body.into()),
                },
            );
        }
    }
    assert!(format!("{:?}", plan_for(&view).actions).contains("2501"), "the plan orders no new machine");

    let half = MACHINES / 2;
    let sets = [Set { size: half, most: half, live: half, available: half, named: 0 }; 2];
    let goal = Goal { replicas: MACHINES, surge: 1, ..Goal::default() };
    let planner = median_time(|| drop(black_box(plan_sizes(black_box(goal), black_box(&sets), 1))));
    println!("The planner, from counts: {planner:.2} µs");
    println!("The whole plan, from the view: {:.0} µs", median_time(|| drop(black_box(plan_for(&view)))));
}
