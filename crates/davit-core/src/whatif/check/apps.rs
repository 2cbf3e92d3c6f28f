//! The cluster's pods, sorted once into apps and PDBs, so that a what-if costs only as much as the pods that it takes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::SignedDuration;

use super::{
    finding::WorkloadName,
    losses::spot_notice,
    volumes::{LocalClaim, local_claim},
};
use crate::{
    cluster::{Node, Pdb, Pod},
    disruption::{Rules, surge_rules},
    jobs::Situation,
    kernel::{Labels, Name, NodeName, Reference, Requirement},
};

/// The owners whose pods run to completion: Kubernetes', Argo's, Tekton's, Spark's and GitHub's runners'.
const TASK_KINDS: [&str; 6] = ["Job", "Workflow", "TaskRun", "SparkApplication", "Pod", "EphemeralRunner"];

/// What a Deployment or a StatefulSet says of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    /// Which one it is.
    pub workload: Reference,
    /// `spec.replicas`.
    pub replicas: u32,
    /// The value of `davit.dev/accept`.
    pub accepts: Option<Name>,
}

/// A pod that runs or is going to.
pub(super) struct Member<'a> {
    pub pod: &'a Pod,
    pub node: Option<&'a Node>,
    /// The notice that the cloud gives, if the node is a spot node.
    pub spot_notice: Option<SignedDuration>,
    pub local_claim: Option<LocalClaim<'a>>,
    /// `None` for a pod that belongs to its node.
    pub app: Option<usize>,
    pub pdbs: Vec<usize>,
    /// Some what-if takes its node.
    pub is_in_scope: bool,
}

impl Member<'_> {
    /// A pod whose Node is gone serves nobody, whatever it last said.
    pub fn is_ready(&self) -> bool {
        self.pod.ready && self.node.is_some()
    }
}

/// A workload, or a pod that has none.
pub(super) struct App<'a> {
    pub place: usize,
    pub workload: Reference,
    pub members: Vec<usize>,
    pub ready: usize,
    /// How many pods it wants.
    pub replicas: usize,
    pub is_bare: bool,
    /// Its pods finish or may go at any time, so it serves nobody and cannot go down.
    pub is_task: bool,
    pub is_in_scope: bool,
    pub accepts: Option<&'a Name>,
}

impl App<'_> {
    pub fn name(&self) -> WorkloadName {
        let Reference { kind, namespace, name, .. } = &self.workload;
        WorkloadName { kind: kind.clone(), name: format!("{namespace}/{name}") }
    }
}

/// A PDB, with its pods counted afresh, since its status may be missing or stale.
pub(super) struct Budget<'a> {
    pub place: usize,
    pub pdb: &'a Pdb,
    pub members: Vec<usize>,
    /// How many pods of each app it selects.
    pub apps: BTreeMap<usize, usize>,
    pub healthy: usize,
    /// How many pods it would select if each app had all that it wants.
    pub expected: usize,
    /// How many of those must be Ready, if Kubernetes can work that out.
    pub required: Option<usize>,
}

impl Budget<'_> {
    /// How many Ready pods may go now.
    pub fn allowed(&self) -> usize {
        self.required.map_or(0, |required| self.healthy.saturating_sub(required))
    }

    /// Whether it would allow nothing even with every pod Ready.
    pub fn never_allows(&self) -> bool {
        self.required.is_none_or(|required| required >= self.expected)
    }
}

/// Every pod, app and PDB. They refer to each other by their places in these lists.
pub(super) struct Apps<'a> {
    pub situation: Situation<'a>,
    pub members: Vec<Member<'a>>,
    pub all: Vec<App<'a>>,
    pub budgets: Vec<Budget<'a>>,
    by_node: HashMap<&'a NodeName, Vec<usize>>,
}

impl<'a> Apps<'a> {
    pub fn of(situation: Situation<'a>, declared: &'a [Declared], scope: &BTreeSet<NodeName>) -> Self {
        let view = situation.view;
        let mut apps = Self {
            situation,
            members: Vec::new(),
            all: Vec::new(),
            budgets: Vec::new(),
            by_node: HashMap::new(),
        };
        let nodes: HashMap<_, _> = view.nodes().iter().map(|it| (it.name(), (it, spot_notice(it)))).collect();
        let mut places = HashMap::new();
        for pod in view.pods().last_seen().iter().filter(|pod| pod.is_active() && !pod.is_placeholder()) {
            let node = pod.node.as_ref().and_then(|name| nodes.get(name));
            let mut member = Member {
                pod,
                node: node.map(|(node, _)| *node),
                spot_notice: node.and_then(|(_, notice)| *notice),
                local_claim: local_claim(view, pod),
                app: None,
                pdbs: Vec::new(),
                is_in_scope: pod.node.as_ref().is_some_and(|name| scope.contains(name)),
            };
            if !pod.belongs_to_node {
                let key = &pod.meta.key;
                let (kind, name) = pod.owner.as_ref().map_or(("", &key.name), |it| (&*it.kind, &it.name));
                let place = *places.entry((&key.namespace, kind, name)).or_insert_with(|| apps.add_app(pod));
                let app = &mut apps.all[place];
                app.members.push(apps.members.len());
                app.replicas += 1;
                app.ready += usize::from(member.is_ready());
                // A pod with no node is on none of the nodes that were asked about, and must not go unseen.
                app.is_in_scope |= member.is_in_scope || (pod.node.is_none() && scope.len() == nodes.len());
                member.app = Some(place);
            }
            if let Some(name) = &pod.node {
                apps.by_node.entry(name).or_default().push(apps.members.len());
            }
            apps.members.push(member);
        }
        // A count of pods is one too high in a rolling update and one too low in a restart, and findings would flap.
        for Declared { workload, replicas, accepts } in declared {
            if let Some(place) = places.get(&(&workload.namespace, &*workload.kind, &workload.name)) {
                apps.all[*place].replicas = (*replicas as usize).max(1);
                apps.all[*place].accepts = accepts.as_ref();
            }
        }
        apps.add_budgets();
        apps
    }

    fn add_app(&mut self, pod: &Pod) -> usize {
        let key = &pod.meta.key;
        let alone = || Reference::new(&key.namespace, "v1", "Pod", &key.name);
        let is_task = pod.owner.as_ref().map_or(pod.is_safe_to_evict, |it| TASK_KINDS.contains(&&*it.kind));
        let place = self.all.len();
        self.all.push(App {
            place,
            workload: pod.workload().unwrap_or_else(alone),
            members: Vec::new(),
            ready: 0,
            replicas: 0,
            is_bare: pod.owner.is_none(),
            is_task,
            is_in_scope: false,
            accepts: None,
        });
        place
    }

    fn add_budgets(&mut self) {
        let index = LabelIndex::of(&self.members);
        for pdb in self.situation.view.pdbs().last_seen().iter() {
            let (place, members) = (self.budgets.len(), index.selected_by(pdb));
            let mut apps = BTreeMap::new();
            let (mut healthy, mut expected, mut has_scale) = (0, 0, true);
            for member in &members {
                let member = &mut self.members[*member];
                member.pdbs.push(place);
                healthy += usize::from(member.is_ready());
                has_scale &= !member.pod.is_daemon && member.pod.owned_by("Job").is_none();
                match member.app {
                    Some(app) => *apps.entry(app).or_default() += 1,
                    None => expected += usize::from(!pdb.is_relative),
                }
            }
            for (app, selected) in apps.iter().map(|(app, selected)| (&self.all[*app], *selected)) {
                expected += match pdb.is_relative {
                    // Kubernetes then adds up the owners' scales, and passes over a pod that has no owner.
                    true if app.is_bare => 0,
                    false if selected < app.members.len() => selected,
                    _ => app.replicas,
                };
            }
            let is_counted = pdb.is_relative && !pdb.outdated;
            if is_counted {
                expected = expected.max(usize::try_from(pdb.expected).unwrap_or(0));
            }
            let has_failed = pdb.is_relative && (!has_scale || (is_counted && pdb.sync_error.is_some()));
            let required = if has_failed { None } else { pdb.required_of(expected) };
            self.budgets.push(Budget { place, pdb, members, apps, healthy, expected, required });
        }
    }

    pub fn on(&self, node: &NodeName) -> impl Iterator<Item = &Member<'a>> {
        self.these(self.by_node.get(node).map_or(&[], Vec::as_slice))
    }

    pub fn these<'b>(&'b self, places: &'b [usize]) -> impl Iterator<Item = &'b Member<'a>> + Clone {
        places.iter().map(|place| &self.members[*place])
    }

    /// Whether the controller looks after the pod's node, so that its settings apply.
    pub fn is_managed(&self, member: &Member<'_>) -> bool {
        member.node.is_some_and(|node| self.situation.disruption.selects(node))
    }

    /// Whether a drain by davit would start the pod's replacement first.
    pub fn is_surged(&self, member: &Member<'_>) -> bool {
        let Situation { view, disruption, .. } = self.situation;
        if !disruption.drain.surges || !self.is_managed(member) {
            return false;
        }
        let rules = Rules::of(self.situation.shared(), member.node);
        surge_rules::opted_in(view, &rules, member.pod)
            .is_some_and(|deployment| surge_rules::objection(view, deployment, member.pod).is_none())
    }
}

/// Finds a PDB's pods without trying it on every pod of its namespace.
struct LabelIndex<'a> {
    /// Each set of labels that occurs in a namespace, with the pods that have it.
    sets: Vec<(&'a Labels, Vec<usize>)>,
    by_namespace: HashMap<&'a str, Vec<usize>>,
    by_label: HashMap<(&'a str, &'a str, &'a str), Vec<usize>>,
}

impl<'a> LabelIndex<'a> {
    fn of(members: &[Member<'a>]) -> Self {
        let mut index = Self { sets: Vec::new(), by_namespace: HashMap::new(), by_label: HashMap::new() };
        let mut places = HashMap::new();
        for (member, Member { pod, .. }) in members.iter().enumerate() {
            let namespace = &*pod.meta.key.namespace;
            let set = *places.entry((namespace, &pod.labels)).or_insert_with(|| {
                let set = index.sets.len();
                index.sets.push((&pod.labels, Vec::new()));
                index.by_namespace.entry(namespace).or_default().push(set);
                for (key, value) in pod.labels.iter() {
                    index.by_label.entry((namespace, key, value)).or_default().push(set);
                }
                set
            });
            index.sets[set].1.push(member);
        }
        index
    }

    fn selected_by(&self, pdb: &'a Pdb) -> Vec<usize> {
        let Some(selector) = &pdb.selector else { return Vec::new() };
        let namespace = &*pdb.meta.key.namespace;
        let narrowed = selector.0.iter().filter_map(|requirement| {
            let Requirement::In(key, values) = requirement else { return None };
            Some(values.iter().filter_map(|value| self.by_label.get(&(namespace, key, value))).collect())
        });
        let candidates: Vec<&Vec<usize>> = narrowed
            .min_by_key(|lists: &Vec<&Vec<usize>>| lists.iter().map(|sets| sets.len()).sum::<usize>())
            .unwrap_or_else(|| self.by_namespace.get(namespace).into_iter().collect());
        let sets = candidates.into_iter().flatten().map(|set| &self.sets[*set]);
        let selected = sets.filter(|(labels, _)| selector.matches(labels)).flat_map(|(_, members)| members);
        // A selector may give one value twice.
        selected.copied().collect::<BTreeSet<_>>().into_iter().collect()
    }
}
