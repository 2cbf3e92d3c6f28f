//! What the webhook answers about pods and VPAs.

use base64::{Engine, engine::general_purpose::STANDARD};
use davit_core::{cluster::Size, jobs::vpa::InitialResources};
use serde_json::{Value, json};

use crate::review::Review;

fn body(kind: &str, object: Value) -> String {
    json!({"request": {"uid": "u", "kind": {"kind": kind}, "operation": "CREATE", "object": object}})
        .to_string()
}

#[test]
fn a_pod_past_a_limit_passes_unsized() {
    let is_sized = |containers: usize, labels: usize, padding: usize| {
        let labels: Value = (0..labels).map(|label| (label.to_string(), "")).collect();
        let spec =
            json!({"containers": vec![json!({"name": "c"}); containers], "other": " ".repeat(padding)});
        let body = body("Pod", json!({"metadata": {"labels": labels}, "spec": spec}));
        Review::decode(&body).unwrap().new_pod().is_some()
    };
    assert!(is_sized(256, 1024, 1 << 20));
    assert!(!is_sized(257, 0, 0) && !is_sized(1, 1025, 0) && !is_sized(1, 0, 2 << 20));
}

#[test]
fn a_patch_adds_only_what_changes_and_the_parents_that_it_lacks() {
    let paths = |metadata: Value, container: Value| {
        let body = body("Pod", json!({"metadata": metadata, "spec": {"containers": [container]}}));
        let review = Review::decode(&body).unwrap();
        let mut size = Size::default();
        size.requests.cpu = "1".parse().unwrap();
        let initial = InitialResources {
            vpa: "v".into(),
            sizes: vec![(size, Some(Size::default()))],
            is_bounded: false,
        };
        let answer = review.allow_sized(&review.new_pod().unwrap(), &initial);
        let patch = STANDARD.decode(answer["response"]["patch"].as_str().unwrap()).unwrap();
        let patch: Vec<Value> = serde_json::from_slice(&patch).unwrap();
        let paths: Vec<_> = patch.iter().map(|change| change["path"].as_str().unwrap()).collect();
        paths.join(" ").replace("/spec/containers/0/", "").replace("/metadata/annotations", "@")
    };
    let annotations = "@/vpaCpuStartupBoost~1c @/vpaObservedContainers @/vpaUpdates";
    assert_eq!(
        paths(json!({}), json!({"name": "c"})),
        format!("resources resources/requests resources/requests/cpu @ {annotations}")
    );
    assert_eq!(
        paths(
            json!({"annotations": {"a": "b"}}),
            json!({"name": "c", "resources": {"requests": {"gpu": "1"}}})
        ),
        format!("resources/requests/cpu {annotations}")
    );
}

#[test]
fn a_bad_vpa_is_refused_unless_it_is_too_large_to_check() {
    let is_allowed = |padding: usize| {
        let body = body("VerticalPodAutoscaler", json!({"spec": {"other": " ".repeat(padding)}}));
        Review::decode(&body).unwrap().judge_vpa()["response"]["allowed"] == true
    };
    assert!(!is_allowed(0) && is_allowed(1 << 20));
}

#[test]
fn a_vpa_is_refused_where_upstreams_webhook_refuses_it_and_nowhere_else() {
    let policy = |mut fields: Value| {
        fields["containerName"] = "*".into();
        json!({"resourcePolicy": {"containerPolicies": [fields]}})
    };
    for (mut spec, expected) in [
        (
            policy(
                json!({"controlledResources": ["cpu", "ephemeral-storage"], "maxAllowed": {"nvidia.com/gpu": "1"}}),
            ),
            true,
        ),
        (policy(json!({"minAllowed": {"cpu": "-1"}})), true),
        (json!({"recommenders": [{"name": ""}], "startupBoost": {}}), true),
        (json!({"recommenders": [{"name": "a"}, {"name": "b"}]}), false),
        (json!({"updatePolicy": {"minReplicas": 1}}), false),
        (policy(json!({"minAllowed": {"cpu": "1"}, "maxAllowed": {"cpu": "0"}})), false),
        (policy(json!({"maxAllowed": {"memory": "1.1Gi"}})), false),
        (policy(json!({"mode": "Off", "controlledValues": "RequestsAndLimits"})), false),
    ] {
        spec["targetRef"] = json!({"kind": "Deployment", "name": "web"});
        let body = body("VerticalPodAutoscaler", json!({"spec": spec}));
        assert_eq!(Review::decode(&body).unwrap().judge_vpa()["response"]["allowed"], expected, "{spec}");
    }
}

#[test]
fn a_second_call_for_one_pod_starts_from_its_templates_size() {
    let container = |name| json!({"name": name, "resources": {"requests": {"cpu": "3"}}});
    let annotations = json!({"davit.dev/unsized": r#"{"app":{"requests":{"cpu":"1"}}}"#});
    let pod = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [container("app"), container("proxy")]}});
    let body = body("Pod", pod);
    let originals = Review::decode(&body).unwrap().new_pod().unwrap().originals;
    assert_eq!(originals.iter().map(|it| it.requests.cpu.millis()).collect::<Vec<_>>(), [1000, 3000]);
}
