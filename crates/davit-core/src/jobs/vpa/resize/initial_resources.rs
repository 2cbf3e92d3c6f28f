//! The size of a pod that is being created. It comes from the same owners, VPA and advice as a running pod's.
//!
//! Upstream:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/admission-controller/resource/pod/recommendation/recommendation_provider.go>

use super::{owner, shrink::keep_earlier_memory};
use crate::{
    cluster::{Demand, Pod, Resource, Role, Size},
    jobs::{
        Plan,
        vpa::{
            Situation,
            model::{UpdateMode, Vpa},
            sizing::{Ranges, advise, boosted, sizes_of, total},
        },
    },
    kernel::{Name, Quantity},
};

/// The settings of `--admission` that decide a size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdmissionSettings {
    /// The most CPU that a boost may request. Zero for no limit.
    pub boost_max: Quantity,
}

/// The requests and limits that the webhook gives a new pod.
#[derive(Clone, Debug, PartialEq)]
pub struct InitialResources {
    /// The name of the VPA that decided them.
    pub vpa: Name,
    /// The size of each container, with its size before the boost if it has one.
    pub sizes: Vec<(Size, Option<Size>)>,
    /// Whether a rule on the whole pod had a say, so that a container which is injected later may change the answer.
    pub is_bounded: bool,
}

/// The size that a new pod should get, or `Some(None)` if it passes unsized. `originals` are the sizes that its
/// template gave it.
///
/// The answer is `None` if reads have been added to the plan, and must be made first.
pub fn size_new_pod(
    situation: Situation<'_>,
    pod: &Pod,
    originals: &[Size],
    plan: &mut Plan,
) -> Option<Option<InitialResources>> {
    let Situation { view, settings, history, .. } = situation;
    let namespace = &pod.meta.key.namespace;
    // A size that an unseen rule forbids would get the pod refused, and an unseen VPA may outrank the one in view.
    let (Ok(ranges), Ok(quotas), Ok(_), Some(admission)) =
        (view.limit_ranges().known(), view.quotas().known(), view.vpas().known(), &settings.admission)
    else {
        return Some(None);
    };
    if !settings.scope.covers(namespace) || is_own(pod) || pod.sizing.has_pod_resources {
        return Some(None);
    }
    let Some(workload) = pod.workload() else { return Some(None) };
    let control = owner::control(situation, &workload, &[pod], history.began, plan)?;
    let Some(vpa) = control.vpa_of(pod).ok().filter(|vpa| vpa.sizes_pods()) else { return Some(None) };
    let (containers, ranges) = (&pod.sizing.containers, Ranges::of(ranges.in_namespace(namespace)));
    let advised = match vpa.mode {
        UpdateMode::Off => originals.to_vec(),
        _ => {
            let mut advice = advise(vpa, &ranges, containers, originals);
            keep_earlier_memory(vpa, pod, &mut advice);
            sizes_of(&advice)
        }
    };
    let boosted = with_boost(vpa, &ranges, admission, pod, &advised);
    let demand =
        Demand { sizing: &pod.sizing, sizes: &boosted, count: 1, replaces: None, reserved: Size::default() };
    let has_quota =
        boosted != originals && quotas.in_namespace(namespace).any(|quota| demand.is_under(quota));
    // The first pods must not take the quota that the rest of their controller's need.
    let count = if has_quota { owner::uncreated(situation, pod, plan)?.max(1) } else { 1 };
    let is_admitted = |sizes: &&Vec<Size>| {
        Resource::ALL.into_iter().all(|it| ranges.refusal(containers, sizes, it).is_none())
            && Demand { sizes, count, ..demand }.refusal(quotas.in_namespace(namespace)).is_none()
    };
    let (new, old) = (total(containers, &advised), total(containers, originals));
    let grows = |it: Resource| new.requests[it] > old.requests[it] || new.limits[it] > old.limits[it];
    let [of_memory, of_cpu] = Resource::ALL.map(|kept| keeping(originals, &advised, |it| it == kept));
    let smallest = keeping(originals, &advised, grows);
    let chosen = [&boosted, &advised, &of_memory, &of_cpu].into_iter().find(is_admitted).unwrap_or(&smallest);
    let before_boost =
        |index: usize| (*chosen == boosted && boosted[index] != advised[index]).then_some(originals[index]);
    Some(Some(InitialResources {
        vpa: vpa.meta.key.name.clone(),
        sizes: chosen.iter().enumerate().map(|(index, size)| (*size, before_boost(index))).collect(),
        is_bounded: has_quota || ranges.bounds_pods(),
    }))
}

/// Whether the pod is one of davit's. Those are never sized, since davit's webhook must not be needed to start davit.
pub(super) fn is_own(pod: &Pod) -> bool {
    pod.labels.get("app.kubernetes.io/name") == Some("davit")
}

fn with_boost(
    vpa: &Vpa,
    ranges: &Ranges,
    settings: &AdmissionSettings,
    pod: &Pod,
    sizes: &[Size],
) -> Vec<Size> {
    let containers = pod.sizing.containers.iter().zip(sizes);
    containers
        .map(|(container, size)| match vpa.boost_of(&container.name) {
            Some(boost) if container.role != Role::Init => {
                boosted(*size, boost, vpa.policy(&container.name), ranges, settings.boost_max)
            }
            _ => *size,
        })
        .collect()
}

/// The advised sizes, but for the resources that are kept as they were.
fn keeping(originals: &[Size], advised: &[Size], is_kept: impl Fn(Resource) -> bool) -> Vec<Size> {
    let mut sizes = advised.to_vec();
    for it in Resource::ALL.into_iter().filter(|it| is_kept(*it)) {
        for (size, original) in sizes.iter_mut().zip(originals) {
            (size.requests[it], size.limits[it]) = (original.requests[it], original.limits[it]);
        }
    }
    sizes
}
