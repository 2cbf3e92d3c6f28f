//! Annotations and labels, as people and other tools write them.

use davit_core::cluster::{ConditionType, Deployment, Marker, Node, Pod};
use serde_json::{Value, json};

use crate::wire::Kind;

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
fn a_pod_listens_only_if_a_volume_can_show_davits_annotations() {
    let downward = |path| json!({"downwardAPI": {"items": [{"fieldRef": {"fieldPath": path}}]}});
    let projected = |path| json!({"projected": {"sources": [{"serviceAccountToken": {}}, downward(path)]}});
    for (volume, listens) in [
        (downward("metadata.annotations"), true),
        (projected("metadata.annotations['davit.dev/cause']"), true),
        (downward("metadata.annotations['team']"), false),
        (projected("metadata.namespace"), false),
    ] {
        let pod = json!({"metadata": {"resourceVersion": "1"}, "spec": {"volumes": [volume]}});
        assert_eq!(Pod::decode(&pod.to_string()).unwrap().reads_annotations, listens, "{volume}");
    }
}

#[test]
fn a_lifecycle_condition_that_someone_else_wrote_is_not_davits() {
    let condition =
        |kind, message| json!({"type": kind, "status": "True", "reason": "Manual", "message": message});
    let conditions = [
        condition("Drained", "davit: NodeDisruption x"),
        condition("MaintenancePlanned", "by the night shift"),
    ];
    let node = Node::decode(
        &json!({"metadata": {"resourceVersion": "1"}, "status": {"conditions": conditions}}).to_string(),
    )
    .unwrap();
    assert_eq!(
        node.lifecycle_conditions.iter().map(|condition| condition.kind).collect::<Vec<_>>(),
        [ConditionType::Drained]
    );
    assert_eq!(node.foreign_conditions, [ConditionType::MaintenancePlanned]);
}

#[test]
fn a_byte_order_mark_changes_no_length_of_time_and_no_boolean() {
    let key = "karpenter.sh/do-not-disrupt";
    assert_eq!(marker(key, "\u{feff} 1h30m\r\n"), marker(key, "1h30m"));
    assert!(decode::<Node>(json!({"spec": {"unschedulable": "\u{feff}True "}})).cordoned);
}

#[test]
fn not_now_is_a_yes_a_no_a_time_a_reason_or_a_condition() {
    let not_now = |pod: Value| {
        let not_now = decode::<Pod>(pod).template.deferral.clone()?.not_now?;
        Some((not_now.detail, not_now.until))
    };
    let annotated = |value: &str| not_now(json!({"metadata": {"annotations": {"davit.dev/not-now": value}}}));
    assert_eq!(annotated(" True\r\n"), Some((String::new(), None)));
    assert_eq!(annotated("NO "), None);
    assert_eq!(annotated("a backup\u{1b}[2J runs"), Some((" (a backup [2J runs)".into(), None)));
    assert_eq!(annotated("2027-01-01T03:00:00+01:00").unwrap().1, "2027-01-01T02:00:00Z".parse().ok());
    for time in ["2027-01-02", "2027-01-02 00:00", "2027-01-02T00:00:00"] {
        assert_eq!(annotated(time).unwrap().1, "2027-01-02T00:00:00Z".parse().ok(), "{time}");
    }
    assert!(annotated("30m").is_some_and(|(detail, until)| detail.contains("no time") && until.is_none()));
    for (status, detail) in [("True", Some(" (Compacting)")), ("False", None)] {
        let condition = json!({"type": "davit.dev/not-now", "status": status, "reason": "Compacting"});
        let found = not_now(json!({"status": {"conditions": [condition]}}));
        assert_eq!(found.map(|(detail, _)| detail).as_deref(), detail);
    }
}

#[test]
fn a_window_reads_in_any_spelling_and_one_that_does_not_is_kept_as_an_error() {
    let windows = |value: &str| {
        let pod = decode::<Pod>(json!({"metadata": {"annotations": {"davit.dev/window": value}}}));
        pod.template.deferral.clone().map(|it| it.windows)
    };
    let clean = windows("Mon-Fri 22:00-06:00 Europe/Berlin");
    assert!(clean.as_ref().is_some_and(|it| it.as_ref().is_ok_and(|windows| windows.len() == 1)));
    assert_eq!(windows("\u{feff} monday-FRIDAY  22:00-6:00 europe/berlin\r\n"), clean);
    for zone in ["Berlin", "PST", "UTC+2", "+02:00"] {
        let error = windows(&format!("22:00-06:00 {zone}")).unwrap().unwrap_err();
        assert!(error.starts_with("timeZone"), "{error}");
    }
    assert_eq!(windows("10 pm - 6 am"), windows("22:00-06:00"));
    assert_eq!(windows(" "), None);
    assert!(windows("weeknights").is_some_and(|it| it.is_err()));
}
