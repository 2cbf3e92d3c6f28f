//! The tables of namespaces and workloads, and which workloads' plans a change outdates.

use std::collections::BTreeSet;

use super::model::{
    MARKED_KINDS, Marked, MarkedAs, MarkedCronJob, MarkedDaemonSet, MarkedDeployment, MarkedNamespace,
    MarkedStatefulSet, kind_of,
};
use crate::{
    cluster::Autoscaler,
    jobs::{View, vpa::Vpa},
    kernel::{Change, Key, Name, Reference, Subject, Table, Timer, Unknown, Watched, watched},
};

/// The part of the view that labels need. The workloads are watched only once a namespace asks for VPAs.
#[derive(Clone, Debug, Default)]
pub(crate) struct LabelledIndex {
    pub namespaces: Table<MarkedNamespace>,
    pub deployments: Table<MarkedDeployment>,
    pub stateful_sets: Table<MarkedStatefulSet>,
    pub daemon_sets: Table<MarkedDaemonSet>,
    pub cron_jobs: Table<MarkedCronJob>,
    /// The namespaces that ask for VPAs.
    asking: BTreeSet<Name>,
}

impl View {
    watched! {
        labelled.namespaces as marked_namespaces: MarkedNamespace = "labels of namespaces";
        labelled.deployments as marked_deployments: MarkedDeployment = "labels of Deployments";
        labelled.stateful_sets as marked_stateful_sets: MarkedStatefulSet = "labels of StatefulSets";
        labelled.daemon_sets as marked_daemon_sets: MarkedDaemonSet = "labels of DaemonSets";
        labelled.cron_jobs as marked_cron_jobs: MarkedCronJob = "labels of CronJobs";
    }

    /// The namespaces whose labels ask for VPAs, as last seen.
    pub fn labelled_namespaces(&self) -> impl Iterator<Item = &Name> {
        self.labelled.asking.iter()
    }

    /// The workload, or `None` if it is known not to exist.
    pub(super) fn marked(&self, workload: &Reference, timer: &mut Timer) -> Result<Option<&Marked>, Unknown> {
        fn find<'a, const KIND: usize>(
            kind: Watched<'a, MarkedAs<KIND>>,
            key: &Key,
            timer: &mut Timer,
        ) -> Result<Option<&'a Marked>, Unknown> {
            Ok(timer.require_known(kind)?.get(key).map(|it| &it.0))
        }
        let key = &Key::new(workload.namespace.clone(), workload.name.clone());
        match &*workload.kind {
            "Deployment" => find(self.marked_deployments(), key, timer),
            "StatefulSet" => find(self.marked_stateful_sets(), key, timer),
            "DaemonSet" => find(self.marked_daemon_sets(), key, timer),
            "CronJob" => find(self.marked_cron_jobs(), key, timer),
            _ => Ok(None),
        }
    }

    pub(crate) fn marked_namespace_changed(&mut self, Change { key, old }: Change<MarkedNamespace>) {
        let new = self.labelled.namespaces.get(&key).and_then(|it| it.0.asking());
        if new == old.as_ref().and_then(|it| it.0.asking()) {
            return;
        }
        if new.is_some() {
            self.labelled.asking.insert(key.name.clone());
        } else {
            self.labelled.asking.remove(&key.name);
        }
        self.outdate_workloads_in(&key.name, |_| true);
        self.outdated.extend(own_subjects(self.vpa.vpas.in_namespace(&key.name)));
    }

    pub(crate) fn marked_workload_changed<const KIND: usize>(&mut self, change: Change<MarkedAs<KIND>>) {
        self.outdate_workload(reference::<KIND>(&change.key));
    }

    pub(crate) fn labelled_autoscaler_changed(&mut self, change: &Change<Autoscaler>) {
        let target = |it: &Autoscaler| Reference::new(&change.key.namespace, "", &it.scales.0, &it.scales.1);
        for workload in change.versions(&self.autoscalers).map(target).collect::<Vec<_>>() {
            self.outdate_workload(workload);
        }
    }

    pub(crate) fn labelled_vpa_changed(&mut self, key: &Key, old: Option<&Vpa>) {
        fn all_but_status(vpa: &Vpa) -> impl PartialEq {
            (&vpa.meta.uid, &vpa.spec_digest, &vpa.written)
        }
        let new = self.vpa.vpas.get(key);
        // Even a new status outdates a write that is waiting, since that names the earlier version.
        self.outdated.extend(own_subjects(old.into_iter().chain(new)));
        if !self.labelled.asking.contains(&key.namespace)
            || old.map(all_but_status) == new.map(all_but_status)
        {
            return;
        }
        for target in old.into_iter().chain(new).map(|vpa| vpa.target.clone()).collect::<Vec<_>>() {
            if target.api_version.is_some() {
                self.outdate_workloads_in(&key.namespace, |it| it.controller.is_some());
            }
            self.outdate_workload(Reference { api_version: None, ..target });
        }
    }

    pub(crate) fn outdate_labelled(&mut self) {
        for namespace in self.labelled.asking.clone() {
            self.outdate_workloads_in(&namespace, |_| true);
        }
        self.outdated.extend(own_subjects(self.vpa.vpas.iter()));
    }

    fn outdate_workload(&mut self, workload: Reference) {
        if self.labelled.asking.contains(&workload.namespace) && kind_of(&workload).is_some() {
            self.outdated.insert(Subject::Labelled(workload));
        }
    }

    fn outdate_workloads_in(&mut self, namespace: &Name, is_meant: fn(&Marked) -> bool) {
        fn subjects<const KIND: usize>(
            table: &Table<MarkedAs<KIND>>,
            namespace: &Name,
            is_meant: fn(&Marked) -> bool,
        ) -> impl Iterator<Item = Subject> {
            let meant = table.in_namespace(namespace).filter(move |it| is_meant(&it.0));
            meant.map(|it| Subject::Labelled(reference::<KIND>(&it.0.meta.key)))
        }
        self.outdated.extend(subjects(&self.labelled.deployments, namespace, is_meant));
        self.outdated.extend(subjects(&self.labelled.stateful_sets, namespace, is_meant));
        self.outdated.extend(subjects(&self.labelled.daemon_sets, namespace, is_meant));
        self.outdated.extend(subjects(&self.labelled.cron_jobs, namespace, is_meant));
    }
}

fn reference<const KIND: usize>(key: &Key) -> Reference {
    let (api_version, kind) = MARKED_KINDS[KIND];
    Reference::new(&key.namespace, api_version, kind, &key.name)
}

/// The subjects of davit's own VPAs among these. Their workloads may be gone, or not watched.
fn own_subjects<'a>(vpas: impl Iterator<Item = &'a Vpa>) -> impl Iterator<Item = Subject> {
    vpas.filter(|vpa| vpa.is_own()).map(|vpa| Subject::Labelled(vpa.target.clone()))
}
