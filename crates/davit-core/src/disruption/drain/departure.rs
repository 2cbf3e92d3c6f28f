//! What must let go of a node besides its pods: load balancers and volumes.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::FIRST_LIST_WAIT;
use crate::{
    cluster::{EXCLUSION_LABEL, Node, Pod, PodPhase, Readiness},
    disruption::{
        Situation,
        fence::local_traffic,
        record::{Disruption, Rules},
    },
    kernel::{
        FencePart, Key, Name, Step, Timer, Unknown,
        time::{after, seconds, whole_seconds},
    },
};

/// The default of a policy's `volumeDetachTimeout`.
const DETACH_TIMEOUT: SignedDuration = seconds(300);

/// What a node whose pods are gone still waits for, in words that follow "Waiting for". No wait outlasts a
/// deadline.
pub(crate) fn pending(
    situation: Situation<'_>,
    node: &Node,
    disruption: &Disruption<'_>,
    timer: &mut Timer,
) -> Option<String> {
    let Situation { view, settings, now, .. } = situation;
    let note = node.note.as_ref()?;
    if disruption.was_drained(note) || !settings.heeds_policies || view.is_partial() {
        return None;
    }
    if let Some(service) = local_traffic(situation, node, disruption, timer) {
        return Some(service);
    }
    if disruption.deadline().is_some_and(|deadline| timer.set(deadline).is_due()) {
        return None;
    }
    let rules = Rules::of(situation, Some(node));
    let emptied_at = disruption.emptied_at(note).unwrap_or(now);
    let timeout =
        rules.for_drain(|drain| drain.volume_detach_timeout.as_ref()?.get()).unwrap_or(DETACH_TIMEOUT);
    // Only a kubelet can unmount a volume. Cluster API waits next, so a Machine's own limit would be spent twice.
    let is_left_to_owner = view.machine_of(node).is_some_and(|it| it.is_deleting && it.limits_volume_wait);
    let volume = attached_volume(situation, node, timer);
    let can_detach = node.readiness == Readiness::Ready && !is_left_to_owner;
    let is_moot = unknown_volumes(situation, timer).is_some()
        && !disruption.can_wait(situation, node, timer)
        && timer.set(after(situation.history.began, FIRST_LIST_WAIT)).is_due();
    if volume.is_some() && can_detach && !is_moot && timer.set(after(emptied_at, timeout)).is_pending() {
        return volume;
    }
    let delay = rules
        .for_drain(|drain| drain.load_balancer_delay.as_ref()?.get())
        .filter(SignedDuration::is_positive)?;
    let is_leaving = settings.fence.exclude_from_load_balancers
        && node.labels.get(EXCLUSION_LABEL).is_none()
        && !is_exclusion_refused(situation, node);
    let left_at = note.excluded_at.or(is_leaving.then_some(now));
    let until = after(left_at.map_or(emptied_at, |left_at| left_at.max(emptied_at)), delay);
    (timer.set(until).is_pending())
        .then(|| format!("load balancers to let go, until {}", whole_seconds(until)))
}

/// A volume that has yet to detach from the node. One that a remaining pod uses is passed over, as it never will.
pub(crate) fn attached_volume(situation: Situation<'_>, node: &Node, timer: &mut Timer) -> Option<String> {
    let view = situation.view;
    if let Some(unknown) = unknown_volumes(situation, timer) {
        return Some(unknown.to_string());
    }
    let volumes = |pod: &Pod| -> Vec<&Name> {
        let pvc = |name: &Name| {
            view.volume_claims().last_seen().get(&Key::new(pod.meta.key.namespace.clone(), name.clone()))
        };
        pod.template
            .claims
            .iter()
            .chain(&pod.template.own_claims)
            .filter_map(|name| pvc(name)?.volume.as_ref())
            .collect()
    };
    let staying = view.pods_on(&node.name()).filter(|pod| pod.phase != PodPhase::Finished);
    let in_use: BTreeSet<_> = staying.flat_map(volumes).collect();
    let mut attached = view.attachments_on(&node.name()).filter_map(|attachment| attachment.volume.as_ref());
    attached.find(|volume| !in_use.contains(volume)).map(|volume| format!("volume {volume} to detach"))
}

fn unknown_volumes(situation: Situation<'_>, timer: &mut Timer) -> Option<Unknown> {
    let view = situation.view;
    timer.require_known(view.attachments()).and(timer.require_known(view.volume_claims())).err()
}

fn is_exclusion_refused(situation: Situation<'_>, node: &Node) -> bool {
    let step = Step::Fence(FencePart::Exclusion);
    situation.history.last(step, &node.meta.uid).is_some_and(|attempt| attempt.was_rejected())
}
