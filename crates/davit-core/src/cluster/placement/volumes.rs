//! What a pod's claims ask of a node.
//!
//! Upstream: <https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/nodevolumelimits/csi.go>

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    fleet::{Fleet, POD_WORK},
    shape::Doubt,
};
use crate::{
    cluster::{ClusterView, NodeTerm, Pod, Volume, VolumeTopology},
    kernel::{Key, Name, Requirement, Unknown},
};

pub(super) const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// Whether the terms allow only nodes that they name.
pub(super) fn names_hosts(terms: &[NodeTerm]) -> bool {
    let is_host = |it: &Requirement| matches!(it, Requirement::In(key, _) if key == HOSTNAME_LABEL || key == "metadata.name");
    !terms.is_empty() && terms.iter().all(|term| term.labels.0.iter().chain(&term.fields.0).any(is_host))
}

/// The work of finding a claim's volume.
pub(super) const CLAIM_WORK: usize = 4 * POD_WORK;

fn bound_to<'a>(view: &'a ClusterView, pod: &Pod, claim: &Name) -> Option<&'a Volume> {
    let claim = view.volume_claims.get(&Key::new(pod.meta.key.namespace.clone(), claim.clone()))?;
    view.volumes.named(claim.volume.as_ref()?)
}

/// The CSI volumes of some pods. Finding them on every node would be the largest part of a verdict, so they are found
/// only for a node that has all else that a pod with a volume needs.
pub(super) struct Attached<'a> {
    view: &'a ClusterView,
    pods: Vec<&'a Pod>,
    /// The driver and the handle of each.
    volumes: OnceCell<BTreeSet<&'a (Name, Name)>>,
}

impl<'a> Attached<'a> {
    pub fn new(view: &'a ClusterView, pods: Vec<&'a Pod>) -> Self {
        Self { view, pods, volumes: OnceCell::new() }
    }

    pub fn count(&self, driver: &Name) -> i64 {
        let of_pod = |pod: &&'a Pod| {
            let (pod, claims) = (*pod, pod.template.claims.iter().chain(&pod.template.own_claims));
            claims.filter_map(move |claim| bound_to(self.view, pod, claim)?.csi.as_ref())
        };
        let volumes = self.volumes.get_or_init(|| self.pods.iter().flat_map(of_pod).collect());
        volumes.iter().filter(|(own, _)| own == driver).count() as i64
    }
}

/// The volumes of a pod's replacement.
#[derive(Default)]
pub(super) struct Mounts {
    pub topologies: Vec<Arc<VolumeTopology>>,
    /// By driver, how many volumes the node may have to attach, and how many it certainly must. A volume that another
    /// pod uses may be attached already.
    pub attachments: BTreeMap<Name, (i64, i64)>,
    /// A ReadWriteOncePod claim is still the old pod's.
    pub is_taken: bool,
    pub doubt: Option<Doubt>,
}

impl Mounts {
    pub fn of(fleet: &Fleet<'_>, pod: &Pod, is_surged: bool) -> Self {
        let mut mounts = Self::default();
        if !pod.template.claims.is_empty() || !pod.template.own_claims.is_empty() {
            let missing = mounts.read(fleet, pod, is_surged).err();
            mounts.doubt = missing.map(Doubt::Missing).or(mounts.doubt);
        }
        mounts
    }

    fn read(&mut self, fleet: &Fleet<'_>, pod: &Pod, is_surged: bool) -> Result<(), Unknown> {
        let claims = fleet.view.volume_claims().known()?;
        fleet.view.volumes().known()?;
        fleet.charge(CLAIM_WORK * (pod.template.claims.len() + pod.template.own_claims.len()));
        let mut seen = BTreeSet::new();
        for name in &pod.template.claims {
            let key = Key::new(pod.meta.key.namespace.clone(), name.clone());
            let (Some(claim), Some(volume)) = (claims.get(&key), bound_to(fleet.view, pod, name)) else {
                self.doubt = Some(Doubt::Unbound(name.clone()));
                continue;
            };
            let has_other_user = (claim.is_for_one_pod || volume.csi.is_some()) && fleet.users_of(&key) > 1;
            self.is_taken |= claim.is_for_one_pod && is_surged;
            if claim.is_for_one_pod && has_other_user {
                self.doubt = Some(Doubt::Contested(name.clone()));
            }
            if *volume.topology != VolumeTopology::default() && !self.topologies.contains(&volume.topology) {
                self.topologies.push(volume.topology.clone());
            }
            if let Some((driver, _)) = volume.csi.as_ref().filter(|csi| seen.insert(*csi)) {
                self.attach(driver, !has_other_user && !is_surged);
            }
        }
        // The replacement gets new volumes. A driver that is not tied to a host is taken to make them on any node.
        for name in &pod.template.own_claims {
            let volume = bound_to(fleet.view, pod, name).filter(|it| !names_hosts(&it.topology.node_terms));
            match volume.and_then(|it| it.csi.as_ref()) {
                Some((driver, _)) => self.attach(driver, true),
                None => self.doubt = Some(Doubt::Ephemeral),
            }
        }
        if !self.attachments.is_empty() {
            fleet.view.csi_nodes().known()?;
        }
        Ok(())
    }

    fn attach(&mut self, driver: &Name, is_certain: bool) {
        let (most, least) = self.attachments.entry(driver.clone()).or_default();
        (*most, *least) = (*most + 1, *least + i64::from(is_certain));
    }
}
