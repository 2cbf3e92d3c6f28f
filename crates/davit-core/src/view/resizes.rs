//! Which workloads a change gives something to resize.

use super::{Subject, View, table::Change};
use crate::model::{Key, LimitRange, Name, Owner, Pod, Reference, Vpa};

impl View {
    pub fn pods_of_workload<'a>(&'a self, workload: &'a Reference) -> impl Iterator<Item = &'a Pod> {
        self.pods_of(Owner::id(&workload.namespace, &workload.kind, &workload.name)).filter(|pod| {
            pod.meta.key.namespace == workload.namespace
                && pod.owned_by(&workload.kind) == Some(&workload.name)
        })
    }

    pub(super) fn vpa_changed(&mut self, Change { key, old }: Change<Vpa>) {
        let versions = || old.iter().chain(self.tables.vpas.get(&key));
        let targets: Vec<_> = versions().map(|vpa| vpa.target.clone()).collect();
        let turns = versions().flat_map(|vpa| &vpa.note.turns).filter(|turn| turn.surges);
        let surged =
            turns.filter_map(|turn| self.tables.pods.get(&Key::new(key.namespace.clone(), turn.pod.clone())));
        let surges: Vec<_> =
            surged.filter_map(|pod| self.deployment_of(pod)).map(|it| it.meta.key.clone()).collect();
        self.outdated.extend(surges.into_iter().map(Subject::Surge));
        let rivals = self.tables.vpas.in_namespace(&key.namespace).filter(|it| targets.contains(&it.target));
        self.outdated.extend(rivals.map(|it| Subject::Vpa(it.meta.key.clone())));
        self.outdated.insert(Subject::Vpa(key.clone()));
        if targets.iter().any(Reference::may_own_workloads) {
            self.outdate_sizes_in(&key.namespace, |_| true);
        }
        self.outdated.extend(targets.into_iter().map(Subject::Resize));
    }

    pub(super) fn limit_range_changed(&mut self, Change { key, .. }: Change<LimitRange>) {
        self.outdate_sizes_in(&key.namespace, |_| true);
    }

    pub(super) fn outdate_sizes_in(&mut self, namespace: &Name, is_meant: impl Fn(&Pod) -> bool) {
        let pods = self.tables.pods.in_namespace(namespace).filter(|pod| is_meant(pod));
        self.outdated.extend(pods.filter_map(Pod::workload).map(Subject::Resize));
    }

    pub(super) fn has_vpas(&self, namespace: &Name) -> bool {
        self.tables.vpas.in_namespace(namespace).next().is_some()
    }

    /// The subject that looks after the pod's size, if there can be anything for it to do.
    pub(super) fn resize_of(&self, pod: &Pod) -> Option<Subject> {
        (pod.sizing.note.is_some() || self.has_vpas(&pod.meta.key.namespace))
            .then(|| pod.workload())?
            .map(Subject::Resize)
    }

    pub(super) fn outdate_sizes_on(&mut self, node: &Name) {
        let subjects: Vec<_> = self.pods_on(node).filter_map(|pod| self.resize_of(pod)).collect();
        self.outdated.extend(subjects);
    }

    pub(super) fn outdate_resizes(&mut self) {
        let mut subjects: Vec<_> = self.tables.pods.iter().filter_map(|pod| self.resize_of(pod)).collect();
        subjects.dedup();
        let vpas = self.tables.vpas.iter().map(|vpa| Subject::Vpa(vpa.meta.key.clone()));
        self.outdated.extend(subjects.into_iter().chain(vpas));
    }
}
