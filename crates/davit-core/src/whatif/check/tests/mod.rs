//! A cluster to check, which starts healthy.

mod accepts;
mod hazards;
mod pdbs;
mod room;
mod what_ifs;

use super::*;
use crate::{
    cluster::{Deployment, Owner, Pdb, Pod},
    kernel::Amount,
    testing::*,
};

const NO_FINDING: [&str; 0] = [];

/// Four nodes. The even ones are in zone `a`, and the odd ones in `b`.
fn cluster() -> World {
    let mut world = World::pool(4);
    for number in 0..4 {
        label(&mut world, number, "kubernetes.io/hostname", &format!("n{number}"));
        label(&mut world, number, "topology.kubernetes.io/zone", ["a", "b"][number % 2]);
    }
    world
}

fn label(world: &mut World, number: usize, key: &str, value: &str) {
    world.change(number, |node| node.labels = node.labels.iter().chain([(key, value)]).collect());
}

/// The pod `<app>-<number>` of a Deployment.
fn pod_of(app: &str, number: usize, node: usize) -> Pod {
    Pod {
        labels: [("app", app)].into_iter().collect(),
        owner: Some(Owner::new("app", "Deployment", app).into()),
        ..replica(&format!("{app}-{number}"), node)
    }
}

/// Runs one pod of the app on each of these nodes, as `edit` makes it.
fn run_as(world: &mut World, app: &str, nodes: &[usize], edit: impl Fn(Pod) -> Pod) {
    for (number, node) in nodes.iter().enumerate() {
        world.put_pod(edit(pod_of(app, number, *node)));
    }
}

fn run(world: &mut World, app: &str, nodes: &[usize]) {
    run_as(world, app, nodes, |pod| pod);
}

fn owned_by(kind: &str, pod: Pod) -> Pod {
    let name = pod.labels.get("app").unwrap().to_owned();
    let is_daemon = kind == "DaemonSet";
    Pod { owner: Some(Owner::new("app", kind, &name).into()), is_daemon, belongs_to_node: is_daemon, ..pod }
}

fn amount(text: &str) -> Option<Amount> {
    Some(text.parse().map_or_else(|_| Amount::Text(text.into()), Amount::Count))
}

/// A PDB with this `minAvailable`, and with no status yet.
fn at_least(app: &str, least: &str) -> Pdb {
    Pdb { min_available: amount(least), is_relative: least.ends_with('%'), outdated: true, ..pdb(app, 0) }
}

/// A PDB with this `maxUnavailable`, and with no status yet.
fn at_most(app: &str, most: &str) -> Pdb {
    Pdb { max_unavailable: amount(most), is_relative: true, outdated: true, ..pdb(app, 0) }
}

fn surge(world: &mut World, app: &str) {
    world.settings.disruption.drain.surges = true;
    world.put("app", app, |meta| Deployment { meta, opts_in: Some(true), ..Deployment::default() });
}

fn answer(world: &World, question: &Question) -> Result<Checkup, String> {
    check(Situation::new(&world.view, &world.history, &world.settings, world.now), question)
}

fn lose(world: &World, loss: Loss) -> Checkup {
    answer(world, &Question { losses: vec![loss], ..Question::default() }).unwrap()
}

fn each_node(world: &World) -> Checkup {
    answer(world, &Question::default()).unwrap()
}

/// The severity and the id of each finding that nobody has accepted.
fn found(checkup: &Checkup) -> Vec<String> {
    let open = checkup.findings.iter().filter(|it| it.accepted_by.is_none());
    open.map(|finding| format!("{:?} {}", finding.severity, finding.id)).collect()
}

/// What the first finding of this kind says, with its fix.
fn said(checkup: &Checkup, kind: FindingKind) -> String {
    let finding = checkup.findings.iter().find(|finding| finding.kind == kind).unwrap();
    format!("{} {}", finding.message, finding.fix)
}
