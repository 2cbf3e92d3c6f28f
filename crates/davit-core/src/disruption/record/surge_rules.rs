//! Which pods are to get a replacement before they are evicted.

use super::rules::Rules;
use crate::{
    cluster::{Deployment, Pod},
    disruption::DisruptionView,
    kernel::{Key, Name},
};

/// The pod's Deployment, if it has opted in.
pub(crate) fn opted_in<'a>(view: &'a DisruptionView, rules: &Rules<'_>, pod: &Pod) -> Option<&'a Deployment> {
    let by_policy = || rules.for_drain(|drain| drain.surge);
    view.deployment_of(pod).filter(|deployment| deployment.opts_in.or_else(by_policy) == Some(true))
}

/// Why the pod must not be given a replacement first.
pub(crate) fn objection(view: &DisruptionView, deployment: &Deployment, pod: &Pod) -> Option<String> {
    let is_exclusive = |name: &&Name| {
        let pvc =
            view.volume_claims().last_seen().get(&Key::new(pod.meta.key.namespace.clone(), (*name).clone()));
        !pvc.is_some_and(|pvc| pvc.is_shared)
    };
    let by_volume = || {
        pod.template
            .claims
            .iter()
            .find(is_exclusive)
            .map(|name| format!("has the ReadWriteOnce claim {name}"))
    };
    let why = deployment.objection.map(str::to_owned).or_else(by_volume)?;
    Some(format!("Deployment {} {why}", deployment.meta.key))
}
