//! `cargo bench -p davit-core`: planning a managed MachineDeployment of 5,000 machines, halfway through its rollout.

use std::{hint::black_box, time::Instant};

use davit_core::{
    cluster::{Machine, Node, Readiness, RolloutMark, Taint},
    jobs::{
        Action, Observed, Settings, Situation, View, plan,
        rollout::{
            Cluster, DeploymentMetadata, Goal, MachineDeployment, MachineSet, MachineTemplate, ManagedState,
            OwnerReference, PausedBy, RolloutAction, RolloutMode, RolloutPatch, RolloutSettings, Set,
            plan_sizes,
        },
    },
    kernel::{History, Key, Meta, Subject, Update},
};
use jiff::Timestamp;
use serde_json::json;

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
        taints: if is_old { vec![Taint::no_schedule("davit.dev/outdated", "")] } else { Vec::new() },
        rollout_mark: is_old.then(|| RolloutMark {
            rollout: "prod/workers".into(),
            shielded: false,
            suspect: false,
        }),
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

/// The median time that `work` takes, in microseconds.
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
    for number in 0..MACHINES {
        add_machine(&mut view, number);
    }
    put(&mut view, Cluster { meta: meta("prod", "prod"), ..Cluster::default() });
    let template = |version| MachineTemplate {
        labels: [("pool".into(), "workers".into())].into(),
        identity: json!([version]).into(),
        ..MachineTemplate::default()
    };
    let deployment = MachineDeployment {
        meta: meta("prod", "workers"),
        mode: Some(RolloutMode::Managed),
        metadata: DeploymentMetadata {
            paused_by: Some(PausedBy::Davit),
            state: Some(ManagedState::default()).into(),
            ..DeploymentMetadata::default()
        },
        cluster: "prod".into(),
        replicas: Some(MACHINES),
        template: template("new"),
        has_davits_fields: true,
        ..MachineDeployment::default()
    };
    put(&mut view, deployment);
    for name in ["old", "new"] {
        let set = MachineSet {
            meta: meta("prod", name),
            owners: vec![OwnerReference {
                uid: "workers".into(),
                controller: Some(true),
                ..Default::default()
            }],
            cluster: "prod".into(),
            replicas: Some(MACHINES / 2),
            template: template(name),
            has_davits_fields: true,
            ..MachineSet::default()
        };
        put(&mut view, set);
    }
    view.assume_current(NOW);
    let settings =
        Settings { rollout: RolloutSettings { is_on: true, job_namespace: None }, ..Settings::default() };
    let subject = Subject::Rollout(Key::new("prod", "workers"));
    let plan_for = |view: &View| plan(Situation::new(view, &history, &settings, NOW), &subject);
    // No order is made until the sets have all that they inherit.
    for action in plan_for(&view).actions {
        if let Action::Rollout(RolloutAction::Patch { object, patch: RolloutPatch::Set(edit), .. }) = action {
            put(&mut view, MachineSet { meta: Meta { version: 2, ..object }, ..edit.to });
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
