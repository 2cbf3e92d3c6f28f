//! What davit knows of the cluster itself, and its indexes.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    deployment::{Autoscaler, Deployment},
    heartbeats::{Heartbeats, NodeLease},
    machine::Machine,
    namespace::Namespace,
    node::Node,
    node_claim::NodeClaim,
    pdb::Pdb,
    placement::Loads,
    pod::Pod,
    quota::ResourceQuota,
    service::Service,
    volume::{Attachment, CsiNode, Volume, VolumeClaim},
    workload::{OwnerSnapshot, PodTemplate},
};
use crate::kernel::{
    Availability, Cache, Held, Index, InstanceId, Key, Name, NodeName, Reference, Table, Watched, WorkloadId,
    time::seconds, watched,
};

/// How long a read of an owner is kept. Its size and selector rarely change, and whoever relies on a count asks again
/// first.
const OWNER_LIFETIME: SignedDuration = seconds(3600);

/// A Machine with its Node, joined as either changes. Looking both up would be most of a large rollout's plan.
pub(crate) type MachineWithNode = (Held<Machine>, Option<Held<Node>>);

/// The cluster's own kinds, indexed.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    pub(crate) nodes: Table<Node>,
    pub(crate) node_leases: Table<NodeLease>,
    pub(crate) pods: Table<Pod>,
    pub(crate) pdbs: Table<Pdb>,
    pub(crate) node_claims: Table<NodeClaim>,
    pub(crate) machines: Table<Machine>,
    pub(crate) deployments: Table<Deployment>,
    pub(crate) autoscalers: Table<Autoscaler>,
    pub(crate) services: Table<Service>,
    pub(crate) volume_claims: Table<VolumeClaim>,
    pub(crate) attachments: Table<Attachment>,
    pub(crate) volumes: Table<Volume>,
    pub(crate) csi_nodes: Table<CsiNode>,
    pub(crate) namespaces: Table<Namespace>,
    pub(crate) quotas: Table<ResourceQuota>,
    pub(crate) heartbeats: Heartbeats,
    pub(crate) is_partial: bool,
    pub(super) owners: Cache<Reference, (Arc<OwnerSnapshot>, Timestamp)>,
    pub(super) node_claims_by_machine: Index<Name, Key>,
    pub(super) nodes_by_instance: Index<InstanceId, Key>,
    pub(super) pods_by_node: Index<NodeName, Held<Pod>>,
    pub(super) pods_by_workload: Index<WorkloadId, Held<Pod>>,
    pub(super) loads: Loads,
    /// The pods that have no node.
    pub(super) unbound_pods: Index<(), Held<Pod>>,
    /// The pods with required anti-affinity, by the one namespace that it is about, or else by the empty name.
    pub(super) repelling_pods: Index<Name, Held<Pod>>,
    pub(super) autoscalers_by_target: Index<Key, Key>,
    pub(super) autoscalers_by_name: Index<Key, Key>,
    pub(super) attachments_by_node: Index<NodeName, Key>,
    /// The Services with `externalTrafficPolicy: Local`, by namespace.
    pub(super) local_services: Index<Name, Key>,
    pub(super) machines_by_deployment: BTreeMap<Key, BTreeMap<Key, MachineWithNode>>,
    pub(super) machines_by_cluster: Index<Key, Key>,
    pub(super) machines_by_node: Index<NodeName, Key>,
}

impl ClusterView {
    watched! {
        node_leases as node_leases: NodeLease = "node Leases";
        pods as pods: Pod = "pods";
        pdbs as pdbs: Pdb = "PodDisruptionBudgets";
        node_claims as node_claims: NodeClaim = "NodeClaims";
        machines as machines: Machine = "Machines";
        deployments as deployments: Deployment = "Deployments";
        autoscalers as autoscalers: Autoscaler = "HorizontalPodAutoscalers";
        services as services: Service = "Services";
        volume_claims as volume_claims: VolumeClaim = "PersistentVolumeClaims";
        attachments as attachments: Attachment = "VolumeAttachments";
        volumes as volumes: Volume = "PersistentVolumes";
        csi_nodes as csi_nodes: CsiNode = "CSINodes";
        namespaces as namespaces: Namespace = "namespaces";
        quotas as quotas: ResourceQuota = "ResourceQuotas";
    }

    /// The Nodes. They need no [`Watched`], since no plan is made before nodes and records are listed, and the view of
    /// disruptions says how current they are.
    pub fn nodes(&self) -> &Table<Node> {
        &self.nodes
    }

    /// What this process has seen of each kubelet's heartbeats.
    pub fn heartbeats(&self) -> &Heartbeats {
        &self.heartbeats
    }

    /// Whether this is an agent's view, which holds only one node and its pods.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub(crate) fn node_claim_of(&self, node: &Node) -> Option<&NodeClaim> {
        let find =
            |name: Name| self.node_claims_by_machine.get(&name).find_map(|key| self.node_claims.get(key));
        node.instance().and_then(|instance| find(instance.into())).or_else(|| find(node.name().into()))
    }

    /// The Node of this machine. It is the newest, should the machine have left an old Node behind.
    pub fn node_of(&self, instance: &InstanceId) -> Option<&Node> {
        self.nodes_by_instance
            .get(instance)
            .filter_map(|key| self.nodes.get(key))
            .max_by_key(|node| node.meta.created)
    }

    /// The pods that are bound to the node, as last seen.
    pub fn pods_on<'a>(&'a self, node: &NodeName) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods_by_node.get(node).map(Held::get)
    }

    pub(crate) fn pods_of(&self, workload: WorkloadId) -> impl Iterator<Item = &Pod> {
        self.pods_by_workload.get(&workload).map(Held::get)
    }

    pub(crate) fn pods_of_deployment<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Pod> {
        self.pods_of(WorkloadId::of(&key.namespace, "Deployment", &key.name)).filter(|pod| {
            pod.meta.key.namespace == key.namespace && pod.owned_by("Deployment") == Some(&key.name)
        })
    }

    /// The Deployment that the pod belongs to, as last seen.
    pub fn deployment_of(&self, pod: &Pod) -> Option<&Deployment> {
        let name = pod.owned_by("Deployment")?.clone();
        self.deployments.get(&Key { namespace: pod.meta.key.namespace.clone(), name })
    }

    /// The Deployment's HorizontalPodAutoscaler. Of several, it is the one that davit has surged.
    pub(crate) fn autoscaler_of(&self, deployment: &Key) -> Option<&Autoscaler> {
        let all = self.autoscalers_by_target.get(deployment).filter_map(|key| self.autoscalers.get(key));
        all.min_by_key(|autoscaler| (autoscaler.scale.note.is_none(), !autoscaler.scale.is_owed_back()))
    }

    pub(crate) fn attachments_on<'a>(
        &'a self,
        node: &NodeName,
    ) -> impl Iterator<Item = &'a Attachment> + use<'a> {
        self.attachments_by_node.get(node).filter_map(|key| self.attachments.get(key))
    }

    pub(crate) fn local_services<'a>(
        &'a self,
        namespace: &Name,
    ) -> impl Iterator<Item = &'a Service> + use<'a> {
        self.local_services.get(namespace).filter_map(|key| self.services.get(key))
    }

    /// The PDBs that cover the pod, as last seen. The eviction API has the last word, so a missing one makes only a
    /// prediction wrong.
    pub fn pdbs_covering<'a>(&'a self, pod: &'a Pod) -> Vec<&'a Pdb> {
        self.pdbs.in_namespace(&pod.meta.key.namespace).filter(|pdb| pdb.covers(pod)).collect()
    }

    /// Whether the first list of pods is in. Fences need only nodes and records, so they do not wait for it.
    pub(crate) fn has_listed_pods(&self) -> bool {
        self.pods.current_as_of().is_some()
    }

    pub(crate) fn pods_of_workload<'a>(&'a self, workload: &'a Reference) -> impl Iterator<Item = &'a Pod> {
        self.pods_of(WorkloadId::of(&workload.namespace, &workload.kind, &workload.name)).filter(|pod| {
            pod.meta.key.namespace == workload.namespace
                && pod.owned_by(&workload.kind) == Some(&workload.name)
        })
    }

    pub(crate) fn autoscalers_of<'a>(
        &'a self,
        target: &'a Reference,
    ) -> impl Iterator<Item = &'a Autoscaler> {
        let keys = self.autoscalers_by_name.get(&Key::new(target.namespace.clone(), target.name.clone()));
        keys.filter_map(|key| self.autoscalers.get(key)).filter(|it| it.scales.0 == target.kind)
    }

    pub(crate) fn machines_of<'a>(&'a self, deployment: &Key) -> impl Iterator<Item = &'a Machine> + use<'a> {
        self.machines_and_nodes_of(deployment).map(|(machine, _)| machine)
    }

    pub(crate) fn machines_and_nodes_of<'a>(
        &'a self,
        deployment: &Key,
    ) -> impl Iterator<Item = (&'a Machine, Option<&'a Node>)> + use<'a> {
        let pairs = self.machines_by_deployment.get(deployment).into_iter().flat_map(BTreeMap::values);
        pairs.map(|(machine, node)| (machine.get(), node.as_ref().map(Held::get)))
    }

    /// The Machine's Node. The providerIDs must match, since a management cluster holds other clusters' Machines too,
    /// whose nodes may have the same names.
    pub(crate) fn node_of_machine(&self, machine: &Machine) -> Option<&Node> {
        let node = self.nodes.named(machine.node.as_ref()?)?;
        (machine.provider_id.is_some() && node.provider_id == machine.provider_id).then_some(node)
    }

    pub(crate) fn machine_of(&self, node: &Node) -> Option<&Machine> {
        let named = self.machines_by_node.get(&node.name());
        named.filter_map(|key| self.machines.get(key)).find(|it| self.node_of_machine(it).is_some())
    }

    /// Whether that Cluster is the one whose nodes davit sees.
    pub(crate) fn is_own_cluster(&self, cluster: &Key) -> bool {
        let mut machines = self.machines_by_cluster.get(cluster).filter_map(|key| self.machines.get(key));
        machines.any(|machine| self.node_of_machine(machine).is_some())
    }

    pub(crate) fn node_availability(&self) -> Availability {
        Watched { table: &self.nodes, kind: "nodes" }.availability()
    }

    pub(crate) fn pod_count_of(&self, workload: &Reference) -> usize {
        self.pods_by_workload.count(&WorkloadId::of(&workload.namespace, &workload.kind, &workload.name))
    }

    /// The Deployments that an autoscaler scales.
    pub(crate) fn autoscaled_deployments(&self) -> impl Iterator<Item = &Key> {
        self.autoscalers_by_target.keys()
    }

    /// The MachineDeployments that have a Machine.
    pub(crate) fn deployments_with_machines(&self) -> impl Iterator<Item = &Key> {
        self.machines_by_deployment.keys()
    }

    /// The Machines that name this node, in any cluster.
    pub(crate) fn machines_naming<'a>(
        &'a self,
        node: &NodeName,
    ) -> impl Iterator<Item = &'a Machine> + use<'a> {
        self.machines_by_node.get(node).filter_map(|key| self.machines.get(key))
    }

    /// The last read of an owner, with the time at which it was asked for.
    pub(crate) fn owner_snapshot(
        &self,
        owner: &Reference,
        now: Timestamp,
    ) -> Option<(Arc<OwnerSnapshot>, Timestamp)> {
        self.owners.get(owner, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    /// The template that the owner had at its last read, unless the pod is newer than that read.
    pub(super) fn template_for(&self, pod: &Pod, owner: &Reference) -> Option<PodTemplate> {
        let (look, asked_at) = self.owners.get(owner, self.pods.current_as_of()?)?;
        match &*look {
            OwnerSnapshot::Found(workload) if asked_at >= pod.meta.created => {
                workload.template.as_deref().cloned()
            }
            _ => None,
        }
    }

    pub(crate) fn learn_owner(&mut self, owner: Reference, look: Arc<OwnerSnapshot>, asked_at: Timestamp) {
        self.owners.put(owner, (look, asked_at), asked_at, OWNER_LIFETIME);
    }

    pub(crate) fn forget_answers(&mut self) {
        self.owners = Cache::default();
    }
}
