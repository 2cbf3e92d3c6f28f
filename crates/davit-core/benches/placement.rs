//! Verdicts on placement, and `davit check`, at 5,000 nodes and 150,000 pods in memory.

use std::{
    collections::BTreeSet,
    process::ExitCode,
    sync::Arc,
    time::{Duration, Instant},
};

use davit_core::{
    cluster::{
        Amounts, Constraints, Container, CsiNode, Departure, Fit, Move, Node, NodeTerm, Owner, Pdb, Placer,
        Pod, PodTerm, Readiness, Size, Sizing, Spread, Template, Volume, VolumeClaim, VolumeTopology,
    },
    jobs::{Observed, Settings, Situation, View},
    kernel::{History, Key, Meta, NodeName, Quantity, Requirement, Selector, Update},
    whatif::check::{Question, check},
};
use fastrand::Rng;
use jiff::Timestamp;

const NODES: usize = 5000;
const PODS: usize = 150_000;
const ZONES: [&str; 3] = ["a", "b", "c"];
const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";
const DRIVER: &str = "disk.example.com";
const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn main() -> ExitCode {
    let mut is_met = true;
    for percent in [55, 95] {
        let (view, pods) = cluster(percent);
        println!("{NODES} nodes and {} pods, which ask for {percent}% of the CPU", pods.len());
        let verdicts = |nodes: &[usize]| {
            let closed: BTreeSet<NodeName> = nodes.iter().map(|number| node_name(*number).into()).collect();
            let is_moved =
                |pod: &&Pod| !pod.is_daemon && pod.node.as_ref().is_some_and(|it| closed.contains(it));
            let moves = pods.iter().filter(is_moved).map(Move::of).collect();
            let departure = Departure { closed, moves, ..Departure::default() };
            // A new placer has added nothing up yet, as in `davit plan`.
            timed(|| {
                let placements = Placer::new(&view).place(&departure);
                let count =
                    |fit| format!("{} {fit}", placements.iter().filter(|it| it.verdict == fit).count());
                Fit::ALL.iter().copied().map(count).collect::<Vec<_>>().join(", ")
            })
        };
        let mut nodes: Vec<_> = (0..NODES).step_by(125).map(|number| verdicts(&[number])).collect();
        nodes.sort();
        is_met &= report("One node, median of 40", &nodes[20], Duration::from_millis(50));
        is_met &= report("One node, slowest", &nodes[39], Duration::from_millis(50));
        let zone: Vec<_> = (0..NODES).step_by(ZONES.len()).collect();
        is_met &= report("A zone", &verdicts(&zone), Duration::from_secs(2));
        let (history, settings) = (History::new(NOW), Settings::default());
        let checked =
            timed(|| match check(Situation::new(&view, &history, &settings, NOW), &Question::default()) {
                Ok(checkup) => format!("{} findings", checkup.findings.len()),
                Err(error) => panic!("{error}"),
            });
        is_met &= report("The default check", &checked, Duration::from_secs(30));
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The time on a core and by the clock, and what came of it.
type Timed = (Duration, Duration, String);

fn timed(work: impl FnOnce() -> String) -> Timed {
    let on_core = || {
        // Linux brings the figure up to date when the thread yields.
        std::thread::yield_now();
        let text = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
        Some(Duration::from_nanos(text.split(' ').next()?.parse().ok()?))
    };
    let (before, began) = (on_core(), Instant::now());
    let outcome = work();
    let wall = began.elapsed();
    (before.zip(on_core()).map_or(wall, |(before, after)| after - before), wall, outcome)
}

fn report(what: &str, (cpu, wall, outcome): &Timed, aim: Duration) -> bool {
    let miss = if *cpu > aim { format!(". That misses the aim of {aim:?}") } else { String::new() };
    println!("  {what}: {cpu:.1?} of CPU, {wall:.1?} by the clock ({outcome}){miss}");
    miss.is_empty()
}

fn node_name(number: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number / 250, number % 250)
}

fn meta(namespace: &str, name: &str) -> Meta {
    Meta { key: Key::new(namespace, name), uid: format!("{name:0>36}").into(), version: 1, created: NOW }
}

fn put<T: Observed>(view: &mut View, object: T) {
    view.observe(T::observed(Update::Changed(object)));
}

fn is(key: &str, value: &str) -> Selector {
    Selector(vec![Requirement::In(key.into(), vec![value.into()])])
}

fn amounts(millicores: usize, mebibytes: usize) -> Amounts {
    let [cpu, memory] = [millicores, (mebibytes << 20) * 1000].map(|it| Quantity::from_millis(it as i128));
    Amounts { cpu, memory }
}

/// One workload. A third keep their pods on separate nodes, a third spread them over zones, and a tenth have volumes.
struct App {
    namespace: String,
    name: String,
    replicas: usize,
    millicores: usize,
    is_apart: bool,
    is_spread: bool,
    is_stateful: bool,
    needs_ssd: bool,
}

impl App {
    fn new(number: usize, rng: &mut Rng) -> Self {
        let usual = [1, 1, 2, 2, 3, 3, 3, 5, 6, 10, 20, 40];
        Self {
            namespace: format!("team-{}", rng.usize(..200)),
            name: format!("app-{number}"),
            replicas: if number.is_multiple_of(400) { 500 } else { usual[rng.usize(..usual.len())] },
            millicores: [50, 100, 100, 200, 250, 250, 500, 500, 1000, 2000][rng.usize(..10)],
            is_apart: rng.usize(..3) == 0,
            is_spread: rng.usize(..3) == 0,
            is_stateful: rng.usize(..10) == 0,
            needs_ssd: rng.usize(..10) == 0,
        }
    }

    /// What its pods have in common.
    fn pod(&self, rng: &mut Rng) -> Pod {
        let term = |key: &str| PodTerm {
            selector: is("app", &self.name),
            namespaces: vec![self.namespace.as_str().into()],
            namespace_selector: None,
            topology_key: key.into(),
        };
        let spread =
            Spread { term: term(ZONE), max_skew: rng.u32(1..=2), min_domains: 1, ..Spread::default() };
        let constraints = Constraints {
            anti_affinity: self.is_apart.then(|| term(HOSTNAME)).into_iter().collect(),
            spread: self.is_spread.then_some(spread).into_iter().collect(),
            ..Constraints::default()
        };
        let spec = Size {
            requests: amounts(self.millicores, self.millicores * rng.usize(1..=5)),
            ..Size::default()
        };
        let on_ssd = NodeTerm { labels: is("disk", "ssd"), ..NodeTerm::default() };
        let sizing = Sizing {
            containers: [Container { name: "main".into(), spec, ..Container::default() }].into(),
            node_terms: self.needs_ssd.then_some(on_ssd).into_iter().collect(),
            constraints: (self.is_apart || self.is_spread).then(|| constraints.into()),
            ..Sizing::default()
        };
        let kind = if self.is_stateful { "StatefulSet" } else { "Deployment" };
        Pod {
            labels: [("app", &*self.name), ("pod-template-hash", "5d8f7c9b6"), ("tier", "web")]
                .into_iter()
                .collect(),
            ready: true,
            owner: Some(Owner::new(&self.namespace, kind, &self.name).into()),
            sizing: sizing.into(),
            ..Pod::default()
        }
    }
}

/// The cluster, and its pods. Each node is just large enough for its pods to take about `percent` of its CPU.
fn cluster(percent: usize) -> (View, Vec<Pod>) {
    let (mut view, mut rng) = (View::default(), Rng::with_seed(1));
    let (mut pods, mut used) = (Vec::new(), vec![0; NODES]);
    let agent =
        App { millicores: 100, is_apart: false, is_spread: false, needs_ssd: false, ..App::new(0, &mut rng) };
    let owner = Some(Owner::new(&agent.namespace, "DaemonSet", &agent.name).into());
    let daemon = Pod { owner, is_daemon: true, belongs_to_node: true, ..agent.pod(&mut rng) };
    for (number, used) in used.iter_mut().enumerate() {
        let meta = meta(&agent.namespace, &format!("agent-{number}"));
        pods.push(Pod { meta, node: Some(node_name(number).into()), ..daemon.clone() });
        *used += agent.millicores;
    }
    for number in 1.. {
        let mut app = App::new(number, &mut rng);
        app.replicas = app.replicas.min(PODS - pods.len());
        if app.replicas == 0 {
            break;
        }
        add_app(&mut view, &app, &mut pods, &mut used, &mut rng);
    }
    for (number, used) in used.into_iter().enumerate() {
        let (name, millicores) = (node_name(number), used * 100 / percent);
        let disk = if has_ssd(number) { "ssd" } else { "hdd" };
        let labels =
            [(HOSTNAME, &*name), (ZONE, ZONES[number % 3]), ("disk", disk), ("kubernetes.io/os", "linux")];
        let node = Node {
            meta: meta("", &name),
            labels: labels.into_iter().collect(),
            readiness: Readiness::Ready,
            allocatable: amounts(millicores, millicores * 5),
            other_allocatable: [("pods".into(), Quantity::from_millis(110_000))].into(),
            ..Node::default()
        };
        put(&mut view, node);
        put(&mut view, CsiNode { meta: meta("", &name), limits: [(DRIVER.into(), 25)].into() });
    }
    view.observe(Pod::observed(Update::Listed { items: pods, version: 1 }));
    view.assume_current(NOW);
    let pods = view.pods().last_seen().iter().cloned().collect();
    (view, pods)
}

fn has_ssd(node: usize) -> bool {
    node.is_multiple_of(2)
}

fn add_app(view: &mut View, app: &App, pods: &mut Vec<Pod>, used: &mut [usize], rng: &mut Rng) {
    let (common, mut taken, first_zone) = (app.pod(rng), BTreeSet::new(), rng.usize(..3));
    for ordinal in 0..app.replicas {
        let (name, zone) = (format!("{}-{ordinal}", app.name), (first_zone + ordinal) % 3);
        let is_allowed = |node: &usize| {
            (!app.is_spread || node % 3 == zone)
                && (!app.needs_ssd || has_ssd(*node))
                && !(app.is_apart && taken.contains(node))
        };
        let allowed = std::iter::repeat_with(|| rng.usize(..NODES)).filter(is_allowed);
        let node = allowed.take(2).min_by_key(|node| used[*node]).unwrap_or_default();
        taken.insert(node);
        used[node] += app.millicores;
        let mut pod =
            Pod { meta: meta(&app.namespace, &name), node: Some(node_name(node).into()), ..common.clone() };
        if app.is_stateful {
            let term = NodeTerm { labels: is(ZONE, ZONES[node % 3]), ..NodeTerm::default() };
            let topology =
                Arc::new(VolumeTopology { node_terms: [term].into(), ..VolumeTopology::default() });
            put(
                view,
                Volume {
                    meta: meta("", &name),
                    csi: Some((DRIVER.into(), name.as_str().into())),
                    topology,
                    ..Volume::default()
                },
            );
            let volume = Some(name.as_str().into());
            put(view, VolumeClaim { meta: meta(&app.namespace, &name), volume, ..VolumeClaim::default() });
            pod.template = Template { claims: vec![name.into()], ..Template::default() }.into();
        }
        pods.push(pod);
    }
    if app.replicas > 1 && rng.bool() {
        let (meta, selector, all) =
            (meta(&app.namespace, &app.name), Some(is("app", &app.name)), app.replicas as i32);
        put(
            view,
            Pdb {
                meta,
                selector,
                allowed: 1,
                healthy: all,
                required: all - 1,
                expected: all,
                ..Pdb::default()
            },
        );
    }
}
