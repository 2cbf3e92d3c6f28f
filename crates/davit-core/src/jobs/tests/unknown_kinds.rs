//! With each kind unknown in turn, what it might forbid waits and names it, and a deadline does not wait.

use std::collections::BTreeMap;

use crate::{
    cluster::{
        Attachment, Autoscaler, ConditionStatus, Deployment, LimitRange, Node, OwnerSnapshot, Pdb, Pod,
        ResizeStage, ResourceQuota, Service, Size, VolumeClaim,
    },
    disruption::{DisruptionAction, Ledger, Policy, Record},
    jobs::{
        Action, Fact, Observation, Observed, Plan, Situation,
        vpa::{
            AdmissionSettings, Checkpoint, RecommendSettings, ResizeAction, Snapshot, UpdateMode, Vpa,
            size_new_pod,
        },
    },
    kernel::{Cause, Key, Outcome, Refusal, Subject, Update},
    testing::*,
};

/// How to make a kind's watch fail or recover, and the kind's name.
type Kind = (fn(&mut World, bool), &'static str);

fn set_failing<T: Observed>(world: &mut World, fails: bool) {
    let update = if fails { Update::Failed("500".into()) } else { Update::Current(world.now) };
    world.view.observe(T::observed(update));
}

const NODES: Kind = (set_failing::<Node>, "nodes");
const RECORDS: Kind = (set_failing::<Record>, "NodeDisruptions");
const PODS: Kind = (set_failing::<Pod>, "pods");
const PDBS: Kind = (set_failing::<Pdb>, "PodDisruptionBudgets");
const POLICIES: Kind = (set_failing::<Policy>, "DisruptionPolicies");
const LEDGER: Kind = (set_failing::<Ledger>, "ConfigMaps, for the ledger");
const DEPLOYMENTS: Kind = (set_failing::<Deployment>, "Deployments");
const HPAS: Kind = (set_failing::<Autoscaler>, "HorizontalPodAutoscalers");
const PVCS: Kind = (set_failing::<VolumeClaim>, "PersistentVolumeClaims");
const SERVICES: Kind = (set_failing::<Service>, "Services");
const ATTACHMENTS: Kind = (set_failing::<Attachment>, "VolumeAttachments");
const VPAS: Kind = (set_failing::<Vpa>, "VerticalPodAutoscalers");
const LIMIT_RANGES: Kind = (set_failing::<LimitRange>, "LimitRanges");
const QUOTAS: Kind = (set_failing::<ResourceQuota>, "ResourceQuotas");

#[track_caller]
fn assert_names(text: &str, kind: &str) {
    assert!(text.contains(&format!("a current list of {kind} (500)")), "{kind}: {text}");
}

#[test]
fn a_voluntary_drain_evicts_nothing_and_names_the_kind() {
    for (set_failing, kind) in [NODES, RECORDS, PODS, PDBS, POLICIES, LEDGER, DEPLOYMENTS] {
        let mut world = surging(&[0]);
        world.edit_web(|web| web.opts_in = None);
        set_failing(&mut world, true);
        world.ask(0, Cause::Manual, None);
        assert_eq!(pod_steps(&world.settle()), NOTHING, "{kind}");
        assert_names(&world.told(0), kind);
        set_failing(&mut world, false);
        assert_eq!(pod_steps(&world.settle()), ["evict old0"], "{kind}");
    }
}

#[test]
fn a_surge_raises_no_count_and_gives_up_on_no_replacement() {
    for (set_failing, kind) in [DEPLOYMENTS, HPAS, PVCS] {
        let mut world = surging(&[0]);
        set_failing(&mut world, true);
        world.ask(0, Cause::Manual, None);
        assert_names(&world.told(0), kind);
        world.advance_to(600);
        assert_eq!((pod_steps(&world.settle()).len(), world.web().scale.value), (0, 1), "{kind}");
        assert_names(&format!("{:?}", world.record("r0").status.blockers), kind);
        set_failing(&mut world, false);
        world.settle();
        assert_eq!(world.web().scale.value, 2, "{kind}");
    }
}

#[test]
fn a_deadline_waits_for_no_kind() {
    for (set_failing, kind) in [PDBS, POLICIES, LEDGER, DEPLOYMENTS, HPAS, PVCS, SERVICES, ATTACHMENTS, VPAS]
    {
        for (opts_in, second) in [(None, 0), (Some(true), 85)] {
            let mut world = surging(&[0]);
            world.edit_web(|web| web.opts_in = opts_in);
            set_failing(&mut world, true);
            world.ask(0, Cause::SpotInterruption, Some(120));
            world.advance_to(second);
            assert_eq!(pod_steps(&world.settle()), ["evict old0"], "{kind}");
        }
    }
}

#[test]
fn a_resize_waits_only_for_the_kinds_that_could_forbid_it() {
    let for_any = [VPAS, LIMIT_RANGES, PODS, NODES, RECORDS].map(|kind| (kind, true));
    let for_evictions = [PDBS, POLICIES, LEDGER].map(|kind| (kind, false));
    for ((set_failing, kind), holds_any) in for_any.into_iter().chain(for_evictions) {
        for (mode, step) in [(UpdateMode::Recreate, "evict a"), (UpdateMode::InPlace, "resize a")] {
            let mut world = sized(mode, [member("a", 100)]);
            set_failing(&mut world, true);
            if holds_any || mode == UpdateMode::Recreate {
                assert_eq!(world.resizes(), NOTHING, "{kind}");
                assert_names(&world.reason_for("a"), kind);
                assert!(world.plan().timer.awaits_view, "{kind}");
                set_failing(&mut world, false);
            }
            assert_eq!(world.resizes(), [step], "{kind}");
        }
    }
}

#[test]
fn an_owner_that_cannot_be_read_is_named_and_its_pods_resize_is_not_withdrawn() {
    let mut world = sized(UpdateMode::InPlace, [asking(ResizeStage::Deferred)]);
    assert_eq!(world.resizes(), NOTHING);
    let look = OwnerSnapshot::Unreadable("forbidden".into()).into();
    world.view.observe(Observation::Cloud(Fact::Owner { owner: workload(), look }, world.now));
    assert_eq!(world.resizes(), NOTHING);
    assert!(world.reason_for("a").ends_with("cannot be read: forbidden"));
}

#[test]
fn a_new_pod_gets_no_size_that_an_unseen_object_might_forbid() {
    for (set_failing, kind) in [VPAS, LIMIT_RANGES, QUOTAS] {
        let mut world = sized(UpdateMode::Initial, [member("a", 100)]);
        world.settings.vpa.admission = Some(AdmissionSettings::default());
        world.resizes();
        for fails in [true, false] {
            set_failing(&mut world, fails);
            let (view, history, settings, now) = (&world.view, &world.history, &world.settings, world.now);
            let initial = size_new_pod(
                Situation::new(view, history, settings, now).for_job(&settings.vpa),
                &member("b", 100),
                &[Size::default()],
                &mut Plan::new(world.now),
            );
            assert_eq!(initial.unwrap().is_none(), fails, "{kind}");
        }
    }
}

#[test]
fn a_recommendation_that_cannot_be_kept_up_says_why() {
    let (mut world, recommend) =
        (sized(UpdateMode::Initial, [member("a", 100)]), RecommendSettings::default());
    world.resizes();
    world.settings.vpa.recommend = Some(recommend.clone());
    world.view.take_samples(Some(BTreeMap::new()));
    world.view.digest_usage(&recommend, world.now);
    set_failing::<Checkpoint>(&mut world, true);
    (0..2).for_each(|_| world.view.take_samples(Some(BTreeMap::new())));
    let actions = world.plan_for(&Subject::Vpa(Key::new("app", "db"))).actions;
    let [Action::Resize(ResizeAction::SetRecommendation { conditions, .. })] = &actions[..] else {
        panic!("{actions:?}")
    };
    assert_names(&conditions.last().unwrap().message, "VerticalPodAutoscalerCheckpoints");
}

#[test]
fn a_checkpoint_goes_only_once_its_vpa_is_known_to_be_gone_whatever_time_it_bears() {
    let mut world = World::new();
    world.settings.vpa.recommend = Some(RecommendSettings::default());
    world.view.observe(Observation::Vpa(Update::Listed { items: Vec::new(), version: 5 }));
    let state = Ok(Snapshot { updated_at: at(9_999_999), ..Snapshot::default() });
    world.put("app", "db-main", |meta| Checkpoint {
        meta,
        vpa: "db".into(),
        container: "main".into(),
        state,
    });
    world.advance_to(3600);
    for (fails, deletions) in [(true, 0), (false, 1)] {
        set_failing::<Vpa>(&mut world, fails);
        assert_eq!(world.plan_for(&Subject::Vpa(Key::new("app", "db"))).actions.len(), deletions);
    }
}

#[test]
fn no_repair_starts_and_none_that_needs_no_slot_goes_on() {
    for (set_failing, kind) in [POLICIES, LEDGER, PODS] {
        let mut world = repairing(5, "Replace");
        world.report(0, "Ready", ConditionStatus::Unknown);
        set_failing(&mut world, true);
        world.advance_to(60);
        assert_eq!((world.fenced(), world.view.records().count()), (vec![], 0), "{kind}");
    }
    for (set_failing, kind) in [POLICIES, LEDGER] {
        let mut world = repairing(5, "Replace");
        world.report(0, "Ready", ConditionStatus::Unknown);
        world.advance_to(60);
        let actions = world.plan_for(&Subject::Queue).actions;
        let create = actions
            .iter()
            .find(|it| matches!(it, Action::Disruption(DisruptionAction::CreateRecord { .. })))
            .unwrap();
        world.finish(create, Outcome::Applied);
        set_failing(&mut world, true);
        assert_eq!(world.fenced(), NONE, "{kind}");
        assert_names(world.view.records().iter().next().unwrap().status.message.as_ref().unwrap(), kind);
        set_failing(&mut world, false);
        assert_eq!(world.fenced(), [0], "{kind}");
    }
}

#[test]
fn davits_own_pod_does_not_wait_past_the_deadline_for_one_that_an_unlisted_pdb_holds() {
    let mut world = World::with(spot(), [pod("held"), pod("davit")]);
    (world.settings.disruption.drain.overrides_pdbs, world.settings.disruption.drain.own_pod) =
        (false, Some(Key::new("app", "davit")));
    world.advance_to(115);
    world.view.observe(Observation::Pdb(Update::Failed("503".into())));
    let is_held = |action: &Action| matches!(action, Action::Disruption(DisruptionAction::Evict { pod, .. }) if &*pod.key.name == "held");
    let applied = world.settle_with(|action| is_held(action).then(|| refused(Refusal::Pdb)));
    assert_eq!(pod_steps(&applied), ["evict davit"]);
}
