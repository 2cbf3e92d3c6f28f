//! The built-in owners of pods, as `davit rightsize` lists them.

use davit_core::{
    kernel::{BUILT_IN_OWNERS, LabelSelector, Reference},
    whatif::rightsize::Manifest,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::owner::pod_from;
use crate::kernel::{kind::Kind, lenient, metadata::Wire};

/// An owner of the kind that has this place in [`BUILT_IN_OWNERS`].
pub struct ListedOwner<const PLACE: usize>(pub Manifest);

impl<const PLACE: usize> Kind for ListedOwner<PLACE> {
    const API: &'static str = BUILT_IN_OWNERS[PLACE].1;
    const PLURAL: &'static str = BUILT_IN_OWNERS[PLACE].2;

    fn decode(json: &str) -> serde_json::Result<Self> {
        decode(BUILT_IN_OWNERS[PLACE].0, json).map(Self)
    }
}

fn decode(kind: &str, json: &str) -> serde_json::Result<Manifest> {
    let Wire::<Value, IgnoredAny> { metadata, spec, .. } = lenient::read(json)?;
    let workload = Reference::new(&metadata.namespace, "", kind, &metadata.name);
    let parent = metadata.owner_references.iter().flatten().find(|it| it.controller);
    let parent = parent.map(|it| Reference::new(&workload.namespace, &it.api_version, &it.kind, &it.name));
    // A Deployment keeps ten old ReplicaSets, whose templates would only take memory.
    if parent.as_ref().is_some_and(|it| it.api_version.is_none()) {
        return Ok(Manifest { workload, parent, ..Manifest::default() });
    }
    let template =
        if kind == "CronJob" { &spec["jobTemplate"]["spec"]["template"] } else { &spec["template"] };
    Ok(Manifest {
        selector: LabelSelector::deserialize(&spec["selector"]).ok().map(Into::into),
        replicas: u32::deserialize(&spec["replicas"]).unwrap_or(0),
        template: pod_from(&workload, template, None),
        labels: metadata.labels,
        workload,
        parent,
    })
}
