//! The labels that ask for VPAs, and the VPAs that davit writes for them.

use davit_core::{
    jobs::vpa::{MarkedAs, Marks, ResizeAction, UpdateMode, Vpa, Written},
    kernel::{Key, Meta, digest},
};
use serde_json::{Value, json};

use crate::{jobs::vpa::request::of_action, wire::Kind};

/// The marks of a namespace or, for `KIND` 1, a Deployment. `g/` stands for Goldilocks' prefix.
fn marks<const KIND: usize>(labels: Value, annotations: Value) -> Marks {
    let object = json!({"metadata": {"labels": labels, "annotations": annotations}}).to_string();
    let marked = MarkedAs::<KIND>::decode(&object.replace("\"g/", "\"goldilocks.fairwinds.com/")).unwrap();
    marked.0.marks.map(|marks| *marks).unwrap_or_default()
}

#[test]
fn a_namespace_is_read_as_its_labels_say_or_has_a_flaw() {
    use UpdateMode::*;
    for (labels, is_enabled, mode, is_flawed) in [
        (json!({}), None, None, false),
        (json!({"davit.dev/vpa": "inplaceORrecreate"}), Some(true), Some(InPlaceOrRecreate), false),
        (json!({"davit.dev/vpa": "off"}), Some(true), Some(Off), false),
        (json!({"davit.dev/vpa": "True", "g/vpa-update-mode": "auto"}), Some(true), Some(Off), false),
        (json!({"davit.dev/vpa": "false", "g/enabled": "true"}), Some(false), None, false),
        (json!({"davit.dev/vpa": "on"}), Some(true), None, true),
        (json!({"davit.dev/vpa": ""}), Some(true), None, true),
        (json!({"g/enabled": "true", "g/vpa-update-mode": "auto"}), Some(true), Some(Auto), false),
        (json!({"g/enabled": "yes", "g/vpa-update-mode": "auto"}), Some(true), Some(Auto), true),
        (json!({"g/enabled": "False"}), Some(false), None, false),
        (json!({"g/vpa-update-mode": "auto"}), None, Some(Auto), false),
    ] {
        let read = marks::<0>(labels.clone(), json!({}));
        assert_eq!(
            (read.is_enabled, read.mode, read.flaw.is_some()),
            (is_enabled, mode, is_flawed),
            "{labels}"
        );
    }
    let annotations = json!({"g/enabled": "true", "g/vpa-update-mode": "initial", "g/vpa-min-replicas": "3"});
    let read = marks::<0>(json!({"g/vpa-update-mode": "auto"}), annotations);
    assert_eq!((read.is_enabled, read.mode, read.min_replicas), (None, Some(Initial), Some(3)));
}

#[test]
fn a_workload_can_opt_out_whole_or_for_some_containers() {
    for (labels, annotations) in [
        (json!({"davit.dev/vpa": "false"}), json!({})),
        (json!({}), json!({"davit.dev/vpa": "false"})),
        (json!({"g/enabled": "false"}), json!({})),
        (json!({"app.kubernetes.io/name": "davit"}), json!({})),
    ] {
        assert_eq!(marks::<1>(labels.clone(), annotations).is_enabled, Some(false), "{labels}");
    }
    let read =
        marks::<1>(json!({"g/exclude-containers": "log"}), json!({"g/exclude-containers": "proxy, log,"}));
    assert_eq!(read.excluded, ["log".into(), "proxy".into()]);
    let many: String = (0..101).map(|number| format!("c{number},")).collect();
    assert!(marks::<1>(json!({}), json!({"g/exclude-containers": many})).flaw.is_some());
}

#[test]
fn a_resource_policy_counts_only_if_every_bound_in_it_would() {
    let read = |text: &str| marks::<0>(json!({}), json!({"g/vpa-resource-policy": text}));
    let one = |fields: &str| format!(r#"{{"containerPolicies": [{{"containerName": "*", {fields}}}]}}"#);
    let good = read(&(one(r#""maxAllowed": {"cpu": 2}"#) + "\n"));
    assert_eq!(
        (good.policies, good.flaw),
        (Some(vec![json!({"containerName": "*", "maxAllowed": {"cpu": 2}})]), None)
    );
    for (text, words) in [
        ("{".into(), "JSON is not valid"),
        (json!({"containerPolicies": vec![json!({"containerName": "c"}); 101]}).to_string(), "more than 100"),
        ("[]".into(), "is not an object"),
        (r#"{"containerPolicy": []}"#.into(), "unknown field \"containerPolicy\""),
        (r#"{"containerPolicies": {}}"#.into(), "is not a list"),
        (r#"{"containerPolicies": [{"mode": "Off"}]}"#.into(), "containerName is missing"),
        (one(r#""maxAlowed": {}"#), "unknown field \"maxAlowed\""),
        (one(r#""maxAllowed": {"mem": "1Gi"}"#), "unknown field \"mem\""),
        (one(r#""maxAllowed": "1Gi""#), "maxAllowed is not an object"),
        (one(r#""maxAllowed": {"memory": "1GB"}"#), "maxAllowed.memory cannot be read"),
        (one(r#""maxAllowed": {"cpu": "-1"}"#), "maxAllowed.cpu cannot be read"),
        (one(r#""controlledResources": ["CPU"]"#), "write cpu or memory"),
    ] {
        let Marks { policies, flaw, .. } = read(&text);
        assert!(policies.is_none() && flaw.as_ref().is_some_and(|it| it.contains(words)), "{text}: {flaw:?}");
    }
}

#[test]
fn a_vpa_is_davits_only_under_its_own_name_target_and_label() {
    let spec = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    let written = Written { spec: digest(&spec.to_string()), generation: 1 };
    let vpa = Meta { key: Key::new("shop", "davit-deployment-web"), ..Meta::default() };
    let create = ResizeAction::WriteVpa { vpa, mode: UpdateMode::Off, spec, written: written.clone() };
    let (_, mut stored) = of_action(&create).body.unwrap();
    stored["metadata"]["namespace"] = "shop".into();
    let own = Vpa::decode(&stored.to_string()).unwrap();
    assert_eq!((&own.spec_digest, own.written.as_deref()), (&written.spec, Some(&written)));
    for (path, value) in [
        ("/metadata/name", json!("mine")),
        ("/metadata/namespace", json!("other")),
        ("/metadata/labels", json!({})),
        ("/spec/targetRef/name", json!("db")),
    ] {
        let mut copy = stored.clone();
        *copy.pointer_mut(path).unwrap() = value;
        assert!(!Vpa::decode(&copy.to_string()).unwrap().is_own(), "{path}");
    }
}
