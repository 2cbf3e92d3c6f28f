//! One pod tries less memory first.

use super::*;
use crate::{
    cluster::{Deployment, Owner, REVISION_LABEL, Scale},
    disruption::Shrink,
    jobs::vpa::{AdmissionSettings, give_back_resizes, resume_shrinks, size_new_pod},
    kernel::{Event, EventReason, ResizeReason},
};

fn mebibytes(count: i128) -> Quantity {
    Quantity::from_millis((count << 20) * 1000)
}

/// A pod with the recommended CPU, this much memory, and twice that as its limit.
fn holding(name: &str, memory: i128) -> Pod {
    let mut pod = member(name, 500);
    let size = &mut sizing(&mut pod).containers[0].spec;
    (size.requests.memory, size.limits.memory) = (mebibytes(memory), mebibytes(2 * memory));
    pod
}

/// Pods of 1000Mi, for which 400Mi is recommended.
fn too_large(mode: UpdateMode, names: &str) -> World {
    let mut world = sized(mode, names.split(' ').map(|name| holding(name, 1000)));
    world.settings.vpa.admission = Some(AdmissionSettings::default());
    world.recommend_memory(400);
    world
}

/// Pod a has had 400Mi since second 0, and b and c wait.
fn soaking() -> World {
    let mut world = too_large(UpdateMode::InPlace, "a b c");
    assert_eq!(world.apply_resizes(), ["a 400Mi"]);
    world
}

/// Pod a was killed at second 100, and has its memory back.
fn halted() -> World {
    let mut world = soaking();
    world.kill("a", 100);
    assert_eq!(world.apply_resizes(), ["a 1000Mi"]);
    world
}

impl World {
    fn recommend_memory(&mut self, target: i128) {
        self.edit_vpa(|vpa| {
            let row = &mut vpa.recommendations[0];
            [row.lower_bound.memory, row.target.memory, row.upper_bound.memory] =
                [9, 10, 11].map(|tenths| mebibytes(target * tenths / 10));
        });
    }

    fn kill(&mut self, name: &str, second: i64) {
        self.advance_to(second);
        self.edit_member(name, |pod| extra(pod).killed = Some((at(-1000), at(second))));
    }

    /// Plays the kubelet until no resize is left. Returns each pod that was resized, with its new memory request.
    fn apply_resizes(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        while !self.resizes().is_empty() {
            let Action::Resize(ResizeAction::Resize { pod, spec, .. }) = self.plan().actions.remove(0) else {
                panic!("a pod is evicted")
            };
            let patch: Size = serde_json::from_value(spec["containers"][0]["resources"].clone()).unwrap();
            self.edit_member(&pod.key.name, |pod| {
                let size = &mut sizing(pod).containers[0].spec;
                size.requests = Amounts::of(|it| patch.requests[it].if_set().unwrap_or(size.requests[it]));
                size.limits = Amounts::of(|it| patch.limits[it].if_set().unwrap_or(size.limits[it]));
                let memory = size.requests.memory;
                assert_eq!(size.limits.memory, memory + memory);
                done.push(format!("{} {}", pod.meta.key.name, memory.binary()));
            });
            assert!(done.len() < 20, "it never settles: {done:?}");
        }
        done
    }

    /// Replaces the pod with one that has this much memory.
    fn replace(&mut self, name: &str, memory: i128) {
        self.delete::<Pod>("app", name);
        let mut pod = holding(&format!("new-{name}"), memory);
        pod.meta.created = self.now;
        self.put_pod(pod);
    }

    fn trial(&self) -> Option<Shrink> {
        self.view.vpas().last_seen().iter().next().unwrap().note.shrink.as_deref().cloned()
    }

    fn is_halted(&self) -> bool {
        self.plan().summary.resizes.unwrap().is_halted
    }

    /// The memory that the webhook gives this new pod.
    fn memory_at_birth(&self, pod: &Pod) -> String {
        let situation = Situation::new(&self.view, &self.history, &self.settings, self.now);
        let (situation, original) = (situation.for_job(&self.settings.vpa), pod.sizing.containers[0].spec);
        let sized = size_new_pod(situation, pod, &[original], &mut Plan::new(self.now));
        sized.unwrap().unwrap().sizes[0].0.requests.memory.binary()
    }
}

fn of_next_revision(name: &str) -> Pod {
    Pod { labels: [(REVISION_LABEL, "2")].into_iter().collect(), ..holding(name, 1000) }
}

#[test]
fn the_others_follow_once_the_first_pod_has_been_ready_for_the_soak_time() {
    let mut world = soaking();
    assert!(world.reason_for("b").contains("while pod a tries less, until"));
    world.advance_to(599);
    world.edit_member("a", |pod| pod.ready = false);
    world.advance_to(700);
    assert_eq!(world.apply_resizes(), NOTHING);
    world.edit_member("a", |pod| (pod.ready, pod.ready_since) = (true, at(700)));
    world.advance_to(1299);
    assert_eq!(world.apply_resizes(), NOTHING);
    assert_eq!(world.plan().timer.wake_at, Some(at(1300)));
    world.advance_to(1300);
    assert_eq!(world.apply_resizes(), ["b 400Mi", "c 400Mi"]);
    world.recommend_memory(200);
    assert_eq!(world.apply_resizes(), ["a 200Mi"]);
}

#[test]
fn no_pod_shrinks_before_its_name_is_stored_or_on_a_claim_that_has_aged() {
    let mut world = too_large(UpdateMode::InPlace, "a b");
    world.edit_member("a", |pod| pod.ready = false);
    assert_eq!(world.resizes(), ["resize b"]);
    world.advance_to(15);
    let steps: Vec<_> = world.plan().actions.iter().map(|action| action.key().step).collect();
    assert_eq!(steps, [Step::Resize(ResizeStep::NoteShrink)]);
}

#[test]
fn a_killed_pod_gets_its_size_back_and_the_rest_stay_for_good() {
    let mut world = halted();
    let is_told = |it: &Event| it.reason == EventReason::Resize(ResizeReason::ShrinkHalted);
    assert!(world.is_halted() && world.plan().events.iter().any(is_told));
    assert!(
        world
            .reason_for("b")
            .contains("pod a was killed for memory after its container main went from 1000Mi to 400Mi")
    );
    world.delete::<Pod>("app", "a");
    for (second, target) in [(1000, 400), (100_000, 410), (1_000_000, 300)] {
        world.advance_to(second);
        world.recommend_memory(target);
        assert_eq!(world.apply_resizes(), NOTHING);
    }
    assert!(world.is_halted());
}

#[test]
fn an_only_pod_gets_its_size_back_too() {
    let mut world = too_large(UpdateMode::InPlaceOrRecreate, "a");
    assert_eq!(world.apply_resizes(), ["a 400Mi"]);
    world.kill("a", 10);
    assert_eq!(world.apply_resizes(), ["a 1000Mi"]);
    world.advance_to(100_000);
    assert_eq!(world.apply_resizes(), NOTHING);
}

#[test]
fn growth_and_cpu_are_not_held_by_a_soak_or_a_halt() {
    for mut world in [soaking(), halted()] {
        world.edit_member("b", |pod| sizing(pod).containers[0].spec.requests.cpu = cpu(900).cpu);
        world.put_pod(holding("c", 100));
        assert_eq!(world.apply_resizes(), ["c 400Mi", "b 1000Mi"]);
    }
}

#[test]
fn a_pod_that_was_being_killed_does_not_go_first_and_an_old_kill_halts_nothing() {
    let mut world = too_large(UpdateMode::InPlace, "a b");
    world.kill("a", 0);
    world.kill("b", 10);
    assert_eq!(world.apply_resizes(), NOTHING);
    world.advance_to(900);
    assert_eq!(world.apply_resizes(), ["a 400Mi"]);
    world.kill("b", 1000);
    world.advance_to(1500);
    assert_eq!(world.apply_resizes(), ["b 400Mi"]);
}

#[test]
fn a_higher_recommendation_ends_a_halt_once_the_pod_has_its_size_back() {
    let mut world = soaking();
    world.kill("a", 100);
    world.recommend_memory(480);
    assert_eq!(world.apply_resizes(), ["a 1000Mi", "b 480Mi"]);
    assert!(!world.is_halted());
}

#[test]
fn a_new_spec_or_template_ends_a_halt_and_one_pod_tries_again() {
    let mut world = halted();
    world.edit_vpa(|vpa| vpa.spec_digest = "edited".into());
    assert_eq!(world.apply_resizes(), ["b 400Mi"]);

    let mut world = halted();
    world.put_pod(of_next_revision("a"));
    world.put_pod(of_next_revision("b"));
    assert_eq!(world.apply_resizes(), NOTHING);
    world.put_pod(of_next_revision("c"));
    assert_eq!(world.apply_resizes(), ["a 400Mi"]);
}

#[test]
fn another_pod_goes_first_if_the_first_is_deleted() {
    let mut world = soaking();
    world.delete::<Pod>("app", "a");
    assert_eq!(world.apply_resizes(), NOTHING);
    world.advance_to(600);
    assert_eq!(world.apply_resizes(), ["b 400Mi"]);
}

#[test]
fn another_pod_goes_first_if_the_first_cannot_be_resized_and_each_tries_once() {
    let mut world = too_large(UpdateMode::InPlace, "a b");
    for (second, step) in [(0, "resize a"), (60, "resize b")] {
        world.advance_to(second);
        assert_eq!(world.resizes(), [step]);
        world.fail_resize(Outcome::Refused(Refusal::Denied, "frozen".into()), 3);
        assert_eq!(world.resizes(), NOTHING);
    }
    world.advance_to(120);
    assert_eq!(world.resizes(), NOTHING);
}

#[test]
fn a_new_pod_gets_the_earlier_memory_during_a_soak_and_a_halt_unless_its_template_is_new() {
    let mut world = soaking();
    assert_eq!(world.memory_at_birth(&holding("new", 50)), "1000Mi");
    world.advance_to(600);
    world.apply_resizes();
    assert_eq!(world.memory_at_birth(&holding("new", 50)), "400Mi");

    let world = halted();
    assert_eq!(world.memory_at_birth(&holding("new", 50)), "1000Mi");
    assert_eq!(world.memory_at_birth(&of_next_revision("new")), "400Mi");
}

#[test]
fn by_eviction_the_replacement_is_on_trial() {
    let mut world = too_large(UpdateMode::Recreate, "a b c");
    assert_eq!(world.resizes(), ["evict a"]);
    assert_eq!(world.memory_at_birth(&holding("new", 1000)), "400Mi");
    world.replace("a", 400);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(599);
    assert_eq!(world.resizes(), NOTHING);
    world.advance_to(600);
    assert_eq!(world.resizes(), ["evict b"]);
}

#[test]
fn a_killed_replacement_is_evicted_once_for_its_earlier_size() {
    for (born_with, reason) in [(1000, "is not lowered since"), (400, "come back with their old size")] {
        let mut world = too_large(UpdateMode::Recreate, "a b c");
        let shrinks = EvictionRequirement { resources: vec![Resource::Memory], wants_higher: false };
        world.edit_vpa(|vpa| vpa.requirements = vec![shrinks]);
        assert_eq!(world.resizes(), ["evict a"]);
        world.replace("a", 400);
        world.kill("new-a", 100);
        assert_eq!(world.resizes(), ["evict new-a"]);
        world.advance_to(110);
        world.replace("new-a", born_with);
        assert_eq!(world.resizes(), NOTHING);
        assert!(world.reason_for("new-new-a").contains(reason), "{}", world.reason_for("new-new-a"));
    }
}

#[test]
fn a_resize_that_restarts_goes_first_and_is_undone_in_the_same_way() {
    let mut world = too_large(UpdateMode::InPlace, "a b c");
    for name in ["a", "b", "c"] {
        world.edit_member(name, |pod| sizing(pod).containers[0].restarts_for.memory = true);
    }
    assert_eq!(world.apply_resizes(), ["a 400Mi"]);
    world.kill("a", 100);
    assert_eq!(world.apply_resizes(), ["a 1000Mi"]);
}

#[test]
fn during_a_soak_a_pod_is_evicted_for_more_cpu_and_not_for_less() {
    for (millis, steps) in [(100, "evict b"), (900, "")] {
        let mut world = too_large(UpdateMode::Recreate, "a b c");
        assert_eq!(world.resizes(), ["evict a"]);
        world.replace("a", 400);
        world.edit_member("b", |pod| sizing(pod).containers[0].spec.requests.cpu = cpu(millis).cpu);
        assert_eq!(world.resizes().concat(), steps);
    }
}

#[test]
fn a_halt_is_kept_in_the_ledger_if_a_webhook_denies_every_write_to_the_vpa() {
    let store = |world: &mut World, action| {
        let Action::Resize(ResizeAction::NoteTurnsInLedger { turns, .. }) = action else {
            panic!("{action}")
        };
        world.put("davit", "davit-ledger", |meta| Ledger { meta, turns, ..Ledger::default() });
    };
    let mut world = soaking();
    world.kill("a", 100);
    let denied = world.plan().actions.remove(0);
    world.finish(&denied, refused(Refusal::Denied));
    let halt = world.plan().actions.remove(0);
    store(&mut world, halt);
    assert_eq!(world.apply_resizes(), ["a 1000Mi"]);
    let (_, resume) = resume_shrinks(&world.view).remove(0);
    store(&mut world, resume);
    assert!(!world.is_halted());
}

#[test]
fn a_pod_that_gets_its_replacement_first_keeps_its_turn_until_that_is_killed() {
    let of_web = |name, memory| Pod {
        owner: Some(Owner::new("app", "Deployment", "web").into()),
        labels: [("pod-template-hash", "1")].into_iter().collect(),
        ..holding(name, memory)
    };
    let mut world = sized(UpdateMode::Recreate, [of_web("a", 1000), of_web("b", 1000)]);
    let web = of_web("a", 0).workload().unwrap();
    world.subject = Subject::Resize(web.clone());
    world.edit_vpa(|vpa| vpa.target = web.clone());
    world.settings.disruption.drain.surges = true;
    let scale = Scale { value: 2, ..Scale::default() };
    world.put("app", "web", |meta| Deployment {
        meta,
        scale,
        opts_in: Some(true),
        is_observed: true,
        ..Deployment::default()
    });
    let replica_set = Workload { parent: Some(web), ..Workload::default() };
    let (owner, look) = (of_web("a", 0).controller().unwrap(), Arc::new(OwnerSnapshot::Found(replica_set)));
    world.view.observe(Observation::Cloud(Fact::Owner { owner, look }, world.now));
    world.recommend_memory(400);
    let raise = world.resizes();
    let surging = |world: &World| {
        let turns = &world.view.vpas().last_seen().iter().next().unwrap().note.turns;
        turns.iter().filter(|turn| turn.surges).map(|turn| turn.pod.to_string()).collect::<Vec<_>>()
    };
    assert_eq!((raise.len(), surging(&world)), (1, vec!["a".into()]));
    let mut replacement = of_web("new", 400);
    replacement.meta.created = world.now;
    world.put_pod(replacement);
    world.resizes();
    assert!(world.trial().unwrap().running_since.is_some());
    assert_eq!(surging(&world), ["a"]);
    world.kill("new", 5);
    world.resizes();
    assert!(world.is_halted() && !surging(&world).contains(&"a".into()));
}

#[test]
fn a_trial_does_not_hide_that_evictions_change_nothing() {
    let mut world = too_large(UpdateMode::Recreate, "a b c");
    assert_eq!(world.resizes(), ["evict a"]);
    world.replace("a", 1000);
    for second in [1, 100, 1000] {
        world.advance_to(second);
        assert_eq!(world.resizes(), NOTHING);
    }
}

#[test]
fn a_pod_that_may_not_be_evicted_keeps_no_other_from_going_first() {
    let mut world = too_large(UpdateMode::Recreate, "a b");
    world.put_pdb(pdb("a", 0));
    assert_eq!(world.resizes(), ["evict b"]);
}

#[test]
fn with_no_soak_time_all_shrink_at_once_and_a_halt_is_forgotten() {
    let mut world = halted();
    world.settings.vpa.resize.as_mut().unwrap().shrink_soak = jiff::SignedDuration::ZERO;
    assert_eq!(world.apply_resizes(), ["a 400Mi", "b 400Mi", "c 400Mi"]);
    assert_eq!(world.trial(), None);
}

#[test]
fn a_halt_ends_when_a_person_resumes_or_releases() {
    let ends: [fn(&World) -> Action; 2] = [
        |world| resume_shrinks(&world.view).remove(0).1,
        |world| give_back_resizes(&world.view).next().unwrap(),
    ];
    for end in ends {
        let mut world = halted();
        let Action::Resize(ResizeAction::NoteTurns { note, .. }) = end(&world) else { panic!() };
        world.edit_vpa(|vpa| vpa.note = note);
        assert_eq!(world.apply_resizes(), ["b 400Mi"]);
    }
}

#[test]
fn a_stored_halt_is_read_and_written_again_unchanged() {
    let stored = serde_json::json!({
        "pod": "a", "uid": "uid-a", "template": "StatefulSet/db/", "since": at(0), "runningSince": at(0),
        "containers": {"main": {"from": "1048576k", "fromLimit": "2097152k", "to": "419430400"}},
        "passed": false, "killed": {"pod": "a", "container": "main", "at": at(100)},
    });
    assert_eq!(serde_json::json!(halted().trial()), stored);
    assert_eq!(serde_json::from_value::<Shrink>(stored).ok(), halted().trial());
}
