//! What the ledger keeps, and what happens when it is full or the view is unknown.

use serde_json::json;

use super::{of, pending};
use crate::{
    cluster::Node,
    disruption::{action::DisruptionAction, budget::ledger::Ledger, record::Record},
    jobs::{Action, Observation},
    kernel::{Cause, Outcome, Subject, Update, WorkloadId},
    testing::*,
};

#[test]
fn an_undone_records_slot_is_kept_for_a_late_fence_though_its_node_has_changed() {
    let mut world = World::pool(2);
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.settle_with(|action| {
        matches!(action, Action::Disruption(DisruptionAction::Fence { .. }))
            .then(|| Outcome::Unknown("no answer".into()))
    });
    world.change(0, |node| node.boot_id = Some("another".into()));
    world.delete::<Record>("", "r0");
    assert_eq!(world.fenced(), NONE);
    world.pass(60);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn a_slot_that_holds_its_workloads_by_id_is_still_waited_on() {
    let id = WorkloadId::of("app", "Deployment", "web");
    let stored = json!([{"node": "n0", "record": "gone", "version": 1, "nodeVersion": 1, "since": at(-60), "endedAt": at(-50),
        "pools": ["(default)"], "settleSeconds": 300, "workloads": [[id, 1]]}]);
    let mut world = World::pool(3);
    world.put_pod(pending(replica("b", 2)));
    world.put("davit", "davit-ledger", |meta| Ledger {
        meta,
        slots: serde_json::from_value(stored).unwrap(),
        ..Ledger::default()
    });
    world.ask(1, Cause::Manual, None);
    assert!(world.told(1).contains("Deployment app/web from n0"));
    world.put_pod(replica("b", 2));
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn more_losses_than_the_ledger_holds_halt_the_work_and_still_fit_it() {
    let mut world = World::pool(2);
    (0..4000).for_each(|number| {
        world.put_pod(of("StatefulSet", &format!("{number:063}"), &format!("p{number}"), 0))
    });
    world.delete::<Node>("", "n0");
    let Action::Disruption(DisruptionAction::WriteLedger { losses, .. }) =
        world.plan_for(&Subject::Queue).actions.remove(0)
    else {
        panic!()
    };
    assert!(losses.incomplete && losses.workloads.len() > 2000);
    assert!(json!(losses).to_string().len() < 800_000);
}

#[test]
fn a_kind_that_cannot_be_listed_holds_the_queue_by_name() {
    let failed: [(Observation, _); 3] = [
        (Observation::Policy(Update::Failed("500".into())), "DisruptionPolicies (500)"),
        (Observation::Pod(Update::Failed("500".into())), "pods (500)"),
        (Observation::Node(Update::Failed("500".into())), "nodes (500)"),
    ];
    for (failure, words) in failed {
        let mut world = World::pool(2);
        world.view.observe(failure);
        world.ask(0, Cause::Manual, None);
        assert_eq!(world.fenced(), NONE);
        assert!(world.record("r0").status.message.as_ref().unwrap().contains(words));
        world.heal();
        assert_eq!(world.fenced(), [0]);
    }
}
