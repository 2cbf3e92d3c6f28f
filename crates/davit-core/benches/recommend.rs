//! The recommender's pass over 10,000 containers: 5,000 pods of two, under 1,000 VPAs in one namespace.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use davit_core::{
    cluster::{Amounts, Container, OwnerSnapshot, Pod, Sizing, Workload},
    jobs::{
        Action, Fact, Observation, Observed, Settings, Situation, View, plan,
        vpa::{Checkpoint, PodUsage, RecommendSettings, ResizeAction, Vpa, VpaSettings},
    },
    kernel::{
        History, Key, Meta, Quantity, Reference, Requirement, Selector, Update,
        time::{after, seconds},
    },
};
use jiff::Timestamp;

const VPAS: usize = 1000;
const PODS: usize = 5000;
const CONTAINERS: [&str; 2] = ["main", "proxy"];
const PASSES: i64 = 30;
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn main() {
    let recommend = RecommendSettings::default();
    let settings = Settings {
        vpa: VpaSettings {
            recommend: Some(recommend.clone()),
            is_sizing_only: true,
            ..VpaSettings::default()
        },
        ..Settings::default()
    };
    let mut view = View::default();
    view.follow_usage();
    populate(&mut view);
    let mut pass = |minute: i64| {
        let now = after(START, seconds(60 * minute));
        let (samples, began) = (samples(now), Instant::now());
        view.assume_current(now);
        view.take_samples(Some(samples));
        view.digest_usage(&recommend, now);
        let writes = settle(&mut view, &settings, now);
        (began.elapsed(), writes)
    };
    let mut passes: Vec<_> = (0..PASSES).map(&mut pass).collect();
    let (last, repeated) = (passes[passes.len() - 1].1, pass(PASSES - 1).1);
    passes.sort();
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    let (median, slowest) = (passes[passes.len() / 2].0, passes[passes.len() - 1].0);
    println!(
        "{PASSES} passes over {} containers: median {median:.1?}, slowest {slowest:.1?}; peak memory {peak}",
        PODS * CONTAINERS.len()
    );
    println!("Writes in the last pass: {last}; in one with no new sample: {repeated}");
}

fn meta(name: String, version: u64) -> Meta {
    Meta { key: Key::new("prod", &*name), uid: format!("{name:0>36}").into(), version, created: START }
}

fn put<T: Observed>(view: &mut View, object: T) {
    view.observe(T::observed(Update::Changed(object)));
}

fn populate(view: &mut View) {
    for app in (0..VPAS).map(|number| format!("app-{number}")) {
        let target = Reference::new(&"prod".into(), "", "StatefulSet", &app);
        let selector = Some(Selector(vec![Requirement::In("app".into(), vec![app.clone()])]));
        let look = Arc::new(OwnerSnapshot::Found(Workload { selector, ..Workload::default() }));
        view.observe(Observation::Cloud(Fact::Owner { owner: target.clone(), look }, START));
        put(view, Vpa { meta: meta(app, 1), target, ..Vpa::default() });
    }
    for number in 0..PODS {
        let containers =
            CONTAINERS.map(|name| Container { name: name.into(), ..Container::default() }).into();
        let labels = [("app".to_owned(), format!("app-{}", number % VPAS)), ("tier".into(), "web".into())]
            .into_iter()
            .collect();
        let sizing = Sizing { containers, ..Sizing::default() }.into();
        put(view, Pod { meta: meta(format!("pod-{number}"), 1), labels, sizing, ..Pod::default() });
    }
}

fn samples(at: Timestamp) -> BTreeMap<Key, PodUsage> {
    let mut rng = fastrand::Rng::with_seed(at.as_second().unsigned_abs());
    let mut used = || Amounts {
        cpu: Quantity::from_millis(rng.i128(1..4000)),
        memory: Quantity::from_millis(rng.i128(1 << 37..1 << 40)),
    };
    let mut usage = |_| PodUsage { at, containers: CONTAINERS.map(|name| (name.into(), used())).into() };
    (0..PODS).map(|number| (Key::new("prod", format!("pod-{number}")), usage(()))).collect()
}

/// Plans until nothing is left to write, playing the server. Returns how many writes that took.
fn settle(view: &mut View, settings: &Settings, now: Timestamp) -> usize {
    let (history, mut writes) = (History::new(START), 0);
    while let subjects = view.take_outdated()
        && !subjects.is_empty()
    {
        for subject in subjects {
            for action in plan(Situation::new(view, &history, settings, now), &subject).actions {
                writes += usize::from(!action.is_look_up());
                match action {
                    Action::Resize(ResizeAction::SaveCheckpoint {
                        checkpoint, vpa, container, new, ..
                    }) => {
                        let meta = meta(checkpoint.key.name.to_string(), checkpoint.version + 1);
                        put(view, Checkpoint { meta, vpa, container, state: Ok(*new) });
                    }
                    Action::Resize(ResizeAction::SetRecommendation {
                        vpa, containers, conditions, ..
                    }) => {
                        let old = view.vpas().last_seen().get(&vpa.key).cloned().unwrap_or_default();
                        put(
                            view,
                            Vpa {
                                meta: Meta { version: vpa.version + 1, ..vpa },
                                recommendations: containers,
                                conditions,
                                ..old
                            },
                        );
                    }
                    _ => {}
                }
            }
        }
    }
    writes
}
