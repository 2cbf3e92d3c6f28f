//! Why the scheduler would refuse a node, in its own words and in the order of its filters.

use std::{borrow::Cow, collections::HashMap};

use super::{
    fleet::NodeId,
    room::Stock,
    scene::{ClassId, Scene},
};

type Words = Cow<'static, str>;

const UNSCHEDULABLE: &str = "node(s) were unschedulable";

impl Scene<'_, '_> {
    /// Whether a spread over few domains rules out each that has an open node.
    pub fn is_too_skewed(&self, id: ClassId) -> bool {
        let class = &self.classes[id];
        class.spread.iter().zip(&class.shape.constraints().spread).any(|(tally_id, spread)| {
            let tally = &self.tallies[*tally_id];
            let most = tally.lowest(spread) + spread.max_skew as usize
                - usize::from(class.counted_in.contains(tally_id));
            let is_full = |domain| tally.counts.get(domain).is_some_and(|count| *count > most);
            tally.closure.open.as_ref().is_some_and(|open| open.iter().all(is_full))
        })
    }

    /// The first rule about other pods that a pod of the class would break on the node.
    pub fn refusal_by_pods(&self, id: ClassId, node: NodeId) -> Option<&'static str> {
        let class = &self.classes[id];
        self.fleet
            .charge(class.spread.len() + class.attracted.len() + class.averse.len() + class.repelled.len());
        for (tally, spread) in class.spread.iter().zip(&class.shape.constraints().spread) {
            let Some(count) = self.tallies[*tally].at(node) else {
                return Some("node(s) didn't match pod topology spread constraints (missing required label)");
            };
            let with_own = count + usize::from(class.counted_in.contains(tally));
            if with_own > self.tallies[*tally].lowest(spread) + spread.max_skew as usize {
                return Some("node(s) didn't match pod topology spread constraints");
            }
        }
        // The first of some pods that are drawn to each other may go wherever the labels are.
        let is_first = class
            .attracted
            .iter()
            .all(|it| self.tallies[*it].counts.is_empty() && class.counted_in.contains(it));
        let is_occupied = |tally: &usize| self.tallies[*tally].at(node).is_some_and(|count| count > 0);
        if !class
            .attracted
            .iter()
            .all(|it| self.tallies[*it].at(node).is_some_and(|count| is_first || count > 0))
        {
            Some("node(s) didn't match pod affinity rules")
        } else if class.averse.iter().any(is_occupied) {
            Some("node(s) didn't match pod anti-affinity rules")
        } else {
            class
                .repelled
                .iter()
                .any(is_occupied)
                .then_some("node(s) didn't satisfy existing pods anti-affinity rules")
        }
    }

    /// Tells what the first filter that refuses the open node says. Returns whether that rests on other pods.
    fn refusals(&self, class: ClassId, id: NodeId, mut tell: impl FnMut(Words)) -> bool {
        let (shape, node) = (&self.classes[class].shape, self.fleet.nodes[id]);
        if !shape.nodes.allows(self.fleet, id) {
            tell(match shape.nodes.rule().barring_taint(node) {
                _ if shape.nodes.rule().is_cordoned_off(node) => UNSCHEDULABLE.into(),
                Some(taint) => {
                    format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value).into()
                }
                None => "node(s) didn't match Pod's node affinity/selector".into(),
            });
            return false;
        }
        let room = self.room(id);
        if !room.has_ports_for(&shape.needs) {
            tell("node(s) didn't have free ports for the requested pod ports".into());
            return false;
        }
        let (mut lacks_resource, mut lacks_attachment) = (false, false);
        for (stock, amount) in shape.needs.amounts() {
            // The filter for attach limits is never reached by a pod that lacks a resource.
            if (lacks_resource && matches!(stock, Stock::Attachments(_))) || amount <= room.left(stock) {
                continue;
            }
            match stock {
                Stock::Pods => tell("Too many pods".into()),
                Stock::Cpu => tell("Insufficient cpu".into()),
                Stock::Memory => tell("Insufficient memory".into()),
                Stock::Named(name) => tell(format!("Insufficient {name}").into()),
                Stock::Attachments(_) => lacks_attachment = true,
            }
            lacks_resource |= !matches!(stock, Stock::Attachments(_));
        }
        let words = if lacks_resource {
            None
        } else if shape.is_claim_taken {
            Some(
                "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode",
            )
        } else if lacks_attachment {
            Some("node(s) exceed max volume count")
        } else if shape.volumes.allows(self.fleet, id) {
            self.refusal_by_pods(class, id).map(Words::from).into_iter().for_each(tell);
            return true;
        } else if shape.volumes.rule().matches_affinity(node) {
            Some("node(s) had no available volume zone")
        } else {
            Some("node(s) didn't match PersistentVolume's node affinity")
        };
        words.map(Words::from).into_iter().for_each(tell);
        false
    }

    /// What the scheduler would say of the first pod of the class that finds no node, were there no other pods.
    ///
    /// `known` keeps, by twin, what is said where no node comes as far as the rules about other pods.
    pub fn failure(&mut self, class: ClassId, known: &mut HashMap<ClassId, String>) -> String {
        let twin = self.classes[class].twin;
        if let Some(words) = known.get(&twin) {
            return words.clone();
        }
        let (mut landed, mut start) = (0, 0);
        while landed < self.classes[class].count
            && !self.fleet.is_spent()
            && let Some(position) = self.search(class, start)
        {
            self.land(class, self.open[position]);
            (landed, start) = (landed + 1, position);
        }
        let (mut counts, mut is_common) = (Vec::<(Words, usize)>::new(), landed == 0);
        let mut count = |words: Words, nodes| match counts.iter_mut().find(|(known, _)| *known == words) {
            Some((_, count)) => *count += nodes,
            None => counts.push((words, nodes)),
        };
        self.fleet.charge(2 * self.open.len());
        for node in &self.open {
            is_common &= !self.refusals(class, *node, |words| count(words, 1));
        }
        self.clear();
        let closed = if self.are_lost { 0 } else { self.closed.len() };
        if closed > 0 {
            count(UNSCHEDULABLE.into(), closed);
        }
        let mut clauses: Vec<_> = counts.iter().map(|(words, count)| format!("{count} {words}")).collect();
        clauses.sort();
        let words: String = match self.open.len() + closed {
            0 => "no nodes available to schedule pods".into(),
            all => format!("0/{all} nodes are available: {}.", clauses.join(", ")),
        };
        if is_common {
            known.insert(twin, words.clone());
        }
        words
    }
}
