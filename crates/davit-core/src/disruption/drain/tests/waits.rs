//! What a drain waits for, and what follows it.

use serde_json::json;

use crate::{
    cluster::{Attachment, EXCLUSION_LABEL, Marker, Owner, Pod, Service, Toleration, VolumeClaim},
    disruption::{
        action::DisruptionAction,
        policy::{AfterDrain, Policy},
        record::{Phase, Record},
    },
    jobs::{Action, Observation, View},
    kernel::{Cause, History, Outcome, Step, Update},
    testing::*,
};

fn under(spec: serde_json::Value, pods: impl IntoIterator<Item = Pod>) -> World {
    let mut world = World::pool(2);
    world.put_policy("all", spec);
    pods.into_iter().for_each(|pod| world.put_pod(pod));
    world
}

fn marked(name: &str, until: Option<i64>) -> Pod {
    with(replica(name, 0), |it| {
        it.marker = Some(Marker::DoNotDisrupt { key: "a-marker", until: until.map(at) })
    })
}

fn daemon(name: &str) -> Pod {
    Pod { is_daemon: true, belongs_to_node: true, ..replica(name, 0) }
}

#[test]
fn markers_hold_a_voluntary_drain_until_they_lapse_or_a_deadline_presses() {
    let skipped = with(replica("skipped", 0), |it| it.marker = Some(Marker::Skip));
    let pods = [marked("ever", None), marked("brief", Some(60)), replica("plain", 0), skipped];
    let mut world = under(json!({}), pods.clone());
    world.ask(0, Cause::Manual, None);
    assert_eq!(pod_steps(&world.settle()), ["evict plain"]);
    assert!(world.told(0).contains("It has a-marker, until"));
    world.advance_to(60);
    assert_eq!(pod_steps(&world.settle()), ["evict brief"]);
    world.edit_record("r0", |spec| (spec.deadline, spec.force) = (Some(at(260)), true));
    assert_eq!(pod_steps(&world.settle()), ["evict skipped"]);
    world.advance_to(225);
    assert_eq!(pod_steps(&world.settle()), ["evict ever"]);

    let mut world = under(json!({}), pods);
    world.ask(0, Cause::SpotInterruption, Some(120));
    assert_eq!(pod_steps(&world.settle()).len(), 4);
}

#[test]
fn jobs_bare_pods_and_local_data_are_waited_for_only_as_policy_says() {
    let pods = [
        Pod { owner: Some(Owner::new("app", "Job", "job").into()), ..replica("job", 0) },
        Pod { owner: None, ..replica("bare", 0) },
        Pod { owner: None, is_safe_to_evict: true, ..replica("safe", 0) },
        Pod { has_local_data: true, ..replica("data", 0) },
        Pod { has_local_data: true, may_lose_local_data: true, ..replica("cache", 0) },
    ];
    let mut world = under(json!({}), pods.clone());
    world.ask(0, Cause::Manual, None);
    assert_eq!(pod_steps(&world.settle()).len(), 5);

    let mut world =
        under(json!({"drain": {"waitForJobs": "10m", "barePods": "Wait", "emptyDir": "Wait"}}), pods);
    world.ask(0, Cause::Manual, None);
    assert_eq!(pod_steps(&world.settle()), ["evict cache", "evict safe"]);
    world.advance_to(600);
    assert_eq!(pod_steps(&world.settle()), ["evict job"]);
}

#[test]
fn each_setting_comes_from_the_highest_priority_and_then_the_first_name() {
    let mut world = under(json!({"causes": [{"cause": "Manual", "action": "Record"}]}), [replica("a", 0)]);
    world.put_policy("later", json!({"causes": [{"cause": "Manual", "action": "Cordon"}]}));
    world.put_policy("silent", json!({"priority": 9}));
    world.ask(0, Cause::Manual, None);
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Noted));
    world.put_policy("later", json!({"priority": 1, "causes": [{"cause": "Manual", "action": "Cordon"}]}));
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert_eq!(world.fenced(), [0]);
    world.put_policy("silent", json!({"priority": 9, "causes": [{"cause": "Manual", "action": "Ignore"}]}));
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Finished));
}

#[test]
fn a_policys_lead_time_replaces_the_flags() {
    let mut world = under(json!({"causes": [{"cause": "ScheduledMaintenance", "leadTime": "2 Hours"}]}), []);
    world.ask(0, Cause::ScheduledMaintenance, Some(7300));
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Scheduled));
    world.advance_to(100);
    assert_eq!(world.fenced(), [0]);
}

#[test]
fn a_pause_stops_a_drain_under_way() {
    let mut world = under(json!({}), [marked("a", Some(60))]);
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.put_policy("all", json!({"paused": true}));
    world.advance_to(60);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    assert!(world.told(0).contains("paused"));
    world.put_policy("all", json!({}));
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn volumes_then_load_balancers_then_daemon_sets_come_before_drained() {
    let tolerant = with(daemon("tolerant"), |it| {
        it.tolerations = vec![Toleration { operator: "Exists".into(), ..Toleration::default() }];
        it.claims = vec!["kept".into()];
    });
    let opted_out = Pod { stops_with_node: Some(false), ..daemon("opted-out") };
    let pods =
        [replica("a", 0), daemon("logs"), Pod { critical: true, ..daemon("cni") }, tolerant, opted_out];
    let mut world = under(json!({"drain": {"loadBalancerDelay": "30s", "daemonSets": "Stop"}}), pods);
    world.put("app", "kept", |meta| VolumeClaim {
        meta,
        volume: Some("kept".into()),
        ..VolumeClaim::default()
    });
    for name in ["kept", "moving"] {
        world.put("", name, |meta| Attachment { meta, node: "n0".into(), volume: Some(name.into()) });
    }
    world.ask(0, Cause::Manual, None);
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
    assert_eq!(world.told(0), "Waiting for volume moving to detach.");
    world.delete::<Attachment>("", "moving");
    assert!(world.told(0).contains("load balancers"));
    assert_eq!(world.phase("r0"), Phase::Draining);
    world.advance_to(32);
    assert_eq!(pod_steps(&world.settle()), ["evict logs", "evict cni"]);
    assert_eq!(world.phase("r0"), Phase::Drained);
}

#[test]
fn a_volume_is_waited_for_only_until_the_time_out_or_the_deadline() {
    for (cause, deadline, until) in [(Cause::Manual, None, 300), (Cause::SpotInterruption, Some(120), 120)] {
        let mut world = under(json!({}), []);
        world.put("", "stuck", |meta| Attachment { meta, node: "n0".into(), volume: Some("stuck".into()) });
        world.ask(0, cause, deadline);
        for (second, phase) in [(0, Phase::Draining), (until - 1, Phase::Draining), (until, Phase::Drained)] {
            world.advance_to(second);
            world.settle();
            assert_eq!(world.phase("r0"), phase, "{cause} at {second}");
        }
    }
}

#[test]
fn a_local_service_keeps_its_only_node_in_the_load_balancer() {
    let start = |cause, deadline| {
        let mut world = under(json!({}), [daemon("ingress")]);
        world.put("app", "web", |meta| Service { meta, local_pods: "app=web".parse().ok() });
        world.ask(0, cause, deadline);
        world.settle();
        world
    };
    let is_excluded = |world: &World| world.numbered(0).labels.get(EXCLUSION_LABEL).is_some();
    assert!(is_excluded(&start(Cause::SpotInterruption, Some(120))));

    let mut world = start(Cause::Manual, None);
    world.put_pod(Pod { ready: false, ..replica("other", 1) });
    assert!(world.told(0).contains("Service app/web to be Ready on another node"));
    assert!(world.numbered(0).cordoned && !is_excluded(&world));
    world.put_pod(replica("other", 1));
    world.settle();
    assert!(is_excluded(&world));
    assert_eq!(world.phase("r0"), Phase::Drained);
}

#[test]
fn a_node_is_given_back_after_its_time_and_a_rebalance_always_lets_go() {
    let mut world =
        under(json!({"causes": [{"cause": "Manual", "then": "GiveBack", "giveBackAfter": "1m"}]}), []);
    world.ask(0, Cause::Manual, None);
    assert_eq!(world.fenced(), [0]);
    world.advance_to(60);
    assert_eq!((world.fenced(), world.phase("r0")), (vec![], Phase::Finished));

    for pods in [vec![], vec![marked("blocks", None)]] {
        let causes = json!([{"cause": "Rebalance", "action": "Drain"}]);
        let mut world = under(json!({"causes": causes, "drain": {"stuckTimeout": "2h"}}), pods);
        world.ask(0, Cause::Rebalance, None);
        world.settle();
        world.ask(1, Cause::Rollout, None);
        world.advance_to(3599);
        assert_eq!(world.fenced(), [0]);
        world.advance_to(3600);
        assert_eq!(world.fenced(), [1]);
    }
}

#[test]
fn a_machine_is_replaced_once_and_only_when_drained_and_not_kept_by_a_person() {
    let replacements = |world: &mut World| {
        world
            .settle()
            .iter()
            .filter(|action| matches!(action, Action::Disruption(DisruptionAction::ReplaceMachine { .. })))
            .count()
    };
    let mut world =
        under(json!({"causes": [{"cause": "Unhealthy", "then": "Replace"}]}), [marked("a", Some(60))]);
    world.ask(0, Cause::Unhealthy, None);
    assert_eq!(replacements(&mut world), 0);
    let mut manual = Record { meta: meta("", "manual"), ..world.record("r0").clone() };
    manual.spec.cause = Cause::Manual;
    world.put_record(manual);
    world.advance_to(60);
    assert_eq!(replacements(&mut world), 0);
    world.delete::<Record>("", "manual");
    assert_eq!(replacements(&mut world), 1);
    assert!(world.told(0).contains("is replacing it"));
    world.history = History::new(world.now);
    assert_eq!(replacements(&mut world), 0);
}

#[test]
fn a_record_keeps_what_follows_its_drain_while_the_policies_are_unknown() {
    let mut world = under(json!({"causes": [{"cause": "Unhealthy", "then": "Replace"}]}), []);
    world.ask(0, Cause::Unhealthy, None);
    world.settle_with(failing(Step::ReplaceMachine, Outcome::Unknown("lost".into())));
    assert_eq!(world.record("r0").status.then, Some(AfterDrain::Replace));
    let policy = world.view.policies().last_seen().iter().next().unwrap().meta.clone();
    // A new process has never seen the policy.
    world.delete::<Policy>("", &policy.key.name);
    world.view.observe(Observation::Policy(Update::Failed("HTTP 403".into())));
    // A change that is only a detail is not written at once.
    world.told(0);
    assert_eq!(world.record("r0").status.then, Some(AfterDrain::Replace));
}

#[test]
fn a_time_out_undoes_only_a_drain_that_still_has_pods() {
    let mut world = under(json!({}), [marked("a", None)]);
    world.put_policy("wide", json!({"budgets": [{"nodes": 2}]}));
    for number in 0..2 {
        world.ask(number, Cause::Manual, None);
        world.edit_record(&format!("r{number}"), |spec| spec.give_up_at = Some(at(60)));
    }
    assert_eq!(world.fenced(), [0, 1]);
    world.advance_to(60);
    world.put_pod(Pod { node: Some("n1".into()), ..marked("late", None) });
    assert_eq!((world.fenced(), world.phase("r0")), (vec![1], Phase::Cancelled));
}

#[test]
fn a_fence_stays_while_kured_reboots_the_node() {
    let mut world = under(json!({}), []);
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.change(0, |node| node.is_rebooting = true);
    world.cancel(0);
    assert_eq!(world.fenced(), [0]);
    world.change(0, |node| node.is_rebooting = false);
    assert_eq!(world.fenced(), NONE);
}

#[test]
fn an_agent_leaves_voluntary_work_to_a_controller_if_there_is_one() {
    for (has_controller, cause, deadline, is_drained) in [
        (false, Cause::Manual, None, true),
        (true, Cause::Manual, None, false),
        (true, Cause::ScheduledMaintenance, Some(1000), false),
        (true, Cause::ScheduledMaintenance, Some(20), true),
        (true, Cause::SpotInterruption, Some(120), true),
    ] {
        let mut world = World::new();
        let node = world.node().clone();
        world.view = View::partial();
        world.view.observe(Observation::ControllerLease(has_controller));
        world.put_node(node);
        world.put_pod(pod("a"));
        world.put_record(record("r", cause, deadline));
        world.view.observe(Observation::Node(Update::Current(world.now)));
        world.view.observe(Observation::Pod(Update::Current(world.now)));
        world.view.observe(Observation::Record(Update::Current(world.now)));
        world.settle();
        assert_eq!(world.phase("r"), if is_drained { Phase::Drained } else { Phase::Queued }, "{cause}");
    }
}
