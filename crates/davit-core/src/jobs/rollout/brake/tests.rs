//! The brake on a pool of four nodes, of which `n0` is updated.

use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::{Owner, Pod, Readiness},
    disruption::{RolloutOrigin, WorkloadImpact},
    jobs,
    testing::*,
};

struct Trial {
    world: World,
    spec: BrakeSpec,
    revision: &'static str,
    updated: usize,
    leaving: Vec<usize>,
    has_work: bool,
    brake: Option<Box<Brake>>,
    /// The ids of the halts that plans have announced.
    told: Vec<String>,
}

impl Trial {
    fn new(spec: Value) -> Self {
        let spec = serde_json::from_value(spec).unwrap();
        let mut trial = Self {
            world: World::pool(4),
            spec,
            revision: "a",
            updated: 1,
            leaving: Vec::new(),
            has_work: true,
            brake: None,
            told: Vec::new(),
        };
        trial.world.put_pod(replica("old", 3));
        trial.at(0);
        trial
    }

    fn at(&mut self, second: i64) -> Signal {
        self.world.advance_to(second);
        let World { view, history, settings, now, .. } = &self.world;
        let nodes: Vec<_> = view.nodes().iter().collect();
        let (updated, outdated) = nodes.split_at(self.updated);
        let pool = Pool {
            rollout: &Key::cluster("r"),
            revision: self.revision.into(),
            updated: updated.to_vec(),
            outdated: outdated.to_vec(),
            leaving: self.leaving.iter().map(|number| nodes[*number]).collect(),
            size: nodes.len(),
            has_work: self.has_work,
            failures: Vec::new(),
        };
        let situation = jobs::Situation::new(view, history, settings, *now).for_job(&settings.rollout);
        let mut plan = Plan::new(*now);
        let signal = review(situation, &pool, &self.spec, &mut self.brake, &mut plan);
        self.told.extend(plan.summary.halt.map(|halt| halt.id));
        signal
    }

    /// A pod that has come to the node just now, and crashes.
    fn crashing(&self, name: &str, node: usize) -> Pod {
        let pod = Pod { ready: false, is_crashing: true, bound_at: self.world.now, ..replica(name, node) };
        Pod { meta: crate::kernel::Meta { created: self.world.now, ..pod.meta }, ..pod }
    }

    fn crash(&mut self, name: &str, node: usize) {
        self.world.put_pod(self.crashing(name, node));
    }

    fn fail(&mut self, node: usize) {
        let now = self.world.now;
        self.world
            .change(node, |it| (it.readiness, it.readiness_since) = (Readiness::Unreachable, Some(now)));
    }
}

#[test]
fn the_rollout_widens_only_once_a_pod_has_run_on_the_canary_for_the_soak() {
    let mut trial = Trial::new(json!({"soak": "1m"}));
    let signal = trial.at(600);
    assert_eq!((signal.limit, signal.hold), (Some(1), None));
    trial.world.put_pod(Pod { is_crashing: false, ..trial.crashing("new", 0) });
    assert!(trial.at(601).keeps_drained);
    trial.world.put_pod(replica("new", 0));
    assert!(trial.at(610).hold.unwrap().1.starts_with("The canary soaks until"));
    assert!(trial.at(669).hold.is_some());
    let signal = trial.at(670);
    assert_eq!((signal.limit, signal.hold), (None, None));
}

#[test]
fn a_crash_starts_the_soak_again() {
    let mut trial = Trial::new(json!({"soak": "1m"}));
    trial.world.put_pod(replica("new", 0));
    trial.at(10);
    trial.crash("new", 0);
    trial.at(20);
    trial.world.put_pod(replica("new", 0));
    trial.at(30);
    assert!(trial.at(89).hold.is_some() && trial.at(90).hold.is_none());
}

#[test]
fn the_canary_can_be_a_share_or_left_out() {
    assert_eq!(Trial::new(json!({"canary": "50%"})).at(1).limit, Some(2));
    assert_eq!(Trial::new(json!({"canary": 0})).at(1).limit, None);
    let goal = Goal { replicas: 10, surge: 1, unavailable: 5, is_on_delete: false };
    let narrowed = |limit| Signal { limit, ..Signal::default() }.narrow(goal);
    assert_eq!([None, Some(1), Some(3)].map(|limit| narrowed(limit).unavailable), [5, 0, 2]);
}

#[test]
fn a_crashing_pod_halts_in_a_minute_and_a_slow_one_at_its_time_out() {
    for (is_crashing, second) in [(true, 60), (false, 300)] {
        let mut trial = Trial::new(json!({}));
        trial.world.put_pod(Pod { is_crashing, ..trial.crashing("new", 0) });
        assert!(!trial.at(second - 1).is_halted && trial.at(second).is_halted);
        assert_eq!(trial.brake.unwrap().suspects, ["n0".into()]);
    }
}

#[test]
fn harm_halts_a_rollout_that_has_widened_too() {
    let mut trial = Trial::new(json!({"canary": 0}));
    trial.updated = 2;
    trial.world.put_pod(replica("fine", 0));
    trial.crash("new", 1);
    assert!(trial.at(1).hold.is_some() && trial.at(60).is_halted);
    assert_eq!(trial.brake.unwrap().suspects, ["n1".into()]);
}

#[test]
fn an_app_that_fails_everywhere_is_not_blamed_on_the_image() {
    let mut trial = Trial::new(json!({}));
    trial.crash("new", 0);
    trial.crash("other", 2);
    assert!(trial.at(3600).hold.is_none());
}

#[test]
fn an_app_that_was_failing_before_it_moved_is_not_blamed_until_it_has_recovered() {
    let mut trial = Trial::new(json!({}));
    trial.crash("sick", 1);
    trial.leaving = vec![1];
    trial.at(1);
    trial.world.delete::<Pod>("app", "sick");
    trial.at(2);
    trial.crash("moved", 0);
    assert!(trial.at(600).hold.is_none());
    trial.world.put_pod(replica("moved", 0));
    trial.at(601);
    trial.crash("moved", 0);
    assert!(trial.at(700).is_halted);
}

#[test]
fn an_apps_own_bad_release_is_not_blamed_on_the_image() {
    let mut trial = Trial::new(json!({}));
    let labels = [("pod-template-hash", "broken")].into_iter().collect();
    trial.world.put_pod(Pod { labels, ..trial.crashing("new", 0) });
    assert!(trial.at(3600).hold.is_none());
}

#[test]
fn a_job_or_an_app_that_never_ran_proves_nothing() {
    for kind in ["Job", "Deployment"] {
        let mut trial = Trial::new(json!({}));
        trial
            .world
            .put_pod(Pod { owner: Some(Owner::new("app", kind, "x").into()), ..trial.crashing("x", 0) });
        assert!(trial.at(3600).hold.is_none());
    }
}

#[test]
fn a_single_replica_counts_if_the_rollout_took_it_while_it_was_ready() {
    let mut trial = Trial::new(json!({}));
    let mut record = record("took", Cause::Rollout, None);
    record.spec.rollout = Some(RolloutOrigin { name: "r".into(), ..RolloutOrigin::default() });
    let (kind, namespace, name) = ("Deployment".into(), "app".into(), "web".into());
    record.status.workloads =
        vec![WorkloadImpact { kind, namespace, name, taken_at: at(0), ..Default::default() }];
    trial.world.put_record(record);
    trial.world.delete::<Pod>("app", "old");
    trial.crash("new", 0);
    assert!(trial.at(60).is_halted);
}

#[test]
fn an_updated_node_that_goes_bad_halts_the_rollout_unless_old_ones_fail_with_it() {
    for (others, halts) in [(0, true), (1, false)] {
        let mut trial = Trial::new(json!({}));
        trial.at(10);
        (0..=others).for_each(|node| trial.fail(node));
        assert_eq!((trial.at(69).is_halted, trial.at(70).is_halted), (false, halts));
    }
}

#[test]
fn a_halt_ends_with_a_new_revision_or_a_persons_word_and_not_otherwise() {
    let halted = || {
        let mut trial = Trial::new(json!({}));
        trial.crash("new", 0);
        assert!(trial.at(60).is_halted);
        trial
    };
    let mut trial = halted();
    trial.world.put_pod(replica("new", 0));
    assert!(trial.at(86_400).is_halted);

    let mut trial = halted();
    trial.brake = trial.brake.map(|brake| Box::new(brake.resumed()));
    let signal = trial.at(3600);
    assert_eq!((signal.limit, signal.hold, trial.brake.unwrap().suspects), (Some(1), None, vec![]));

    let mut trial = halted();
    (trial.revision, trial.updated) = ("b", 0);
    assert_eq!((trial.at(61).hold, trial.brake.unwrap().suspects), (None, vec!["n0".into()]));
}

#[test]
fn a_new_revision_suspects_a_resumed_node_again_only_if_pods_still_fail_there() {
    for still_fails in [true, false] {
        let mut trial = Trial::new(json!({}));
        trial.crash("new", 0);
        trial.at(60);
        trial.brake = trial.brake.take().map(|brake| Box::new(brake.resumed()));
        assert!(!trial.at(61).is_halted);
        if !still_fails {
            trial.world.put_pod(replica("new", 0));
        }
        (trial.revision, trial.updated) = ("b", 0);
        trial.at(62);
        assert_eq!(trial.brake.unwrap().suspects.len(), usize::from(still_fails));
    }
}

#[test]
fn a_revision_that_is_replaced_before_it_halts_leaves_its_failing_node_suspect() {
    let mut trial = Trial::new(json!({}));
    trial.crash("new", 0);
    assert!(!trial.at(10).is_halted);
    (trial.revision, trial.updated) = ("b", 0);
    trial.at(11);
    assert_eq!(trial.brake.unwrap().suspects, ["n0".into()]);
}

#[test]
fn a_halt_is_announced_only_once_it_is_stored() {
    let mut trial = Trial::new(json!({}));
    trial.crash("new", 0);
    let stored = trial.brake.clone();
    assert!(trial.at(60).is_halted);
    trial.brake = stored;
    assert!(trial.at(61).is_halted && trial.told.is_empty());
    trial.at(62);
    assert_eq!(trial.told, [format!("r-{}", at(61).as_millisecond())]);
}

#[test]
fn the_last_nodes_are_judged_before_the_rollout_ends() {
    let mut trial = Trial::new(json!({"canary": 0}));
    // Every node is updated. The workload's other pod shows that it can run.
    trial.world.put_node(Node { meta: meta("", "other"), ..trial.world.numbered(3).clone() });
    (trial.updated, trial.has_work) = (4, false);
    trial.world.put_pod(Pod { node: Some("other".into()), ..replica("old", 0) });
    trial.crash("new", 3);
    assert!(trial.at(59).hold.is_some() && trial.brake.is_some());
    assert!(trial.at(60).is_halted);
}

#[test]
fn a_setting_that_cannot_be_read_holds_the_rollout_and_is_named() {
    let specs =
        [json!({"canary": "many"}), json!({"soak": "soon"}), json!({"requiredConditions": ["A=maybe"]})];
    for (spec, field) in specs.into_iter().zip(["canary is", "soak is", "requiredConditions has"]) {
        let (phase, why) = Trial::new(spec).at(1).hold.unwrap();
        assert!(phase == RolloutPhase::Refused && why.starts_with(field), "{why}");
    }
}

#[test]
fn whatever_the_pods_do_a_halt_has_a_pod_that_fails_on_an_updated_node_and_none_that_fails_on_an_old_one() {
    let mut halts = 0;
    for seed in 0..300 {
        let (mut rng, mut trial) = (fastrand::Rng::with_seed(seed), Trial::new(json!({})));
        trial.updated = rng.usize(1..3);
        let pods: Vec<_> = (0..rng.usize(..5)).map(|_| (rng.usize(..4), rng.bool())).collect();
        for (number, (node, is_ready)) in pods.iter().enumerate() {
            let name = format!("p{number}");
            trial.world.put_pod(if *is_ready { replica(&name, *node) } else { trial.crashing(&name, *node) });
        }
        let fails_alone = |(node, is_ready): &(usize, bool)| {
            *node < trial.updated && !is_ready && !pods.contains(&(*node, true))
        };
        let is_due = pods.iter().any(fails_alone)
            && pods.iter().all(|(node, is_ready)| *node < trial.updated || *is_ready);
        assert_eq!(trial.at(600).is_halted, is_due, "seed {seed}: {pods:?}");
        halts += usize::from(is_due);
    }
    assert!(halts > 20);
}
