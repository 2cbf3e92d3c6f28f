//! What a managed deployment does when a kind is unknown, its state is odd or an autoscaler resizes it.

use super::*;

/// A managed rollout with no soak, so that a machine that comes up makes room at once.
fn unsoaked() -> World {
    let mut world = World::in_mid_rollout(RolloutMode::Managed);
    world.edit_machine_deployment(|it| it.annotations = [("davit.dev/soak".into(), "0s".into())].into());
    world
}

#[test]
fn an_autoscaler_that_takes_back_machines_that_never_join_costs_no_old_machine() {
    let mut world = unsoaked();
    assert_eq!([3, 2, 1].map(|replicas| world.scale_to(replicas)), [3, 3, 3]);
    assert!(
        world.rollout_verdict().0 == RolloutPhase::Blocked && world.rollout_verdict().1.contains("fell by 2"),
        "{:?}",
        world.rollout_verdict()
    );
    world.bring_new_machine_up();
    assert_eq!(world.scale_to(1), 0);
}

#[test]
fn a_scale_down_that_is_larger_than_the_surge_or_names_a_healthy_machine_is_obeyed_at_once() {
    let mut world = World::in_mid_rollout(RolloutMode::Managed);
    assert_eq!([3, 1].map(|replicas| world.scale_to(replicas)), [3, 1]);

    let mut world = World::in_mid_rollout(RolloutMode::Managed);
    world.roll();
    world.put("capi", "m0", |meta| Machine { named: Some(false), ..machine(meta, "old", Some(0)) });
    assert_eq!(world.scale_to(2), 2);
}

#[test]
fn no_set_shrinks_while_a_kind_is_unknown_and_the_status_names_it() {
    let policies = ("DisruptionPolicies", Observation::Policy(Update::Failed("403".into())));
    for (kind, failure) in failures().into_iter().chain([policies]) {
        let mut world = unsoaked();
        world.roll();
        world.bring_new_machine_up();
        world.view.observe(failure);
        assert_eq!(world.scale_to(3), 3, "{kind}");
        assert_eq!(
            world.rollout_verdict(),
            (RolloutPhase::Blocked, format!("Waiting for a current list of {kind} (403)."))
        );
        world.heal();
        assert_eq!(world.scale_to(3), 2, "{kind}");
    }
}

#[test]
fn no_machine_is_deleted_whose_drain_a_policy_would_ignore() {
    let mut world = unsoaked();
    world.put_policy("p", json!({"causes": [{"cause": "Rollout", "action": "Ignore"}]}));
    world.bring_new_machine_up();
    assert_eq!((world.scale_to(3), world.rollout_verdict().0), (3, RolloutPhase::Blocked));
}

#[test]
fn a_state_from_a_backup_or_one_that_cannot_be_read_wedges_nothing() {
    let far = at(1_000_000_000);
    let sets = [("old".into(), SetOrder { generation: 1, replicas: 0, most: 0 })].into();
    for state in [
        Some(ManagedState { since: far, at: far, seen: u64::MAX, sets, ..ManagedState::default() }).into(),
        Some(ManagedState { since: at(0), at: at(0), seen: u64::MAX, ..ManagedState::default() }).into(),
        Stored { value: None, is_irregular: true },
    ] {
        let mut world = unsoaked();
        world.bring_new_machine_up();
        world.edit_machine_deployment(|it| {
            it.metadata.paused_by = Some(PausedBy::Davit);
            it.metadata.state = state.clone();
        });
        assert_eq!(world.scale_to(3), 2, "{state:?}");
    }
}

#[test]
fn a_healthy_machine_that_is_marked_goes_in_a_scale_down_though_another_is_broken() {
    let mut world = World::in_mid_rollout(RolloutMode::Managed);
    world.delete::<Machine>("capi", "m3");
    world.delete::<MachineSet>("capi", "new");
    world.edit_machine_deployment(|it| it.template = template("old"));
    world.put("capi", "m0", |meta| Machine { is_available: false, ..machine(meta, "old", Some(0)) });
    assert_eq!(world.scale_to(3), 3);
    world.put("capi", "m1", |meta| Machine { named: Some(false), ..machine(meta, "old", Some(1)) });
    assert_eq!([world.scale_to(3), world.scale_to(2)], [3, 2]);
}

#[test]
fn a_set_that_is_being_deleted_gets_a_successor_of_another_name() {
    let mut world = World::in_mid_rollout(RolloutMode::Managed);
    world.delete::<MachineSet>("capi", "new");
    let mut next = |deleting: Option<(Key, MachineSet)>| {
        if let Some((key, set)) = deleting {
            world.put("capi", &key.name, |meta| MachineSet { meta, is_deleting: true, ..set });
        }
        world.roll().into_iter().find_map(|action| match action {
            Action::Rollout(RolloutAction::CreateSet { key, set, .. }) => Some((key, *set)),
            _ => None,
        })
    };
    let first = next(None).unwrap();
    let second = next(Some(first.clone())).unwrap();
    assert!(first.0 != second.0 && first.1.selector != second.1.selector);
    assert_eq!(next(None), Some(second));
}

#[test]
fn the_status_of_both_versions_says_when_too_few_machines_are_available() {
    let mut world = World::in_mid_rollout(RolloutMode::Managed);
    let why_unready = "* NodeHealthy: the kubelet is silent".into();
    world.put("capi", "m0", |meta| Machine {
        is_ready: Some(false),
        why_unready,
        ..machine(meta, "old", Some(0))
    });
    world.roll();
    let status = world.machine_deployment().status.as_ref().unwrap();
    let find = |all: &[StatusCondition], kind: &str| all.iter().find(|it| it.kind == kind).unwrap().clone();
    for condition in [
        find(&status.conditions, "Available"),
        find(&status.v1beta1.conditions, "Available"),
        find(&status.v1beta1.conditions, "Ready"),
    ] {
        assert_eq!(condition.holds, Some(false));
        assert_eq!(condition.message.unwrap(), "0 of 3 replicas are available, and at least 3 must be");
    }
    let message = find(&status.conditions, "MachinesReady").message.unwrap();
    assert!(message.starts_with("* Machine m0: NodeHealthy: the kubelet is silent\n"));
}
