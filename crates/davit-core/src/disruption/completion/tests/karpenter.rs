//! Nodes whose machines Karpenter owns.

use crate::{
    cluster::{Marker, NodeClaim, Pod},
    disruption::{action::DisruptionAction, record::Record},
    jobs::{Action, Observation, karpenter::KarpenterMode},
    kernel::{Cause, Update, time::seconds},
    testing::*,
};

fn with_node_claim(mode: KarpenterMode, record: Record) -> World {
    let mut world = World::with(record, [Pod { reads_annotations: true, ..pod("a") }]);
    world.settings.karpenter = mode;
    world.view.observe(Observation::NodeClaim(Update::Changed(NodeClaim {
        meta: meta("", "c"),
        instance: Some("i-1".into()),
        ..NodeClaim::default()
    })));
    world
}

fn deletes_node_claim(actions: &[Action]) -> bool {
    actions
        .iter()
        .any(|action| matches!(action, Action::Disruption(DisruptionAction::DeleteNodeClaim { .. })))
}

#[test]
fn a_node_claim_is_deleted_only_in_replace_mode_and_only_after_the_pods_have_been_told() {
    for mode in [KarpenterMode::Assist, KarpenterMode::Replace] {
        let mut world = with_node_claim(mode, spot());
        let mut steps_at = |second| {
            world.advance_to(second);
            let actions = world.settle();
            (
                pod_steps(&actions),
                actions.iter().any(|action| {
                    matches!(action, Action::Disruption(DisruptionAction::DeleteNodeClaim { .. }))
                }),
            )
        };
        assert_eq!(steps_at(0), (vec!["annotate a".into()], false));
        assert_eq!(steps_at(1), (Vec::new(), mode == KarpenterMode::Replace));
        assert_eq!(steps_at(84), (Vec::new(), false));
        assert_eq!(steps_at(85), (vec!["evict a".into()], false));
    }
}

#[test]
fn a_manual_drain_of_karpenters_node_is_davits_own_and_keeps_the_machine() {
    let mut world = with_node_claim(KarpenterMode::Replace, manual());
    world.settle();
    world.advance_to(1);
    let actions = world.settle();
    assert_eq!(pod_steps(&actions), ["evict a"]);
    assert!(
        !actions
            .iter()
            .any(|action| matches!(action, Action::Disruption(DisruptionAction::DeleteNodeClaim { .. })))
    );
}

#[test]
fn voluntary_work_ends_karpenters_machine_only_once_davit_has_drained_it() {
    let mut world = with_node_claim(KarpenterMode::Replace, record("advice", Cause::Rebalance, None));
    world.settings.disruption.causes.drain_on_rebalance = true;
    world.put_pod(with(pod("a"), |it| it.marker = Some(Marker::DoNotDisrupt { key: "marker", until: None })));
    let held = world.settle();
    assert!(world.node().cordoned && pod_steps(&held).is_empty() && !deletes_node_claim(&held));
    world.put_pod(pod("a"));
    world.put_pdb(pdb("a", 0));
    assert!(!deletes_node_claim(&world.settle()));
    world.put_pdb(pdb("a", 1));
    let actions = world.settle();
    assert!(pod_steps(&actions) == ["evict a"] && deletes_node_claim(&actions));
}

#[test]
fn a_pod_whose_grace_would_outlast_the_node_is_evicted_before_karpenter_can_give_it_all() {
    let mut world = with_node_claim(KarpenterMode::Replace, spot());
    world.put_pod(with(pod("a"), |it| it.grace = seconds(600)));
    world.put_pod(pod("b"));
    let actions = world.settle();
    let eviction = actions
        .iter()
        .position(|it| matches!(it, Action::Disruption(DisruptionAction::Evict { .. })))
        .unwrap();
    assert!(pod_steps(&actions) == ["evict a"] && deletes_node_claim(&actions[eviction..]));
}

#[test]
fn once_karpenter_is_evicting_such_a_pod_gets_no_pause_to_read_why() {
    let mut world = with_node_claim(KarpenterMode::Assist, spot());
    world.put_pod(Pod { reads_annotations: true, ..with(pod("a"), |it| it.grace = seconds(600)) });
    assert_eq!(pod_steps(&world.settle()), ["annotate a"]);
    let node_claim = world.view.node_claim_of(world.node()).unwrap().clone();
    world.put("", &node_claim.meta.key.name.clone(), |meta| NodeClaim {
        meta,
        is_deleting: true,
        ..node_claim
    });
    assert_eq!(pod_steps(&world.settle()), ["evict a"]);
}

#[test]
fn a_node_that_is_drained_for_a_person_is_kept_from_its_autoscaler_until_it_is_given_back() {
    for (label, is_karpenters) in [("karpenter.sh/nodepool", true), ("other", false)] {
        let mut world = World::with(manual(), [pod("a")]);
        world.edit_node(|node| node.labels = [(label, "")].into_iter().collect());
        let settings =
            |world: &World| (world.node().has_karpenter_setting, world.node().has_scale_down_setting);
        world.settle();
        assert_eq!(settings(&world), (is_karpenters, !is_karpenters));
        world.delete::<Record>("", "manual");
        world.settle();
        assert_eq!(settings(&world), (false, false));
    }
    let mut world = World::with(manual(), [pod("a")]);
    world.edit_node(|node| node.has_scale_down_setting = true);
    world.settle();
    world.delete::<Record>("", "manual");
    world.settle();
    assert!(world.node().has_scale_down_setting);
}
