//! Cluster API's objects from JSON to JSON: how odd values are read, and exactly what a plan for them sends.

use davit_api::{request, wire::Kind};
use davit_core::{
    cluster::{Machine, Namespace},
    jobs::{
        Action, Observed, Settings, Situation, View, plan,
        rollout::{
            Cluster, MachineChange, MachineDeployment, MachineSet, PausedBy, RolloutAction, RolloutMode,
            RolloutPatch, Stored, Strategy,
        },
    },
    kernel::{Amount, History, Key, Meta, Patched, Subject, Update, digest},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const API: &str = "cluster.x-k8s.io/v1beta2";
const THEN: &str = "2027-01-01T11:00:00Z";
const NOW: &str = "2027-01-01T12:00:00Z";
const STATE: &str = "davit.dev/rollout-state";
const PROGRESS: &str = "davit.dev/rollout-status";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
const HISTORY: &str = "machinedeployment.clusters.x-k8s.io/revision-history";

/// Applies a merge patch, as the API server does.
fn merged(mut target: Value, patch: &Value) -> Value {
    let Value::Object(changes) = patch else { return patch.clone() };
    let mut fields = target.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, change) in changes {
        let old = fields.remove(key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key.clone(), merged(old, change));
        }
    }
    fields.into()
}

fn object(name: &str, rest: Value) -> Value {
    let metadata = json!({"namespace": "a", "name": name, "uid": format!("uid-{name}"), "resourceVersion": "7", "generation": 1});
    merged(json!({"metadata": metadata}), &rest)
}

fn decode<T: Kind>(rest: Value) -> T {
    T::decode(&object("x", rest).to_string()).unwrap()
}

fn annotated(key: &str, value: &str) -> MachineDeployment {
    decode(json!({"metadata": {"annotations": {key: value}}}))
}

fn paused_condition() -> Value {
    json!({"type": "Paused", "status": "True", "reason": "Paused", "message": "", "observedGeneration": 1, "lastTransitionTime": THEN})
}

/// A deployment that davit has taken over, with `changes` made to it.
fn deployment(changes: Value) -> Value {
    let annotations = json!({
        "davit.dev/rollout": "managed", "davit.dev/rollout-cluster": "uid-kube-system", PAUSED: "davit",
        STATE: json!({"since": THEN, "at": THEN}).to_string(), "team": "web",
    });
    let machine = json!({"version": "v2", "minReadySeconds": 5, "taints": [], "unheardOf": {"a": 1}});
    let spec = json!({
        "clusterName": "c", "replicas": 1, "deletion": {"order": "Oldest"}, "machineNaming": {},
        "selector": {"matchLabels": {"pool": "web"}, "matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]},
        "template": {"metadata": {"labels": {"pool": "web"}, "annotations": {}}, "spec": machine},
    });
    let rest = json!({"metadata": {"annotations": annotations}, "spec": spec, "status": {"conditions": [paused_condition()]}});
    merged(object("md", rest), &changes)
}

fn body_of(action: &Action) -> Value {
    let request = request::of_action(action, NOW.parse().unwrap()).unwrap().into_http().unwrap();
    serde_json::from_slice(request.body()).unwrap()
}

/// The body of the first planned write whose description begins with `what`.
fn sent(deployment: &Value, sets: &[Value], what: &str) -> Option<Value> {
    fn list<T: Kind + Observed>(view: &mut View, objects: &[Value]) {
        let items = objects.iter().map(|it| T::decode(&it.to_string()).unwrap()).collect();
        view.observe(T::observed(Update::Listed { items, version: 7 }));
    }
    let (mut view, mut settings, now) =
        (View::default(), Settings::default(), NOW.parse::<Timestamp>().unwrap());
    settings.rollout.is_on = true;
    list::<Namespace>(&mut view, &[object("kube-system", json!({"metadata": {"namespace": null}}))]);
    list::<Cluster>(&mut view, &[object("c", json!({}))]);
    list::<MachineDeployment>(&mut view, std::slice::from_ref(deployment));
    list::<MachineSet>(&mut view, sets);
    list::<Machine>(&mut view, &[]);
    view.assume_current(now);
    let history = History::new(now);
    let plan = plan(Situation::new(&view, &history, &settings, now), &Subject::Rollout(Key::new("a", "md")));
    plan.actions.iter().find(|action| action.to_string().starts_with(what)).map(body_of)
}

fn controller() -> Value {
    json!({"apiVersion": API, "kind": "MachineDeployment", "name": "md", "uid": "uid-md", "controller": true, "blockOwnerDeletion": true})
}

/// The annotations that every set of [`deployment`] gets, and these.
fn inherited(own: Value) -> Value {
    let mut all = json!({
        "team": "web", "davit.dev/copied-annotations": "team", "cluster.x-k8s.io/disable-machine-create": "false",
        "machinedeployment.clusters.x-k8s.io/desired-replicas": "1", "machinedeployment.clusters.x-k8s.io/max-replicas": "2",
    });
    all.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
    all
}

#[test]
fn a_mode_is_read_as_a_person_would_type_it() {
    for (text, mode) in [
        ("drain", RolloutMode::Drain),
        ("\u{feff} Managed\n", RolloutMode::Managed),
        ("", RolloutMode::Unknown),
    ] {
        assert_eq!(annotated("davit.dev/rollout", text).mode, Some(mode), "{text:?}");
    }
    assert_eq!(annotated(PAUSED, "").metadata.paused_by, Some(PausedBy::Other));
    assert_eq!(annotated(PAUSED, "davit").mode, None);
}

#[test]
fn odd_sizes_limits_and_times_get_the_safe_reading() {
    let spec = |spec: Value| decode::<MachineDeployment>(json!({"spec": spec}));
    for odd in [json!(-1), json!("3"), json!(1.5), json!(1_u64 << 32)] {
        assert_eq!(spec(json!({"replicas": odd})).replicas, None, "{odd}");
    }
    let strategy = |strategy: Value| spec(json!({"rollout": {"strategy": strategy}})).strategy;
    assert_eq!(strategy(json!({"type": "Meteor"})), Strategy::Unknown);
    assert_eq!(strategy(json!({"type": "OnDelete"})), Strategy::OnDelete);
    assert_eq!(
        strategy(json!({"rollingUpdate": {"maxSurge": "10%", "maxUnavailable": {}}})),
        Strategy::RollingUpdate { max_surge: Some(Amount::Text("10%".into())), max_unavailable: None }
    );
    let after = |text: &str| spec(json!({"rollout": {"after": text}})).rollout_after;
    assert_eq!((after("2027-01-01t12:00:00"), after("soon")), (NOW.parse().ok(), None));
    let selector =
        json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "Meteor"}]});
    assert!(spec(json!({"selector": selector})).selector.0.is_empty());
    let counts =
        decode::<MachineSet>(json!({"status": {"replicas": -1, "readyReplicas": 1_u64 << 40}})).status.counts;
    assert_eq!((counts.replicas, counts.ready, counts.available), (None, Some(u32::MAX), None));
}

#[test]
fn a_state_is_read_whole_or_not_at_all_and_an_unreadable_one_is_replaced() {
    let from_backup = json!({"seen": u64::MAX, "sets": {"old": {"generation": 1, "replicas": 0}}});
    let state = annotated(STATE, &from_backup.to_string()).metadata.state.value.unwrap();
    assert_eq!((state.seen, state.sets.len()), (u64::MAX, 1));

    let broken = "{\"since\": 5";
    assert_eq!(annotated(STATE, broken).metadata.state, Stored { value: None, is_irregular: true });
    let deployment = deployment(json!({"metadata": {"annotations": {STATE: broken}}}));
    let fresh =
        r#"{"at":"NOW","seen":0,"sets":{},"since":"NOW","size":{"deferred":0,"replicas":0,"updated":0}}"#;
    assert_eq!(
        sent(&deployment, &[], "note on").unwrap()["metadata"]["annotations"][STATE],
        fresh.replace("NOW", NOW)
    );
}

#[test]
fn a_new_set_has_the_whole_template_and_no_empty_field() {
    let hash = digest(r#"["uid-md",["v2",null,null,null],null]"#);
    let labels = json!({"pool": "web", "machine-template-hash": hash});
    let own = json!({"cluster.x-k8s.io/deployment-name": "md", "cluster.x-k8s.io/cluster-name": "c"});
    let expected = json!({
        "apiVersion": API,
        "kind": "MachineSet",
        "metadata": {
            "name": format!("md-{}", &hash[..8]), "labels": merged(own, &labels),
            "annotations": inherited(json!({REVISION: "1"})), "ownerReferences": [controller()],
        },
        "spec": {
            "clusterName": "c", "replicas": 0, "deletion": {"order": "Oldest"},
            "selector": {"matchLabels": labels, "matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]},
            "template": {"metadata": {"labels": labels}, "spec": {"version": "v2", "minReadySeconds": 5, "unheardOf": {"a": 1}}},
        },
    });
    let deployment = deployment(json!({}));
    assert_eq!(sent(&deployment, &[], "create MachineSet"), Some(expected.clone()));
    assert_eq!(sent(&deployment, &[object("ms", expected)], "bring"), None);
}

#[test]
fn an_adopted_set_is_sent_only_what_differs_and_is_then_left_alone() {
    let other =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "x", "uid": "uid-x", "controller": false});
    let labels = json!({"pool": "web", "lost": "x"});
    let machine = json!({"version": "v2", "deletion": {}, "readinessGates": [{"conditionType": "A"}]});
    let set = object(
        "ms",
        json!({
            "metadata": {"labels": labels, "ownerReferences": [other]},
            "spec": {"clusterName": "c", "replicas": 1, "template": {"metadata": {"labels": labels, "annotations": {"a": "b"}}, "spec": machine}},
        }),
    );
    let expected = json!({
        "metadata": {
            "resourceVersion": "7",
            "labels": {"lost": null, "cluster.x-k8s.io/deployment-name": "md", "cluster.x-k8s.io/cluster-name": "c"},
            "annotations": inherited(json!({REVISION: "1", HISTORY: null})),
            "ownerReferences": [other, controller()],
        },
        "spec": {
            "deletion": {"order": "Oldest"},
            "template": {
                "metadata": {"labels": {"lost": null}, "annotations": null},
                "spec": {"minReadySeconds": 5, "deletion": null, "readinessGates": null},
            },
        },
    });
    let deployment = deployment(json!({}));
    assert_eq!(sent(&deployment, std::slice::from_ref(&set), "bring"), Some(expected.clone()));
    assert_eq!(sent(&deployment, &[merged(set, &expected)], "bring"), None);
}

#[test]
fn a_status_keeps_the_conditions_of_others_and_is_written_once() {
    let ready = json!({"type": "Ready", "status": "False", "reason": "Slow", "severity": "Info", "lastTransitionTime": THEN});
    let status = json!({"replicas": 1, "versions": [{"version": "v2", "replicas": 1}], "deprecated": {"v1beta1": {"conditions": [ready]}}});
    let sets = [object(
        "ms",
        json!({
            "metadata": {"ownerReferences": [controller()]},
            "spec": {"replicas": 1, "template": {"spec": {"version": "v2"}}},
            "status": status,
        }),
    )];
    let deployment = deployment(json!({"status": {"replicas": 1}}));
    let patch = sent(&deployment, &sets, "set the status").unwrap();
    let shortage = "0 of 1 replicas are available, and at least 1 must be";
    let available = json!({"type": "Available", "status": "False", "reason": "NotAvailable", "message": shortage, "observedGeneration": 1, "lastTransitionTime": NOW});
    assert_eq!(patch["status"]["conditions"].as_array().unwrap()[..2], [paused_condition(), available]);
    let old = |kind: &str| json!({"type": kind, "status": "False", "reason": "WaitingForAvailableMachines", "severity": "Warning", "message": shortage, "lastTransitionTime": NOW});
    let of_set = merged(ready, &json!({"type": "MachineSetReady", "lastTransitionTime": NOW}));
    assert_eq!(
        patch["status"],
        json!({
            "observedGeneration": 1, "readyReplicas": 0, "availableReplicas": 0, "upToDateReplicas": 0, "phase": "Running",
            "selector": "pool=web,!gpu", "versions": [{"version": "v2", "replicas": 1}], "conditions": patch["status"]["conditions"],
            "deprecated": {"v1beta1": {
                "updatedReplicas": 1, "readyReplicas": 0, "availableReplicas": 0, "unavailableReplicas": 1,
                "conditions": [old("Ready"), old("Available"), of_set],
            }},
        })
    );
    assert_eq!(sent(&merged(deployment, &patch), &sets, "set the status"), None);
}

#[test]
fn a_deployment_is_noted_on_once_and_handed_back_with_no_trace() {
    let deployment = deployment(json!({}));
    let patch = sent(&deployment, &[], "note on").unwrap();
    let cluster = json!({"apiVersion": API, "kind": "Cluster", "name": "c", "uid": "uid-c"});
    assert_eq!(patch["metadata"]["ownerReferences"], json!([cluster]));
    let noted = merged(deployment, &patch);
    assert_eq!(sent(&noted, &[], "note on"), None);

    let withdrawn = merged(noted, &json!({"metadata": {"annotations": {"davit.dev/rollout": null}}}));
    let annotations = json!({PAUSED: null, STATE: null, PROGRESS: null, "davit.dev/rollout-cluster": null});
    let expected = json!({"metadata": {"annotations": annotations, "resourceVersion": "7"}});
    assert_eq!(sent(&withdrawn, &[], "hand"), Some(expected));
}

#[test]
fn each_change_to_a_machine_touches_only_its_own_annotations() {
    const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/davit";
    const NAMED: &str = "cluster.x-k8s.io/delete-machine";
    const SKIP: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    for (change, annotations) in [
        (MachineChange::Hook, json!({HOOK: "davit"})),
        (MachineChange::Release { spares: false }, json!({HOOK: null})),
        (MachineChange::Release { spares: true }, json!({HOOK: null, NAMED: null})),
        (MachineChange::EndOverdueDrain { skips_drain: false }, json!({HOOK: null})),
        (MachineChange::EndOverdueDrain { skips_drain: true }, json!({HOOK: null, SKIP: "davit"})),
        (MachineChange::NameFirstToGo, json!({NAMED: "davit"})),
        (MachineChange::Spare, json!({NAMED: null})),
    ] {
        let action = Action::Rollout(RolloutAction::Patch {
            kind: Patched::Machine,
            requester: "m".into(),
            object: Meta { key: Key::new("a", "m"), ..Meta::default() },
            patch: RolloutPatch::Machine(change),
            what: String::new(),
        });
        assert_eq!(body_of(&action)["metadata"]["annotations"], annotations, "{change:?}");
    }
}
