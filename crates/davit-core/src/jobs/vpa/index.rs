//! This job's tables, and which workloads' plans a change outdates.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    checkpoint::{Checkpoint, KubeletEviction},
    model::Vpa,
    usage::Usage,
};
use crate::{
    cluster::{LimitRange, Pdb, Pod},
    disruption::{Ledger, SurgeRequests, Turn},
    jobs::View,
    kernel::{Change, Index, Key, Name, NodeName, Reference, Subject, Table, time::after, watched},
};

/// This job's part of the view.
#[derive(Clone, Debug, Default)]
pub(crate) struct VpaIndex {
    pub vpas: Table<Vpa>,
    pub checkpoints: Table<Checkpoint>,
    pub kubelet_evictions: Table<KubeletEviction>,
    pub limit_ranges: Table<LimitRange>,
    /// When the webhook's Lease was last renewed, if there is one, and when that was read.
    pub webhook_lease: Option<(Option<Timestamp>, Timestamp)>,
    pub(super) usage: Usage,
    /// The keys of the VPAs, by the namespace and name of their target.
    vpas_by_target: Index<Key, Key>,
    /// By namespace, the VPAs whose target may own a workload of another name.
    indirect_vpas: Index<Name, Key>,
}

impl View {
    watched! {
        vpa.vpas as vpas: Vpa = "VerticalPodAutoscalers";
        vpa.checkpoints as checkpoints: Checkpoint = "VerticalPodAutoscalerCheckpoints";
        vpa.limit_ranges as limit_ranges: LimitRange = "LimitRanges";
    }

    pub(super) fn webhook_lease(&self, now: Timestamp) -> Option<(Option<Timestamp>, Timestamp)> {
        self.vpa.webhook_lease.filter(|(_, asked_at)| *asked_at <= now)
    }

    pub(crate) fn vpa_pod_changed(&mut self, change: &Change<Pod>) {
        let subjects: Vec<_> = change.versions(&self.pods).filter_map(|pod| self.resize_of(pod)).collect();
        self.outdated.extend(subjects);
    }

    pub(crate) fn vpa_pdb_changed(&mut self, change: &Change<Pdb>) {
        if self.has_vpas(&change.key.namespace) {
            let versions: Vec<_> = change.versions(&self.pdbs).cloned().collect();
            self.outdate_sizes_in(&change.key.namespace, |pod| versions.iter().any(|pdb| pdb.covers(pod)));
        }
    }

    /// Outdates the plan for the Deployment's pods, since a resize may be waiting for its surge.
    pub(crate) fn outdate_sizes_of(&mut self, deployment: &Key) {
        let subject = self.pods_of_deployment(deployment).next().and_then(|pod| self.resize_of(pod));
        self.outdated.extend(subject);
    }

    /// Tells the drain which pods this VPA wants a replacement for.
    fn hand_over_surges(&mut self, key: &Key) {
        let requests = self.vpa.vpas.get(key).map(|vpa| {
            let turns = vpa.note.turns.iter().filter_map(|turn| vpa.surging_turn(&turn.uid));
            SurgeRequests {
                version: vpa.meta.version,
                pods: turns.map(|turn| (turn.uid.clone(), turn.since)).collect(),
            }
        });
        self.shared.inputs.surge_requests.set(key, requests);
    }

    /// The VPAs that target this workload. Only a valid VPA has a target.
    pub(super) fn vpas_of<'a>(&'a self, target: &Reference) -> impl Iterator<Item = &'a Vpa> + use<'a> {
        let keys = self.vpa.vpas_by_target.get(&Key::new(target.namespace.clone(), target.name.clone()));
        let kind = target.kind.clone();
        keys.filter_map(|key| self.vpa.vpas.get(key)).filter(move |vpa| vpa.target.kind == kind)
    }

    pub(crate) fn vpa_changed(&mut self, Change { key, old }: Change<Vpa>) {
        self.take_turns_from_ledger(&key);
        self.hand_over_surges(&key);
        self.labelled_vpa_changed(&key, old.as_ref());
        self.vpa_usage_changed(&key, old.as_ref());
        let target = |vpa: &Vpa| Key::new(key.namespace.clone(), vpa.target.name.clone());
        self.vpa.vpas_by_target.shift(
            &key,
            old.as_ref().map(target).as_ref(),
            self.vpa.vpas.get(&key).map(target),
        );
        let indirect = |vpa: &Vpa| vpa.target.may_own_workloads().then(|| key.namespace.clone());
        self.vpa.indirect_vpas.shift(
            &key,
            old.as_ref().and_then(indirect).as_ref(),
            self.vpa.vpas.get(&key).and_then(indirect),
        );
        let versions = || old.iter().chain(self.vpa.vpas.get(&key));
        let targets: Vec<_> = versions().map(|vpa| vpa.target.clone()).collect();
        let turns = versions().flat_map(|vpa| &vpa.note.turns).filter(|turn| turn.surges);
        let surged =
            turns.filter_map(|turn| self.shared.pods.get(&Key::new(key.namespace.clone(), turn.pod.clone())));
        let surges: Vec<_> =
            surged.filter_map(|pod| self.deployment_of(pod)).map(|it| it.meta.key.clone()).collect();
        self.outdated.extend(surges.into_iter().map(Subject::Surge));
        // A new status is the usual change, and means nothing to the other VPAs of the same target.
        let has_new_spec =
            old.as_ref().map(|it| &it.spec_digest) != self.vpa.vpas.get(&key).map(|it| &it.spec_digest);
        if has_new_spec {
            let rivals = targets
                .iter()
                .flat_map(|target| self.vpas_of(target))
                .map(|it| Subject::Vpa(it.meta.key.clone()));
            self.outdated.extend(rivals.collect::<Vec<_>>());
        }
        self.outdated.insert(Subject::Vpa(key.clone()));
        // A ReplicaSet of any name may belong to the VPA's target. The end of the first list outdates every plan,
        // once.
        let may_adopt = has_new_spec && self.vpa.vpas.current_as_of().is_some();
        if may_adopt || targets.iter().any(Reference::may_own_workloads) {
            self.outdate_sizes_in(&key.namespace, |_| true);
        }
        self.outdated.extend(targets.into_iter().map(Subject::Resize));
    }

    /// A note in the ledger stands in for the annotation, for as long as the spec that it was written under.
    fn take_turns_from_ledger(&mut self, key: &Key) {
        let Some(ledger) = self.shared.ledgers.iter().next() else { return };
        let noted = self
            .vpa
            .vpas
            .get(key)
            .and_then(|vpa| ledger.turns.get(&vpa.meta.uid).filter(|it| it.spec == vpa.spec_digest));
        if let Some(note) = noted.cloned() {
            self.vpa.vpas.edit(key, |vpa| {
                vpa.note = note;
                vpa.is_noted_in_ledger = true;
            });
        }
    }

    pub(crate) fn ledger_turns_changed(&mut self, old: Option<&Ledger>) {
        let Some(turns) = self.ledger().map(|it| &it.turns).filter(|it| !it.is_empty()) else { return };
        let is_new = |vpa: &&Vpa| turns.get(&vpa.meta.uid) != old.and_then(|it| it.turns.get(&vpa.meta.uid));
        for vpa in self.vpa.vpas.iter().filter(is_new).cloned().collect::<Vec<_>>() {
            self.vpa_changed(Change { key: vpa.meta.key.clone(), old: Some(vpa) });
        }
    }

    pub(crate) fn limit_range_changed(&mut self, Change { key, .. }: Change<LimitRange>) {
        self.outdate_sizes_in(&key.namespace, |_| true);
    }

    fn outdate_sizes_in(&mut self, namespace: &Name, is_meant: impl Fn(&Pod) -> bool) {
        let pods = self.shared.pods.in_namespace(namespace).filter(|pod| is_meant(pod));
        self.outdated.extend(pods.filter_map(Pod::workload).map(Subject::Resize));
    }

    /// Whether a pod that stops serving now does so for a resize, with no other in its place yet. A Job's may simply finish.
    pub(crate) fn is_taken_for_size(&self, Change { key, old }: &Change<Pod>) -> bool {
        let Some(pod) = old.as_ref().filter(|old| old.is_serving()) else { return false };
        if self.pods.get(key).is_some_and(|new| new.meta.uid == pod.meta.uid && new.is_serving()) {
            return false;
        }
        let is_in_use = |turn: &Turn| {
            self.shared.heartbeats.now < after(turn.at, Turn::LIFETIME) || pod.sizing.open.is_some()
        };
        let mut turns = self.vpa.vpas.in_namespace(&pod.meta.key.namespace).flat_map(|vpa| &vpa.note.turns);
        pod.owned_by("Job").is_none()
            && turns.any(|turn| turn.uid == pod.meta.uid && !turn.surges && is_in_use(turn))
    }

    fn has_vpas(&self, namespace: &Name) -> bool {
        self.vpa.vpas.in_namespace(namespace).next().is_some()
    }

    /// The subject that looks after the pod's size, if there can be anything for it to do.
    fn resize_of(&self, pod: &Pod) -> Option<Subject> {
        let workload = pod.workload()?;
        (pod.sizing.note.is_some() || self.may_have_vpa(&workload)).then_some(Subject::Resize(workload))
    }

    /// Whether a VPA might have the workload's pods, as far as can be told without reading its owners.
    pub(super) fn may_have_vpa(&self, workload: &Reference) -> bool {
        let may_own_it = |vpa: &Vpa| vpa.target.api_version.is_some() || &*workload.kind == "Job";
        let mut indirect =
            self.vpa.indirect_vpas.get(&workload.namespace).filter_map(|key| self.vpa.vpas.get(key));
        // Only its owner references tell whose a ReplicaSet is.
        let is_replica_set = matches!(&*workload.kind, "Deployment" | "ReplicaSet");
        (is_replica_set && self.has_vpas(&workload.namespace))
            || self.vpas_of(workload).next().is_some()
            || indirect.any(may_own_it)
    }

    pub(crate) fn outdate_sizes_on(&mut self, node: &NodeName) {
        let subjects: Vec<_> = self.pods_on(node).filter_map(|pod| self.resize_of(pod)).collect();
        self.outdated.extend(subjects);
    }

    pub(crate) fn outdate_resizes(&mut self) {
        let subjects: BTreeSet<_> = self.shared.pods.iter().filter_map(|pod| self.resize_of(pod)).collect();
        let vpas = self.vpa.vpas.iter().map(|vpa| Subject::Vpa(vpa.meta.key.clone()));
        self.outdated.extend(subjects.into_iter().chain(vpas));
    }
}
