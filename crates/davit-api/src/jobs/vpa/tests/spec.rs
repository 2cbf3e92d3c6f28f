//! VPAs as people write them.

use davit_core::jobs::vpa::{UpdateMode, Vpa};
use serde_json::{Value, json};

use crate::wire::Kind;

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
        (
            policy(json!({"minAllowed": {"memory": "1MB"}})),
            "[0].minAllowed.memory cannot be read: \"1MB\" is not a quantity",
        ),
        (policy(json!({"maxAllowed": {"memory": "512m"}})), "megabytes are M or Mi"),
        (json!({"startupBoost": {"cpu": {"type": "Factor"}}}), "startupBoost.cpu.factor is missing"),
    ] {
        let Vpa { flaw, error, target, .. } = vpa(spec);
        assert!(flaw.as_ref().unwrap().contains(words), "{flaw:?}");
        assert_eq!((error, &*target.name), (None, "db"));
    }
    let controls = |fields| {
        let controls = vpa(policy(fields)).policy("main").controls;
        [controls.cpu, controls.memory]
    };
    assert_eq!(controls(json!({"controlledResources": ["cpu", "nvidia.com/gpu"]})), [true, false]);
    assert_eq!(controls(json!({"maxAllowed": {"memory": "512m"}})), [true, false]);
    assert_eq!(controls(json!({"maxAllowed": {"memory": "1.1Gi", "cpu": "-1"}})), [false, true]);
}

#[test]
fn one_unreadable_amount_leaves_the_rest_of_a_recommendation() {
    let rows = json!([{"containerName": "c", "target": {"cpu": "-1", "memory": "1k"}}]);
    let object =
        json!({"metadata": {"name": "v"}, "status": {"recommendation": {"containerRecommendations": rows}}});
    assert_eq!(
        Vpa::decode(&object.to_string()).unwrap().recommendations[0].target.to_string(),
        "memory 1000"
    );
}

#[test]
fn a_byte_order_mark_changes_no_word_and_no_annotation() {
    assert_eq!(vpa(json!({"updatePolicy": {"updateMode": "\u{feff}Off"}})).mode, UpdateMode::Off);
    let annotations = json!({"vpa-post-processor.kubernetes.io/c_integerCPU": "\u{feff}true\r\n"});
    let object = json!({"metadata": {"annotations": annotations}});
    assert_eq!(Vpa::decode(&object.to_string()).unwrap().whole_cores.len(), 1);
}
