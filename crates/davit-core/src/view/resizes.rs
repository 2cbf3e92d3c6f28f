//! Which workloads a change gives something to resize.

use std::collections::BTreeSet;

use super::{Subject, View, table::Change};
use crate::{
    model::{Autoscaler, Key, Ledger, LimitRange, Name, Owner, Pod, Reference, ResourceQuota, Turn, Vpa},
    time::after,
};

impl View {
    pub(crate) fn pods_of_workload<'a>(&'a self, workload: &'a Reference) -> impl Iterator<Item = &'a Pod> {
        self.pods_of(Owner::id(&workload.namespace, &workload.kind, &workload.name)).filter(|pod| {
            pod.meta.key.namespace == workload.namespace
                && pod.owned_by(&workload.kind) == Some(&workload.name)
        })
    }

    /// Only valid ones have a target.
    pub(crate) fn vpas_of<'a>(&'a self, target: &Reference) -> impl Iterator<Item = &'a Vpa> + use<'a> {
        let (keys, kind) = (
            self.vpas_by_target.get(&Key::new(target.namespace.clone(), target.name.clone())),
            target.kind.clone(),
        );
        keys.filter_map(|key| self.tables.vpas.get(key)).filter(move |vpa| vpa.target.kind == kind)
    }

    pub(crate) fn autoscalers_of<'a>(
        &'a self,
        target: &'a Reference,
    ) -> impl Iterator<Item = &'a Autoscaler> {
        let keys = self.autoscalers_by_name.get(&Key::new(target.namespace.clone(), target.name.clone()));
        keys.filter_map(|key| self.tables.autoscalers.get(key)).filter(|it| it.scales.0 == target.kind)
    }

    pub(super) fn vpa_changed(&mut self, Change { key, old }: Change<Vpa>) {
        self.take_turns_from_ledger(&key);
        self.vpa_usage_changed(&key, old.as_ref());
        let target = |vpa: &Vpa| Key::new(key.namespace.clone(), vpa.target.name.clone());
        self.vpas_by_target.shift(
            &key,
            old.as_ref().map(target).as_ref(),
            self.tables.vpas.get(&key).map(target),
        );
        let indirect = |vpa: &Vpa| vpa.target.may_own_workloads().then(|| key.namespace.clone());
        self.indirect_vpas.shift(
            &key,
            old.as_ref().and_then(indirect).as_ref(),
            self.tables.vpas.get(&key).and_then(indirect),
        );
        let versions = || old.iter().chain(self.tables.vpas.get(&key));
        let targets: Vec<_> = versions().map(|vpa| vpa.target.clone()).collect();
        let turns = versions().flat_map(|vpa| &vpa.note.turns).filter(|turn| turn.surges);
        let surged =
            turns.filter_map(|turn| self.tables.pods.get(&Key::new(key.namespace.clone(), turn.pod.clone())));
        let surges: Vec<_> =
            surged.filter_map(|pod| self.deployment_of(pod)).map(|it| it.meta.key.clone()).collect();
        self.outdated.extend(surges.into_iter().map(Subject::Surge));
        // A new status is the usual change, and is nothing to the others.
        let has_new_spec =
            old.as_ref().map(|it| &it.spec_digest) != self.tables.vpas.get(&key).map(|it| &it.spec_digest);
        if has_new_spec {
            let rivals = targets
                .iter()
                .flat_map(|target| self.vpas_of(target))
                .map(|it| Subject::Vpa(it.meta.key.clone()));
            self.outdated.extend(rivals.collect::<Vec<_>>());
        }
        self.outdated.insert(Subject::Vpa(key.clone()));
        // A ReplicaSet of any name may be its target's. The end of the first list outdates every plan, once.
        let may_adopt = has_new_spec && self.tables.vpas.current_as_of().is_some();
        if may_adopt || targets.iter().any(Reference::may_own_workloads) {
            self.outdate_sizes_in(&key.namespace, |_| true);
        }
        self.outdated.extend(targets.into_iter().map(Subject::Resize));
    }

    /// A note in the ledger stands in for the annotation, for as long as the spec that it was written under.
    fn take_turns_from_ledger(&mut self, key: &Key) {
        let Some(ledger) = self.tables.ledgers.iter().next() else { return };
        let noted = self
            .tables
            .vpas
            .get(key)
            .and_then(|vpa| ledger.turns.get(&vpa.meta.uid).filter(|it| it.spec == vpa.spec_digest));
        if let Some(note) = noted.cloned() {
            self.tables.vpas.edit(key, |vpa| (vpa.note, vpa.is_noted_in_ledger) = (note, true));
        }
    }

    pub(super) fn ledger_turns_changed(&mut self, old: Option<&Ledger>) {
        let Some(turns) = self.ledger().map(|it| &it.turns).filter(|it| !it.is_empty()) else { return };
        let is_new = |vpa: &&Vpa| turns.get(&vpa.meta.uid) != old.and_then(|it| it.turns.get(&vpa.meta.uid));
        for vpa in self.tables.vpas.iter().filter(is_new).cloned().collect::<Vec<_>>() {
            self.vpa_changed(Change { key: vpa.meta.key.clone(), old: Some(vpa) });
        }
    }

    /// Its use changes with every pod, so a plan that it holds up asks to be made again instead.
    pub(super) fn quota_changed(&mut self, _: Change<ResourceQuota>) {}

    pub(super) fn limit_range_changed(&mut self, Change { key, .. }: Change<LimitRange>) {
        self.outdate_sizes_in(&key.namespace, |_| true);
    }

    pub(super) fn outdate_sizes_in(&mut self, namespace: &Name, is_meant: impl Fn(&Pod) -> bool) {
        let pods = self.tables.pods.in_namespace(namespace).filter(|pod| is_meant(pod));
        self.outdated.extend(pods.filter_map(Pod::workload).map(Subject::Resize));
    }

    /// Whether a pod that stops serving now does so for a resize, with no other in its place yet. A Job's may simply finish.
    pub(super) fn is_taken_for_size(&self, pod: &Pod) -> bool {
        let is_in_use =
            |turn: &Turn| self.heartbeats.now < after(turn.at, Turn::LIFETIME) || pod.sizing.open.is_some();
        let mut turns =
            self.tables.vpas.in_namespace(&pod.meta.key.namespace).flat_map(|vpa| &vpa.note.turns);
        pod.owned_by("Job").is_none()
            && turns.any(|turn| turn.uid == pod.meta.uid && !turn.surges && is_in_use(turn))
    }

    pub(crate) fn has_vpas(&self, namespace: &Name) -> bool {
        self.tables.vpas.in_namespace(namespace).next().is_some()
    }

    /// The subject that looks after the pod's size, if there can be anything for it to do.
    pub(super) fn resize_of(&self, pod: &Pod) -> Option<Subject> {
        let workload = pod.workload()?;
        (pod.sizing.note.is_some() || self.may_have_vpa(&workload)).then_some(Subject::Resize(workload))
    }

    /// Without a read of its owners.
    pub(crate) fn may_have_vpa(&self, workload: &Reference) -> bool {
        let may_own_it = |vpa: &Vpa| vpa.target.api_version.is_some() || &*workload.kind == "Job";
        let mut indirect =
            self.indirect_vpas.get(&workload.namespace).filter_map(|key| self.tables.vpas.get(key));
        // Only its owner references tell whose a ReplicaSet is.
        let is_replica_set = matches!(&*workload.kind, "Deployment" | "ReplicaSet");
        (is_replica_set && self.has_vpas(&workload.namespace))
            || self.vpas_of(workload).next().is_some()
            || indirect.any(may_own_it)
    }

    pub(super) fn outdate_sizes_on(&mut self, node: &Name) {
        let subjects: Vec<_> = self.pods_on(node).filter_map(|pod| self.resize_of(pod)).collect();
        self.outdated.extend(subjects);
    }

    pub(super) fn outdate_resizes(&mut self) {
        let subjects: BTreeSet<_> = self.tables.pods.iter().filter_map(|pod| self.resize_of(pod)).collect();
        let vpas = self.tables.vpas.iter().map(|vpa| Subject::Vpa(vpa.meta.key.clone()));
        self.outdated.extend(subjects.into_iter().chain(vpas));
    }
}
