//! Who gets a slot, in which order, and what the others are told.

use serde_json::json;

use crate::{
    cluster::{ConditionStatus, Node, NodeCondition, Readiness, Taint},
    disruption::{
        action::DisruptionAction,
        budget::ledger::{Ledger, Slot},
        policy::{Holder, HolderReason},
        record::{Phase, Record},
    },
    jobs::{Action, Observation},
    kernel::{Cause, Meta, Outcome, Step, Subject, Update, time::seconds},
    testing::*,
};

fn limited(size: usize, budget: serde_json::Value) -> World {
    let mut world = World::pool(size);
    world.put_policy("web", json!({"nodeSelector": {"matchLabels": {"pool": "web"}}, "budgets": [budget]}));
    world
}

fn ask_all(world: &mut World, numbers: impl IntoIterator<Item = usize>, cause: Cause) {
    for number in numbers {
        world.ask(number, cause, None);
    }
}

#[test]
fn with_no_policy_a_tenth_of_the_nodes_go_at_once() {
    let mut world = World::pool(11);
    world.put_pdb(pdb("web", 0));
    (0..4).for_each(|number| world.put_pod(replica(&format!("p{number}"), number)));
    ask_all(&mut world, 0..4, Cause::Manual);
    assert_eq!(world.fenced(), [0, 1]);
    assert!(world.told(2).contains("default pace of manual drains"));

    let mut world = World::pool(11);
    ask_all(&mut world, 0..2, Cause::Rollout);
    ask_all(&mut world, 2..4, Cause::Unhealthy);
    assert_eq!(world.fenced(), [0, 1]);
    assert!(world.told(2).contains("default budget of 10% allows 2 down, and has n0 (Disrupted), n1"));
}

#[test]
fn a_slot_is_in_the_ledger_before_the_fence_and_goes_to_the_longest_wait() {
    let mut world = limited(4, json!({"nodes": 1}));
    for number in [2, 3, 0] {
        world.ask(number, Cause::Manual, None);
        world.pass(1);
    }
    let lost = Outcome::Unknown("no answer".into());
    let applied = world.settle_with(failing(Step::WriteLedger, lost));
    assert!(
        applied.iter().all(|action| !matches!(action, Action::Disruption(DisruptionAction::Fence { .. })))
    );
    assert!(world.record("r2").status.message.as_ref().unwrap().contains("ledger, which cannot be written"));

    assert_eq!(world.fenced(), [2]);
    let place = |world: &World, name| world.record(name).status.queue.as_ref().unwrap().position;
    assert_eq!([place(&world, "r3"), place(&world, "r0")], [Some(1), Some(2)]);
    world.cancel(2);
    assert_eq!(world.fenced(), [3]);
    world.delete::<Record>("", "r3");
    assert_eq!(world.fenced(), [0]);
    assert_eq!(world.view.slots().len(), 1);
}

#[test]
fn everything_that_is_down_counts_and_status_names_it() {
    let taint = |key| vec![Taint::no_schedule(key, "")];
    type Way<'a> = &'a dyn Fn(&mut Node);
    let report = |kind: &str| NodeCondition { kind: kind.into(), status: ConditionStatus::True, since: None };
    let ways: [(Way<'_>, _); 9] = [
        (&|node| node.conditions = [report("DrainInProgress")].into(), HolderReason::OtherTool),
        (
            &|node| node.conditions = [report("GracefulNodeShutdownInProgress")].into(),
            HolderReason::OtherTool,
        ),
        (&|node| node.readiness = Readiness::NotReady, HolderReason::NotReady),
        (&|node| node.readiness = Readiness::Unreachable, HolderReason::NotReady),
        (&|node| node.cordoned = true, HolderReason::Cordoned),
        (&|node| node.is_deleting = true, HolderReason::Deleting),
        (&|node| node.is_rebooting = true, HolderReason::Kured),
        (&|node| node.taints = taint("karpenter.sh/disrupted"), HolderReason::Karpenter),
        (&|node| node.taints = taint("ToBeDeletedByClusterAutoscaler"), HolderReason::ClusterAutoscaler),
    ];
    for (take_out, reason) in ways {
        let mut world = limited(3, json!({"nodes": "1%"}));
        world.change(1, take_out);
        world.ask(0, Cause::Manual, None);
        assert_eq!(world.fenced(), NONE, "{reason}");
        assert_eq!(
            world.policy("web").holders,
            Some(vec![Holder { node: "n1".into(), reason, disruption: None }])
        );
        assert_eq!(world.policy("web").queued, Some(1));
    }
}

#[test]
fn a_joining_node_counts_neither_way_until_it_has_failed_to_join() {
    let mut world = limited(3, json!({"nodes": "50%"}));
    world.delete::<Node>("", "n2");
    let labels = world.numbered(0).labels.clone();
    world.put("", "n2", |meta| Node { meta: Meta { created: at(0), ..meta }, labels, ..Node::default() });
    ask_all(&mut world, 0..2, Cause::Manual);
    assert_eq!(world.fenced(), [0]);
    assert_eq!((world.policy("web").nodes, world.policy("web").down), (Some(2), Some(1)));
    world.advance_to(900);
    assert_eq!(world.fenced(), [0]);
    assert_eq!((world.policy("web").nodes, world.policy("web").down), (Some(3), Some(2)));
}

#[test]
fn a_notice_never_waits_and_counts_before_its_fence_is_up() {
    let mut world = limited(4, json!({"nodes": 1}));
    world.ask(1, Cause::SpotInterruption, Some(120));
    world.ask(2, Cause::ScaleIn, None);
    world.ask(0, Cause::Manual, None);
    assert!(
        world.plan_for(&Subject::Queue).actions.iter().all(|action| action.key().step != Step::WriteLedger)
    );
    assert_eq!(world.fenced(), [1, 2]);
}

#[test]
fn work_with_a_deadline_queues_until_its_latest_start() {
    for (grace, starts_at) in [(30, 500), (700, 290)] {
        let mut world = limited(2, json!({"nodes": 0}));
        world.put_pod(with(replica("a", 0), |it| it.grace = seconds(grace)));
        world.ask(0, Cause::ScheduledMaintenance, Some(1000));
        assert!(world.told(0).contains(&format!("starts by {}", at(starts_at))));
        assert_eq!(
            world.plan_for(&Subject::Node("n0".into())).timer.wake_at.map(|time| time <= at(starts_at)),
            Some(true)
        );
        world.advance_to(starts_at - 1);
        assert_eq!(world.fenced(), NONE);
        world.advance_to(starts_at);
        assert_eq!(world.fenced(), [0]);
    }
}

#[test]
fn a_dead_node_needs_no_slot_and_a_cordoned_pool_goes_by_the_budget() {
    let mut world = limited(3, json!({"nodes": 0}));
    world.change(1, |node| node.readiness = Readiness::Unreachable);
    ask_all(&mut world, 0..2, Cause::Manual);
    assert_eq!(world.fenced(), [1]);

    let mut world = limited(5, json!({"nodes": 2}));
    (0..5).for_each(|number| world.change(number, |node| node.cordoned = true));
    ask_all(&mut world, 0..5, Cause::Manual);
    assert_eq!(world.fenced(), [0, 1]);
    world.delete::<Node>("", "n0");
    assert_eq!(world.fenced(), [1, 2]);
}

#[test]
fn every_budget_binds_by_zone_by_cause_and_in_its_window() {
    let mut world = limited(6, json!({"nodes": 1, "per": "zone"}));
    ask_all(&mut world, [0, 2, 3, 5], Cause::Manual);
    assert_eq!(world.fenced(), [0, 3]);

    // It is 09:00 in Berlin.
    let mut world = limited(6, json!({"nodes": 2}));
    let freeze = json!({"nodes": 0, "causes": ["Rollout"], "schedule": "0 9 * * *", "duration": "1h", "timeZone": "Europe/Berlin"});
    world.put_policy("freeze", json!({"budgets": [freeze]}));
    ask_all(&mut world, 0..2, Cause::Rollout);
    world.ask(2, Cause::Manual, None);
    assert_eq!(world.fenced(), [2]);
    world.advance_to(3600);
    assert_eq!(world.fenced(), [0, 2]);
}

#[test]
fn control_plane_nodes_go_one_at_a_time_and_only_beside_ready_ones() {
    let mut world = World::pool(3);
    for number in 0..3 {
        world.change(number, |node| {
            node.labels = [("node-role.kubernetes.io/control-plane", "")].into_iter().collect()
        });
    }
    world.change(2, |node| node.readiness = Readiness::NotReady);
    ask_all(&mut world, 0..2, Cause::Manual);
    assert_eq!(world.fenced(), NONE);
    world.change(2, |node| node.readiness = Readiness::Ready);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_pause_an_invalid_policy_or_a_marked_node_stops_voluntary_work_alone() {
    for (spec, words) in [
        (json!({"paused": true}), "which is paused"),
        (
            json!({"budgets": [{"nodes": 5, "schedule": "@daily", "duration": "1h", "timeZone": "CEST+"}]}),
            "timeZone",
        ),
        (json!({"budgets": [{"nodes": "101%"}]}), "budgets[0].nodes"),
        (json!({"budgets": [{"nodes": 1, "per": "a b"}]}), "per"),
        (json!({"settleTimeout": "999d"}), "settleTimeout"),
        (json!({"nodeSelector": {"matchLabels": {"pool ": "web"}}}), "nodeSelector"),
        (json!({"budgets": "all"}), "invalid type"),
    ] {
        let mut world = World::pool(3);
        world.put_policy("all", spec);
        world.ask(0, Cause::Manual, None);
        world.ask(1, Cause::SpotInterruption, Some(120));
        assert_eq!(world.fenced(), [1], "{words}");
        assert!(world.told(0).contains(words), "{}", world.told(0));
        let condition = &world.policy("all").conditions.as_ref().unwrap()[0];
        assert_eq!(condition.message.contains(words), condition.status == "False");
    }
    let mut world = World::pool(1);
    world.change(0, |node| node.do_not_disrupt = Some("karpenter.sh/do-not-disrupt"));
    world.ask(0, Cause::Manual, None);
    assert!(world.told(0).contains("karpenter.sh/do-not-disrupt"));
}

#[test]
fn a_slot_whose_record_is_not_yet_seen_is_kept_and_a_stale_one_is_decided_again() {
    let slot = |version| Slot {
        node: "n1".into(),
        record: "uid-r1".into(),
        version,
        since: at(0),
        ..Slot::default()
    };
    let mut world = limited(3, json!({"nodes": 1}));
    world.ask(0, Cause::Manual, None);
    world.put("davit", "davit-ledger", |meta| Ledger {
        meta,
        slots: vec![slot(u64::MAX)],
        ..Ledger::default()
    });
    assert_eq!(world.fenced(), NONE);

    let mut world = limited(3, json!({"nodes": 1}));
    world.ask(1, Cause::Manual, None);
    world.put("davit", "davit-ledger", |meta| Ledger { meta, slots: vec![slot(1)], ..Ledger::default() });
    world.change(2, |node| node.readiness = Readiness::NotReady);
    world.advance_to(15);
    assert_eq!(world.fenced(), NONE);
    world.advance_to(60);
    world.settle();
    assert_eq!(world.view.slots(), []);
}

#[test]
fn a_cancelled_records_slot_is_kept_while_its_fence_may_still_land() {
    let mut world = limited(2, json!({"nodes": 1}));
    ask_all(&mut world, 0..2, Cause::Manual);
    world.settle_with(|action| {
        (action.key().step != Step::WriteLedger).then(|| Outcome::Unknown("no answer".into()))
    });
    world.cancel(0);
    assert_eq!(world.fenced(), NONE);
    world.pass(60);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn a_record_joins_a_drain_under_way_and_keeps_its_fence() {
    let mut world = limited(2, json!({"nodes": 0}));
    world.ask(0, Cause::SpotInterruption, Some(120));
    world.settle();
    let mut manual =
        Record { meta: meta("", "manual"), status: Default::default(), ..world.record("r0").clone() };
    (manual.spec.cause, manual.spec.deadline) = (Cause::Manual, None);
    world.put_record(manual);
    world.cancel(0);
    assert!(
        world
            .settle()
            .iter()
            .all(|action| !matches!(action, Action::Disruption(DisruptionAction::Unfence { .. })))
    );
    assert_eq!(world.phase("manual"), Phase::Drained);
}

#[test]
fn nothing_voluntary_starts_on_a_stale_view_of_the_policies() {
    let mut world = World::pool(2);
    world.view.observe(Observation::Policy(Update::Current(at(-30))));
    world.ask(0, Cause::Manual, None);
    world.ask(1, Cause::SpotInterruption, Some(120));
    assert_eq!(world.fenced(), [1]);
    assert_eq!(world.phase("r0"), Phase::Queued);
}

#[test]
fn no_slot_exceeds_a_budget_and_nothing_waits_that_could_go() {
    for seed in 0..150 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (size, allowed, per_zone) = (rng.usize(2..9), rng.usize(..5), rng.usize(1..3));
        let mut world = World::pool(size);
        world.put_policy("a", json!({"budgets": [{"nodes": allowed}]}));
        world.put_policy("b", json!({"budgets": [{"nodes": per_zone, "per": "zone"}]}));
        let is_down = |node: &&Node| node.note.is_some() || node.is_rebooting;
        let has_room = |world: &World, node: &Node| {
            let others =
                || world.view.nodes().iter().filter(is_down).filter(|other| other.name() != node.name());
            others().count() < allowed
                && others().filter(|other| other.labels.get("zone") == node.labels.get("zone")).count()
                    < per_zone
        };
        for _ in 0..12 {
            let number = rng.usize(..size);
            match (rng.u8(..4), world.view.records().named(&format!("r{number}").into())) {
                (0, _) if world.numbered(number).note.is_none() => {
                    world.change(number, |node| node.is_rebooting ^= true)
                }
                (_, None) => world.ask(number, Cause::Manual, None),
                _ if !world.numbered(number).is_rebooting => world.cancel(number),
                _ => {}
            }
            let before = world.view.nodes().iter().filter(|node| node.note.is_some()).map(|node| node.name());
            let before: Vec<_> = before.collect();
            world.settle();
            for record in world.view.records().iter().filter(|record| !record.has_ended()) {
                let node = world.view.nodes().named(record.node_name().unwrap()).unwrap();
                if !before.contains(&node.name()) {
                    assert_eq!(
                        node.note.is_some(),
                        has_room(&world, node),
                        "seed {seed}, {:?}",
                        record.status
                    );
                }
            }
        }
    }
}
