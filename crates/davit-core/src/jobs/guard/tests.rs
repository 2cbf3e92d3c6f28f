//! The guard's answers, with the leader's plans played beside them.

use serde_json::json;

use super::*;
use crate::{
    cluster::{Deferral, Marker, NodeClaim, NotNow, OWN_MARKER, Pod, Readiness, Taint},
    disruption::{EvictionReason, Exemption, Ledger, Phase, Record, Tool},
    jobs::{Observation, Situation},
    kernel::{Cause, Key, Outcome, Step, Update, WeeklyWindow},
    testing::*,
};

/// Four nodes, with the pod `p<i>` on node `i`.
fn pool() -> World {
    let mut world = World::pool(4);
    for number in 0..4 {
        world.put_pod(Pod { node: Some(format!("n{number}").into()), ..pod(&format!("p{number}")) });
    }
    world
}

fn asking_for(name: &str) -> Ask {
    Ask { pod: Key::new("app", name), user: "jane".into(), ..Ask::default() }
}

impl World {
    /// One answer, which is remembered and not stored.
    fn answer(&mut self, ask: &Ask) -> Verdict {
        let settings = GuardSettings { is_on: true };
        let situation = Situation::new(&self.view, &self.history, &self.settings, self.now);
        let answer = review(situation.for_job(&settings), ask);
        self.view.note_answer(ask, &answer, self.now);
        answer.verdict
    }

    fn store(&mut self) -> usize {
        let situation = Situation::new(&self.view, &self.history, &self.settings, self.now);
        let writes = unstored(situation.for_job(&self.settings.guard));
        for (_, action) in &writes {
            self.finish(action, Outcome::Applied);
        }
        writes.len()
    }

    /// One call, as the webhook handles it. Returns the reason for the answer.
    fn call(&mut self, name: &str) -> &'static str {
        let mut verdict = self.answer(&asking_for(name));
        self.store();
        self.settle();
        if matches!(verdict, Verdict::Hold { is_undecided: true, .. }) {
            verdict = self.answer(&asking_for(name));
            self.store();
            self.settle();
        }
        reason(&verdict)
    }

    /// Calls every 10 s for this long, and returns the last answer.
    fn keep_calling(&mut self, name: &str, seconds: i64) -> &'static str {
        (0..seconds / 10).fold("", |_, _| {
            self.pass(10);
            self.call(name)
        })
    }

    fn evictions(&self, node: usize) -> &Record {
        self.view.evictions_on(&format!("n{node}").into()).max_by_key(|it| it.meta.created).unwrap()
    }

    fn replicas(&self) -> u32 {
        self.view.deployments().last_seen().iter().next().unwrap().scale.value
    }

    fn close(&mut self, node: usize, key: &str) {
        self.change(node, |node| node.taints.push(Taint::no_schedule(key, "")));
    }

    fn change_pod(&mut self, name: &str, edit: impl FnOnce(Pod) -> Pod) {
        self.put_pod(edit(self.view.pods().last_seen().get(&Key::new("app", name)).unwrap().clone()));
    }
}

fn reason(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Pass { reason, .. } => reason.as_str(),
        Verdict::Hold { reason, .. } => reason.as_str(),
    }
}

fn paused() -> World {
    let mut world = pool();
    world.put_policy("all", json!({"paused": true}));
    world
}

#[test]
fn with_no_budget_every_node_passes_from_memory_and_is_counted_against_davits_own_work() {
    let mut world = pool();
    for name in ["p0", "p1", "p2"] {
        assert_eq!(reason(&world.answer(&asking_for(name))), "Clear");
    }
    assert_eq!((world.store(), world.store()), (3, 0));
    world.ask(3, Cause::Rollout, None);
    assert!(world.told(3).contains("allows 1 down, and has n0"), "{}", world.told(3));
    let status = &world.evictions(0).status;
    assert_eq!((status.phase, status.exemption), (Some(Phase::Draining), Some(Exemption::Admitted)));
    world.pass(60);
    assert_eq!(world.fenced(), [3]);
    assert_eq!(world.evictions(0).status.phase, Some(Phase::Finished));
}

#[test]
fn what_serves_nobody_or_is_going_anyway_passes_even_a_pause() {
    type Change = fn(&mut World);
    let changes: [(&str, Change); 12] = [
        ("Turn", |_| ()),
        ("Exempt", |world| world.change_pod("p0", |pod| Pod { ready: false, ..pod })),
        ("Exempt", |world| world.change_pod("p0", |pod| Pod { grace_ends: Some(at(9)), ..pod })),
        ("Exempt", |world| world.change_pod("p0", |pod| Pod { belongs_to_node: true, ..pod })),
        ("Own", |world| {
            world.change_pod("p0", |pod| Pod {
                labels: [("app.kubernetes.io/name", "davit")].into_iter().collect(),
                ..pod
            })
        }),
        ("NodeGoing", |world| world.change(0, |node| node.readiness = Readiness::Unreachable)),
        ("NodeGoing", |world| world.ask(0, Cause::SpotInterruption, Some(120))),
        ("NodeGoing", |world| world.ask(0, Cause::Manual, Some(120))),
        ("Turn", |world| world.ask(0, Cause::ScheduledMaintenance, Some(1_000_000))),
        ("NodeGoing", |world| {
            let node_name = Some("n0".into());
            world.put("", "claim", |meta| NodeClaim {
                meta,
                node_name,
                has_deadline: true,
                ..NodeClaim::default()
            })
        }),
        ("Unguarded", |world| world.change(0, |node| node.is_unguarded = true)),
        ("FailedOpen", |world| world.now = at(26)),
    ];
    for (place, (wanted, change)) in changes.into_iter().enumerate() {
        let mut world = paused();
        change(&mut world);
        assert_eq!(reason(&world.answer(&asking_for("p0"))), wanted, "change {place}");
    }
    let successor = Ask { uid: Some("an earlier pod".into()), ..asking_for("p0") };
    assert_eq!(reason(&paused().answer(&successor)), "Exempt");
}

#[test]
fn a_dry_run_passes_says_what_would_hold_it_and_leaves_nothing() {
    let mut world = paused();
    let verdict = world.answer(&Ask { is_dry_run: true, ..asking_for("p0") });
    assert!(
        matches!(&verdict, Verdict::Pass { warning: Some(text), .. } if text.contains("paused")),
        "{verdict:?}"
    );
    assert_eq!(world.store(), 0);
}

#[test]
fn a_watch_that_has_just_failed_holds_an_eviction_for_a_moment_and_then_fails_open() {
    let mut world = pool();
    world.view.observe(Observation::Pod(Update::Failed("429".into())));
    assert_eq!(reason(&world.answer(&asking_for("p0"))), "View");
    assert_eq!(reason(&world.answer(&asking_for("unseen"))), "FailedOpen");
    world.now = at(25);
    assert_eq!(reason(&world.answer(&asking_for("p1"))), "FailedOpen");
}

#[test]
fn a_hold_that_no_leader_takes_up_fails_open() {
    let mut world = paused();
    for (wait, wanted) in [(0, "Turn"), (19, "Turn"), (1, "FailedOpen")] {
        world.pass(wait);
        assert_eq!(reason(&world.answer(&asking_for("p0"))), wanted);
        world.store();
    }
}

#[test]
fn a_hold_lasts_as_long_as_suits_its_caller_whichever_replica_answers() {
    for (taint, is_spot, seconds) in [
        ("example.com/other", false, 480),
        ("ToBeDeletedByClusterAutoscaler", false, 3300),
        ("karpenter.sh/disrupted", false, 3300),
        ("karpenter.sh/disrupted", true, 40),
    ] {
        let mut world = paused();
        world.close(0, taint);
        if is_spot {
            world.change(0, |node| {
                node.labels = [("karpenter.sh/capacity-type", "spot")].into_iter().collect()
            });
        }
        world.call("p0");
        world.view.guard = GuardIndex::default();
        assert_eq!(world.keep_calling("p0", seconds - 10), "Turn", "{taint}");
        assert_eq!(world.keep_calling("p0", 10), "HoldRanOut", "{taint}");
    }
}

#[test]
fn a_pod_whose_turn_runs_out_still_gets_its_replacement_for_a_while() {
    let mut world = surging(&[0]);
    world.put_policy("all", json!({"paused": true}));
    world.call("old0");
    assert_eq!((world.keep_calling("old0", 470), world.replicas()), ("Turn", 1));
    assert_eq!((world.keep_calling("old0", 240), world.replicas()), ("Replacement", 2));
    assert_eq!(world.keep_calling("old0", 10), "HoldRanOut");
}

#[test]
fn an_app_gets_its_replacement_first_and_its_count_back() {
    let mut world = surging(&[0]);
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2));
    world.put_pod(Pod { ready: false, ..replica("new", 1) });
    assert_eq!(world.call("old0"), "Replacement");
    world.put_pod(replica("new", 1));
    assert_eq!(world.call("old0"), "Clear");
    world.delete::<Pod>("app", "old0");
    world.put_pod(Pod { ready: false, ..replica("surplus", 1) });
    assert!(pod_steps(&world.settle()).is_empty());
    assert_eq!(world.replicas(), 1);
}

#[test]
fn asking_for_every_new_pod_never_takes_an_app_past_twice_its_size() {
    let mut rng = fastrand::Rng::with_seed(18);
    for size in 1..=3 {
        let mut world = surging(&vec![0; size]);
        for round in 0..30 {
            let names: Vec<_> =
                world.view.pods().last_seen().iter().map(|pod| pod.meta.key.name.clone()).collect();
            world.call(rng.choice(&names).unwrap());
            if names.len() < world.replicas() as usize {
                world.put_pod(replica(&format!("new{round}"), rng.usize(..4)));
            }
        }
        assert_eq!(world.replicas() as usize, 2 * size);
    }
}

#[test]
fn a_surge_survives_an_autoscaler_that_gives_up_and_is_undone_when_it_has_stopped_for_good() {
    let mut world = surging(&[0]);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.close(0, "ToBeDeletedByClusterAutoscaler");
    assert_eq!(world.keep_calling("old0", 120), "Replacement");
    world.change(0, |node| node.taints.clear());
    world.put_pod(replica("new", 1));
    world.pass(600);
    world.settle();
    assert_eq!(
        (world.evictions(0).status.phase, world.replicas(), world.view.slots().len()),
        (Some(Phase::Noted), 2, 0)
    );

    world.close(0, "ToBeDeletedByClusterAutoscaler");
    assert_eq!((world.call("old0"), world.view.slots().len()), ("Clear", 1));
    world.change(0, |node| node.taints.clear());
    world.pass(900);
    world.settle();
    assert_eq!((world.evictions(0).status.phase, world.replicas()), (Some(Phase::Finished), 1));
}

#[test]
fn a_caller_that_comes_back_just_after_its_surge_was_undone_gets_another() {
    let mut world = surging(&[0]);
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2));
    world.pass(9);
    world.call("old0");
    world.pass(52);
    world.settle();
    assert_eq!(world.replicas(), 1);
    world.pass(4);
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2));
    assert_eq!(world.evictions(0).status.hold_ends_at, Some(at(65 + 12 * 60)));
}

#[test]
fn a_caller_that_opens_its_node_again_takes_no_slot_and_gets_no_surge() {
    let mut world = surging(&[0]);
    world.put_policy("all", json!({"paused": true, "budgets": [{"nodes": 1}]}));
    world.change(0, |node| node.cordoned = true);
    assert_eq!(world.call("old0"), "Turn");
    assert_eq!(world.evictions(0).status.hold_ends_at, Some(at(8 * 60)));
    world.change(0, |node| node.cordoned = false);
    world.pass(3);
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.settle();
    assert_eq!(
        (world.evictions(0).status.phase, world.replicas(), world.view.slots().len()),
        (Some(Phase::Noted), 1, 0)
    );
    assert_eq!((world.call("old0"), world.replicas()), ("Replacement", 2), "it may ask with the node open");
}

#[test]
fn a_turn_that_another_leader_has_ended_does_not_begin_again_on_its_old_slot() {
    let mut world = pool();
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.close(0, "karpenter.sh/disrupted");
    assert_eq!(world.call("p0"), "Clear");
    // This view has yet to show that the node is open, and that the slot has been freed.
    let mut ended = world.evictions(0).clone();
    ended.status.phase = Some(Phase::Noted);
    ended.meta.version = world.next_version();
    world.view.observe(Observation::Record(Update::Changed(ended)));
    assert_eq!(reason(&world.answer(&asking_for("p0"))), "Turn");
    world.settle();
    assert_eq!(world.call("p0"), "Clear", "the ledger gives it a new slot");
}

#[test]
fn a_slot_is_not_freed_on_a_view_of_its_record_from_before_another_leader_began_its_turn() {
    let mut world = pool();
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.change(0, |node| node.cordoned = true);
    assert_eq!(world.call("p0"), "Clear");
    let mut ledger = world.view.ledger().unwrap().clone();
    world.change(0, |node| node.cordoned = false);
    world.pass(3);
    world.settle();
    assert_eq!(world.view.slots(), []);
    ledger.slots[0].version = world.evictions(0).meta.version;
    world.put("davit", "davit-ledger", |meta| Ledger { meta, ..ledger });
    world.ask(1, Cause::Manual, None);
    assert_eq!(world.fenced(), NONE);
    world.pass(60);
    assert_eq!(world.fenced(), [1]);
}

#[test]
fn nodes_that_a_tool_closes_together_take_the_budget_in_turn() {
    let mut world = pool();
    world.put_policy("all", json!({"budgets": [{"nodes": 1}]}));
    world.close(0, "karpenter.sh/disrupted");
    world.close(1, "karpenter.sh/disrupted");
    assert_eq!(
        [world.call("p0"), world.call("p1"), world.call("p0"), world.call("p1")],
        ["Turn", "Turn", "Clear", "Turn"]
    );
    world.delete::<Pod>("app", "p0");
    world.delete::<crate::cluster::Node>("", "n0");
    world.settle();
    assert_eq!(world.call("p1"), "Clear");
}

#[test]
fn a_node_waits_for_the_pods_that_the_last_one_displaced() {
    let mut world = pool();
    world.put_pod(replica("web", 0));
    world.change(0, |node| node.cordoned = true);
    assert_eq!(world.call("web"), "Clear");
    world.delete::<Pod>("app", "web");
    world.put_pod(Pod { ready: false, ..replica("next", 2) });
    assert_eq!([world.call("p1"), world.call("p0")], ["Turn", "Clear"]);
    assert!(world.evictions(1).status.message.as_ref().unwrap().contains("Deployment app/web from n0"));
    world.put_pod(replica("next", 2));
    world.pass(2);
    assert_eq!(world.keep_calling("p1", 20), "Clear");
}

#[test]
fn another_apps_pending_pod_is_not_blamed_on_a_node_that_has_lost_none_unseen() {
    for (budgets, second) in [(json!([{"nodes": 1}]), 0), (json!([]), 100)] {
        let mut world = pool();
        world.put_policy("all", json!({"budgets": budgets}));
        world.advance_to(second);
        let mut stray = Pod { ready: false, node: None, ..replica("stray", 0) };
        stray.meta.created = world.now;
        world.put_pod(stray);
        world.change(0, |node| node.cordoned = true);
        assert_eq!(world.call("p0"), "Clear", "{budgets}");
        assert_eq!(world.view.ledger().map_or(0, |it| it.losses.workloads.len()), 0, "{budgets}");
    }
}

#[test]
fn two_drains_that_begin_together_do_not_each_take_a_pod_of_one_app() {
    let mut world = pool();
    for node in 0..2 {
        world.put_pod(replica(&format!("web{node}"), node));
        world.change(node, |node| node.cordoned = true);
    }
    let answers = ["web0", "web1"].map(|name| reason(&world.answer(&asking_for(name))));
    assert_eq!(answers, ["Clear", "WorkloadShort"]);
}

#[test]
fn a_pod_that_listens_is_told_why_a_second_before_it_goes() {
    let by_karpenter = |world: &mut World, why: &str| {
        let (node_name, disruption_reason) = (Some("n0".into()), Some(why.into()));
        world.put("", "claim", |meta| NodeClaim {
            meta,
            node_name,
            disruption_reason,
            is_deleting: true,
            ..NodeClaim::default()
        })
    };
    for wanted in EvictionReason::ALL {
        let mut world = pool();
        world.change_pod("p0", |pod| Pod { reads_annotations: true, ..pod });
        match wanted {
            EvictionReason::Consolidation => by_karpenter(&mut world, "Underutilized"),
            EvictionReason::Drift => by_karpenter(&mut world, "Drifted"),
            EvictionReason::ScaleDown => world.close(0, "ToBeDeletedByClusterAutoscaler"),
            EvictionReason::Drain => world.change(0, |node| node.cordoned = true),
            EvictionReason::Unknown => {}
        }
        assert_eq!([world.call("p0"), world.call("p0")], ["Annotation"; 2]);
        let told = |world: &World| world.view.pods_on(&"n0".into()).next().unwrap().warning.clone()?.cause;
        assert_eq!(told(&world).as_deref(), Some(wanted.as_str()));
        world.pass(1);
        assert_eq!(world.call("p0"), "Clear");
        world.pass(900);
        world.settle();
        assert_eq!(told(&world), None, "it was not evicted after all");
    }
}

#[test]
fn an_annotation_that_cannot_be_written_holds_its_pod_only_briefly() {
    let mut world = pool();
    world.change_pod("p0", |pod| Pod { reads_annotations: true, ..pod });
    assert_eq!(reason(&world.answer(&asking_for("p0"))), "Annotation");
    world.store();
    world.settle_with(failing(Step::Annotate, Outcome::Unknown("timed out".into())));
    world.pass(15);
    assert_eq!(reason(&world.answer(&asking_for("p0"))), "Clear");
}

#[test]
fn a_pods_own_say_holds_it_until_the_policys_cap() {
    // The tests begin on a Friday morning.
    let closed = Deferral { windows: WeeklyWindow::parse_all("Sun"), not_now: None };
    let busy =
        Deferral { windows: Ok(Vec::new()), not_now: Some(NotNow { detail: String::new(), until: None }) };
    for deferral in [closed, busy] {
        let mut world = pool();
        world.put_policy("all", json!({"drain": {"maxDeferral": "1m"}}));
        world.change_pod("p0", |pod| with(pod, |it| it.deferral = Some(deferral.into())));
        assert_eq!(
            [world.call("p0"), world.keep_calling("p0", 50), world.keep_calling("p0", 10)],
            ["Deferred", "Deferred", "Clear"]
        );
    }
    for (key, wanted) in [(OWN_MARKER, "DoNotDisrupt"), ("karpenter.sh/do-not-disrupt", "Clear")] {
        let mut world = pool();
        world.change_pod("p0", |pod| {
            with(pod, |it| it.marker = Some(Marker::DoNotDisrupt { key, until: None }))
        });
        assert_eq!(world.call("p0"), wanted);
    }
}

#[test]
fn two_replicas_make_one_record_that_names_both_callers_and_then_leave_it_alone() {
    let mut world = paused();
    world.answer(&asking_for("p0"));
    let other = std::mem::take(&mut world.view.guard);
    world.pass(1);
    world.answer(&Ask { is_deschedulers: true, user: "descheduler".into(), ..asking_for("p0") });
    assert_eq!(world.store(), 1);
    let first = std::mem::replace(&mut world.view.guard, other);
    assert_eq!([world.store(), world.store()], [1, 0]);
    world.view.guard = first;
    assert_eq!(world.store(), 0);
    let origin = world.evictions(0).spec.eviction.as_ref().unwrap();
    assert_eq!((world.view.records().count(), origin.tool), (1, Tool::Descheduler));
    assert_eq!(origin.users, ["descheduler", "jane"]);
}

#[test]
fn each_visit_gets_a_record_and_a_node_keeps_only_the_latest() {
    let mut world = pool();
    for _ in 0..15 {
        assert_eq!(world.call("p0"), "Clear");
        assert_eq!(world.evictions(0).meta.created, world.now);
        world.pass(61);
        world.settle();
        world.pass(1);
    }
    assert_eq!(world.view.records().count(), 10);
}

#[test]
fn an_eviction_that_outruns_its_record_is_still_put_down_to_its_caller() {
    let mut world = pool();
    world.view.follow_evictions();
    world.put_pod(replica("web", 0));
    world.answer(&asking_for("web"));
    let evicted = Pod {
        is_evicted: true,
        is_disruption_target: true,
        grace_ends: Some(at(30)),
        grace_given: 30,
        ..replica("web", 0)
    };
    let version = world.next_version();
    world.view.observe(Observation::Pod(Update::Changed(Pod {
        meta: crate::kernel::Meta { version, ..evicted.meta.clone() },
        ..evicted
    })));
    world.store();
    world.pass(1);
    world.subject = crate::kernel::Subject::Impact("n0".into());
    world.settle();
    let workloads = &world.evictions(0).status.workloads;
    assert_eq!(
        workloads.iter().map(|it| (&*it.name, it.down_since())).collect::<Vec<_>>(),
        [("web", Some(at(0)))]
    );
}
