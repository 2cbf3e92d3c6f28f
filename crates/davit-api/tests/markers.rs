//! Annotations and labels, as people and other tools write them.

use davit_api::wire::Kind;
use davit_core::{
    cluster::{Deployment, Marker, Node, Pod},
    disruption::Ledger,
};
use serde_json::{Value, json};

fn decode<T: Kind>(mut object: Value) -> T {
    object["metadata"]["resourceVersion"] = "1".into();
    object["metadata"]["creationTimestamp"] = "2027-01-01T00:00:00Z".into();
    T::decode(&object.to_string()).unwrap()
}

fn marker(key: &str, value: &str) -> Option<Marker> {
    let status = json!({"startTime": "2027-01-01T00:00:00Z"});
    decode::<Pod>(json!({"metadata": {"annotations": {key: value}}, "status": status})).template.marker
}

#[test]
fn any_spelling_but_a_plain_no_protects_a_pod() {
    for (values, protects) in
        [(&["true", " True\r\n", "\u{feff}YES", "", "ture"][..], true), (&["false", "No "], false)]
    {
        for value in values {
            assert_eq!(marker("davit.dev/do-not-disrupt", value).is_some(), protects, "{value:?}");
        }
    }
}

#[test]
fn other_tools_markers_mean_what_they_do_there() {
    let key = "karpenter.sh/do-not-disrupt";
    assert_eq!(marker(key, "true"), Some(Marker::DoNotDisrupt { key, until: None }));
    assert_eq!(
        marker(key, "1h30m"),
        Some(Marker::DoNotDisrupt { key, until: "2027-01-01T01:30:00Z".parse().ok() })
    );
    assert_eq!([marker(key, "soon"), marker(key, "-5m")], [None, None]);
    let key = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    assert!(marker(key, "false").is_some() && marker(key, "true").is_none());
    let labelled = |value| {
        decode::<Pod>(json!({"metadata": {"labels": {"cluster.x-k8s.io/drain": value}}})).template.marker
    };
    assert_eq!(labelled("skip"), Some(Marker::Skip));
    assert!(matches!(labelled("wait-completed"), Some(Marker::DoNotDisrupt { .. })));

    let may_lose = |names| {
        let annotations = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": names});
        let volumes = json!([{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]);
        decode::<Pod>(json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes}}))
            .may_lose_local_data
    };
    assert!(may_lose("b, a") && !may_lose("a"));
}

#[test]
fn a_node_is_new_only_while_its_first_report_stands() {
    let was_ever_ready = |since| {
        let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": since});
        decode::<Node>(json!({"status": {"conditions": [ready]}})).was_ever_ready
    };
    assert!(!was_ever_ready("2026-12-31T23:59:59Z") && was_ever_ready("2027-01-01T00:00:40Z"));
}

#[test]
fn a_deployment_objects_to_a_surge_for_each_stated_reason() {
    let surge = |amount: Value| json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": amount}}}});
    for (deployment, objects) in [
        (json!({"spec": {"strategy": {"type": "Recreate"}}}), true),
        (surge(0.into()), true),
        (surge("0%".into()), true),
        (surge("1%".into()), false),
        (surge("200%".into()), false),
        (json!({"spec": {"paused": true}}), true),
        (json!({"status": {"replicas": 2, "updatedReplicas": 1}}), true),
        (json!({"metadata": {"annotations": {"evictionSurgeReplicas": "2"}}}), true),
    ] {
        assert_eq!(decode::<Deployment>(deployment.clone()).objection.is_some(), objects, "{deployment}");
    }
}

#[test]
fn the_stored_note_and_ledger_open_and_a_note_that_a_rollback_revived_does_not() {
    let note = r#"{"original":1,"surged":2,"ready":1,"pods":[{"uid":"u","node":"n","fence":"2027-01-01T00:00:00Z","version":7}]}"#;
    let read = |labels: Value| {
        let metadata = json!({"labels": labels, "annotations": {"davit.dev/surge-state": note}});
        decode::<Deployment>(json!({"metadata": metadata})).scale.note
    };
    assert_eq!(json!(read(json!({"davit.dev/surged": "true"}))), note.parse::<Value>().unwrap());
    assert_eq!(read(json!({})), None);

    let slots = r#"[{"node":"n","record":"u","version":7,"since":"2027-01-01T00:00:00Z","endedAt":"2027-01-01T00:01:00Z",
        "nodeVersion":5,"pools":["web"],"settleSeconds":300,"workloads":[[12,3]]}]"#;
    // These two only timed a wait, which now ends on evidence.
    let mut kept: Value = slots.parse().unwrap();
    kept[0].as_object_mut().unwrap().retain(|key, _| key != "nodeVersion" && key != "settleSeconds");
    assert_eq!(json!(decode::<Ledger>(json!({"data": {"slots": slots}})).slots), kept);
}
