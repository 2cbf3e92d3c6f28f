//! The tests of the budget step, and the helpers that they share.

mod gate;
mod ledger;
mod lost_machines;
mod lost_pods;
mod pace;
mod query_gates;
mod queue;
mod stuck;
mod unseen_losses;
mod windows;

use serde_json::json;

use crate::{
    cluster::{Node, Owner, OwnerSnapshot, Pod, PodPhase, Readiness, Workload},
    disruption::budget::{
        ledger::Ledger,
        losses::{Losses, PoolSnapshot},
    },
    jobs::{Fact, Observation, Observed, View},
    kernel::{Cause, History, Meta, Table, Update},
    testing::*,
};

fn of(kind: &str, app: &str, name: &str, node: usize) -> Pod {
    Pod { owner: Some(Owner::new("app", kind, app).into()), ..replica(name, node) }
}

fn pending(pod: Pod) -> Pod {
    Pod { ready: false, phase: PodPhase::Pending, node: None, ..pod }
}

impl World {
    fn losses(&self) -> &Losses {
        &self.view.ledger().unwrap().losses
    }

    fn halts(&mut self) -> Vec<String> {
        self.pass(1);
        self.settle();
        self.losses().halts().collect()
    }

    fn owner_says(&mut self, kind: &str, look: OwnerSnapshot) {
        let owner = of(kind, "web", "", 0).workload().unwrap();
        self.view.observe(Observation::Cloud(Fact::Owner { owner, look: look.into() }, self.now));
    }

    fn group_says(&mut self, instance: &str, pool: PoolSnapshot) {
        self.view.observe(Observation::Cloud(Fact::Pool { instance: instance.into(), pool }, self.now));
    }

    fn join(&mut self, number: usize) {
        let (labels, created) = ([("pool", "web")].into_iter().collect(), self.now);
        let node = Node { labels, readiness: Readiness::Ready, was_ever_ready: true, ..Node::default() };
        self.put("", &format!("n{number}"), |meta| Node { meta: Meta { created, ..meta }, ..node });
    }

    /// A new process, which has only what the API server holds.
    fn restart(&mut self) {
        fn copy<T: Observed>(view: &mut View, table: &Table<T>) {
            table.iter().for_each(|item| view.observe(T::observed(Update::Changed(item.clone()))));
        }
        let old = std::mem::take(&mut self.view);
        self.history = History::new(self.now);
        copy(&mut self.view, old.nodes());
        copy(&mut self.view, old.records());
        copy(&mut self.view, old.pods().last_seen());
        copy(&mut self.view, old.policies().last_seen());
        copy(&mut self.view, old.ledgers().last_seen());
        self.pass(0);
    }

    fn resume(&mut self) {
        let ledger = self.view.ledger().unwrap().clone();
        self.put("davit", "davit-ledger", |meta| Ledger { meta, losses: ledger.losses.resumed(), ..ledger });
    }
}

fn wants(replicas: u32) -> OwnerSnapshot {
    OwnerSnapshot::Found(Workload { replicas: Some(replicas), ..Workload::default() })
}

/// `n0` is drained of one of an app's two pods, and `n1` is queued.
fn after_first_drain(kind: &str) -> World {
    let mut world = World::pool(4);
    world.put_pod(of(kind, "web", "a", 0));
    world.put_pod(of(kind, "web", "b", 3));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!(world.fenced(), [0]);
    world
}

/// The machines of these nodes were reclaimed, and `n5` is queued behind a budget of 1.
fn after_reclaiming(numbers: &[usize]) -> World {
    let mut world = World::pool(6);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    numbers.iter().for_each(|number| world.ask(*number, Cause::SpotInterruption, Some(120)));
    world.settle();
    world.pass(2);
    world.settle();
    numbers.iter().for_each(|number| world.delete::<Node>("", &format!("n{number}")));
    world.restart();
    world.ask(5, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world
}
