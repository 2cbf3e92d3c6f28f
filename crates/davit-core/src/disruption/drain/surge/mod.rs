//! Replacement first: one extra pod for each that must leave, and the count put back after.
//!
//! `for_drain.rs` says which of a drain's pods wait for a replacement, and adds them to the note on the Deployment or
//! its autoscaler (`target.rs`). `for_eviction.rs` does the same for another tool's evictions. [`Replacer`] tells
//! when a replacement is Ready, and `restore.rs` lowers the count.

mod for_drain;
mod for_eviction;
mod restore;
mod target;
#[cfg(test)]
mod tests;

pub(crate) use for_drain::Surger;
use jiff::Timestamp;
pub(crate) use restore::{plan_restore, restore_surges};
use target::{Target, room, stamped};

use crate::{
    cluster::{Deployment, Node, Pod, Readiness, Replaced, SurgeNote},
    disruption::{
        DisruptionView, Situation,
        action::{DisruptionAction, Scaled},
        budget::disruption_of,
        fence,
        record::{Rules, objection, opted_in},
    },
    kernel::{
        Attempt, CallId, Key, Meta, Step, Timer, Unknown,
        time::{after, seconds},
    },
};

/// Where one pod's replacement stands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Surge {
    /// It needs no replacement, or has one.
    Clear,
    /// It should have one and must not, for this reason, so it goes without.
    Unfit(String),
    /// Its extra pod is yet to be asked for.
    Wanted,
    /// It waits for its extra pod to be Ready, or for a view that could show that.
    Starting,
    /// It waits, and this is why the replacement does not come.
    Stalled(String),
}

/// What a surge comes to for one pod, whatever it must leave for.
pub(crate) struct Replacer<'a>(pub Situation<'a>);

impl Replacer<'_> {
    /// Where the pod's replacement stands. While the view cannot tell, the pod waits.
    pub fn state(&self, rules: &Rules<'_>, pod: &Pod, timer: &mut Timer) -> Surge {
        let view = self.0.view;
        match opted_in(view, rules, pod) {
            None if timer.require_current(view.deployments()).is_ok() => Surge::Clear,
            Some(deployment) if self.require_view(timer).is_ok() => self.progress(deployment, pod),
            _ => Surge::Starting,
        }
    }

    /// Every kind that says whether a pod gets a replacement, which count to raise, and whether it has come.
    pub fn require_view(&self, timer: &mut Timer) -> Result<(), Unknown> {
        let view = self.0.view;
        timer.require_current(view.deployments())?;
        timer.require_current(view.autoscalers())?;
        timer.require_known(view.volume_claims())?;
        timer.require_current(view.pods())?;
        Ok(())
    }

    /// The write that asks for an extra pod in place of one that is to be evicted for its size.
    pub(crate) fn raise_on_request(
        &self,
        pod: &Pod,
        requester: &Meta,
        since: Timestamp,
    ) -> Option<DisruptionAction> {
        let deployment = self.0.view.deployment_of(pod)?;
        let (target, uid) = (Target::of(self.0.view, deployment), pod.meta.uid.clone());
        let mut note = self.note_to_extend(deployment, target);
        note.pods.retain(|entry| entry.uid != uid);
        note.pods.push(Replaced {
            uid: uid.clone(),
            node: pod.node.clone()?,
            fence: since,
            version: requester.version,
            vpa: Some(requester.key.name.clone()),
            eviction: None,
        });
        Some(target.write(self.0.settings, uid.into(), note, None))
    }

    /// The writes that add these entries for the node's pods, as far as `has_room` allows: one for each Deployment.
    fn raise_all(
        &self,
        node: &Node,
        mut pods: Vec<(&Pod, Replaced)>,
        has_room: impl Fn(Target<'_>, &SurgeNote, &Pod) -> bool,
        deadline: Option<Timestamp>,
    ) -> Vec<DisruptionAction> {
        let view = self.0.view;
        let key = |pod: &Pod| view.deployment_of(pod).map(|deployment| &deployment.meta.key);
        pods.sort_by_key(|(pod, _)| key(pod));
        let write = |pods: &[(&Pod, Replaced)]| {
            let deployment = view.deployment_of(pods[0].0)?;
            let target = Target::of(view, deployment);
            let mut note = self.note_to_extend(deployment, target);
            for (pod, entry) in pods {
                if note.pods.iter().all(|it| it.uid != entry.uid) && has_room(target, &note, pod) {
                    note.pods.push(entry.clone());
                }
            }
            Some(target.write(self.0.settings, requester(node, target), note, deadline))
        };
        pods.chunk_by(|one, other| key(one.0) == key(other.0)).filter_map(write).collect()
    }

    /// Why the write for a wanted surge of one of the node's pods keeps failing, if it does.
    pub(crate) fn failure(&self, node: &Node, pod: &Pod) -> Option<String> {
        let Situation { view, history, .. } = self.0;
        let target = Target::of(view, view.deployment_of(pod)?);
        let error = history.last(Step::Scale, &requester(node, target)).and_then(Attempt::lasting_error)?;
        Some(format!("Could not raise {} {}: {error}", target.kind, target.meta.key))
    }

    /// The state of a pod whose Deployment has opted in, on a current view.
    fn progress(&self, deployment: &Deployment, pod: &Pod) -> Surge {
        let (view, key) = (self.0.view, &deployment.meta.key);
        let target = Target::of(view, deployment);
        let (what, note) = (format!("{} {}", target.kind, target.meta.key), target.note(view));
        // davit does not raise the count a second time, because it would fight the GitOps tool that reset it.
        if let Some(note) = note.filter(|note| note.surged != target.scale.value) {
            let (ours, theirs) = (note.surged, target.scale.value);
            return Surge::Stalled(format!(
                "davit set {what} to {ours}, and something has reset it to {theirs}."
            ));
        }
        let place =
            note.and_then(|note| Some((note, note.pods.iter().position(|entry| entry.uid == pod.meta.uid)?)));
        let (Some((note, place)), Some(_)) = (place, &target.scale.note) else {
            return self.before_surge(deployment, target, pod, place.is_some());
        };
        let is_scaled = deployment.is_observed && deployment.scale.value >= note.surged;
        let staying = view.pods_of_deployment(key).filter(|other| self.will_serve(other, note, place));
        let is_behind = note.pods_version.is_some_and(|it| view.pods().last_seen().awaits(it, target.meta));
        if is_scaled && !is_behind && staying.count() >= note.ready as usize {
            return Surge::Clear;
        }
        let unplaced = view.pods_of_deployment(key).filter(|other| other.is_active()).find_map(|other| {
            Some(format!(
                "pod {} cannot be scheduled: {}",
                other.meta.key.name,
                other.unschedulable.as_ref()?
            ))
        });
        let trouble = deployment.failure.clone().or(unplaced);
        trouble.map_or(Surge::Starting, |why| Surge::Stalled(format!("Its replacement cannot start: {why}")))
    }

    /// The state of a pod that no stored note names yet. With `is_listed`, a note that was lost did.
    fn before_surge(&self, deployment: &Deployment, target: Target<'_>, pod: &Pod, is_listed: bool) -> Surge {
        let (view, key) = (self.0.view, &deployment.meta.key);
        if !is_listed && let Some(why) = objection(view, deployment, pod) {
            return Surge::Unfit(why);
        }
        let what = format!("{} {}", target.kind, target.meta.key);
        if target.kind == Scaled::Autoscaler && view.autoscaler_of(key).is_some_and(|it| it.is_generated) {
            return Surge::Stalled(format!("Another controller owns {what}, and would reset it."));
        }
        // Until a scale-down is over, a pod that looks Ready may be about to go.
        if !deployment.is_observed || active_pods(view, key) > deployment.scale.value {
            return Surge::Starting;
        }
        let note = self.note_to_extend(deployment, target);
        if !is_listed && room(target, &note) == 0 {
            if !note.pods.is_empty() {
                return Surge::Starting;
            }
            return Surge::Stalled(format!(
                "There is no room to raise {what}: its maximum is {}.",
                target.max
            ));
        }
        Surge::Wanted
    }

    /// The note that more pods are added to: the one that there is, or a new one.
    pub(super) fn note_to_extend(&self, deployment: &Deployment, target: Target<'_>) -> SurgeNote {
        let (value, ready) = (target.scale.value, deployment.scale.value);
        let first = || SurgeNote { original: value, surged: value, ready, ..SurgeNote::default() };
        stamped(self.0.view, target.note(self.0.view).cloned().unwrap_or_else(first))
    }

    /// Whether the pod can be counted on once the note's pods up to `place` have gone. Those after it go only on a
    /// stricter count, so no order of evictions, seen or unseen, takes the workload below the note's floor.
    fn will_serve(&self, pod: &Pod, note: &SurgeNote, place: usize) -> bool {
        let node = pod.node.as_ref().and_then(|name| self.0.view.nodes().named(name));
        let Some(node) = node.filter(|node| pod.is_serving() && node.readiness == Readiness::Ready) else {
            return false;
        };
        // Another leader may have evicted it for its size, whatever its place in the note.
        if self.0.view.inputs.is_surge_requested(pod) {
            return false;
        }
        if let Some(own_place) = note.pods.iter().position(|entry| entry.uid == pod.meta.uid) {
            return own_place > place;
        }
        // A pod that was not Ready behind a fence may have been evicted for that, with no entry.
        node.note.as_ref().is_none_or(|fence| after(pod.ready_since, seconds(1)) <= fence.since)
            || fence::was_let_through(pod, node)
            || disruption_of(self.0, &node.name()).is_none_or(|it| !self.0.evicts_for(it.lead))
    }
}

fn requester(node: &Node, target: Target<'_>) -> CallId {
    format!("{}/{}", node.meta.uid, target.meta.uid).into()
}

fn active_pods(view: &DisruptionView, deployment: &Key) -> u32 {
    u32::try_from(view.pods_of_deployment(deployment).filter(|pod| pod.is_active()).count())
        .unwrap_or(u32::MAX)
}
