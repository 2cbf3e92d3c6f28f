//! Each test plans only what the view has outdated, as the controller does.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::{Autoscaler, OwnerSnapshot, PerResource, Workload},
    disruption::DisruptionAction,
    jobs::{
        Fact, Observation, Observed,
        vpa::{Checkpoint, RecommendSettings, Vpa},
    },
    kernel::{Key, Meta, Outcome, Refusal, Subject, Update, digest},
    testing::{World, meta, refused},
};

/// A cluster with the namespace `app`, and the specs that its VPAs were sent.
struct Lab {
    world: World,
    specs: BTreeMap<String, Value>,
    events: Vec<String>,
    answer: fn(&Action) -> Outcome,
}

fn workload(kind: &str, name: &str) -> Reference {
    Reference::new(&"app".into(), "", kind, name)
}

fn asking(mode: UpdateMode) -> Marks {
    Marks { is_enabled: Some(true), mode: Some(mode), ..Marks::default() }
}

impl Lab {
    fn new(marks: Marks) -> Self {
        let mut world = World::new();
        world.settings.vpa.recommend = Some(RecommendSettings::default());
        world.settings.vpa.namespace_vpas = true;
        world.view.observe(Observation::Vpa(Update::Listed { items: Vec::new(), version: 1 }));
        let mut lab =
            Self { world, specs: BTreeMap::new(), events: Vec::new(), answer: |_| Outcome::Applied };
        lab.label(marks);
        lab.deploy::<1>("web", Marks::default());
        lab
    }

    fn label(&mut self, marks: Marks) {
        self.world.put("", "app", |meta| {
            MarkedAs::<0>(Marked { meta, marks: Some(marks.into()), controller: None })
        });
    }

    fn deploy<const KIND: usize>(&mut self, name: &str, marks: Marks)
    where
        MarkedAs<KIND>: Observed,
    {
        let marked = |meta| MarkedAs::<KIND>(Marked { meta, marks: Some(marks.into()), controller: None });
        self.world.put("app", name, marked);
    }

    fn add_users_vpa(&mut self, name: &str, target: Reference) {
        let spec_digest = target.to_string();
        self.world.put("app", name, |meta| Vpa { meta, target, spec_digest, ..Vpa::default() });
    }

    fn autoscale(&mut self, cpu: bool, memory: bool) {
        let (scales, measures) = (("Deployment".into(), "web".into()), PerResource { cpu, memory });
        self.world.put("app", "web", |meta| Autoscaler { meta, scales, measures, ..Autoscaler::default() });
    }

    fn edit_vpa(&mut self, name: &str, edit: impl FnOnce(&mut Vpa)) {
        let mut vpa = self.world.view.vpas().last_seen().get(&Key::new("app", name)).unwrap().clone();
        edit(&mut vpa);
        self.world.put("app", name, |meta| Vpa { meta, ..vpa });
    }

    /// Plays the server until no plan is outdated, and returns what was applied. A refusal ends its subject's turn.
    fn settle(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for _ in 0..10 {
            let mut subjects = self.world.view.take_outdated();
            subjects.retain(|subject| matches!(subject, Subject::Labelled(_)));
            if subjects.is_empty() {
                return done;
            }
            for subject in subjects {
                let plan = self.world.plan_for(&subject);
                self.events
                    .extend(plan.events.iter().map(|it| format!("{} {}", it.label(), it.subject_kind().1)));
                for action in plan.actions {
                    let outcome = (self.answer)(&action);
                    if outcome == Outcome::Applied {
                        done.push(action.to_string().replace("VerticalPodAutoscaler app/", ""));
                        self.apply(&action);
                    }
                    self.world.finish(&action, outcome);
                    self.world.view.outdate(subject.clone());
                }
            }
        }
        panic!("it never settles: {done:?}");
    }

    fn apply(&mut self, action: &Action) {
        match action {
            Action::Resize(ResizeAction::WriteVpa { vpa, mode, spec, written }) => {
                let held = self.world.view.vpas().last_seen().get(&vpa.key);
                assert_eq!(
                    held.map(|it| (&it.meta, it.is_own())),
                    (!vpa.uid.is_empty()).then_some((vpa, true))
                );
                let [kind, name] = ["kind", "name"].map(|field| spec["targetRef"][field].as_str().unwrap());
                let target = workload(kind, name);
                assert!(is_own(&vpa.key, &target, &seal(&vpa.key)));
                let (spec_digest, generation) = (digest(&spec.to_string()), written.generation);
                let written = Some(written.clone().into());
                let new = Vpa { target, mode: *mode, spec_digest, generation, written, ..Vpa::default() };
                self.world.put("app", &vpa.key.name, |meta| Vpa { meta, ..new });
                self.specs.insert(vpa.key.name.to_string(), spec.clone());
            }
            Action::Resize(ResizeAction::DeleteVpa { vpa }) => {
                assert!(self.world.view.vpas().last_seen().get(&vpa.key).unwrap().is_own());
                self.world.delete::<Vpa>("app", &vpa.key.name);
                self.specs.remove(&*vpa.key.name);
            }
            Action::Disruption(DisruptionAction::ReadOwner { owner, .. }) => {
                let found = |parent| {
                    OwnerSnapshot::Found(Workload {
                        selector: "".parse().ok(),
                        parent,
                        ..Workload::default()
                    })
                };
                let look = match &*owner.kind {
                    "Unscalable" => OwnerSnapshot::NotScalable,
                    "Scalable" => found(None),
                    _ => found(Some(operator(&owner.name))),
                };
                let fact = Fact::Owner { owner: owner.clone(), look: Arc::new(look) };
                self.world.view.observe(Observation::Cloud(fact, self.world.now));
            }
            other => panic!("unexpected: {other}"),
        }
    }

    fn state(&self) -> Option<LabelledState> {
        self.world.plan_for(&web()).summary.labelled
    }
}

fn web() -> Subject {
    Subject::Labelled(workload("Deployment", "web"))
}

/// The resource that controls a workload, whose kind is that workload's name.
fn operator(kind: &str) -> Reference {
    Reference::new(&"app".into(), "example.com/v1", kind, "main")
}

const WEB: &str = "davit-deployment-web";
const NOTHING: [&str; 0] = [];

#[test]
fn each_workload_has_a_vpa_for_as_long_as_it_and_the_label_are_there() {
    let mut lab = Lab::new(Marks { is_enabled: Some(true), ..Marks::default() });
    lab.deploy::<4>("web", asking(UpdateMode::Initial));
    assert_eq!(
        lab.settle(),
        ["create davit-cronjob-web in the mode Initial", "create davit-deployment-web in the mode Off"]
    );
    assert_eq!(lab.specs["davit-cronjob-web"]["targetRef"]["apiVersion"], "batch/v1");
    lab.label(asking(UpdateMode::InPlace));
    assert_eq!(lab.settle(), ["update davit-deployment-web in the mode InPlace"]);
    assert_eq!(lab.state(), Some(LabelledState::Managed));
    lab.world.delete::<MarkedCronJob>("app", "web");
    assert_eq!(lab.settle(), ["delete davit-cronjob-web"]);
    lab.label(Marks::default());
    assert_eq!((lab.settle(), lab.state()), (vec![format!("delete {WEB}")], None));
}

#[test]
fn only_the_default_recommender_keeps_vpas_and_only_within_its_scope() {
    let edits: [fn(&mut crate::jobs::vpa::VpaSettings); 4] = [
        |it| it.namespace_vpas = false,
        |it| it.recommend.as_mut().unwrap().name = "other".into(),
        |it| it.scope.ignored = vec!["app".into()],
        |it| it.scope.only = Some("other".into()),
    ];
    for edit in edits {
        let mut lab = Lab::new(asking(UpdateMode::Off));
        edit(&mut lab.world.settings.vpa);
        assert_eq!(lab.settle(), NOTHING);
    }
}

#[test]
fn an_operators_workload_gets_a_vpa_only_if_that_could_work_and_nobody_targets_the_operator() {
    let mut lab = Lab::new(asking(UpdateMode::Off));
    for name in ["Scalable", "Unscalable"] {
        let controller = Some(operator(name).into());
        lab.world.put("app", name, |meta| MarkedAs::<2>(Marked { meta, marks: None, controller }));
    }
    lab.settle();
    assert_eq!(Vec::from_iter(lab.specs.keys()), [WEB, "davit-statefulset-Unscalable"]);
    lab.add_users_vpa("mine", operator("Unscalable"));
    assert_eq!(lab.settle(), ["delete davit-statefulset-Unscalable"]);
}

#[test]
fn an_active_vpa_leaves_to_an_autoscaler_what_that_goes_by_and_keeps_its_bounds() {
    let bounded = json!({"containerName": "main", "maxAllowed": {"memory": "1Gi"}});
    let cpu_only = json!({"containerName": "log", "controlledResources": ["cpu"]});
    let policies =
        Some(vec![bounded, cpu_only, json!({"containerName": "proxy", "controlledValues": "RequestsOnly"})]);
    let mut lab = Lab::new(Marks { policies, ..asking(UpdateMode::Recreate) });
    lab.deploy::<1>("web", Marks { excluded: vec!["proxy".into()], ..Marks::default() });
    lab.settle();
    lab.autoscale(true, false);
    lab.settle();
    assert_eq!(
        lab.specs[WEB]["resourcePolicy"]["containerPolicies"],
        json!([
            {"containerName": "main", "maxAllowed": {"memory": "1Gi"}, "controlledResources": ["memory"]},
            {"containerName": "log", "controlledResources": []},
            {"containerName": "*", "controlledResources": ["memory"]},
            {"containerName": "proxy", "mode": "Off"},
        ])
    );
}

#[test]
fn a_value_that_makes_no_sense_turns_the_vpa_off_and_is_told_where_it_stands() {
    let flawed = Marks { flaw: Some("it is odd".into()), ..asking(UpdateMode::Recreate) };
    for (namespace, own, event) in [
        (flawed.clone(), asking(UpdateMode::Auto), "InvalidVPALabel Namespace"),
        (asking(UpdateMode::Auto), flawed, "InvalidVPALabel Deployment"),
    ] {
        let mut lab = Lab::new(asking(UpdateMode::Auto));
        lab.settle();
        lab.label(namespace);
        lab.deploy::<1>("web", own);
        assert_eq!(lab.settle(), ["update davit-deployment-web in the mode Off"]);
        assert_eq!((&*lab.events[0], lab.state()), (event, Some(LabelledState::Invalid)));
    }
}

#[test]
fn a_name_fits_and_is_nobody_elses() {
    let mut lab = Lab::new(asking(UpdateMode::Off));
    lab.add_users_vpa(WEB, workload("Deployment", "other"));
    // The cut falls just after the dot.
    let long = "a".repeat(218) + "." + &"b".repeat(30);
    lab.deploy::<1>(&format!("{long}1"), Marks::default());
    lab.deploy::<1>(&format!("{long}2"), Marks::default());
    lab.settle();
    assert_eq!(lab.specs.len(), 3);
    for name in lab.specs.keys() {
        assert!(name.len() <= 253 && !name.contains(".-") && name != WEB, "{name}");
    }
}

#[test]
fn an_edit_is_undone_and_what_admission_made_of_the_spec_is_not() {
    let mut lab = Lab::new(asking(UpdateMode::Initial));
    lab.settle();
    lab.edit_vpa(WEB, |vpa| vpa.spec_digest = "with a webhook's bounds".into());
    assert_eq!(lab.settle(), NOTHING);
    lab.edit_vpa(WEB, |vpa| (vpa.spec_digest, vpa.generation) = ("edited".into(), vpa.generation + 1));
    assert_eq!(lab.settle(), ["update davit-deployment-web in the mode Initial"]);
}

#[test]
fn a_new_status_has_a_waiting_write_planned_again() {
    let mut lab = Lab::new(asking(UpdateMode::Off));
    lab.settle();
    lab.edit_vpa(WEB, |vpa| vpa.observed_generation = 1);
    assert!(lab.world.view.take_outdated().contains(&web()));
}

#[test]
fn a_spec_that_is_denied_leaves_the_vpa_off_and_is_tried_again_later() {
    let mut lab = Lab::new(asking(UpdateMode::Recreate));
    lab.settle();
    lab.answer = |action| {
        if action.to_string().ends_with("InPlace") { refused(Refusal::Denied) } else { Outcome::Applied }
    };
    lab.label(asking(UpdateMode::InPlace));
    assert_eq!(lab.settle(), ["update davit-deployment-web in the mode Off"]);
    assert_eq!((&*lab.events[0], lab.state()), ("VPANotWritten Deployment", Some(LabelledState::Invalid)));
    lab.answer = |_| Outcome::Applied;
    lab.world.advance_to(60);
    lab.world.view.outdate(web());
    assert_eq!(lab.settle(), ["update davit-deployment-web in the mode InPlace"]);
}

#[test]
fn a_write_that_is_forbidden_is_told_and_then_tried_once_a_minute() {
    let mut lab = Lab::new(asking(UpdateMode::Off));
    lab.answer = |_| refused(Refusal::Forbidden);
    lab.settle();
    assert_eq!(lab.events, ["VPANotWritten Namespace"]);
    let plan = lab.world.plan_for(&web());
    assert!(plan.actions.is_empty() && !plan.is_idle());
    lab.world.advance_to(60);
    assert_eq!(lab.world.plan_for(&web()).actions.len(), 1);
}

#[test]
fn nothing_is_written_while_a_kind_that_it_rests_on_is_unknown() {
    fn fail<T: Observed>() -> Observation {
        T::observed(Update::Failed("no".into()))
    }
    let create: fn(&mut Lab) = |lab| lab.world.delete::<Vpa>("app", WEB);
    let unlabel: fn(&mut Lab) = |lab| lab.label(Marks::default());
    let undeploy: fn(&mut Lab) = |lab| lab.world.delete::<MarkedDeployment>("app", "web");
    for (change, failure) in [
        (create, fail::<MarkedNamespace>()),
        (create, fail::<MarkedDeployment>()),
        (create, fail::<Vpa>()),
        (create, fail::<Autoscaler>()),
        (unlabel, fail::<MarkedNamespace>()),
        (unlabel, fail::<Vpa>()),
        (undeploy, fail::<MarkedDeployment>()),
    ] {
        let mut lab = Lab::new(asking(UpdateMode::Recreate));
        lab.settle();
        change(&mut lab);
        assert_eq!(lab.world.plan_for(&web()).actions.len(), 1);
        lab.world.view.observe(failure.clone());
        let plan = lab.world.plan_for(&web());
        assert!(plan.actions.is_empty() && plan.timer.awaits_view, "{failure:?}");
    }
}

#[test]
fn a_release_deletes_davits_own_vpas_after_their_checkpoints() {
    let mut lab = Lab::new(asking(UpdateMode::Off));
    lab.settle();
    lab.add_users_vpa("mine", workload("Deployment", "other"));
    for vpa in [WEB, "mine", "davit-cronjob-gone", "davit-sizing"] {
        let checkpoint =
            |meta| Checkpoint { meta, vpa: vpa.into(), container: "c".into(), state: Ok(Default::default()) };
        lab.world.put("app", &format!("{vpa}-c"), checkpoint);
    }
    let steps: Vec<_> = give_back_vpas(&lab.world.view).flatten().map(|it| it.to_string()).collect();
    assert_eq!(
        steps,
        [
            format!("delete the checkpoint app/{WEB}-c"),
            format!("delete VerticalPodAutoscaler app/{WEB}"),
            "delete the checkpoint app/davit-cronjob-gone-c".into()
        ]
    );
}

#[test]
fn after_any_changes_the_vpas_are_those_that_the_labels_ask_for() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut namespace, mut own) = (asking(UpdateMode::Off), Some(Marks::default()));
        let mut lab = Lab::new(namespace.clone());
        let (mut is_covered, mut is_scaled) = (false, false);
        for step in 0..30 {
            let marks = Marks {
                is_enabled: [None, Some(false), Some(true), Some(true)][rng.usize(..4)],
                mode: UpdateMode::ALL.get(rng.usize(..9)).copied(),
                flaw: (rng.u8(..6) == 0).then(|| "odd".into()),
                ..Marks::default()
            };
            match rng.u8(..8) {
                0 | 1 => {
                    namespace = marks.clone();
                    lab.label(marks);
                }
                2 | 3 => {
                    own = Some(marks.clone());
                    lab.deploy::<1>("web", marks);
                }
                4 => {
                    own = None;
                    lab.world.delete::<MarkedDeployment>("app", "web");
                }
                5 => {
                    is_covered = !is_covered;
                    lab.add_users_vpa(
                        "mine",
                        workload(if is_covered { "Deployment" } else { "DaemonSet" }, "web"),
                    );
                }
                6 => {
                    is_scaled = !is_scaled;
                    lab.autoscale(is_scaled, false);
                }
                _ => {
                    let version = lab.world.next_version();
                    lab.world
                        .view
                        .observe(Observation::Vpa(Update::Deleted(Meta { version, ..meta("app", WEB) })));
                    lab.specs.clear();
                }
            }
            if rng.bool() {
                continue;
            }
            lab.settle();
            let is_asked = namespace.is_enabled == Some(true) && !is_covered;
            let wanted = own.as_ref().filter(|own| is_asked && own.is_enabled != Some(false)).map(|own| {
                let is_sound = own.flaw.is_none() && namespace.flaw.is_none();
                let mode = own.mode.or(namespace.mode).filter(|_| is_sound).unwrap_or(UpdateMode::Off);
                (json!(mode), is_scaled && mode != UpdateMode::Off)
            });
            let found = lab.specs.values().map(|spec| {
                let controlled = &spec["resourcePolicy"]["containerPolicies"][0]["controlledResources"];
                (spec["updatePolicy"]["updateMode"].clone(), *controlled == json!(["memory"]))
            });
            assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted), "seed {seed}, step {step}");
        }
    }
}
