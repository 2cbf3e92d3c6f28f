//! Evictions and restarts: their turns, their batches and the brake on futile ones.

use super::*;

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
fn a_pod_that_comes_back_unchanged_stops_the_evictions_until_one_is_created_with_its_size() {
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
fn a_pod_that_is_created_before_the_eviction_does_not_stop_it() {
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
fn a_pod_that_is_created_with_the_evicted_size_is_no_sign_of_futility_if_that_is_the_target() {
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
fn a_pod_that_was_created_before_an_eviction_and_is_seen_after_it_does_not_make_it_futile() {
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
