//! Small random clusters, drained by a plain scheduler in every order and with every choice of node.

use std::collections::{BTreeSet, HashSet};

use fastrand::Rng;

use super::*;

const NODES: [&str; 5] = ["a0", "a1", "b0", "b1", "c0"];
const APPS: [&str; 3] = ["api", "db", "web"];

/// An app, and whether the domains are zones. Otherwise they are hosts.
type Term = (usize, bool);

#[derive(Debug)]
struct App {
    cores: u32,
    priority: u32,
    has_port: bool,
    zone: Option<char>,
    near: Option<Term>,
    far: Option<Term>,
    /// Each with its `maxSkew` and `minDomains`.
    spread: Vec<(Term, usize, usize)>,
    honors_taints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    Running(usize),
    Terminating(usize),
    Pending,
    /// Gone, or yet to be made.
    Absent,
}

#[derive(Debug)]
struct Case {
    nodes: Vec<usize>,
    apps: Vec<App>,
    /// Each pod's app and node.
    pods: Vec<(usize, usize)>,
    is_lost: bool,
    is_surged: bool,
}

fn domain(node: usize, is_zone: bool) -> &'static str {
    if is_zone { &NODES[node][..1] } else { NODES[node] }
}

impl Case {
    fn draw(rng: &mut Rng) -> Self {
        let term = |rng: &mut Rng, own| (if rng.bool() { own } else { rng.usize(..APPS.len()) }, rng.bool());
        let mut apps = Vec::new();
        for own in 0..APPS.len() {
            let (app, is_zone) = term(rng, own);
            let keys = [is_zone, !is_zone].into_iter().take([0, 0, 0, 1, 1, 2][rng.usize(..6)]);
            apps.push(App {
                spread: keys
                    .map(|key| ((app, key), 1 + rng.usize(..4) / 3, 1 + rng.usize(..5) / 2))
                    .collect(),
                cores: rng.u32(..4),
                priority: rng.u32(..8) / 7,
                has_port: rng.u8(..6) == 0,
                zone: (rng.u8(..6) == 0).then(|| rng.char('a'..='c')),
                near: (rng.u8(..4) == 0).then(|| term(rng, own)),
                far: (rng.u8(..4) == 0).then(|| term(rng, own)),
                honors_taints: rng.u8(..4) == 0,
            });
        }
        let nodes: Vec<_> = (0..NODES.len()).filter(|node| *node == 0 || rng.u8(..4) > 0).collect();
        let mut pods: Vec<_> = (0..rng.usize(1..=3)).map(|_| (rng.usize(..APPS.len()), 0)).collect();
        for node in &nodes[1..] {
            pods.extend((0..rng.usize(..=2)).map(|_| (rng.usize(..APPS.len()), *node)));
        }
        let is_lost = rng.u8(..4) == 0;
        Self { nodes, apps, pods, is_lost, is_surged: !is_lost && rng.u8(..5) == 0 }
    }

    fn cluster(&self) -> Cluster {
        let mut cluster = Cluster::of(&self.nodes.iter().map(|it| NODES[*it]).collect::<Vec<_>>().join(" "));
        (cluster.is_lost, cluster.is_surged) = (self.is_lost, self.is_surged);
        let written = |(app, is_zone): Term| term(APPS[app], if is_zone { ZONE } else { HOST });
        for (number, (name, node)) in self.pods.iter().enumerate() {
            let app = &self.apps[*name];
            let constraint = |(term, skew, domains): &(Term, usize, usize)| {
                let policy = if app.honors_taints { "Honor" } else { "Ignore" };
                let rest = json!({"maxSkew": skew, "minDomains": domains, "nodeTaintsPolicy": policy, "whenUnsatisfiable": "DoNotSchedule"});
                merged(written(*term), rest)
            };
            let ports = json!([{"hostPort": u8::from(app.has_port)}]);
            let own = spec(json!({
                "containers": [{"name": "main", "ports": ports, "resources": {"requests": {"cpu": app.cores}}}],
                "priority": app.priority,
                "nodeSelector": app.zone.map(|zone| json!({ZONE: zone})),
                "topologySpreadConstraints": app.spread.iter().map(constraint).collect::<Vec<_>>(),
            }));
            let parts = [Some(own), app.near.map(written).map(near), app.far.map(written).map(far)];
            cluster.pod(&format!("{}-{number}", APPS[*name]), NODES[*node], parts.into_iter().flatten());
        }
        cluster
    }

    /// The first pods are those of the drained node. Their replacements come after all of today's pods.
    fn app_of(&self, pod: usize) -> usize {
        self.pods[pod % self.pods.len()].0
    }

    fn admits(&self, states: &[State], name: usize, node: usize) -> bool {
        let app = &self.apps[name];
        let placed = states.iter().enumerate().filter_map(|(pod, state)| match *state {
            State::Running(node) => Some((self.app_of(pod), node, true)),
            State::Terminating(node) => Some((self.app_of(pod), node, false)),
            State::Pending | State::Absent => None,
        });
        let placed: Vec<_> = placed.collect();
        let here = || placed.iter().filter(|it| it.1 == node).map(|it| &self.apps[it.0]);
        let selects = |node: usize| app.zone.is_none_or(|zone| NODES[node].starts_with(zone));
        let is_beside = |other, is_zone| domain(other, is_zone) == domain(node, is_zone);
        let has = |(app, is_zone): Term| placed.iter().any(|it| it.0 == app && is_beside(it.1, is_zone));
        let is_first = |(app, _): Term| app == name && placed.iter().all(|it| it.0 != app);
        let repels = |it: &(usize, usize, bool)| {
            self.apps[it.0].far.is_some_and(|(app, is_zone)| app == name && is_beside(it.1, is_zone))
        };
        let is_even = |&((counted, is_zone), skew, min_domains): &(Term, usize, usize)| {
            let is_included = |it: usize| selects(it) && (it != 0 || !(self.is_lost || app.honors_taints));
            let count = |of| {
                placed
                    .iter()
                    .filter(|it| it.2 && it.0 == counted && is_included(it.1) && domain(it.1, is_zone) == of)
                    .count()
            };
            let domains: BTreeSet<_> =
                self.nodes.iter().filter(|it| is_included(**it)).map(|it| domain(*it, is_zone)).collect();
            let lowest =
                if domains.len() < min_domains { None } else { domains.into_iter().map(count).min() };
            count(domain(node, is_zone)) + usize::from(counted == name) <= lowest.unwrap_or(0) + skew
        };
        selects(node)
            && (app.cores == 0 || here().map(|it| it.cores).sum::<u32>() + app.cores <= 4)
            && !(app.has_port && here().any(|it| it.has_port))
            && app.near.is_none_or(|term| has(term) || is_first(term))
            && !app.far.is_some_and(has)
            && !placed.iter().any(repels)
            && app.spread.iter().all(is_even)
    }

    /// Each state that one eviction, one end of a grace period, one binding or one preemption leads to.
    fn steps(&self, states: &[State]) -> Vec<Vec<State>> {
        let (mut next, count) = (Vec::new(), self.pods.len());
        let with = |changes: &[(usize, State)]| {
            let mut states = states.to_vec();
            changes.iter().for_each(|(pod, state)| states[*pod] = *state);
            states
        };
        let pending = || (count..states.len()).filter(|pod| states[*pod] == State::Pending);
        for (pod, state) in states.iter().enumerate().take(count) {
            match state {
                State::Running(0) if !self.is_surged => {
                    next.push(with(&[(pod, State::Terminating(0)), (count + pod, State::Pending)]))
                }
                State::Terminating(_) => next.push(with(&[(pod, State::Absent)])),
                _ => {}
            }
        }
        let is_drained = next.is_empty();
        for pod in pending() {
            let name = self.app_of(pod);
            let nodes: Vec<_> =
                self.nodes[1..].iter().filter(|node| self.admits(states, name, **node)).collect();
            next.extend(nodes.iter().map(|node| with(&[(pod, State::Running(**node))])));
            if !is_drained || !nodes.is_empty() {
                continue;
            }
            for node in &self.nodes[1..] {
                let is_victim = |it: &usize| {
                    states[*it] == State::Running(*node)
                        && self.apps[self.app_of(*it)].priority < self.apps[name].priority
                };
                let mut freed =
                    with(&(0..count).filter(is_victim).map(|it| (it, State::Absent)).collect::<Vec<_>>());
                if self.admits(&freed, name, *node) {
                    freed[pod] = State::Running(*node);
                    next.push(freed);
                }
            }
        }
        next
    }

    /// For each way that the drain can end, how many pods of each app are left Pending.
    fn endings(&self) -> BTreeSet<[usize; 3]> {
        let old = |(_, node): &(usize, usize)| {
            if *node == 0 && self.is_lost { State::Absent } else { State::Running(*node) }
        };
        let new = if self.is_lost || self.is_surged { State::Pending } else { State::Absent };
        let start: Vec<_> =
            self.pods.iter().map(old).chain(self.pods.iter().filter(|it| it.1 == 0).map(|_| new)).collect();
        let (mut endings, mut seen, mut stack) = (BTreeSet::new(), HashSet::new(), vec![start]);
        while let Some(states) = stack.pop() {
            let next = self.steps(&states);
            if next.is_empty() {
                let left = |app| {
                    (0..states.len())
                        .filter(|it| states[*it] == State::Pending && self.app_of(*it) == app)
                        .count()
                };
                endings.insert([0, 1, 2].map(left));
            }
            stack.extend(next.into_iter().filter(|it| seen.insert(it.clone())));
        }
        endings
    }
}

#[test]
fn a_lack_of_room_is_never_wrong_and_few_verdicts_are_unknown_or_too_hopeful() {
    let (mut all, mut too_hopeful) = (String::new(), 0);
    for seed in 0..1000 {
        let case = Case::draw(&mut Rng::with_seed(seed));
        let (cluster, endings) = (case.cluster(), case.endings());
        let placements = cluster.drain();
        let of_app = APPS.map(|app| {
            letters(
                &placements
                    .iter()
                    .filter(|it| it.pod.labels.get("app") == Some(app))
                    .cloned()
                    .collect::<Vec<_>>(),
            )
        });
        let count = |letter| [0, 1, 2].map(|app| of_app[app].matches(letter).count());
        let (refused, fitting, verdicts) = (count('n'), count('y'), of_app.concat());
        for left in &endings {
            assert!(
                (0..3).all(|app| left[app] >= refused[app]),
                "seed {seed}: {of_app:?}, {left:?}, {case:?}"
            );
            assert!(
                !verdicts.contains('c') || *left != refused,
                "seed {seed}: {of_app:?}, {left:?}, {case:?}"
            );
        }
        let most_left = |app: usize| endings.iter().map(|left| left[app]).max().unwrap();
        too_hopeful += (0..3)
            .map(|app| (fitting[app] + most_left(app)).saturating_sub(of_app[app].len()))
            .sum::<usize>();
        all += &verdicts;
    }
    let [fits, refused, contended, unknown] = ['y', 'n', 'c', '?'].map(|letter| all.matches(letter).count());
    println!(
        "{fits} fit ({too_hopeful} not always), {refused} do not, {contended} contended, {unknown} otherwise unknown"
    );
    assert!(refused > 300 && contended > 20);
    assert!(too_hopeful * 100 <= fits && unknown * 10 <= all.len());
}
