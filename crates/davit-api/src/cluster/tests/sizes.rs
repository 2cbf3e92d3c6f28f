//! A pod's size and its resize, its owner, and what its namespace and its affinity allow it.

use davit_core::{
    cluster::{Counted, LimitRange, Pod, ResizeStage, ResourceQuota},
    kernel::Reference,
};
use serde_json::{Value, json};

use crate::wire::{Kind, decode_owner};

/// A pod of generation 3 that asks for 500m. Each condition is a type, a reason and a generation.
fn stage(observed: i64, allocated: &str, conditions: &[(&str, &str, i64)]) -> Option<ResizeStage> {
    let condition = |(kind, reason, generation): &(&str, &str, i64)| json!({"type": format!("PodResize{kind}"), "status": "True", "reason": reason, "observedGeneration": generation});
    let pod = json!({
        "metadata": {"resourceVersion": "1", "generation": 3},
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "0.5", "example.com/gpu": "1"}}}]},
        "status": {
            "observedGeneration": observed,
            "conditions": conditions.iter().map(condition).collect::<Value>(),
            "containerStatuses": [{"name": "main", "allocatedResources": {"cpu": allocated}}],
        },
    });
    Pod::decode(&pod.to_string()).unwrap().sizing.open.clone().map(|open| open.stage)
}

#[test]
fn a_condition_counts_only_for_its_own_generation() {
    assert_eq!(stage(3, "500m", &[]), None);
    assert_eq!(stage(3, "500m", &[("InProgress", "Error", 3)]), Some(ResizeStage::InProgress));
    assert_eq!(stage(3, "100m", &[("Pending", "Infeasible", 3)]), Some(ResizeStage::Infeasible));
    assert_eq!(
        stage(3, "100m", &[("InProgress", "", 2), ("Pending", "Deferred", 3)]),
        Some(ResizeStage::Deferred)
    );
    for unseen in [
        stage(2, "500m", &[]),
        stage(2, "100m", &[("Pending", "Infeasible", 2)]),
        stage(3, "100m", &[("Pending", "Infeasible", 2)]),
        stage(3, "500m", &[("InProgress", "Error", 2)]),
    ] {
        assert_eq!(unseen, Some(ResizeStage::Unseen));
    }
}

#[test]
fn without_generations_the_allocation_tells() {
    assert_eq!([stage(0, "500m", &[]), stage(0, "100m", &[])], [None, Some(ResizeStage::Unseen)]);
    assert_eq!(stage(0, "100m", &[("Pending", "Infeasible", 0)]), Some(ResizeStage::Infeasible));
    assert_eq!(stage(0, "500m", &[("Pending", "Infeasible", 0)]), Some(ResizeStage::Unseen));
}

#[test]
fn an_owner_that_is_not_the_controller_is_passed_over() {
    let owners = json!([{"kind": "ConfigMap", "name": "a"}, {"apiVersion": "apps.kruise.io/v1", "kind": "StatefulSet", "name": "b", "controller": true}]);
    let pod =
        Pod::decode(&json!({"metadata": {"resourceVersion": "1", "ownerReferences": owners}}).to_string())
            .unwrap();
    let workload = pod.workload().unwrap();
    assert_eq!((&*workload.name, workload.api_version.as_deref()), ("b", Some("apps.kruise.io/v1")));
}

#[test]
fn node_affinity_compares_integers_and_selects_by_name() {
    let matches = |term: Value| {
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        let pod = Pod::decode(
            &json!({"metadata": {"resourceVersion": "1"}, "spec": {"affinity": affinity}}).to_string(),
        )
        .unwrap();
        let term = &pod.sizing.node_terms[0];
        term.labels.matches(&[("cores", "16")].into_iter().collect())
            && term.fields.matches(&[("metadata.name", "n")].into_iter().collect())
    };
    let cores = |operator, value| {
        matches(json!({"matchExpressions": [{"key": "cores", "operator": operator, "values": [value]}]}))
    };
    assert_eq!(
        [cores("Gt", "8"), cores("Gt", "16"), cores("Lt", "100"), cores("Near", "16")],
        [true, false, true, false]
    );
    let name = |value| {
        matches(json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [value]}]}))
    };
    assert_eq!([name("n"), name("other"), matches(json!({}))], [true, false, false]);
}

#[test]
fn a_quota_covers_the_pods_of_its_scopes_and_has_no_room_until_it_is_counted() {
    let class = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
    let quota = json!({
        "metadata": {"resourceVersion": "1"},
        "spec": {"scopes": ["NotTerminating", "Newer"], "scopeSelector": {"matchExpressions": [class]}},
        "status": {"hard": {"cpu": "2", "pods": "9", "secrets": "1"}, "used": {"cpu": "2500m"}},
    });
    let quota = ResourceQuota::decode(&quota.to_string()).unwrap();
    assert_eq!(
        (quota.entries[0].left, quota.entries[1].counts.clone(), quota.entries[1].left),
        (-500, Counted::Pods, 0)
    );
    let covers = |spec: Value| {
        let pod =
            Pod::decode(&json!({"metadata": {"resourceVersion": "1"}, "spec": spec}).to_string()).unwrap();
        quota.scopes.matches(&pod.sizing.quota_scopes)
    };
    assert!(covers(json!({"priorityClassName": "high"})) && !covers(json!({})));
    assert!(!covers(json!({"priorityClassName": "high", "activeDeadlineSeconds": 5})));
}

#[test]
fn a_pod_and_a_limit_range_keep_the_resources_that_davit_does_not_size() {
    let container =
        json!({"name": "c", "resources": {"requests": {"cpu": "1", "disk": "2"}, "limits": {"disk": "3"}}});
    let pod =
        Pod::decode(&json!({"metadata": {"name": "p"}, "spec": {"containers": [container]}}).to_string())
            .unwrap();
    let (container, [one, two, three]) =
        (&pod.sizing.containers[0], ["1", "2", "3"].map(|it| it.parse().unwrap()));
    assert_eq!(container.spec.requests.cpu, one);
    assert_eq!(container.extra.as_ref().unwrap().others, [("disk".into(), (two, three))].into());

    let items = json!([{"type": "Container", "max": {"disk": "3"}}, {"type": "Container", "max": {"disk": "2"}, "defaultRequest": {"disk": "1"}}]);
    let range =
        LimitRange::decode(&json!({"metadata": {"name": "r"}, "spec": {"limits": items}}).to_string())
            .unwrap();
    assert_eq!((range.container["disk"].max, range.container["disk"].default_request), (two, one));
}

#[test]
fn a_quantity_reads_the_same_however_it_was_saved() {
    for text in ["1", " 1\r\n", "\u{feff}1"] {
        let container = json!({"name": "c", "resources": {"requests": {"cpu": text}}});
        let pod =
            Pod::decode(&json!({"metadata": {}, "spec": {"containers": [container]}}).to_string()).unwrap();
        assert_eq!(pod.sizing.containers[0].spec.requests.cpu.millis(), 1000, "{text:?}");
    }
}

#[test]
fn the_selector_of_a_scale_reads_the_same_however_it_was_saved() {
    let owner = Reference::new(&"a".into(), "example.com/v1", "App", "web");
    let scale = json!({"metadata": {}, "status": {"selector": "\u{feff} pool == web \r\n"}});
    let workload = decode_owner(&owner, scale.to_string().as_bytes()).unwrap();
    assert_eq!(workload.selector, Some("pool=web".parse().unwrap()));
}
