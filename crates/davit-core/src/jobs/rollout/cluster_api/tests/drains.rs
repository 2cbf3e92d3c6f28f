//! A deleted Machine waits at its hook for as long as its drain needs, and no longer.

use super::*;

#[test]
fn the_hook_of_a_machine_that_was_only_fenced_stays_until_its_pods_have_gone_or_its_time_is_up() {
    let fenced = || {
        let mut world = World::in_mid_rollout(RolloutMode::Drain);
        world.put_policy("p", json!({"causes": [{"cause": "Rollout", "action": "Cordon"}]}));
        world.delete_machine(Some(600));
        assert_eq!(world.machine_write(), None);
        assert!(
            world.rollout_verdict().0 == RolloutPhase::Blocked
                && world.rollout_verdict().1.contains("pod app/a"),
            "{:?}",
            world.rollout_verdict()
        );
        world
    };
    let (mut emptied, mut overdue) = (fenced(), fenced());
    emptied.delete::<Pod>("app", "a");
    overdue.advance_to(600);
    assert_eq!(emptied.machine_write(), Some(MachineChange::Release { spares: false }));
    assert_eq!(overdue.machine_write(), Some(MachineChange::EndOverdueDrain { skips_drain: false }));
}

#[test]
fn an_unknown_kind_keeps_a_hook_on_but_not_past_the_machines_drain_timeout() {
    for (kind, failure) in failures() {
        let mut world = World::in_mid_rollout(RolloutMode::Drain);
        world.delete_machine(Some(600));
        let writes = [1, 600].map(|second| {
            world.advance_to(second);
            world.view.observe(failure.clone());
            world.machine_write().is_some()
        });
        assert_eq!(writes, [false, true], "{kind}");
    }
}

#[test]
fn a_drain_rule_is_unknown_only_where_the_missing_kind_could_change_it() {
    let is_unknown = |failure: Observation, node: usize, app: &str| {
        let mut world = World::in_mid_rollout(RolloutMode::Drain);
        world.put_node(Node { meta: meta("", "n9"), ..Node::default() });
        world.put("", "app", |meta| Namespace { meta, ..Namespace::default() });
        world.put("capi", "m0", |meta| Machine { is_deleting: true, ..machine(meta, "old", Some(0)) });
        let selector = |key: &str| Selector(vec![Requirement::In(key.into(), vec!["a".into()])]);
        let pods = vec![(selector("app"), selector("team"))];
        world.put("capi", "rule", |meta| DrainRule { meta, pods, ..DrainRule::default() });
        world.view.observe(failure);
        let World { view, history, settings, now, .. } = &world;
        drain_rule(
            Situation::new(view, history, settings, *now).for_job(&settings.rollout),
            world.numbered(node),
            &pod(app),
        )
        .is_err()
    };
    let rules = || Observation::DrainRule(Update::Failed("403".into()));
    let machines = || Observation::Machine(Update::Failed("403".into()));
    let namespaces = || Observation::Namespace(Update::Failed("403".into()));
    assert!(is_unknown(rules(), 0, "a") && !is_unknown(rules(), 1, "a"));
    assert!(is_unknown(machines(), 1, "a") && !is_unknown(machines(), 9, "a"));
    assert!(is_unknown(namespaces(), 0, "a") && !is_unknown(namespaces(), 0, "b"));
    assert!(!is_unknown(Observation::Cluster(Update::Failed("403".into())), 0, "a"));
}

/// Deletes the first Machine as `edit` has it. Returns what its drain does, and whether its hook is then taken off.
fn drain_of_deleted(world: &mut World, edit: impl FnOnce(&mut Machine)) -> (Vec<Action>, bool) {
    world.roll();
    let mut deleted = Machine { is_deleting: true, ..machine(meta("capi", "m0"), "old", Some(0)) };
    edit(&mut deleted);
    world.put("capi", "m0", |meta| Machine { meta, ..deleted });
    let creation = world
        .roll()
        .into_iter()
        .find(|action| matches!(action, Action::Disruption(DisruptionAction::CreateRecord { .. })));
    world.finish(&creation.unwrap(), Outcome::Applied);
    let rollout = std::mem::replace(&mut world.subject, Subject::Node("n0".into()));
    let actions = world.settle();
    world.subject = rollout;
    (actions, world.roll().iter().any(|action| action.to_string() == "let go of Machine capi/m0"))
}

#[test]
fn the_pods_of_a_silent_node_whose_machine_failed_its_health_check_get_a_second_and_no_marker_holds_them() {
    for is_unhealthy in [true, false] {
        let mut world = World::in_mid_rollout(RolloutMode::Drain);
        let marker = Some(Marker::DoNotDisrupt { key: "safe-to-evict", until: None });
        world.put_pod(with(Pod { node: Some("n0".into()), ..pod("a") }, |it| {
            it.grace = seconds(3600);
            it.marker = marker;
        }));
        let node = world.view.nodes().named(&"n0".into()).unwrap().clone();
        world.put_node(Node { readiness: Readiness::Unreachable, readiness_since: Some(world.now), ..node });
        let (actions, is_released) =
            drain_of_deleted(&mut world, |machine| machine.is_unhealthy = is_unhealthy);
        let grace = actions.iter().find_map(|it| {
            if let Action::Disruption(DisruptionAction::Evict { grace, .. }) = it {
                Some(grace.wanted)
            } else {
                None
            }
        });
        assert_eq!((grace, is_released), (is_unhealthy.then_some(seconds(1)), is_unhealthy));
    }
}

#[test]
fn a_machine_with_its_own_rule_for_volumes_is_not_held_for_them() {
    for has_rule in [true, false] {
        let mut world = World::in_mid_rollout(RolloutMode::Drain);
        world.put("", "attachment", |meta| Attachment {
            meta,
            node: "n0".into(),
            volume: Some("data".into()),
        });
        assert_eq!(drain_of_deleted(&mut world, |machine| machine.limits_volume_wait = has_rule).1, has_rule);
    }
}
