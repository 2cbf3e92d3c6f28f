//! All that the scheduler's filters see of a new pod. Replicas that are alike have one shape.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    fmt,
    rc::Rc,
    sync::Arc,
};

use super::{
    Move, Placer,
    fleet::{Fleet, NodeId, POD_WORK, counts},
    replacement,
    room::{Needs, Stock},
    sieve::{NodeRule, Sieve, VolumeRule},
    volumes::Mounts,
};
use crate::{
    cluster::{Constraints, Owner, Pod, PodTerm, Size},
    kernel::{Held, Labels, Name, NodeName, Unknown},
};

/// The labels by which a controller tells its replicas apart. They make no difference unless a term selects by them.
const IDENTITY_LABELS: [&str; 3] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
];

pub(super) fn selects_by_identity(term: &PodTerm) -> bool {
    term.selector.0.iter().any(|it| IDENTITY_LABELS.contains(&it.key()))
}

pub(super) fn common_labels(labels: &Labels) -> Labels {
    if IDENTITY_LABELS.iter().all(|key| labels.get(key).is_none()) {
        return labels.clone();
    }
    labels.iter().filter(|(key, _)| !IDENTITY_LABELS.contains(key)).collect()
}

/// Why a pod that finds a node in the model may still not get one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Doubt {
    /// The kind could only keep the pod off more nodes.
    Missing(Unknown),
    /// The pod's own terms select by the labels of Namespaces, which are unknown.
    Namespaces(Unknown),
    Scheduler(Name),
    Guess,
    Pinned(NodeName),
    Devices,
    Gates,
    Unbound(Name),
    Contested(Name),
    Ephemeral,
}

impl Doubt {
    /// Whether the pod may also get a node that the model refuses it.
    pub fn hides_nodes(&self) -> bool {
        matches!(self, Self::Namespaces(_) | Self::Scheduler(_) | Self::Guess | Self::Pinned(_))
    }

    /// Whether only the pod's selector and tolerations can be relied on to refuse it.
    pub fn hides_room(&self) -> bool {
        self.hides_nodes() || matches!(self, Self::Devices | Self::Gates)
    }

    pub fn missing(&self) -> Option<Unknown> {
        if let Self::Missing(kind) | Self::Namespaces(kind) = self { Some(kind.clone()) } else { None }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(kind) | Self::Namespaces(kind) => {
                write!(out, "That cannot be told without {kind}.")
            }
            Self::Scheduler(name) => {
                write!(out, "It is placed by the scheduler {name}, which davit does not model.")
            }
            Self::Guess => {
                out.write_str("It has rules for its node that davit does not understand, or too many.")
            }
            Self::Pinned(node) => {
                write!(out, "Its template names the node {node}, so no scheduler places it.")
            }
            Self::Devices => out.write_str("It claims devices, which davit does not model."),
            Self::Gates => out.write_str("It has scheduling gates, which another controller must lift."),
            Self::Unbound(claim) => write!(out, "Its PersistentVolumeClaim {claim} has no volume yet."),
            Self::Contested(claim) => {
                write!(out, "Another pod also asks for its ReadWriteOncePod claim {claim}.")
            }
            Self::Ephemeral => {
                out.write_str("It needs a new ephemeral volume, and davit cannot tell where one can be made.")
            }
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub namespace: Name,
    pub owner: Option<Arc<Owner>>,
    labels: Labels,
    /// The most that it may take of a node.
    pub needs: Needs,
    /// What it certainly takes.
    pub least: Needs,
    pub nodes: Sieve<NodeRule>,
    pub volumes: Sieve<VolumeRule>,
    constraints: Option<Arc<Constraints>>,
    pub priority: i32,
    is_surged: bool,
    /// A ReadWriteOncePod claim is still the old pod's.
    pub is_claim_taken: bool,
    /// The node that its template names.
    pub pinned_to: Option<NodeName>,
    pub doubt: Option<Doubt>,
}

impl Shape {
    pub fn constraints(&self) -> &Constraints {
        self.constraints.as_deref().unwrap_or(Constraints::NONE)
    }

    /// Whether the node's labels and taints allow it.
    pub fn allows(&self, fleet: &Fleet<'_>, node: NodeId) -> bool {
        self.nodes.allows(fleet, node)
            && (self.volumes.rule().0.is_empty() || self.volumes.allows(fleet, node))
    }
}

/// A new pod: its shape, and all of its labels.
#[derive(Clone)]
pub(super) struct Newcomer {
    pub shape: Rc<Shape>,
    pub labels: Labels,
}

/// Pods that are alike, and wait for a node already.
pub(super) struct Waiting<'a> {
    pub newcomer: Newcomer,
    pub pods: Vec<&'a Pod>,
    /// Whether no node has room for one, once that has been asked.
    is_stuck: OnceCell<bool>,
}

impl Waiting<'_> {
    pub fn is_known_stuck(&self) -> bool {
        self.is_stuck.get() == Some(&true)
    }
}

/// The shapes that have been worked out.
#[derive(Default)]
pub(super) struct Shapes<'a> {
    all: HashSet<Rc<Shape>>,
    /// By the addresses of the parts that a workload's pods share.
    by_parts: HashMap<(&'a str, [usize; 4], bool), Newcomer>,
    node_rules: HashMap<NodeRule, Sieve<NodeRule>>,
    volume_rules: HashMap<VolumeRule, Sieve<VolumeRule>>,
    waiting: Option<Rc<[Waiting<'a>]>>,
}

impl<'a> Shapes<'a> {
    pub fn of(&mut self, fleet: &Fleet<'a>, moved: &Move<'a>) -> Newcomer {
        let pod = moved.pod;
        fleet.charge(2 * POD_WORK);
        if moved.sizes.is_some() || pod.belongs_to_node || Placer::template_owner(pod).is_some() {
            return self.work_out(fleet, moved);
        }
        let parts = [
            pod.labels.address(),
            pod.owner.as_ref().map_or(0, |owner| Arc::as_ptr(owner).addr()),
            Arc::as_ptr(&pod.sizing).addr(),
            Arc::as_ptr(&pod.template).addr(),
        ];
        let key = (&*pod.meta.key.namespace, parts, moved.is_surged);
        if let Some(known) = self.by_parts.get(&key) {
            return known.clone();
        }
        let newcomer = self.work_out(fleet, moved);
        self.by_parts.insert(key, newcomer.clone());
        newcomer
    }

    fn work_out(&mut self, fleet: &Fleet<'a>, moved: &Move<'a>) -> Newcomer {
        fleet.charge(30 * POD_WORK);
        let (pod, pinned_to) = replacement::of(fleet.view, moved.pod);
        self.shape(fleet, &pod, pinned_to, moved)
    }

    fn shape(
        &mut self,
        fleet: &Fleet<'a>,
        pod: &Pod,
        pinned_to: Option<NodeName>,
        moved: &Move<'_>,
    ) -> Newcomer {
        let sizes = sizes(pod, moved);
        let mut needs = Needs::of(&pod.sizing, |index| sizes[index].requests);
        let (mut least, mounts) = (needs.clone(), Mounts::of(fleet, pod, moved.is_surged));
        for (driver, (most, certain)) in mounts.attachments {
            needs.others.push((Stock::Attachments(driver.clone()), most));
            least.others.extend((certain > 0).then_some((Stock::Attachments(driver), certain)));
        }
        let own_node = if pod.belongs_to_node { pod.node.clone() } else { None };
        let rule = NodeRule::of(pod, pinned_to.clone().or(own_node));
        let is_guess = rule.is_guess() || mounts.topologies.iter().any(|it| it.is_guess);
        let shape = Rc::new(Shape {
            namespace: pod.meta.key.namespace.clone(),
            owner: pod.owner.clone(),
            labels: common_labels(&pod.labels),
            needs,
            least,
            nodes: Sieve::shared(rule, &mut self.node_rules, fleet),
            volumes: Sieve::shared(VolumeRule(mounts.topologies), &mut self.volume_rules, fleet),
            constraints: pod.sizing.constraints.clone().filter(|it| **it != *Constraints::NONE),
            priority: pod.sizing.priority,
            is_surged: moved.is_surged,
            is_claim_taken: mounts.is_taken,
            doubt: pinned_to
                .clone()
                .map(Doubt::Pinned)
                .or_else(|| doubt(fleet, pod, is_guess))
                .or(mounts.doubt),
            pinned_to,
        });
        let shape = self.all.get(&shape).cloned().unwrap_or(shape);
        self.all.insert(shape.clone());
        Newcomer { shape, labels: pod.labels.clone() }
    }

    /// The pods that have no node, and that a scheduler is trying to place.
    pub fn waiting(&mut self, fleet: &Fleet<'a>) -> Rc<[Waiting<'a>]> {
        if let Some(known) = &self.waiting {
            return known.clone();
        }
        let mut all: Vec<Waiting<'a>> = Vec::new();
        let parts = |pod: &Pod| (pod.labels.address(), Arc::as_ptr(&pod.sizing), Arc::as_ptr(&pod.template));
        for pod in fleet.view.unbound_pods.get(&()).map(Held::get) {
            fleet.charge(POD_WORK);
            if !counts(pod) || pod.sizing.constraints().is_gated {
                continue;
            }
            match all.last_mut() {
                Some(run) if is_sibling(run.pods[0], pod) && parts(run.pods[0]) == parts(pod) => {
                    run.pods.push(pod)
                }
                _ => {
                    fleet.charge(30 * POD_WORK);
                    let newcomer = self.shape(fleet, pod, None, &Move::of(pod));
                    all.push(Waiting { newcomer, pods: vec![pod], is_stuck: OnceCell::new() });
                }
            }
        }
        self.waiting.insert(all.into()).clone()
    }

    /// Finds out which waiting pods no node has room for, so that later questions can leave them out.
    pub fn note_stuck(&mut self, fleet: &Fleet<'a>) {
        for group in
            self.waiting(fleet).iter().filter(|group| group.is_stuck.get().is_none() && !fleet.is_spent())
        {
            let shape = &group.newcomer.shape;
            let has_room = |node| shape.allows(fleet, node) && fleet.room(node).fits(&shape.least);
            fleet.charge(fleet.nodes.len());
            let may_get_room =
                shape.constraints().nominated_node.is_some() || group.pods[0].unschedulable.is_none();
            group.is_stuck.get_or_init(|| !may_get_room && !(0..fleet.nodes.len()).any(has_room));
        }
    }
}

fn is_sibling(one: &Pod, other: &Pod) -> bool {
    one.owner == other.owner && one.meta.key.namespace == other.meta.key.namespace
}

/// The size of each of the replacement's containers. A move's own sizes are in the order of the live pod's containers.
pub(super) fn sizes(replacement: &Pod, moved: &Move<'_>) -> Vec<Size> {
    let given = moved.pod.sizing.containers.iter().zip(moved.sizes.iter().flatten());
    let given: HashMap<_, _> = given.map(|(container, size)| (&container.name, *size)).collect();
    replacement.sizing.containers.iter().map(|it| given.get(&it.name).copied().unwrap_or(it.spec)).collect()
}

/// The gravest doubt that the pod's own spec gives.
fn doubt(fleet: &Fleet<'_>, pod: &Pod, is_guess: bool) -> Option<Doubt> {
    let constraints = pod.sizing.constraints();
    if let Some(name) = &constraints.scheduler {
        Some(Doubt::Scheduler(name.clone()))
    } else if is_guess || constraints.is_guess {
        Some(Doubt::Guess)
    } else if constraints.terms().any(PodTerm::reads_namespaces)
        && let Err(kind) = fleet.view.namespaces().known()
    {
        Some(Doubt::Namespaces(kind))
    } else if constraints.claims_devices {
        Some(Doubt::Devices)
    } else {
        constraints.is_gated.then_some(Doubt::Gates)
    }
}
