//! Ends the spans of a workload that has been scaled down or deleted.
//!
//! A workload that is starting a pod wants more than it has. Only one that is short and starts none is in doubt, and
//! only then is its owner read.

use jiff::{SignedDuration, Timestamp};

use super::{blame::id_of, tracker::Followed};
use crate::{
    cluster::{OwnerSnapshot, PodPhase, Workload},
    disruption::{DisruptionView, Plan, action::DisruptionAction},
    kernel::{
        Key, Reference, WorkloadId,
        time::{after, seconds},
    },
};

/// A replacement nearly always exists within this time, so that a drain needs no read.
const DOUBT_AFTER: SignedDuration = seconds(3);
/// The least time between two reads. In a storm, Kubernetes may be slow to replace the pods of thousands of workloads.
const READ_INTERVAL: SignedDuration = SignedDuration::from_millis(250);
/// An owner that still wants its pods, as under a full quota, is asked again after half the time that it has been
/// short, within these limits.
const ASK_AGAIN: (SignedDuration, SignedDuration) = (seconds(10), seconds(600));
/// An owner whose size cannot be read wants no new pod if it has made none by then.
const UNSIZED_WAIT: SignedDuration = seconds(60);

impl Followed {
    /// The workload, if it is short and starts no pod.
    fn in_doubt(&self) -> Option<Reference> {
        let short = self.accounts.iter().find(|account| account.impact.is_short())?;
        (self.starting == 0).then(|| short.impact.workload())
    }
}

impl DisruptionView {
    /// Has no owner read, for a davit that has no permission to.
    pub(crate) fn leave_owners_unread(&mut self) {
        self.impact.is_blind_to_owners = true;
    }

    /// How many pods the workload wants apart from a surge, if it is a Deployment that is watched.
    pub(super) fn watched_size(&self, workload: &Reference) -> Option<u32> {
        let key = Key::new(workload.namespace.clone(), workload.name.clone());
        let deployment = self.deployments.get(&key)?;
        let autoscaler = self.autoscaler_of(&key).and_then(|it| it.scale.note.as_ref());
        let before_surge = deployment.scale.note.as_ref().or(autoscaler).map_or(u32::MAX, |note| note.ready);
        let is_meant = &*workload.kind == "Deployment" && workload.api_version.is_none();
        is_meant.then_some(deployment.scale.value.min(before_surge))
    }

    /// Takes in a change to a Deployment that is watched.
    pub(in crate::disruption) fn track_deployment(&mut self, key: &Key) {
        let workload = Reference::new(&key.namespace, "", "Deployment", &key.name);
        if self.impact.workloads.contains_key(&id_of(&workload))
            && let Some(size) = self.watched_size(&workload)
        {
            self.shrink(id_of(&workload), self.now(), size);
        }
    }

    /// Takes in what a read of an owner found, whichever plan asked for it.
    pub(crate) fn track_owner(&mut self, owner: &Reference, found: &OwnerSnapshot, asked_at: Timestamp) {
        let (id, ready) = (id_of(owner), self.serving_count(id_of(owner)));
        let Some(followed) = self.impact.workloads.get_mut(&id) else { return };
        let size = match found {
            OwnerSnapshot::Found(Workload { replicas, .. }) => *replicas,
            // A Deployment is only guessed from its pods' names, so one with pods may be something else.
            OwnerSnapshot::Missing if ready == 0 && followed.starting == 0 => Some(0),
            _ => None,
        };
        // The pods changed when the size did. If the owner has confirmed its old size since, only this read tells.
        let was_confirmed = followed.asked_at > followed.changed_at && !followed.has_no_size;
        let since = if was_confirmed { asked_at } else { followed.changed_at };
        followed.has_no_size = size.is_none();
        followed.asked_at = asked_at;
        self.impact.last_answer_at = asked_at;
        self.shrink(id, since, size.unwrap_or(u32::MAX));
    }

    /// Ends the spans of each workload whose size cannot be read, and that has long been content with what it has.
    pub(super) fn give_up_on_sizes(&mut self) {
        let is_content = |(_, followed): &(&WorkloadId, &Followed)| {
            (followed.has_no_size || self.impact.is_blind_to_owners)
                && after(followed.changed_at, UNSIZED_WAIT) <= self.now()
                && followed.in_doubt().is_some_and(|workload| !self.awaits_stop(&workload))
        };
        let content = self.impact.workloads.iter().filter(is_content);
        for (id, since) in content.map(|(id, it)| (*id, it.changed_at)).collect::<Vec<_>>() {
            self.shrink(id, since, self.serving_count(id));
        }
    }

    fn shrink(&mut self, id: WorkloadId, since: Timestamp, size: u32) {
        let ready = self.serving_count(id);
        self.edit_accounts(id, |impact| impact.shrink(since, ready, size));
    }

    /// Whether the workload may make its next pod only when an old one has stopped, as a StatefulSet does.
    fn awaits_stop(&self, workload: &Reference) -> bool {
        !matches!(&*workload.kind, "Deployment" | "ReplicaSet")
            && self
                .pods_of(id_of(workload))
                .any(|pod| pod.grace_ends.is_some() && pod.phase != PodPhase::Finished)
    }
}

/// Plans a read of the owner that has been in doubt the longest, among these workloads.
pub(super) fn plan_read<'a>(
    view: &DisruptionView,
    short: impl Iterator<Item = &'a Followed>,
    now: Timestamp,
    plan: &mut Plan,
) {
    if view.impact.is_blind_to_owners {
        return;
    }
    let mut doubts = Vec::new();
    for followed in short {
        // A watched Deployment tells of its own changes.
        let Some(owner) = followed.in_doubt().filter(|it| view.watched_size(it).is_none()) else { continue };
        let (changed_at, asked_at) = (followed.changed_at.min(now), followed.asked_at.min(now));
        let due = if asked_at > changed_at {
            after(asked_at, (asked_at.duration_since(changed_at) / 2).clamp(ASK_AGAIN.0, ASK_AGAIN.1))
        } else {
            after(changed_at, DOUBT_AFTER)
        };
        if plan.timer.set(due).is_pending() {
            continue;
        } else if view.awaits_stop(&owner) {
            plan.timer.set(after(now, DOUBT_AFTER));
        } else {
            doubts.push((due, owner));
        }
    }
    if let Some((_, owner)) = doubts.into_iter().min()
        && plan.timer.set(after(view.impact.last_answer_at.min(now), READ_INTERVAL)).is_due()
    {
        plan.actions
            .push(DisruptionAction::ReadOwner { requester: format!("impact: {owner}").into(), owner });
    }
}
