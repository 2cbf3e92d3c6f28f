//! A replacement is Ready before its pod is evicted, and the count is put back after.

use crate::{
    cluster::{Autoscaler, Deployment, Pod, Replaced, Scale, SurgeNote},
    disruption::{action::DisruptionAction, record::Record},
    jobs::{
        Action, Observation, Situation,
        vpa::{ResizeSettings, Vpa},
    },
    kernel::{Cause, History, Key, Name, Outcome, Requirement, Selector, Step, Update},
    testing::*,
    whatif::release,
};

impl World {
    pub fn web(&self) -> &Deployment {
        self.view.deployments().last_seen().iter().next().unwrap()
    }

    pub fn edit_web(&mut self, edit: impl FnOnce(&mut Deployment)) {
        let mut web = self.web().clone();
        edit(&mut web);
        self.put("app", "web", |meta| Deployment { meta, ..web });
    }

    fn start(&mut self, name: &str, ready: bool) {
        self.put_pod(Pod { ready, ..replica(name, 3) });
    }
}

#[test]
fn the_old_pod_goes_once_the_new_is_ready_and_the_count_once_its_going_is_seen() {
    let mut world = surging(&[0]);
    world.ask(0, Cause::Manual, None);
    assert_eq!((pod_steps(&world.settle()).len(), world.web().scale.value), (0, 2));
    world.start("new", false);
    assert_eq!(world.told(0), "Waiting for replacement pods to be Ready.");
    world.history = History::new(world.now);
    world.start("new", true);
    assert_eq!((pod_steps(&world.settle()), world.web().scale.value), (vec!["evict old0".to_owned()], 2));
    world.start("third", false);
    world.settle();
    assert_eq!((world.web().scale.value, &world.web().scale.note), (1, &None));
}

#[test]
fn several_nodes_share_the_surplus_and_never_count_each_others_pods() {
    let mut world = surging(&[0, 1]);
    world.put_policy("wide", serde_json::json!({"budgets": [{"nodes": 2}]}));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    assert_eq!((pod_steps(&world.settle()).len(), world.web().scale.value), (0, 4));
    world.start("new0", true);
    let lost = world.settle_with(failing(Step::Evict, Outcome::Unknown("no answer".into())));
    let wanted: Vec<_> = pod_steps(&world.other_actions());
    assert_eq!((pod_steps(&lost).len(), wanted), (0, vec!["evict old0".to_owned()]));
    world.start("new1", true);
    assert_eq!(pod_steps(&world.settle()), ["evict old0", "evict old1"]);
}

#[test]
fn a_reset_count_is_never_fought_and_only_a_deadline_gets_past_it() {
    for drops_note in [false, true] {
        let mut world = surging(&[0]);
        world.ask(0, Cause::Manual, None);
        world.settle();
        world.start("new", true);
        world.edit_web(|web| {
            web.scale.value = 1;
            if drops_note {
                web.scale.note = None;
            }
        });
        assert!(world.told(0).contains("to 2, and something has reset it to 1"));
        world.edit_web(|web| web.scale.value = 7);
        world.edit_record("r0", |spec| (spec.deadline, spec.force) = (Some(at(200)), true));
        assert_eq!(pod_steps(&world.settle()), NOTHING);
        world.advance_to(165);
        assert_eq!(pod_steps(&world.settle()), ["evict old0"]);
        assert_eq!((world.web().scale.value, &world.web().scale.note), (7, &None));
    }
}

#[test]
fn a_pod_that_cannot_start_is_named_and_an_undone_drain_restores_the_count() {
    let mut world = surging(&[0]);
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.put_pod(Pod {
        ready: false,
        node: None,
        unschedulable: Some("no room".into()),
        ..replica("new", 3)
    });
    assert!(world.told(0).contains("pod new cannot be scheduled: no room"));
    world.advance_to(10_000);
    world.cancel(0);
    assert_eq!((pod_steps(&world.settle()).len(), world.web().scale.value), (0, 1));

    world.delete::<Pod>("app", "new");
    world.delete::<Record>("", "r0");
    world.ask(0, Cause::Manual, None);
    world.settle();
    assert_eq!(world.web().scale.value, 2, "a new drain starts afresh");
}

#[test]
fn with_no_deadline_only_a_machine_that_may_go_at_any_moment_stops_waiting_for_a_replacement() {
    for (cause, evictions) in [(Cause::ScaleIn, 0), (Cause::SpotInterruption, 1)] {
        let mut world = surging(&[0]);
        world.ask(0, cause, None);
        assert_eq!(pod_steps(&world.settle()), NOTHING);
        world.advance_to(300);
        assert_eq!(pod_steps(&world.settle()).len(), evictions, "{cause}");
    }
}

#[test]
fn what_must_not_be_surged_is_evicted_as_any_other() {
    let ways: [fn(&mut World); 6] = [
        |world| world.settings.disruption.drain.surges = false,
        |world| world.edit_web(|web| web.opts_in = None),
        |world| world.edit_web(|web| web.objection = Some("is paused")),
        |world| world.put_pod(Pod { ready: false, ..replica("old0", 0) }),
        |world| world.put_pod(with(replica("old0", 0), |it| it.claims = ["data".into()].into())),
        |world| {
            world.put_policy("all", serde_json::json!({"drain": {"surge": true}}));
            world.edit_web(|web| web.opts_in = Some(false));
        },
    ];
    for (index, spoil) in ways.into_iter().enumerate() {
        let mut world = surging(&[0]);
        spoil(&mut world);
        world.ask(0, Cause::Manual, None);
        assert_eq!((pod_steps(&world.settle()).len(), world.web().scale.value), (1, 1), "{index}");
    }
}

#[test]
fn a_surge_waits_for_a_scale_down_to_end() {
    let mut world = surging(&[0]);
    world.start("doomed", true);
    world.ask(0, Cause::Manual, None);
    assert_eq!((pod_steps(&world.settle()).len(), world.web().scale.value), (0, 1));
}

#[test]
fn an_autoscalers_minimum_is_raised_above_the_present_count_and_within_its_maximum() {
    let minimum = |world: &World| world.view.autoscalers().last_seen().iter().next().unwrap().scale.value;
    let autoscaled = |max| {
        let mut world = surging(&[0, 1, 2]);
        let scale = Scale { value: 2, ..Scale::default() };
        world.put("app", "hpa", |meta| Autoscaler {
            meta,
            target: Some("web".into()),
            scale,
            max,
            ..Autoscaler::default()
        });
        world.ask(0, Cause::Manual, None);
        world
    };
    assert!(autoscaled(3).told(0).contains("its maximum is 3"));

    let mut world = autoscaled(9);
    world.settle();
    assert_eq!((minimum(&world), world.web().scale.value), (4, 3));
    world.edit_web(|web| web.scale.value = 4);
    world.start("new", true);
    assert_eq!(pod_steps(&world.settle()), ["evict old0"]);
    world.start("another", false);
    world.settle();
    assert_eq!(minimum(&world), 2);
}

#[test]
fn release_restores_every_count() {
    let mut world = surging(&[0]);
    world.ask(0, Cause::Manual, None);
    world.settle();
    let situation = Situation::new(&world.view, &world.history, &world.settings, world.now);
    let undoings = release(situation).undoings.concat();
    assert!(undoings.iter().any(|action| matches!(
        action,
        Action::Disruption(DisruptionAction::Scale { value: Some(1), note: None, .. })
    )));
}

#[test]
fn a_field_is_given_back_only_by_the_installation_that_restored_its_count() {
    let selecting = |pool: &str| Selector(vec![Requirement::In("pool".into(), vec![pool.into()])]);
    let mut world = surging(&[0]);
    world.ask(0, Cause::Manual, None);
    world.settle();
    let undo = |world: &World| {
        let (view, history, settings) = (&world.view, &world.history, &world.settings);
        release(Situation::new(view, history, settings, world.now)).undoings.concat()
    };
    world.settings.disruption.node_selector = selecting("a");
    let label = undo(&world).into_iter().find_map(|it| {
        if let Action::Disruption(DisruptionAction::Scale { label, .. }) = it { Some(label) } else { None }
    });
    let old = world.view.deployments().last_seen().iter().next().unwrap().clone();
    let Key { namespace, name } = old.meta.key.clone();
    world.put(&namespace, &name, |meta| Deployment {
        meta,
        scale: Scale { value: 1, label, ..Scale::default() },
        ..old
    });
    for (selector, gives_back) in
        [(selecting("a"), true), (selecting("b"), false), (Selector::default(), true)]
    {
        world.settings.disruption.node_selector = selector;
        assert_eq!(
            undo(&world).iter().any(|it| matches!(it, Action::Disruption(DisruptionAction::Disown { .. }))),
            gives_back
        );
    }
}

#[test]
fn a_leader_that_has_yet_to_see_the_fence_or_the_turn_leaves_its_surge_alone() {
    // A version that is later than the Deployment's own came with a backup.
    let versions = [(50_000, 2), (0, 1), (u64::MAX, 1)];
    for (vpa, (version, value)) in
        [None, Some("web")].into_iter().flat_map(|vpa| versions.map(|it| (vpa, it)))
    {
        let mut world = surging(&[0]);
        (world.version, world.settings.vpa.resize) = (50_000, Some(ResizeSettings::default()));
        world
            .view
            .observe(Observation::Vpa(Update::Changed(Vpa { meta: meta("app", "web"), ..Vpa::default() })));
        let vpa = vpa.map(Name::from);
        let pods = vec![Replaced {
            uid: "uid-old0".into(),
            node: "n0".into(),
            fence: at(0),
            version,
            vpa,
            eviction: None,
        }];
        let note = Some(SurgeNote { original: 1, surged: 2, ready: 1, pods, pods_version: None });
        world.edit_web(|web| web.scale = Scale { value: 2, note, ..Scale::default() });
        world.settle();
        assert_eq!(world.web().scale.value, value);
        world.advance_to(60);
        world.settle();
        assert_eq!(world.web().scale.value, 1, "a watch that is current a minute later has seen all");
    }
}

#[test]
fn a_surge_for_a_resize_outlasts_a_refused_list_of_vpas_but_not_its_vpa() {
    let mut world = surging(&[0]);
    world.settings.vpa.resize = Some(ResizeSettings::default());
    let vpa = Some("web".into());
    let pods = vec![Replaced {
        uid: "uid-old0".into(),
        node: "n0".into(),
        fence: at(0),
        version: 900,
        vpa,
        eviction: None,
    }];
    let note = Some(SurgeNote { original: 1, surged: 2, ready: 1, pods, pods_version: None });
    world.edit_web(|web| web.scale = Scale { value: 2, note, ..Scale::default() });
    world.advance_to(600);
    for (update, value) in [(Update::Failed("403".into()), 2), (Update::Current(at(600)), 1)] {
        world.view.observe(Observation::Vpa(update));
        world.settle();
        assert_eq!(world.web().scale.value, value);
    }
}

#[test]
fn a_pod_that_looks_unready_goes_only_on_a_view_from_after_the_fence() {
    let mut world = surging(&[0]);
    world.put_pod(Pod { ready: false, ..replica("old0", 0) });
    world.view.observe(Observation::Pod(Update::Current(at(-5))));
    world.ask(0, Cause::Manual, None);
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    world.advance_to(1);
    assert_eq!(pod_steps(&world.settle()), ["evict old0"]);
}

#[test]
fn a_view_of_pods_from_before_the_raise_counts_no_replacement() {
    let mut world = surging(&[0]);
    world.ask(0, Cause::Manual, None);
    world.settle();
    // Another leader has seen a scale-down take this pod, and has raised the count again.
    world.start("taken", true);
    let pods_version = Some(world.next_version());
    world.edit_web(|web| {
        if let Some(note) = &mut web.scale.note {
            note.pods_version = pods_version;
        }
    });
    assert_eq!(pod_steps(&world.settle()), NOTHING);
    world.delete::<Pod>("app", "taken");
    world.start("new", true);
    assert_eq!(pod_steps(&world.settle()), ["evict old0"]);
}

#[test]
fn an_entry_leaves_the_note_with_the_version_that_shows_its_pod_gone() {
    let mut world = surging(&[0, 1]);
    world.put_policy("wide", serde_json::json!({"budgets": [{"nodes": 2}]}));
    (0..2).for_each(|number| world.ask(number, Cause::Manual, None));
    world.settle();
    world.start("new0", true);
    assert_eq!(pod_steps(&world.settle()), ["evict old0"]);
    ["new1", "new2"].into_iter().for_each(|name| world.start(name, false));
    let seen = world.view.pods().last_seen().watched_version();
    world.settle();
    let note = world.web().scale.note.clone().unwrap();
    assert_eq!((note.pods.len(), note.pods_version), (1, Some(seen)));
}

#[test]
fn a_surge_that_a_restore_has_undone_is_no_reset() {
    let mut world = surging(&[0]);
    let backup = world.web().clone();
    world.ask(0, Cause::Manual, None);
    world.settle();
    world.view.observe(Observation::Deployment(Update::Rewound));
    world.view.observe(Observation::Deployment(Update::Listed {
        version: backup.meta.version,
        items: vec![backup],
    }));
    world.pass(1);
    world.settle();
    assert_eq!(world.web().scale.value, 2);
}
