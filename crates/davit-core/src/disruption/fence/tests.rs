//! What a fence is made of, and how it is kept whole.

use crate::{
    cluster::{EXCLUSION_LABEL, FenceNote, Node, Taint},
    disruption::action::{DisruptionAction, NodeChange},
    jobs::Action,
    kernel::{FencePart, Refusal, Step},
    testing::*,
};

fn fences(actions: &[Action]) -> Vec<(FencePart, &NodeChange)> {
    actions
        .iter()
        .filter_map(|action| {
            if let Action::Disruption(DisruptionAction::Fence { part, change, .. }) = action {
                Some((*part, change))
            } else {
                None
            }
        })
        .collect()
}

#[test]
fn the_first_write_is_the_whole_fence() {
    let foreign = Taint { time_added: Some("2026-01-01T00:00:00Z".into()), ..Taint::no_schedule("gpu", "") };
    let mut world = World::with(spot(), [pod("a")]);
    world.edit_node(|node| node.taints.push(foreign.clone()));
    let whole = NodeChange {
        taints: Some(vec![foreign, Taint::no_schedule("davit.dev/disruption", "SpotInterruption")]),
        cordoned: Some(true),
        labels: [(EXCLUSION_LABEL.into(), Some("davit".into()))].into(),
        note: Some(FenceNote { since: at(0), cordoned: true, ..FenceNote::default() }),
        ..NodeChange::default()
    };
    assert_eq!(
        world.plan().actions,
        [Action::Disruption(DisruptionAction::Fence {
            node: world.node().meta.clone(),
            part: FencePart::Whole,
            change: whole
        })]
    );
}

#[test]
fn an_overwritten_fence_is_put_back_and_still_knows_whose_the_cordon_is() {
    let mut world = World::with(manual(), []);
    world.settle();
    let fenced = world.node().clone();
    let overwrites: [fn(&mut Node); 4] = [
        |node| node.taints.clear(),
        |node| node.cordoned = false,
        |node| node.note = None,
        |node| node.labels = Default::default(),
    ];
    for overwrite in overwrites {
        world.edit_node(overwrite);
        assert_eq!(fences(&world.settle()).len(), 1);
        let note = world.node().note.clone().map(|note| FenceNote { excluded_at: None, ..note });
        assert_eq!(Node { meta: fenced.meta.clone(), note, ..world.node().clone() }, fenced);
    }
}

#[test]
fn a_taint_that_admission_refuses_is_reported_and_the_drain_goes_on() {
    let mut world = World::with(manual(), [pod("a")]);
    let no_taints = |action: &Action| {
        matches!(action, Action::Disruption(DisruptionAction::Fence { change, .. }) if change.taints.is_some())
            .then(|| refused(Refusal::Denied))
    };
    let applied = world.settle_with(no_taints);
    assert_eq!(
        fences(&applied).iter().map(|(part, _)| *part).collect::<Vec<_>>(),
        [FencePart::Cordon, FencePart::Exclusion]
    );
    assert_eq!(pod_steps(&applied), ["evict a"]);
    assert!(world.record("manual").status.message.as_ref().unwrap().ends_with("Could not taint node n: no"));
}

#[test]
fn a_missing_permission_does_not_split_the_fence() {
    let mut world = World::with(manual(), [pod("a")]);
    let applied = world.settle_with(failing(Step::Fence(FencePart::Whole), refused(Refusal::Forbidden)));
    assert_eq!((fences(&applied).len(), pod_steps(&applied).len()), (0, 0));
}

#[test]
fn a_node_outside_the_selector_gets_no_write_at_all() {
    let mut world = World::with(spot(), [pod("a")]);
    world.settings.disruption.node_selector = "pool=trial".parse().unwrap();
    assert_eq!(world.plan().actions, []);
}

#[test]
fn the_stored_note_of_the_first_release_still_opens() {
    let note: FenceNote =
        serde_json::from_str(r#"{"since":"2027-01-15T08:00:00Z","cordoned":true,"residents":["u"]}"#)
            .unwrap();
    assert_eq!(
        note,
        FenceNote { since: at(0), cordoned: true, residents: vec!["u".into()], ..FenceNote::default() }
    );
}

#[test]
fn another_leaders_fence_stays_until_the_records_are_as_recent() {
    let mut ahead = World::with(manual(), []);
    ahead.advance_to(5);
    ahead.settle();
    let mut behind = World::new();
    behind.now = at(6);
    behind.put_node(ahead.node().clone());
    behind.settle();
    assert!(behind.node().cordoned && behind.plan().timer.awaits_view);
    behind.advance_to(7);
    behind.settle();
    assert!(!behind.node().cordoned);
}
