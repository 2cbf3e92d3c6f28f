//! The count that a surge raises, and the note that says for which pods.

use jiff::Timestamp;

use crate::{
    cluster::{Autoscaler, Deployment, Node, Pod, Replaced, Scale, SurgeNote},
    disruption::{
        DisruptionSettings, DisruptionView, SurgeRequests,
        action::{Borrowed, DisruptionAction, Scaled},
        record::HeldPod,
    },
    kernel::{CallId, Key, Meta, Name, digest},
};

/// The value of the label `davit.dev/surged`, where any installation may act.
const ANYONES: &str = "true";

/// Bounds the note, and the capacity that one workload asks for.
const EXTRA_PODS_MAX: usize = 100;

/// The object whose count is raised. Of a HorizontalPodAutoscaler only `minReplicas` is raised, never past
/// `maxReplicas`, and it scales back down in its own time.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub kind: Scaled,
    pub meta: &'a Meta,
    pub scale: &'a Scale,
    pub max: u32,
}

impl<'a> Target<'a> {
    pub fn deployment(deployment: &'a Deployment) -> Self {
        Self {
            kind: Scaled::Deployment,
            meta: &deployment.meta,
            scale: &deployment.scale,
            max: i32::MAX.unsigned_abs(),
        }
    }

    pub fn autoscaler(autoscaler: &'a Autoscaler) -> Self {
        Self {
            kind: Scaled::Autoscaler,
            meta: &autoscaler.meta,
            scale: &autoscaler.scale,
            max: autoscaler.max,
        }
    }

    /// The Deployment's autoscaler if it has one, unless a surge began on the Deployment itself.
    pub fn of(view: &'a DisruptionView, deployment: &'a Deployment) -> Self {
        match view.autoscaler_of(&deployment.meta.key) {
            Some(autoscaler) if deployment.scale.note.is_none() => Self::autoscaler(autoscaler),
            _ => Self::deployment(deployment),
        }
    }

    /// The note, or one that was lost and is still owed. davit removes a note only when its pods have gone or their
    /// fences have, so one that is lost sooner was reset.
    pub fn note(self, view: &DisruptionView) -> Option<&'a SurgeNote> {
        let is_owed = |entry: &Replaced| {
            has_same_cause(view, entry) && view.pods_on(&entry.node).any(|pod| is_active(pod, entry))
        };
        self.scale.note.as_ref().or(self
            .scale
            .lost_note
            .as_ref()
            .filter(|note| note.pods.iter().any(is_owed)))
    }

    /// The write that leaves exactly these pods in the note.
    pub fn write(
        self,
        settings: &DisruptionSettings,
        requester: CallId,
        mut note: SurgeNote,
        deadline: Option<Timestamp>,
    ) -> DisruptionAction {
        let is_intact = self.scale.value == note.surged;
        let extra = u32::try_from(note.pods.len()).unwrap_or(u32::MAX);
        note.surged =
            if extra == 0 { note.original } else { note.ready.saturating_add(extra).max(note.original) };
        let (value, note) = (is_intact.then_some(note.surged), (extra > 0).then_some(note));
        let owners = if note.is_some() { self.scale.ownership.to_note() } else { None };
        let label = if note.is_some() { ANYONES.into() } else { installation(settings) };
        DisruptionAction::Scale {
            requester,
            kind: self.kind,
            object: self.meta.clone(),
            value,
            note,
            owners,
            label,
            deadline,
        }
    }

    /// The write that gives the count's field back to its owner, once this installation has restored it.
    pub fn disown(self, settings: &DisruptionSettings) -> Option<DisruptionAction> {
        let own = installation(settings);
        let is_ours = &*own == ANYONES
            || self.scale.label.as_ref().is_none_or(|label| &**label == ANYONES || *label == own);
        let kind = if self.kind == Scaled::Deployment { Borrowed::Replicas } else { Borrowed::MinReplicas };
        (is_ours && self.scale.is_owed_back())
            .then(|| DisruptionAction::Disown { kind, object: self.meta.clone() })
    }
}

/// Names this installation in the label that outlasts the note. The note is all that ties a count to a node, and an
/// installation must not write for another's nodes.
fn installation(settings: &DisruptionSettings) -> Name {
    let selector = &settings.node_selector.0;
    if selector.is_empty() { ANYONES.into() } else { digest(&format!("{selector:?}")).into() }
}

pub(crate) fn is_active(pod: &Pod, entry: &Replaced) -> bool {
    pod.meta.uid == entry.uid && pod.is_active()
}

/// Whether what the entry was made for still stands: the same fence, a resize's turn or the guard's hold.
pub(super) fn has_same_cause(view: &DisruptionView, entry: &Replaced) -> bool {
    if entry.eviction.is_some() {
        return hold_of(view, entry).is_some_and(|held| held.since == entry.fence);
    }
    if entry.vpa.is_some() {
        return requests_of(view, entry).and_then(|requests| requests.since(&entry.uid)) == Some(entry.fence);
    }
    view.nodes().named(&entry.node).and_then(Node::last_note).is_some_and(|note| note.since == entry.fence)
}

/// The guard's hold of the entry's pod, if another tool asks to evict it.
pub(super) fn hold_of<'a>(view: &'a DisruptionView, entry: &Replaced) -> Option<&'a HeldPod> {
    let pod = view.pods_on(&entry.node).find(|pod| pod.meta.uid == entry.uid)?;
    view.hold_of(pod).map(|(_, held)| held)
}

/// How many more pods the note can take.
pub(crate) fn room(target: Target<'_>, note: &SurgeNote) -> usize {
    (target.max.saturating_sub(note.ready) as usize).min(EXTRA_PODS_MAX).saturating_sub(note.pods.len())
}

/// The note with the version of pods that this view has seen. Whoever reads it must have seen all that its writers
/// saw, or it might count on a pod whose entry has left with it.
pub(crate) fn stamped(view: &DisruptionView, note: SurgeNote) -> SurgeNote {
    let seen = view.pods().last_seen().watched_version();
    SurgeNote { pods_version: note.pods_version.max(Some(seen)), ..note }
}

pub(super) fn requests_of<'a>(view: &'a DisruptionView, entry: &Replaced) -> Option<&'a SurgeRequests> {
    let name = entry.vpa.clone()?;
    let pod = view.pods_on(&entry.node).find(|pod| pod.meta.uid == entry.uid)?;
    view.inputs.surge_requests.items.get(&Key::new(pod.meta.key.namespace.clone(), name))
}
