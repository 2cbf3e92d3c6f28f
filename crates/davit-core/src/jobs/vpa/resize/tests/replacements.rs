//! Sizes that cannot be had, evidence that has aged, and owners that are not what their names say.

use std::sync::Arc;

use super::all_due;
use crate::{
    cluster::{
        Bounds, Constraints, Counted, LimitRange, Owner, OwnerSnapshot, Pod, QuotaEntry, ResourceQuota, Size,
        Workload,
    },
    disruption::{DisruptionAction, Ledger, Turn, TurnNote},
    jobs::{
        Action, Fact, Observation, Plan, Situation,
        vpa::{
            action::ResizeAction,
            model::{UpdateMode, Vpa},
            resize::initial_resources::{AdmissionSettings, size_new_pod},
        },
    },
    kernel::{History, Quantity, Reference, Refusal, Subject, Update},
    testing::*,
};

impl World {
    fn leave_quota(&mut self, counts: Counted, left: i128, scopes: &str) {
        let (scopes, entries) = (scopes.parse().unwrap(), vec![QuotaEntry { counts, left }]);
        self.put("app", "team", |meta| ResourceQuota { meta, scopes, entries });
    }

    fn learn_owner(&mut self, owner: Reference, found: Workload) {
        let look = Arc::new(OwnerSnapshot::Found(found));
        self.view.observe(Observation::Cloud(Fact::Owner { owner, look }, self.now));
    }

    /// The CPU request that the webhook gives, or `None` if it must read first.
    fn born_with(&mut self, pod: &Pod) -> Option<i128> {
        self.settings.vpa.admission = Some(AdmissionSettings::default());
        let (history, original) = (History::new(self.now), pod.sizing.containers[0].spec);
        let situation = Situation::new(&self.view, &history, &self.settings, self.now);
        let mut plan = Plan::new(situation.now);
        let initial = size_new_pod(situation.for_job(&situation.settings.vpa), pod, &[original], &mut plan)?;
        if !plan.actions.is_empty() {
            return None;
        }
        Some(initial.map_or(original, |initial| initial.sizes[0].0).requests.cpu.millis())
    }
}

fn selecting(selector: &str) -> Workload {
    Workload { selector: selector.parse().ok(), replicas: Some(1), ..Workload::default() }
}

fn requests(resource: &str) -> Counted {
    Counted::Requests(resource.into())
}

#[test]
fn no_pod_is_evicted_unless_a_quota_has_room_for_its_replacement() {
    for (request, counts, left, scopes, evictions) in [
        (100, requests("cpu"), 500, "", 1),
        (100, requests("cpu"), 499, "", 0),
        (100, requests("cpu"), 0, "BestEffort", 1),
        (100, requests("cpu"), 0, "NotBestEffort", 0),
        (100, requests("cpu"), 0, "PriorityClass=high", 1),
        (900, requests("cpu"), 0, "", 1),
        (900, requests("cpu"), -401, "", 0),
        (100, Counted::Pods, 0, "", 1),
        (100, Counted::Pods, -1000, "", 0),
        (100, Counted::Limits("cpu".into()), 9000, "", 0),
    ] {
        let mut world = sized(UpdateMode::Recreate, [member("a", request)]);
        world.leave_quota(counts.clone(), left, scopes);
        assert_eq!(world.resizes().len(), evictions, "{request} {counts:?} {left} {scopes}");
        assert_eq!(world.reason_for("a").contains("ResourceQuota team has no room"), evictions == 0);
    }
}

#[test]
fn a_new_pod_keeps_its_own_size_unless_the_quota_has_room_for_it_and_its_missing_siblings() {
    for (left, uncreated, request) in [(500, 1, 500), (499, 1, 100), (1499, 3, 100), (1500, 3, 500)] {
        let mut world = sized(UpdateMode::Initial, []);
        world.leave_quota(requests("cpu"), left, "");
        world.learn_owner(workload(), Workload { uncreated, ..selecting("") });
        assert_eq!(world.born_with(&member("a", 100)), Some(request), "{left} {uncreated}");
        assert_eq!(world.born_with(&member("a", 9000)), Some(500));
        world.advance_to(1);
        assert_eq!(world.born_with(&member("a", 100)), None);
    }
}

#[test]
fn no_pod_is_evicted_for_a_size_that_no_node_has_room_for_or_that_it_would_not_get() {
    let mut world = all_due(UpdateMode::Recreate, "a b");
    world.edit_node(|node| node.allocatable = cpu(599));
    assert_eq!(world.resizes(), NOTHING);
    world.edit_node(|node| node.allocatable = cpu(600));
    assert_eq!(world.resizes(), ["evict a"]);

    let mut pod = member("a", 100);
    sizing(&mut pod).has_pod_resources = true;
    for mode in [UpdateMode::Recreate, UpdateMode::InPlaceOrRecreate] {
        assert_eq!(sized(mode, [pod.clone()]).resizes(), NOTHING);
    }
}

#[test]
fn a_pod_is_evicted_despite_what_is_not_modelled_but_not_on_a_hope_of_preemption_or_an_unknown_kind() {
    let mut pod = member("a", 100);
    let constraints = Constraints { scheduler: Some("volcano".into()), ..Constraints::default() };
    sizing(&mut pod).constraints = Some(constraints.into());
    assert_eq!(sized(UpdateMode::Recreate, [pod]).resizes(), ["evict a"]);

    let mut filler = Pod { owner: None, ..member("filler", 3600) };
    sizing(&mut filler).priority = -1;
    let mut world = sized(UpdateMode::Recreate, [member("a", 100), filler]);
    assert_eq!(world.resizes(), NOTHING);
    assert!(world.reason_for("a").contains("preempted"));

    let mut world = sized(UpdateMode::Recreate, [with(member("a", 100), |it| it.claims.push("data".into()))]);
    world.view.observe(Observation::Volume(Update::Failed("403".into())));
    assert_eq!(world.resizes(), NOTHING);
    assert!(world.reason_for("a").ends_with("Waiting for a current list of PersistentVolumes (403)."));
}

#[test]
fn a_memory_kill_stops_counting_after_a_quarter_of_an_hour() {
    for (ended, resizes) in [(-899, 1), (-901, 0), (9_999_999, 0)] {
        let mut pod = member("a", 490);
        extra(&mut pod).killed = Some((at(ended - 60), at(ended)));
        assert_eq!(sized(UpdateMode::InPlace, [pod]).resizes().len(), resizes, "{ended}");
    }
}

#[test]
fn a_selector_that_leaves_a_pod_out_is_read_again() {
    let mut world = all_due(UpdateMode::InPlace, "a");
    world.learn_owner(workload(), selecting("revision=blue"));
    assert_eq!((world.resizes().len(), world.born_with(&member("b", 100))), (0, Some(100)));
    world.advance_to(1);
    assert_eq!(world.born_with(&member("b", 100)), None);
    world.advance_to(31);
    assert_eq!(world.resizes(), ["resize a"]);
}

#[test]
fn a_replica_set_is_whose_its_owner_references_say() {
    let named = |kind, name| Reference::new(&"app".into(), "", kind, name);
    let labels = [("pod-template-hash", "1")].into_iter().collect();
    let pod = Pod { owner: Some(Owner::new("app", "Deployment", "old").into()), labels, ..member("a", 100) };
    for (target, resizes) in [("new", 1), ("old", 0)] {
        let mut world = sized(UpdateMode::InPlace, [pod.clone()]);
        world.subject = Subject::Resize(named("Deployment", "old"));
        world.edit_vpa(|vpa| vpa.target = named("Deployment", target));
        let parent = Some(named("Deployment", "new"));
        world.learn_owner(named("ReplicaSet", "old-1"), Workload { parent, ..selecting("") });
        assert_eq!(world.resizes().len(), resizes);
        assert_eq!(world.born_with(&pod), Some([100, 500][resizes]));
    }
}

#[test]
fn a_turn_goes_to_the_ledger_if_a_webhook_denies_every_write_to_the_vpa() {
    let mut world = all_due(UpdateMode::Recreate, "a b");
    world.learn_owner(workload(), Workload { replicas: Some(2), ..selecting("") });
    let denied = world.plan().actions.remove(0);
    world.finish(&denied, refused(Refusal::Denied));
    let Action::Resize(ResizeAction::NoteTurnsInLedger { turns, .. }) = world.plan().actions.remove(0) else {
        panic!()
    };
    world.put("davit", "davit-ledger", |meta| Ledger { meta, turns, ..Ledger::default() });
    world.history = History::new(world.now);
    world.edit_vpa(|vpa| (vpa.note, vpa.is_noted_in_ledger) = Default::default());
    assert!(
        matches!(&world.plan().actions[..], [Action::Disruption(DisruptionAction::Evict { pod, .. })] if &*pod.key.name == "a")
    );
}

#[test]
fn no_pod_is_evicted_if_a_rule_that_came_after_it_would_refuse_its_replacement_or_leave_it_as_it_is() {
    let units = |count: i128| Quantity::from_millis(count * 1000);
    let evictions = |resource: &str, bounds: Bounds, quota: Option<i128>| {
        let mut pod = member("a", 100);
        sizing(&mut pod).containers[0].spec.requests.memory = units(128);
        extra(&mut pod).others.insert("disk".into(), (units(2), units(4)));
        let mut world = sized(UpdateMode::Recreate, [pod]);
        world.edit_node(|node| node.other_allocatable = [("disk".into(), units(2))].into());
        let container = [(resource.into(), bounds)].into();
        world.put("app", "late", |meta| LimitRange { meta, container, ..LimitRange::default() });
        if let Some(left) = quota {
            world.leave_quota(requests(resource), left, "");
        }
        world.resizes().len()
    };
    let none = Bounds::default();
    assert_eq!([evictions("disk", none, Some(0)), evictions("disk", none, Some(-1))], [1, 0]);
    assert_eq!(evictions("gpu", none, Some(-1)), 1, "it asks for none");
    assert_eq!([4, 3].map(|max| evictions("disk", Bounds { max: units(max), ..none }, None)), [1, 0]);
    assert_eq!(
        [128, 64].map(|limit| evictions("memory", Bounds { default: units(limit), ..none }, None)),
        [1, 0]
    );
    let one_tenth = Quantity::from_millis(100);
    assert_eq!(evictions("cpu", Bounds { default: one_tenth, max: one_tenth, ..none }, None), 0);
}

#[test]
fn the_room_in_a_quota_goes_to_one_eviction_at_a_time() {
    for (left, evictions) in [(999, 0), (1000, 1)] {
        let mut world = sized(UpdateMode::Recreate, [member("a", 100)]);
        world.leave_quota(requests("cpu"), left, "");
        let reserves = Some(Size { requests: cpu(500), ..Size::default() });
        let turn = Turn { pod: "gone".into(), at: world.now, evicts: true, reserves, ..Turn::default() };
        let note = TurnNote { turns: vec![turn], ..TurnNote::default() };
        world.put("app", "other", |meta| Vpa { meta, note, ..Vpa::default() });
        assert_eq!(world.resizes().len(), evictions);
        world.advance_to(world.now.duration_since(at(0)).as_secs() + 16);
        assert_eq!(world.resizes().len(), 1, "by then the quota shows that replacement");
    }
}
