//! Finds the pods on nodes that a term selects, and those whose anti-affinity may keep another pod away.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    rc::Rc,
};

use super::fleet::{Fleet, NodeId, POD_WORK, counts};
use crate::{
    cluster::{ClusterView, Pod, PodPhase, PodTerm},
    kernel::{Held, Key, Labels, Name, Requirement, Selector},
};

/// Pods with their nodes. Terminating ones are among them.
pub(super) type Members<'a> = Rc<[(NodeId, &'a Pod)]>;

/// Each term of anti-affinity, with the pods that have it.
type Repellers<'a> = Rc<[(&'a PodTerm, Holders<'a>)]>;

/// The pods that have a term. Few terms are about a pod that moves, so their nodes are looked up only when asked for.
pub(super) struct Holders<'a>(Vec<&'a Pod>, OnceCell<Members<'a>>);

impl<'a> Holders<'a> {
    pub fn members(&self, fleet: &Fleet<'a>) -> Members<'a> {
        let counted = self.0.iter().filter(|pod| counts(pod));
        self.1.get_or_init(|| counted.filter_map(|pod| Some((fleet.node_of(pod)?, *pod))).collect()).clone()
    }
}

/// Whether the term is about pods of this namespace.
pub(super) fn covers(view: &ClusterView, term: &PodTerm, namespace: &Name) -> bool {
    let selects = |selector: &Selector| {
        selector.0.is_empty()
            || view.namespaces.named(namespace).is_some_and(|it| selector.matches(&it.labels))
    };
    term.namespaces.contains(namespace) || term.namespace_selector.as_ref().is_some_and(selects)
}

/// Sets of labels, which a selector can search without trying each.
pub(super) struct LabelIndex<'l> {
    all: Vec<&'l Labels>,
    by_label: HashMap<(&'l str, &'l str), Vec<usize>>,
}

impl<'l> LabelIndex<'l> {
    pub fn new(fleet: &Fleet<'_>, all: Vec<&'l Labels>) -> Self {
        let mut by_label = HashMap::<_, Vec<_>>::new();
        for (position, labels) in all.iter().enumerate() {
            for label in labels.iter() {
                fleet.charge(4);
                by_label.entry(label).or_default().push(position);
            }
        }
        Self { all, by_label }
    }

    /// The positions of the labels that match, in order.
    pub fn matching(&self, fleet: &Fleet<'_>, selector: &Selector) -> Vec<usize> {
        let lists = selector.0.iter().filter(|it| matches!(it, Requirement::In(..))).map(|it| {
            let lists = it.values().iter().filter_map(|value| self.by_label.get(&(it.key(), &**value)));
            lists.collect::<Vec<_>>()
        });
        let mut found: Vec<_> = match lists.min_by_key(|lists| lists.iter().map(|it| it.len()).sum::<usize>())
        {
            Some(fewest) => fewest.into_iter().flatten().copied().collect(),
            None => (0..self.all.len()).collect(),
        };
        fleet.charge(
            (2 + found.len()) * (1 + selector.0.iter().map(|it| 1 + it.values().len()).sum::<usize>()),
        );
        found.sort_unstable();
        found.dedup();
        found.retain(|position| selector.matches(self.all[*position]));
        found
    }
}

/// The pods of a namespace or of the cluster, in runs that share their labels, as a workload's pods do.
struct Runs<'a> {
    runs: Vec<Vec<&'a Pod>>,
    index: LabelIndex<'a>,
}

impl<'a> Runs<'a> {
    fn of(fleet: &Fleet<'a>, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut runs: Vec<Vec<&Pod>> = Vec::new();
        let is_like = |one: &Pod, other: &Pod| {
            one.labels.address() == other.labels.address()
                && one.meta.key.namespace == other.meta.key.namespace
        };
        for pod in pods {
            fleet.charge(POD_WORK / 2);
            match runs.last_mut() {
                Some(run) if is_like(run[0], pod) => run.push(pod),
                _ => runs.push(vec![pod]),
            }
        }
        runs.retain(|run| !run[0].is_placeholder());
        Self { index: LabelIndex::new(fleet, runs.iter().map(|run| &run[0].labels).collect()), runs }
    }
}

/// What has been looked up so far.
#[derive(Default)]
pub(super) struct Residents<'a> {
    /// By namespace, or by `None` for all.
    runs: RefCell<HashMap<Option<Name>, Rc<Runs<'a>>>>,
    selected: RefCell<HashMap<Vec<PodTerm>, Members<'a>>>,
    repellers: RefCell<HashMap<Name, Repellers<'a>>>,
    claim_users: RefCell<HashMap<Name, HashMap<&'a str, usize>>>,
}

impl<'a> Fleet<'a> {
    fn runs(&self, namespace: Option<&Name>) -> Rc<Runs<'a>> {
        let runs = || match namespace {
            Some(namespace) => Runs::of(self, self.view.pods.in_namespace(namespace)),
            None => Runs::of(self, self.view.pods.iter()),
        };
        self.residents.runs.borrow_mut().entry(namespace.cloned()).or_insert_with(|| runs().into()).clone()
    }

    /// The pods that all of these terms select.
    pub fn selected_by(&self, terms: &[PodTerm]) -> Members<'a> {
        if let Some(known) = self.residents.selected.borrow().get(terms) {
            return known.clone();
        }
        let mut scopes: Vec<_> = terms[0].namespaces.iter().map(Some).collect();
        scopes.sort();
        scopes.dedup();
        if terms[0].namespace_selector.is_some() {
            scopes = vec![None];
        }
        let mut members = Vec::new();
        for all in scopes.into_iter().map(|scope| self.runs(scope)) {
            for run in all.index.matching(self, &terms[0].selector).into_iter().map(|it| &all.runs[it]) {
                let Pod { labels, meta, .. } = run[0];
                if terms
                    .iter()
                    .all(|it| it.selector.matches(labels) && covers(self.view, it, &meta.key.namespace))
                {
                    let running = run.iter().filter(|pod| pod.phase != PodPhase::Finished);
                    members.extend(running.filter_map(|pod| Some((self.node_of(pod)?, *pod))));
                }
            }
        }
        let members = Members::from(members);
        self.residents.selected.borrow_mut().insert(terms.to_vec(), members.clone());
        members
    }

    /// The anti-affinity that is about this namespace alone or, for the empty name, about any others.
    pub fn repellers(&self, namespace: &Name) -> Repellers<'a> {
        let find = || {
            let (mut positions, mut all) = (HashMap::new(), Vec::new());
            let mut last: (&[PodTerm], Vec<usize>) = (&[], Vec::new());
            for pod in self.view.repelling_pods.get(namespace).map(Held::get) {
                self.charge(POD_WORK / 2);
                let terms = &pod.sizing.constraints().anti_affinity[..];
                // A workload's pods come in a run and share their terms, which then need no hashing.
                if !std::ptr::eq(terms, last.0) {
                    let position = |term| {
                        *positions.entry(term).or_insert_with(|| {
                            all.push((term, Vec::new()));
                            all.len() - 1
                        })
                    };
                    last = (terms, terms.iter().map(position).collect());
                }
                for position in &last.1 {
                    all[*position].1.push(pod);
                }
            }
            all.into_iter().map(|(term, holders)| (term, Holders(holders, OnceCell::new()))).collect()
        };
        self.residents.repellers.borrow_mut().entry(namespace.clone()).or_insert_with(find).clone()
    }

    /// How many pods mount the claim, or will once they have a node.
    pub fn users_of(&self, claim: &Key) -> usize {
        let count = || {
            let mut users = HashMap::new();
            for pod in self.view.pods.in_namespace(&claim.namespace).filter(|pod| pod.is_active()) {
                self.charge(POD_WORK / 2);
                for name in &pod.template.claims {
                    *users.entry(&**name).or_default() += 1;
                }
            }
            users
        };
        let mut all = self.residents.claim_users.borrow_mut();
        all.entry(claim.namespace.clone()).or_insert_with(count).get(&*claim.name).copied().unwrap_or(0)
    }
}
