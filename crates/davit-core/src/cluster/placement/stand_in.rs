//! A pod that asks an autoscaler for the room that another pod's replacement needs.

use std::collections::BTreeMap;

use super::{
    Departure, Move,
    fleet::Fleet,
    replacement,
    room::Stock,
    scene::{Class, Scene},
    shape::{Doubt, Shape, Shapes, common_labels},
    surge_quota::{Shortage, Surges},
    topology::Tally,
    verdict,
    volumes::{HOSTNAME_LABEL, names_hosts},
};
use crate::{
    cluster::{HostPort, NodeTerm, Pod, PodTerm, Toleration, VolumeTopology},
    kernel::{Name, Quantity, Requirement, Selector},
};

/// The terms of a pod and of its volumes multiply, and a stand-in is not worth more than this many.
const TERMS_MAX: usize = 64;

/// A pod that can be scheduled only where a replacement could. It runs in another namespace, with none of the app's
/// labels and no volumes, so whatever rests on those is restated. It cannot ask for room under a limit on attached
/// volumes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StandIn {
    /// What the scheduler would set aside for the replacement, by the name of the resource.
    pub requests: BTreeMap<Name, Quantity>,
    /// The limits that the API server demands beside those, for extended resources and hugepages.
    pub limits: BTreeMap<Name, Quantity>,
    /// The replacement's tolerations.
    pub tolerations: Vec<Toleration>,
    /// A node must match one of these, if there are any.
    pub node_terms: Vec<NodeTerm>,
    /// The ports that it takes on its node.
    pub host_ports: Vec<HostPort>,
    /// Its required pod affinity.
    pub affinity: Vec<PodTerm>,
    /// Its required pod anti-affinity.
    pub anti_affinity: Vec<PodTerm>,
    /// The topology keys by which it must keep away from the other stand-ins of the same workload.
    pub apart_by: Vec<Name>,
    /// The replacement's `priorityClassName`.
    pub priority_class: Option<Name>,
}

pub(super) fn describe<'a>(
    fleet: &Fleet<'a>,
    shapes: &mut Shapes<'a>,
    departure: &Departure<'a>,
    moved: &Move<'a>,
) -> Option<StandIn> {
    if verdict::missing(fleet).is_some()
        || matches!(Surges::default().add(fleet, moved), Some(Shortage::Certain(_)))
    {
        return None;
    }
    let rest = departure.moves.iter().filter(|it| it.pod.meta.key != moved.pod.meta.key);
    let scene = Scene::new(fleet, shapes, departure, [moved].into_iter().chain(rest).enumerate());
    let (class, shape) = (&scene.classes[0], &scene.classes[0].shape);
    let is_doubted = |doubt: &Doubt| doubt.hides_room() || doubt.missing().is_some();
    if fleet.is_spent() || shape.is_claim_taken || class.doubt.as_ref().is_some_and(is_doubted) {
        return None;
    }
    let (pod, _) = replacement::of(fleet.view, moved.pod);
    let mut stand_in = StandIn {
        tolerations: shape.nodes.rule().tolerations.clone(),
        node_terms: node_terms(shape)?,
        host_ports: shape.needs.ports.clone(),
        priority_class: pod.sizing.quota_scopes.get("PriorityClass").map(Name::from),
        ..StandIn::default()
    };
    for (stock, amount) in
        shape.needs.amounts().filter(|(it, _)| !matches!(it, Stock::Pods | Stock::Attachments(_)))
    {
        let (name, amount) = (Name::from(stock.name()), Quantity::from_millis(amount.into()));
        if matches!(stock, Stock::Named(_)) && &*name != "ephemeral-storage" {
            stand_in.limits.insert(name.clone(), amount);
        }
        stand_in.requests.insert(name, amount);
    }
    stand_in.follow(&scene, class);
    stand_in.avoid(&scene, class);
    stand_in.spread(&scene, class);
    Some(stand_in)
}

/// The pod's own terms with those of its volumes, or `None` if they allow no new node.
fn node_terms(shape: &Shape) -> Option<Vec<NodeTerm>> {
    let mut all = vec![NodeTerm::default()];
    let volumes = &shape.volumes.rule().0;
    let lists = [&shape.nodes.rule().terms].into_iter().chain(volumes.iter().map(|it| &it.node_terms));
    for terms in lists.filter(|terms| !terms.is_empty()) {
        let both = |one: &Selector, other: &Selector| Selector([&one.0[..], &other.0].concat());
        let pairs = all.iter().flat_map(|one| terms.iter().map(move |other| (one, other)));
        let possible = pairs.filter(|(_, term)| !matches_nothing(&term.labels));
        all = possible
            .map(|(one, other)| NodeTerm {
                labels: both(&one.labels, &other.labels),
                fields: both(&one.fields, &other.fields),
            })
            .take(TERMS_MAX)
            .collect();
    }
    if all.is_empty() || names_hosts(&all) || shape.nodes.rule().only.is_some() {
        return None;
    }
    for (label, values) in volumes.iter().flat_map(|it| &it.zones) {
        let zone = Requirement::In(VolumeTopology::current_label(label).into(), values.clone());
        all.iter_mut().for_each(|term| term.labels.0.push(zone.clone()));
    }
    all.retain(|term| *term != NodeTerm::default());
    Some(all)
}

/// Whether it has a requirement that no labels meet, which the API server would not take.
fn matches_nothing(selector: &Selector) -> bool {
    selector.0.iter().any(|it| matches!(it, Requirement::In(_, values) if values.is_empty()))
}

/// The label's values in the tally's domains that hold more than `most` pods.
fn values_above(tally: &Tally<'_>, most: usize) -> Vec<String> {
    let full = tally.counts.iter().filter(|(_, count)| **count > most);
    full.map(|(domain, _)| tally.domains.values[*domain as usize].0.into()).collect()
}

impl StandIn {
    fn require(&mut self, requirement: Requirement) {
        if self.node_terms.is_empty() {
            self.node_terms.push(NodeTerm::default());
        }
        for term in self.node_terms.iter_mut().filter(|term| !term.labels.0.contains(&requirement)) {
            term.labels.0.push(requirement.clone());
        }
    }

    fn exclude(&mut self, key: &str, values: Vec<String>) {
        if !values.is_empty() {
            self.require(Requirement::NotIn(key.into(), values));
        }
    }

    fn keep_away(&mut self, term: PodTerm) {
        let is_new = !self.anti_affinity.contains(&term) && !matches_nothing(&term.selector);
        if is_new && self.anti_affinity.len() < TERMS_MAX {
            self.anti_affinity.push(term);
        }
    }

    fn keep_apart(&mut self, key: &Name) {
        if !self.apart_by.contains(key) {
            self.apart_by.push(key.clone());
        }
    }

    /// Affinity to pods that all move too is left out, since the room for those is asked for as well.
    fn follow(&mut self, scene: &Scene<'_, '_>, class: &Class<'_>) {
        let terms = &class.shape.constraints().affinity;
        let all_move = |tally: &Tally<'_>| tally.counts.is_empty() && !tally.sources.is_empty();
        if class.attracted.iter().all(|it| all_move(&scene.tallies[*it])) {
            terms.iter().for_each(|term| self.require(Requirement::Exists(term.topology_key.to_string())));
        } else {
            self.affinity = terms.clone();
        }
    }

    /// Hosts are avoided by anti-affinity, since autoscalers take no node affinity on their names. A wider domain that
    /// the old pods will have left is open to the replacement, so there the domains are named.
    fn avoid(&mut self, scene: &Scene<'_, '_>, class: &Class<'_>) {
        let own = &class.shape.constraints().anti_affinity;
        for (id, term) in class.averse.iter().zip(own) {
            let (tally, key) = (&scene.tallies[*id], &term.topology_key);
            if &**key == HOSTNAME_LABEL || tally.members.iter().all(|(node, pod)| scene.stays(*node, pod)) {
                self.keep_away(term.clone());
            } else {
                self.exclude(key, values_above(tally, 0));
            }
            if class.counted_in.contains(id) {
                self.keep_apart(key);
            }
        }
        for tally in class.repelled.iter().map(|id| &scene.tallies[*id]) {
            let key = &tally.domains.key;
            if &**key != HOSTNAME_LABEL {
                self.exclude(key, values_above(tally, 0));
                continue;
            }
            let is_avoided = |term: &PodTerm, pod: &Pod| {
                term.topology_key == *key
                    && term.selector.matches(&pod.labels)
                    && term.namespaces.contains(&pod.meta.key.namespace)
            };
            let holders =
                tally.members.iter().filter(|(node, pod)| scene.stays(*node, pod)).map(|(_, pod)| *pod);
            for pod in holders.filter(|pod| !own.iter().any(|term| is_avoided(term, pod))) {
                let labels = common_labels(&pod.labels);
                let same = labels.iter().map(|(key, value)| Requirement::In(key.into(), vec![value.into()]));
                self.keep_away(PodTerm {
                    selector: Selector(same.collect()),
                    namespaces: vec![pod.meta.key.namespace.clone()],
                    namespace_selector: None,
                    topology_key: key.clone(),
                });
            }
        }
    }

    /// The full domains are ruled out, and not the others named, because a domain that has no node yet would do too.
    fn spread(&mut self, scene: &Scene<'_, '_>, class: &Class<'_>) {
        for (id, spread) in class.spread.iter().zip(&class.shape.constraints().spread) {
            let (tally, key, is_counted) =
                (&scene.tallies[*id], &spread.term.topology_key, class.counted_in.contains(id));
            let full = values_above(
                tally,
                tally.lowest(spread) + spread.max_skew as usize - usize::from(is_counted),
            );
            if &**key != HOSTNAME_LABEL {
                self.require(Requirement::Exists(key.to_string()));
                self.exclude(key, full);
                continue;
            }
            if !full.is_empty() {
                self.keep_away(spread.term.clone());
            }
            if is_counted && (spread.max_skew == 1 || !full.is_empty()) {
                self.keep_apart(key);
            }
        }
    }
}
