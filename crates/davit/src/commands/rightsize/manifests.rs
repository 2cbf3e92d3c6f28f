//! The VPAs and the patches that would apply the advice.

use std::collections::BTreeSet;

use anyhow::Result;
use davit_core::{
    cluster::{Amounts, Container, Resource, Role, Size},
    jobs::vpa::UpdateMode,
    kernel::{BUILT_IN_OWNERS, Key, Quantity, Reference, digest},
    whatif::rightsize::{Advised, Note},
};
use serde_json::{Value, json};

use super::Report;
use crate::commands::{output::yaml, words::plain};

const MEBIBYTE_MILLIS: i128 = (1 << 20) * 1000;
/// Leaves room for a suffix within the 253 letters of a name.
const STEM_MAX: usize = 200;

fn api_version(workload: &Reference) -> &str {
    let built_in = BUILT_IN_OWNERS.iter().find(|(kind, ..)| **kind == *workload.kind);
    let built_in =
        built_in.map_or("", |(_, path, _)| path.trim_start_matches("/apis/").trim_start_matches("/api/"));
    workload.api_version.as_deref().unwrap_or(built_in)
}

fn left_out(app: &Advised<'_>, why: &str) -> String {
    plain(&format!("# {} is left out: {why}.", app.app.workload)) + "\n"
}

/// Why nothing about the workload would change, if that is so.
fn obstacle(app: &Advised<'_>) -> Option<&'static str> {
    if app.containers.iter().all(|it| it.target == Amounts::default()) {
        Some("there is no advice for it")
    } else {
        Resource::ALL
            .iter()
            .all(|it| app.app.autoscalers[*it].is_some())
            .then_some("an HPA scales it on CPU and on memory")
    }
}

/// A VPA for each workload that has advice and no VPA.
pub(super) fn vpas(report: &Report<'_>, mode: UpdateMode) -> Result<String> {
    let mut head = String::new();
    if report.has_prometheus {
        head += "# These get the same history only from davit run --recommend --prometheus-address=URL.\n";
    }
    let mut taken: BTreeSet<_> = report.inventory.vpas.iter().map(|vpa| vpa.meta.key.clone()).collect();
    let mut documents = String::new();
    for app in &report.apps {
        let workload = &app.app.workload;
        let has_vpa =
            app.app.vpa.map(|vpa| format!("it has the VPA {}, in the mode {}", vpa.meta.key.name, vpa.mode));
        if let Some(why) = has_vpa.as_deref().or(obstacle(app)) {
            head += &left_out(app, why);
            continue;
        }
        // Applying a name that another workload's VPA has would take that VPA over.
        let stem: String = workload.name.chars().take(STEM_MAX).collect();
        let names = [workload.name.to_string(), format!("{stem}-{}", workload.kind.to_lowercase())];
        let is_free = |name: &String| taken.insert(Key::new(workload.namespace.clone(), name.as_str()));
        let name = names
            .into_iter()
            .find(is_free)
            .unwrap_or_else(|| format!("{stem}-{}", digest(&workload.to_string())));
        let mut spec = json!({
            "targetRef": {"apiVersion": api_version(workload), "kind": workload.kind, "name": workload.name},
            "updatePolicy": {"updateMode": mode.as_str()},
        });
        let policies = policies(app);
        if !policies.is_empty() {
            spec["resourcePolicy"] = json!({"containerPolicies": policies});
        }
        let metadata = json!({"name": name, "namespace": workload.namespace});
        documents += &yaml(
            &json!({"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler", "metadata": metadata, "spec": spec}),
        )?;
    }
    Ok(head + &documents)
}

/// The policies that keep a VPA from fighting an HPA, and from cutting a CPU limit that bursts need.
fn policies(app: &Advised<'_>) -> Vec<Value> {
    let free: Vec<_> = Resource::ALL
        .into_iter()
        .filter(|it| app.app.autoscalers[*it].is_none())
        .map(Resource::as_str)
        .collect();
    let of_all = (free.len() < Resource::ALL.len())
        .then(|| json!({"containerName": "*", "controlledResources": free}));
    // `RequestsOnly` also fixes the limit of memory, and a kill is worse than being slowed.
    let bursty = app.containers.iter().filter(|it| {
        it.notes.contains(&Note::CpuLimitKept)
            && it.size.limits.memory.if_set().is_none_or(|limit| limit >= it.target.memory)
    });
    let own = bursty.map(|it| json!({"containerName": it.name, "controlledResources": free, "controlledValues": "RequestsOnly"}));
    own.chain(of_all).collect()
}

/// A strategic merge patch for each workload, which Kustomize takes as it is.
pub(super) fn patches(report: &Report<'_>) -> Result<String> {
    let (mut head, mut documents) = (String::new(), String::new());
    for app in &report.apps {
        let workload = &app.app.workload;
        let is_patchable = app.app.template().is_some() && &*workload.kind != "Job";
        let own = match app.app.manifest.and_then(|it| it.parent.as_ref()) {
            Some(parent) => Some(format!("{parent} would undo a patch")),
            None if !is_patchable => Some("davit has no patch for that kind".into()),
            None => None,
        };
        // An injected sidecar is not in the template, and a patch that named it would add a container with no image.
        // Kustomize moves the containers that a patch names to the front, so a list is named whole or not at all.
        let list = |(key, is_main): (&str, bool)| {
            let all = Vec::from_iter(
                app.patch.iter().filter(|(it, _)| (it.role == Role::Main) == is_main).map(container),
            );
            all.iter().any(|it| it.get("resources").is_some()).then(|| (key.to_owned(), all.into()))
        };
        let pod: serde_json::Map<_, _> =
            [("containers", true), ("initContainers", false)].into_iter().filter_map(list).collect();
        if let Some(why) =
            obstacle(app).or(own.as_deref()).or(pod.is_empty().then_some("its template needs no change"))
        {
            head += &left_out(app, why);
            continue;
        }
        let spec = json!({"template": {"spec": pod}});
        let spec = if &*workload.kind == "CronJob" { json!({"jobTemplate": {"spec": spec}}) } else { spec };
        let metadata = json!({"name": workload.name, "namespace": workload.namespace});
        documents += &yaml(
            &json!({"apiVersion": api_version(workload), "kind": workload.kind, "metadata": metadata, "spec": spec}),
        )?;
    }
    Ok(head + &documents)
}

/// What changes in one container. People read these in Git, so memory is rounded up to whole mebibytes, but never
/// past its limit.
fn container((container, new): &(&Container, Size)) -> Value {
    let whole = |it: Quantity| {
        Quantity::from_millis((it.millis() + MEBIBYTE_MILLIS - 1) / MEBIBYTE_MILLIS * MEBIBYTE_MILLIS)
    };
    let (old, mut new) = (container.spec, *new);
    if new.limits.memory != old.limits.memory {
        new.limits.memory = whole(new.limits.memory);
    }
    if new.requests.memory != old.requests.memory {
        new.requests.memory =
            new.limits.memory.if_set().into_iter().fold(whole(new.requests.memory), Quantity::min);
    }
    // The last patch's rounding would otherwise lower the limit a little with each new patch.
    if new.requests.memory == old.requests.memory {
        new.limits.memory = old.limits.memory;
    }
    let changed = |(key, old, new): (&str, Amounts, Amounts)| {
        let changed = Amounts::of(|it| if new[it] == old[it] { Quantity::ZERO } else { new[it] });
        (changed != Amounts::default()).then(|| (key.to_owned(), changed.to_json()))
    };
    let both = [("requests", old.requests, new.requests), ("limits", old.limits, new.limits)];
    let resources: serde_json::Map<_, _> = both.into_iter().filter_map(changed).collect();
    if resources.is_empty() {
        json!({"name": container.name})
    } else {
        json!({"name": container.name, "resources": resources})
    }
}
