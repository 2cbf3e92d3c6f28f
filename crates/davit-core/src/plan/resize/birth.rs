//! The size of a pod that is being created. It comes from the same owners, VPA and advice as a running pod's.

use super::owner;
use crate::{
    model::{Name, Pod, Quantity, Role, Size, UpdateMode},
    plan::{Plan, Situation},
    sizing::{Ranges, advise, boosted},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionSettings {
    /// The most CPU that a boost may request. Zero for no limit.
    pub boost_max: Quantity,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Birth {
    pub vpa: Name,
    /// One for each container, with its size before the boost if it has one.
    pub sizes: Vec<(Size, Option<Size>)>,
}

/// The outer `None` is for an answer that needs the plan's reads first.
pub fn size_new_pod(situation: Situation<'_>, pod: &Pod, plan: &mut Plan) -> Option<Option<Birth>> {
    let Situation { view, settings, .. } = situation;
    let is_own = pod.labels.get("app.kubernetes.io/name") == Some("davit");
    // A size that an unseen LimitRange forbids would get the pod refused, and an unseen VPA may outrank the one in view.
    let is_known = view.limit_ranges().known().is_ok()
        && view.vpas().known().is_ok()
        && settings.vpa_scope.covers(&pod.meta.key.namespace);
    let (Some(workload), Some(admission)) =
        (pod.workload().filter(|_| is_known && !is_own), &settings.admission)
    else {
        return Some(None);
    };
    let Some(vpa) =
        owner::control(situation, &workload, plan)?.vpa_of(pod).ok().filter(|vpa| vpa.sizes_pods())
    else {
        return Some(None);
    };
    let (containers, ranges) = (
        &pod.sizing.containers,
        Ranges::of(view.limit_ranges().last_seen().in_namespace(&workload.namespace)),
    );
    let base: Vec<_> = containers.iter().map(|it| it.before_boost().unwrap_or(it.spec)).collect();
    let advised = match vpa.mode {
        UpdateMode::Off => base.clone(),
        _ => advise(vpa, &ranges, containers, &base).into_iter().map(|advice| advice.size).collect(),
    };
    let boost = |(index, size): (usize, &Size)| {
        let container = Some(&containers[index]).filter(|it| it.role != Role::Init)?;
        Some(boosted(
            *size,
            vpa.boost_of(&container.name)?,
            vpa.policy(&container.name),
            &ranges,
            admission.boost_max,
        ))
    };
    let mut sizes: Vec<_> =
        advised.iter().enumerate().map(|(index, size)| boost((index, size)).unwrap_or(*size)).collect();
    if !ranges.admit_cpu_of(&sizes) {
        sizes.clone_from(&advised);
    }
    let sizes = sizes
        .into_iter()
        .zip(advised)
        .zip(base)
        .map(|((size, advised), base)| (size, (size != advised).then_some(base)));
    Some(Some(Birth { vpa: vpa.meta.key.name.clone(), sizes: sizes.collect() }))
}
