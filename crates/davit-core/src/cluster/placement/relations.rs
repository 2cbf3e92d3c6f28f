//! Ties the classes of a scene to the pods that their affinity and spread are about, and to those that repel them.
//!
//! Upstream:
//! <https://github.com/kubernetes/kubernetes/blob/master/pkg/scheduler/framework/plugins/interpodaffinity/filtering.go>

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    slice,
};

use super::{
    residents::{Holders, LabelIndex, Members, covers},
    scene::{ClassId, Scene, TallyId},
    shape::{Doubt, Shape},
    topology::{Closure, Division, Tally},
};
use crate::{
    cluster::PodTerm,
    kernel::{Labels, Name},
};

/// Makes a scene's tallies. Classes that count the same pods in the same way share one.
struct Relater<'s, 'f, 'a> {
    scene: &'s mut Scene<'f, 'a>,
    classes: LabelIndex<'s>,
    shared: HashMap<(&'s [PodTerm], Division), TallyId>,
    closures: HashMap<Division, Rc<Closure>>,
}

impl<'a> Scene<'_, 'a> {
    pub(super) fn relate(&mut self) {
        let shapes: Vec<Rc<Shape>> = self.classes.iter().map(|it| it.shape.clone()).collect();
        let namespaces: BTreeSet<_> =
            shapes.iter().map(|it| it.namespace.clone()).chain([Name::default()]).collect();
        let repellers: Vec<_> = namespaces.iter().map(|it| self.fleet.repellers(it)).collect();
        if repellers.iter().all(|it| it.is_empty())
            && shapes.iter().all(|it| it.constraints().terms().next().is_none())
        {
            return;
        }
        let labels: Vec<Labels> = self.classes.iter().map(|it| it.labels.clone()).collect();
        let classes = LabelIndex::new(self.fleet, labels.iter().collect());
        let mut relater = Relater { scene: self, classes, shared: HashMap::new(), closures: HashMap::new() };
        let (mut positions, mut averse) = (HashMap::new(), Vec::new());
        for (class, shape) in shapes.iter().enumerate() {
            relater.tally_terms(class, shape);
            for term in &shape.constraints().anti_affinity {
                let position = *positions.entry(term).or_insert(averse.len());
                if position == averse.len() {
                    averse.push((term, Vec::new()));
                }
                averse[position].1.push(class);
            }
        }
        for (term, holders) in averse {
            relater.repel(term, None, holders);
        }
        for (term, holders) in repellers.iter().flat_map(|it| it.iter()) {
            relater.repel(term, Some(holders), Vec::new());
        }
    }
}

impl<'s, 'a> Relater<'s, '_, 'a> {
    fn tally_terms(&mut self, class: ClassId, shape: &'s Shape) {
        if self.scene.fleet.is_spent() {
            return;
        }
        let constraints = shape.constraints();
        // A pod satisfies affinity only if it matches every term.
        for term in &constraints.affinity {
            let tally = self.selected(&constraints.affinity, Division::by(&term.topology_key));
            self.scene.classes[class].attracted.push(tally);
        }
        for term in &constraints.anti_affinity {
            let tally = self.selected(slice::from_ref(term), Division::by(&term.topology_key));
            self.scene.classes[class].averse.push(tally);
        }
        for spread in &constraints.spread {
            let division = Division::for_spread(spread, &constraints.spread, &shape.nodes);
            let tally = self.selected(slice::from_ref(&spread.term), division);
            self.scene.classes[class].spread.push(tally);
        }
    }

    /// The tally of the pods that all of these terms select.
    fn selected(&mut self, terms: &'s [PodTerm], division: Division) -> TallyId {
        let (fleet, key) = (self.scene.fleet, (terms, division));
        fleet.charge(50);
        if let Some(known) = self.shared.get(&key) {
            return *known;
        }
        let mut sources = self.classes.matching(fleet, &terms[0].selector);
        sources.retain(|class| {
            let class = &self.scene.classes[*class];
            terms.iter().all(|it| {
                it.selector.matches(&class.labels) && covers(fleet.view, it, &class.shape.namespace)
            })
        });
        let tally = self.add(&key.1, fleet.selected_by(terms), sources);
        self.shared.insert(key, tally);
        tally
    }

    /// Keeps the classes that the term selects away from those who have it: pods on nodes, or other classes.
    fn repel(&mut self, term: &PodTerm, holders: Option<&Holders<'a>>, sources: Vec<ClassId>) {
        let fleet = self.scene.fleet;
        if fleet.is_spent() {
            return;
        }
        let unknown = if term.reads_namespaces() { fleet.view.namespaces().known().err() } else { None };
        let mut selected = self.classes.matching(fleet, &term.selector);
        selected.retain(|class| {
            let class = &mut self.scene.classes[*class];
            match &unknown {
                Some(kind) if !term.namespaces.contains(&class.shape.namespace) => {
                    class.doubt.get_or_insert_with(|| Doubt::Missing(kind.clone()));
                    false
                }
                _ => covers(fleet.view, term, &class.shape.namespace),
            }
        });
        if !selected.is_empty() {
            let members = holders.map(|it| it.members(fleet)).unwrap_or_default();
            let tally = self.add(&Division::by(&term.topology_key), members, sources);
            for class in selected {
                self.scene.classes[class].repelled.push(tally);
            }
        }
    }

    fn add(&mut self, division: &Division, members: Members<'a>, sources: Vec<ClassId>) -> TallyId {
        let (id, scene) = (self.scene.tallies.len(), &mut *self.scene);
        for class in &sources {
            scene.classes[*class].counted_in.push(id);
        }
        let domains = scene.fleet.domains(division);
        let closure =
            self.closures.entry(division.clone()).or_insert_with(|| domains.closure(&scene.closed).into());
        let leaves_out_closed = scene.are_lost || division.leaves_out_fenced();
        let mut tally = Tally::new(domains, closure.clone(), leaves_out_closed, members, sources);
        tally.start_with(scene.count(&tally, |node, pod| scene.stays(node, pod)));
        scene.tallies.push(tally);
        id
    }
}
