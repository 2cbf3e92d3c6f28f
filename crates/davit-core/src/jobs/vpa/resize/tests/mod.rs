mod replacements;

use std::sync::Arc;

use super::plan_resizes;
use crate::{
    cluster::{
        Amounts, FenceNote, Node, OwnerLook, Pod, PodPhase, RESIZE_ANNOTATION, Readiness, ResizeNote,
        ResizeStage, Resource, Size, Sizing, Workload,
    },
    disruption::{DisruptionAction, LastEviction, Ledger, Phase, Record, Turn},
    jobs::{
        Action, Fact, Observation, Plan, Situation,
        vpa::{
            action::ResizeAction,
            model::{EvictionRequirement, Recommendation, UpdateMode, Vpa},
            settings::ResizeSettings,
        },
    },
    kernel::{
        History, Key, Meta, Outcome, Quantity, Refusal, ResizeStep, Selector, Step, Subject, Update, digest,
    },
    testing::*,
};

impl World {
    pub fn edit_vpa(&mut self, edit: impl FnOnce(&mut Vpa)) {
        let mut vpa = self.view.vpas().last_seen().iter().next().unwrap().clone();
        edit(&mut vpa);
        vpa.meta.version = self.next_version();
        self.view.observe(Observation::Vpa(Update::Changed(vpa)));
    }

    fn edit_member(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.view.pods().last_seen().get(&Key::new("app", name)).unwrap().clone();
        edit(&mut pod);
        self.put_pod(pod);
    }

    /// Answers every read and stores every note. Returns what is then asked of the pods.
    pub fn resizes(&mut self) -> Vec<String> {
        for _ in 0..50 {
            let actions = self.plan().actions;
            let is_own = |action: &&Action| {
                !matches!(
                    action,
                    Action::Disruption(DisruptionAction::Evict { .. })
                        | Action::Resize(ResizeAction::Resize { .. })
                )
            };
            match actions.iter().find(is_own).cloned() {
                Some(Action::Disruption(DisruptionAction::ReadOwner { owner, .. })) => {
                    let replicas = Some(self.view.pods().last_seen().iter().count() as u32);
                    let look = Arc::new(OwnerLook::Found(Workload {
                        selector: Some(Selector::default()),
                        replicas,
                        ..Workload::default()
                    }));
                    self.view.observe(Observation::Cloud(Fact::Owner { owner, look }, self.now));
                }
                Some(Action::Resize(ResizeAction::NoteTurns { note, .. })) => {
                    self.edit_vpa(|vpa| vpa.note = note)
                }
                Some(Action::Resize(ResizeAction::Annotate { pod, annotations, .. })) => {
                    self.edit_member(&pod.key.name, |pod| {
                        sizing(pod).note = annotations[RESIZE_ANNOTATION]
                            .as_str()
                            .map(|note| serde_json::from_str(note).unwrap());
                        sizing(pod).is_marked = true;
                    })
                }
                _ => {
                    return actions.iter().map(|action| action.to_string().replace("pod app/", "")).collect();
                }
            }
        }
        panic!("it never settles");
    }

    /// Why the pod is not resized, or why it is.
    pub fn reason_for(&self, name: &str) -> String {
        let (view, history, settings, now) = (&self.view, &self.history, &self.settings, self.now);
        let workload = workload();
        let all = plan_resizes(
            Situation::new(view, history, settings, now).for_job(&settings.vpa),
            &workload,
            &mut Plan::new(now),
        );
        all.into_iter().find(|it| &*it.pod.meta.key.name == name).unwrap().reason.into()
    }

    /// The pod's owner has put another with the recommended size in its place.
    fn recreate(&mut self, name: &str, ready: bool) {
        self.delete::<Pod>("app", name);
        self.put_pod(Pod { ready, ..member(&format!("new-{name}"), 500) });
    }

    /// The kubelet has taken the withdrawal of pod a's resize.
    fn confirm_withdrawal(&mut self) {
        self.edit_member("a", |pod| {
            *sizing(pod) =
                Sizing { generation: 3, note: pod.sizing.note.clone(), ..(*member("a", 100).sizing).clone() }
        });
    }

    fn fail_resize(&mut self, outcome: Outcome, times: usize) {
        let action = self.plan().actions.remove(0);
        assert_eq!(action.key().step, Step::Resize(ResizeStep::Resize));
        (0..times).for_each(|_| self.finish(&action, outcome.clone()));
    }
}

#[test]
fn each_mode_does_its_own_thing_to_a_pod_that_is_due() {
    use UpdateMode::*;
    let steps = [Off, Initial, Recreate, Auto, InPlace, InPlaceOrRecreate]
        .map(|mode| sized(mode, [member("a", 100)]).resizes().concat());
    assert_eq!(steps, ["", "", "evict a", "evict a", "resize a", "resize a"]);
}

#[test]
fn a_pod_within_its_bounds_is_due_only_with_age_or_a_quick_oom_and_those_that_lack_go_first() {
    let mut killed = member("killed", 490);
    extra(&mut killed).killed = Some((at(-100), at(-50)));
    let mut unseen = member("unseen", 1);
    sizing(&mut unseen).containers[0].is_unobserved = true;
    let pods =
        [member("big", 5000), member("close", 480), killed, member("off", 420), member("small", 300), unseen];
    let mut world = sized(UpdateMode::InPlace, pods);
    assert_eq!(world.resizes(), ["resize small", "resize killed", "resize big"]);
    world.advance_to(12 * 3600);
    assert_eq!(world.resizes(), ["resize small", "resize off", "resize big"]);
}

#[test]
fn no_failed_call_evicts_unless_validation_keeps_saying_that_it_cannot_be_done() {
    let denied = |error: &str| Outcome::Refused(Refusal::Denied, error.into());
    let invalid = denied("Pod \"a\" is invalid: spec: Forbidden: memory limits cannot be decreased");
    for (outcome, times, expected) in [
        (Outcome::Unknown("500".into()), 99, "resize a"),
        (refused(Refusal::Forbidden), 99, "resize a"),
        (refused(Refusal::Throttled), 99, "resize a"),
        (Outcome::Applied, 99, "resize a"),
        (denied("pods \"a\" is forbidden: exceeded quota"), 99, ""),
        (invalid.clone(), 2, "resize a"),
        (invalid, 3, "evict a"),
        (denied("NodeCapacity: too big"), 3, "evict a"),
    ] {
        let mut world = sized(UpdateMode::InPlaceOrRecreate, [member("a", 100)]);
        world.resizes();
        world.fail_resize(outcome.clone(), times);
        assert_eq!(world.resizes().concat(), expected, "{outcome:?}");
    }
}

#[test]
fn a_deferred_resize_has_its_own_time_and_is_withdrawn_before_any_eviction() {
    let mut inherited = asking(ResizeStage::Deferred);
    sizing(&mut inherited).note =
        Some(Box::new(ResizeNote { generation: 1, wanted: cpu(500), since: at(-9999), failure: None }));
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [inherited]);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(300);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(301);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
    world.confirm_withdrawal();
    world.edit_member("a", |pod| sizing(pod).open = asking(ResizeStage::Unseen).sizing.open.clone());
    assert_eq!(world.resizes(), NOTHING);
    world.edit_member("a", |pod| sizing(pod).open = None);
    assert_eq!(world.resizes(), ["evict a"]);
    world.edit_node(|node| node.allocatable = cpu(499));
    assert_eq!(world.resizes(), NOTHING);
    world.edit_vpa(|vpa| vpa.recommendations[0].target = cpu(450));
    assert_eq!(world.resizes(), ["resize a"]);
}

#[test]
fn a_resize_that_works_after_it_was_given_up_on_is_kept_and_forgotten() {
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [asking(ResizeStage::Infeasible)]);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
    world.edit_member("a", |pod| {
        sizing(pod).open = None;
        sizing(pod).containers[0].extra = None;
    });
    world.edit_vpa(|vpa| {
        vpa.recommendations[0] =
            Recommendation { target: cpu(900), lower_bound: cpu(800), ..vpa.recommendations[0].clone() }
    });
    assert_eq!(world.resizes(), ["resize a"]);
}

#[test]
fn a_pending_resize_that_is_no_longer_wanted_is_withdrawn_and_an_error_is_outlasted() {
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [asking(ResizeStage::Deferred)]);
    assert_eq!(world.resizes(), NOTHING);
    world.edit_vpa(|vpa| vpa.mode = UpdateMode::Off);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);

    let mut world = sized(UpdateMode::InPlaceOrRecreate, [asking(ResizeStage::InProgress)]);
    for second in [0, 10, 3610] {
        world.advance_to(second);
        assert_eq!(world.resizes(), NOTHING);
    }
    world.advance_to(3611);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
    world.confirm_withdrawal();
    assert_eq!(world.resizes(), NOTHING);
}

#[test]
fn a_limit_that_the_runtime_rounded_does_not_change_a_guaranteed_pods_class() {
    let mut pod = member("a", 0);
    let pinned = Amounts { memory: Quantity::from_millis(1 << 40), ..cpu(101) };
    sizing(&mut pod).containers[0].spec = Size { requests: pinned, limits: pinned };
    extra(&mut pod).actual = Some(Size { requests: pinned, limits: Amounts { cpu: cpu(110).cpu, ..pinned } });
    let mut world = sized(UpdateMode::InPlaceOrRecreate, [pod]);
    assert_eq!(world.resizes(), ["resize a"]);
    let Action::Resize(ResizeAction::Resize { spec, .. }) = &world.plan().actions[0] else { panic!() };
    assert_eq!(
        spec["containers"][0]["resources"].to_string(),
        r#"{"limits":{"cpu":"500m"},"requests":{"cpu":"500m"}}"#
    );
}

#[test]
fn turns_keep_to_the_tolerance_across_a_restart_and_to_min_replicas_and_the_requirements() {
    let whole = |name| {
        let mut pod = member(name, 100);
        sizing(&mut pod).containers[0].spec.requests.memory = Quantity::from_millis(1000);
        pod
    };
    let pods = || ["a", "b", "c", "d", "e"].map(whole);
    let done = ["x", "y", "z"].map(|name| member(name, 500));
    let mut world = sized(UpdateMode::Recreate, pods().into_iter().chain(done));
    world.settings.vpa.resize.as_mut().unwrap().tolerance = 0.25;
    assert_eq!(world.resizes(), ["evict a", "evict b"]);
    world.history = History::new(world.now);
    world.edit_member("e", |pod| pod.sizing = member("e", 1).sizing);
    assert_eq!(world.resizes(), ["evict a", "evict b"]);

    let lower = EvictionRequirement { resources: vec![Resource::Cpu], wants_higher: false };
    for (mode, expected) in [(UpdateMode::Recreate, 0), (UpdateMode::InPlace, 5)] {
        let (mut few, mut picky) = (sized(mode, pods()), sized(mode, pods()));
        few.edit_vpa(|vpa| vpa.min_replicas = Some(6));
        picky.edit_vpa(|vpa| vpa.requirements = vec![lower.clone()]);
        assert_eq!([few.resizes().len(), picky.resizes().len()], [expected; 2]);
    }
}

#[test]
fn a_pod_that_comes_back_unchanged_stops_the_evictions_until_one_is_born_with_its_size() {
    let born = |name, millis, second| Pod {
        meta: Meta { created: at(second), ..meta("app", name) },
        ..member(name, millis)
    };
    let mut world = sized(UpdateMode::Recreate, [member("a", 100), member("b", 100)]);
    assert_eq!(world.resizes(), ["evict a"]);
    world.view.observe(Observation::Pod(Update::Missing(meta("app", "a"))));
    world.put_pod(born("c", 100, 5));
    assert_eq!(world.resizes(), NOTHING);
    world.view.observe(Observation::Pod(Update::Missing(meta("app", "c"))));
    assert_eq!(world.resizes(), NOTHING);
    world.put_pod(born("d", 500, 9));
    assert_eq!(world.resizes(), ["evict b"]);
}

#[test]
fn a_pod_that_is_born_before_the_eviction_does_not_stop_it() {
    let mut world = sized(UpdateMode::Recreate, [member("a", 100), member("b", 500)]);
    assert_eq!(world.resizes(), ["evict a"]);
    world.put_pod(Pod { meta: Meta { created: at(5), ..meta("app", "c") }, ..member("c", 100) });
    assert_eq!(world.resizes(), ["evict a"]);
}

#[test]
fn a_used_turn_binds_a_leader_that_has_yet_to_see_its_pod_go() {
    let pods =
        || [("a", 100), ("b", 100), ("d", 100), ("y", 500), ("z", 500)].map(|(name, cpu)| member(name, cpu));
    let (mut ahead, mut behind) = (sized(UpdateMode::Recreate, pods()), sized(UpdateMode::Recreate, pods()));
    assert_eq!(ahead.resizes(), ["evict a", "evict b"]);
    ahead.view.observe(Observation::Pod(Update::Missing(meta("app", "b"))));
    ahead.advance_to(16);
    assert_eq!(ahead.resizes(), ["evict a"]);
    let note = ahead.view.vpas().last_seen().iter().next().unwrap().note.clone();
    behind.advance_to(16);
    behind.edit_vpa(|vpa| vpa.note = note);
    behind.edit_member("d", |pod| pod.sizing = member("d", 1).sizing);
    assert_eq!(behind.resizes(), ["evict a", "evict b"]);
}

#[test]
fn a_pod_that_is_too_big_to_schedule_is_evicted_only_where_pods_are_recreated() {
    let stranded = |unschedulable: Option<&str>| Pod {
        node: None,
        ready: false,
        phase: PodPhase::Pending,
        unschedulable: unschedulable.map(Into::into),
        ..member("a", 90_000)
    };
    let asked = |mode, unschedulable| sized(mode, [stranded(unschedulable)]).resizes();
    assert_eq!(asked(UpdateMode::Recreate, Some("Insufficient cpu")), ["evict a"]);
    assert!(asked(UpdateMode::Recreate, None).is_empty());
    for mode in [UpdateMode::InPlaceOrRecreate, UpdateMode::InPlace, UpdateMode::Initial] {
        assert!(asked(mode, Some("Insufficient cpu")).is_empty(), "{mode}");
    }
}

#[test]
fn a_pod_that_is_born_with_the_evicted_size_is_no_sign_of_futility_if_that_is_the_target() {
    let aim_at = |world: &mut World, millis| {
        world.edit_vpa(|vpa| {
            let advice = &mut vpa.recommendations[0];
            (advice.lower_bound, advice.target, advice.upper_bound) = (cpu(millis), cpu(millis), cpu(millis));
        });
    };
    let mut world = sized(UpdateMode::Recreate, [member("a", 100)]);
    assert_eq!(world.resizes(), ["evict a"]);
    world.delete::<Pod>("app", "a");
    aim_at(&mut world, 100);
    let mut heir = member("b", 100);
    heir.meta.created = at(1);
    world.put_pod(heir);
    assert!(world.resizes().is_empty());
    world.advance_to(100);
    aim_at(&mut world, 700);
    assert_eq!(world.resizes(), ["evict b"]);
}

pub fn all_due(mode: UpdateMode, names: &str) -> World {
    sized(mode, names.split(' ').map(|name| member(name, 100)))
}

#[test]
fn a_batch_is_no_larger_than_the_pods_that_serve_at_the_new_size_and_waits_for_all_of_the_last() {
    let mut world = all_due(UpdateMode::Recreate, "a b c d e f g h");
    for name in ["a", "b"] {
        assert_eq!(world.resizes(), [format!("evict {name}")]);
        world.recreate(name, true);
        world.pass(20);
    }
    assert_eq!(world.resizes(), ["evict c", "evict d"]);
    world.recreate("c", false);
    world.recreate("d", false);
    world.pass(20);
    world.edit_member("new-c", |pod| pod.ready = true);
    assert_eq!(world.resizes(), NOTHING);
    world.edit_member("new-d", |pod| pod.ready = true);
    assert_eq!(world.resizes().len(), 4);
}

#[test]
fn a_pod_that_does_not_come_back_holds_resizes_and_drains_and_halts_them_until_a_person_resumes() {
    let mut world = all_due(UpdateMode::Recreate, "a b c d");
    assert_eq!(world.resizes(), ["evict a"]);
    world.recreate("a", false);
    world.put_record(manual());
    world.subject = Subject::Node("n".into());
    world.settle();
    assert_eq!(world.phase("manual"), Phase::Queued);
    world.delete::<Record>("", "manual");
    world.advance_to(100_000);
    world.settle();
    world.subject = Subject::Resize(workload());
    assert_eq!(world.resizes(), NOTHING);
    assert!(world.reason_for("b").ends_with("get back the pods that it lost with pod/a."));
    let ledger = world.view.ledger().unwrap().clone();
    assert_eq!(ledger.losses.halts().count(), 1);
    world.put("davit", "davit-ledger", |meta| Ledger { meta, losses: ledger.losses.resumed(), ..ledger });
    assert_eq!(world.resizes(), ["evict b"]);
}

#[test]
fn a_restart_that_leaves_its_pod_unready_is_the_last() {
    let restarting = |name| {
        let mut pod = member(name, 100);
        sizing(&mut pod).containers[0].restarts_for.cpu = true;
        pod
    };
    let mut world = sized(UpdateMode::InPlace, ["a", "b", "c", "d"].map(restarting));
    assert_eq!(world.resizes(), ["resize a"]);
    world.put_pod(Pod { ready: false, ..member("a", 500) });
    world.pass(600);
    assert_eq!(world.resizes(), NOTHING);
    world.put_pod(member("a", 500));
    assert_eq!(world.resizes(), ["resize b"]);
}

#[test]
fn no_pod_is_evicted_for_its_size_during_or_after_a_storm_but_one_that_was_broken_holds_nothing() {
    let on_spot = Pod { node: Some("spot".into()), ..member("s", 500) };
    let mut world = all_due(UpdateMode::Recreate, "a b c d e");
    world.put_pod(Pod { ready: false, ..member("broken", 500) });
    let note = Some(FenceNote::default());
    world.put("", "spot", |meta| Node {
        meta,
        readiness: Readiness::Ready,
        cordoned: true,
        note,
        ..Node::default()
    });
    world.put_pod(on_spot);
    let mut notice = spot();
    (notice.spec.node_name, notice.spec.node_uid) = (Some("spot".into()), Some("uid-spot".into()));
    world.put_record(notice);
    assert_eq!(world.resizes(), NOTHING);
    assert!(world.reason_for("a").ends_with("about to lose pod s with its node."));
    world.delete::<Node>("", "spot");
    assert_eq!(world.resizes(), NOTHING);
    assert!(world.reason_for("a").ends_with("that it lost with spot."));
    world.recreate("s", true);
    assert_eq!(world.resizes(), ["evict a"]);
}

#[test]
fn a_workload_that_was_scaled_down_is_not_waited_for() {
    let mut world = all_due(UpdateMode::Recreate, "a b c d");
    assert_eq!(world.resizes(), ["evict a"]);
    world.delete::<Pod>("app", "a");
    assert_eq!(world.resizes(), NOTHING);
    // The next read of the owner finds that it wants only the three that it has.
    world.pass(20);
    assert_eq!(world.resizes(), ["evict b"]);
}

#[test]
fn times_in_the_future_hold_no_turn_keep_no_brake_and_put_off_no_time_out() {
    let (far, size) = (at(9_999_999), digest("100 0"));
    let mut world = all_due(UpdateMode::Recreate, "a b");
    world.edit_vpa(|vpa| {
        let (pod, uid) = ("b".into(), "uid-b".into());
        vpa.note.turns = vec![Turn { pod, uid, size: size.clone(), at: far, ..Turn::default() }];
        vpa.note.evicted =
            Some(LastEviction { size, at: far, newest: far, futile: true, ..Default::default() });
    });
    assert_eq!(world.resizes(), ["evict a"]);

    let mut pod = asking(ResizeStage::InProgress);
    sizing(&mut pod).open.as_mut().unwrap().since = far;
    sizing(&mut pod).note =
        Some(Box::new(ResizeNote { generation: 2, wanted: cpu(500), since: far, failure: None }));
    let mut world = sized(UpdateMode::InPlace, [pod]);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(3601);
    assert_eq!(world.resizes(), ["withdraw the resize of a"]);
}

#[test]
fn a_lease_that_was_renewed_in_the_future_vouches_for_no_webhook() {
    for (renewed_at, evictions) in [(at(-5), 1), (at(86_400), 0)] {
        let mut world = all_due(UpdateMode::Recreate, "a");
        world.settings.vpa.resize.as_mut().unwrap().admission = ResizeSettings::default().admission;
        world.view.observe(Observation::Cloud(Fact::Admission(Some(renewed_at)), world.now));
        assert_eq!(world.resizes().len(), evictions);
    }
}

#[test]
fn a_pod_that_was_born_before_an_eviction_and_is_seen_after_it_does_not_make_it_futile() {
    let mut world = all_due(UpdateMode::Recreate, "a b");
    let older = world.view.pods().last_seen().iter().next().unwrap().clone();
    assert_eq!(world.resizes(), ["evict a"]);
    world.put_pod(Pod { meta: Meta { created: at(-5), ..meta("app", "c") }, ..older });
    world.resizes();
    let vpa = world.view.vpas().last_seen().iter().next().unwrap();
    assert_eq!(vpa.note.evicted.as_ref().map(|last| last.futile), Some(false));
}

#[test]
fn a_resize_that_has_not_taken_effect_does_not_lift_the_stop() {
    let mut world = all_due(UpdateMode::Recreate, "b z");
    assert_eq!(world.resizes(), ["evict b"]);
    world.delete::<Pod>("app", "b");
    let born = Meta { created: at(1), ..meta("app", "a") };
    for heir in [member("a", 100), asking(ResizeStage::Deferred)] {
        world.put_pod(Pod { meta: born.clone(), ..heir });
        world.resizes();
        let vpa = world.view.vpas().last_seen().iter().next().unwrap();
        assert_eq!(vpa.note.evicted.as_ref().map(|last| last.futile), Some(true));
    }
}
