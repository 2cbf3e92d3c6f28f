//! A surge for a pod that another tool evicts.

use super::{
    Replacer, Surge, opted_in,
    target::{Target, room},
};
use crate::{
    cluster::{Node, Pod, Replaced, SurgeNote},
    disruption::{
        action::DisruptionAction,
        record::{HeldPod, Record, Rules},
    },
    kernel::Timer,
};

impl Replacer<'_> {
    /// Where the replacement stands. The guard decides how long to wait for a view that could tell.
    pub(crate) fn state_for_eviction(&self, rules: &Rules<'_>, pod: &Pod, timer: &mut Timer) -> Surge {
        let view = self.0.view;
        let Some(deployment) = opted_in(view, rules, pod) else { return Surge::Clear };
        if !self.0.settings.drain.surges {
            return Surge::Clear;
        }
        if let Err(unknown) = self.require_view(timer) {
            return Surge::Unfit(format!("davit is waiting for {unknown}"));
        }
        let target = Target::of(view, deployment);
        match self.progress(deployment, pod) {
            Surge::Wanted if is_doubled(&self.note_to_extend(deployment, target), pod) => Surge::Starting,
            state => state,
        }
    }

    /// The writes that ask for an extra pod for each of these, which are all `Wanted`: one for each Deployment.
    pub(crate) fn raise_for_evictions(
        &self,
        record: &Record,
        node: &Node,
        pods: Vec<(&Pod, &HeldPod)>,
    ) -> Vec<DisruptionAction> {
        let entry = |(pod, held): (_, &HeldPod)| {
            let entry = Replaced {
                uid: held.uid.clone(),
                node: node.name(),
                fence: held.since,
                version: record.meta.version,
                eviction: Some(record.meta.key.name.clone()),
                ..Replaced::default()
            };
            (pod, entry)
        };
        let has_room = |target: Target<'_>, note: &SurgeNote, pod: &Pod| {
            room(target, note) > 0 && !is_doubled(note, pod)
        };
        self.raise_all(node, pods.into_iter().map(entry).collect(), has_room, None)
    }
}

/// Whether the workload has one extra pod for each of its own already. Otherwise whoever may evict a pod could ask
/// for its replacement too, and then for that one's, and so scale the workload up.
fn is_doubled(note: &SurgeNote, pod: &Pod) -> bool {
    note.pods.len() >= note.ready.max(1) as usize && note.pods.iter().all(|entry| entry.uid != pod.meta.uid)
}
