//! What passes, and how long the rest is held.

use super::*;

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
