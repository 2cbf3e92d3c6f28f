//! What a pod's status says of its resize, and VPAs as people write them.

use davit_api::{reply, wire::Kind};
use davit_core::model::{Pod, Stage, UpdateMode, Vpa};
use serde_json::{Value, json};

/// A pod of generation 3 that asks for 500m. Each condition is a type, a reason and a generation.
fn stage(observed: i64, allocated: &str, conditions: &[(&str, &str, i64)]) -> Option<Stage> {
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
    assert_eq!(stage(3, "500m", &[("InProgress", "Error", 3)]), Some(Stage::InProgress));
    assert_eq!(stage(3, "100m", &[("Pending", "Infeasible", 3)]), Some(Stage::Infeasible));
    assert_eq!(stage(3, "100m", &[("InProgress", "", 2), ("Pending", "Deferred", 3)]), Some(Stage::Deferred));
    for unseen in [
        stage(2, "500m", &[]),
        stage(2, "100m", &[("Pending", "Infeasible", 2)]),
        stage(3, "100m", &[("Pending", "Infeasible", 2)]),
        stage(3, "500m", &[("InProgress", "Error", 2)]),
    ] {
        assert_eq!(unseen, Some(Stage::Unseen));
    }
}

#[test]
fn without_generations_the_allocation_tells() {
    assert_eq!([stage(0, "500m", &[]), stage(0, "100m", &[])], [None, Some(Stage::Unseen)]);
    assert_eq!(stage(0, "100m", &[("Pending", "Infeasible", 0)]), Some(Stage::Infeasible));
    assert_eq!(stage(0, "500m", &[("Pending", "Infeasible", 0)]), Some(Stage::Unseen));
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

fn vpa(mut spec: Value) -> Vpa {
    spec["targetRef"] = json!({"apiVersion": "v1", "kind": " statefulset", "name": "db\r\n"});
    Vpa::decode(&json!({"metadata": {"namespace": "a", "resourceVersion": "1"}, "spec": spec}).to_string())
        .unwrap()
}

#[test]
fn a_vpa_reads_as_it_was_meant_or_names_its_fault() {
    let loose = vpa(json!({"updatePolicy": {"updateMode": "inplace "}}));
    assert_eq!((loose.mode, loose.target.to_string()), (UpdateMode::InPlace, "StatefulSet a/db".into()));
    assert_eq!(vpa(json!({})).mode, UpdateMode::Recreate);
    let policy = |mut fields: Value| {
        fields["containerName"] = "*".into();
        json!({"resourcePolicy": {"containerPolicies": [fields]}})
    };
    for (spec, words) in [
        (
            json!({"updatePolicy": {"updateMode": "Sometimes"}}),
            "updateMode is \"Sometimes\"; write one of Recreate,",
        ),
        (json!({"updatePolicy": {"minReplicas": -1}}), "minReplicas is -1"),
        (policy(json!({"minAllowed": {"memory": "1MB"}})), "[0].minAllowed: \"1MB\" is not a quantity"),
        (policy(json!({"maxAllowed": {"memory": "512m"}})), "megabytes are M or Mi"),
        (policy(json!({"controlledResources": ["gpu"]})), "controlledResources[0] is \"gpu\""),
        (json!({"startupBoost": {"cpu": {"type": "Factor"}}}), "startupBoost.cpu.factor is missing"),
    ] {
        let error = vpa(spec).error.unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_node_that_is_too_small_is_told_from_a_quota() {
    let body = json!({"message": "pods \"a\" is forbidden: no room", "details": {"causes": [{"reason": "NodeCapacity"}]}});
    assert!(reply::failure(403, body.to_string().as_bytes()).error().unwrap().starts_with("NodeCapacity: "));
}
