use davit_core::{
    model::{
        Cluster, Document, DrainBehavior, DrainRule, HOOK_ANNOTATION, Machine, MachineDeployment, MachineSet,
        Meta, NAMED_ANNOTATION, Namespace, OWN_VALUE, PAUSED_ANNOTATION, SKIP_DRAIN_ANNOTATION,
    },
    selector::{LabelSelector, Selector},
    time::seconds,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{Kind, Metadata, Wire};

macro_rules! kind {
    ($kind:ty, $plural:literal, $decode:expr) => {
        impl Kind for $kind {
            const API: &'static str = "/apis/cluster.x-k8s.io/v1beta2";
            const PLURAL: &'static str = $plural;
            const IS_OPTIONAL: bool = true;
            const IS_CLUSTER_API: bool = true;

            fn decode(json: &str) -> serde_json::Result<Self> {
                let mut object: Value = serde_json::from_str(json)?;
                object
                    .get_mut("metadata")
                    .and_then(Value::as_object_mut)
                    .map(|it| it.remove("managedFields"));
                let decode: fn(Meta, Metadata, Document) -> serde_json::Result<Self> = $decode;
                let metadata = Metadata::deserialize(&object["metadata"])?;
                decode(metadata.meta(), metadata, Document(object.into()))
            }
        }
    };
}

kind!(MachineDeployment, "machinedeployments", |meta, _, body| Ok(Self { meta, body }));
kind!(MachineSet, "machinesets", |meta, _, body| Ok(Self { meta, body }));
kind!(Machine, "machines", |meta, metadata, body| Ok(machine(meta, metadata, &body)));
kind!(DrainRule, "machinedrainrules", |meta, _, body| drain_rule(meta, body.spec()));
kind!(Cluster, "clusters", |meta, metadata, body| {
    let is_paused = body.spec()["paused"] == true || body.annotation(PAUSED_ANNOTATION).is_some();
    Ok(Self { meta, labels: metadata.labels, is_paused, is_deleting: body.is_deleting() })
});

fn machine(meta: Meta, metadata: Metadata, body: &Document) -> Machine {
    let (spec, status) = (body.spec(), body.status());
    let holds = |kind: &str| {
        let condition = body.conditions().iter().find(|condition| condition["type"] == kind)?;
        (condition["status"] != "Unknown").then(|| condition["status"] == "True")
    };
    let has_annotation = |test: fn(&str) -> bool| {
        body.metadata()["annotations"].as_object().is_some_and(|all| all.keys().any(|key| test(key)))
    };
    let set = body.owners().iter().find(|owner| owner["kind"] == "MachineSet");
    Machine {
        meta,
        labels: metadata.labels,
        cluster: spec["clusterName"].as_str().unwrap_or_default().into(),
        set: set.and_then(|owner| owner["name"].as_str()).map(Into::into),
        node: status["nodeRef"]["name"].as_str().map(Into::into),
        provider_id: spec["providerID"].as_str().map(Into::into),
        drain_timeout: spec["deletion"]["nodeDrainTimeoutSeconds"].as_i64().filter(|it| *it > 0).map(seconds),
        is_deleting: body.is_deleting(),
        deleted_at: body.metadata()["deletionTimestamp"].as_str().and_then(|time| time.parse().ok()),
        is_ready: holds("Ready") == Some(true),
        is_available: holds("Available") == Some(true),
        is_up_to_date: holds("UpToDate"),
        awaits_remediation: holds("HealthCheckSucceeded") == Some(false)
            && holds("OwnerRemediated") == Some(false),
        is_hooked: body.annotation(HOOK_ANNOTATION).is_some(),
        has_other_hook: has_annotation(|key| {
            key.starts_with("pre-drain.delete.hook.machine.cluster.x-k8s.io") && key != HOOK_ANNOTATION
        }),
        named: body.annotation(NAMED_ANNOTATION).map(|value| value == OWN_VALUE),
        skips_drain: body.annotation(SKIP_DRAIN_ANNOTATION).is_some(),
        is_moving: body.annotation("clusterctl.cluster.x-k8s.io/delete-for-move").is_some(),
        updates_in_place: has_annotation(|key| {
            key.starts_with("in-place-updates.internal.cluster.x-k8s.io/")
        }),
    }
}

fn drain_rule(meta: Meta, spec: &Value) -> serde_json::Result<DrainRule> {
    let selector = |value: &Value| {
        Option::<LabelSelector>::deserialize(value).map(|it| Selector::from(it.unwrap_or_default()))
    };
    let terms = |list: &str, parent: &str| {
        let terms = spec[list].as_array().into_iter().flatten();
        terms
            .map(|term| Ok((selector(&term["selector"])?, selector(&term[parent])?)))
            .collect::<serde_json::Result<_>>()
    };
    let behavior = match spec["drain"]["behavior"].as_str() {
        Some("Skip") => DrainBehavior::Skip,
        Some("WaitCompleted") => DrainBehavior::WaitCompleted,
        _ => DrainBehavior::Drain(Option::deserialize(&spec["drain"]["order"])?.unwrap_or(0)),
    };
    Ok(DrainRule {
        meta,
        machines: terms("machines", "clusterSelector")?,
        pods: terms("pods", "namespaceSelector")?,
        behavior,
    })
}

impl Kind for Namespace {
    const API: &'static str = "/api/v1";
    const PLURAL: &'static str = "namespaces";
    const MAY_LAG: bool = true;

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<IgnoredAny, IgnoredAny> { metadata, .. } = serde_json::from_str(json)?;
        Ok(Self { meta: metadata.meta(), labels: metadata.labels })
    }
}
