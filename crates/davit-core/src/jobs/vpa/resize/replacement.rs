//! Whether the pod that would follow an evicted one gets a new size, is admitted and is placed.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{Resizer, case::Case, shrink::keep_earlier_memory};
use crate::{
    cluster::{Amounts, Demand, Departure, Move, Placement, Placer, Pod, Resource, ResourceQuota, Size},
    disruption::Turn,
    jobs::vpa::{
        model::Vpa,
        sizing::{advise, sizes_of},
    },
    kernel::{
        Key, Uid, Unknown,
        time::{after, is_future, seconds},
    },
};

/// How long after its turn an evicted pod that has gone may still lack its replacement.
const CREATION_TIME: SignedDuration = seconds(15);

/// The pod that would follow the one in `case`.
pub(super) struct Replacement<'a, 'r> {
    pub resizer: &'r Resizer<'a>,
    pub vpa: &'a Vpa,
    pub case: &'r Case<'a, 'r>,
    pub quotas: Vec<&'a ResourceQuota>,
    /// Whether the old pod stops first, as it does without a surge.
    pub leaves_first: bool,
}

impl<'a> Replacement<'a, '_> {
    /// Why there would be no replacement, in a sentence. `going` are the workload's other pods that have a turn, and
    /// `reserved` is what [`Self::reserved`] gives. It fails if that cannot be told for want of a kind.
    pub fn obstacle(&self, going: &BTreeSet<&Uid>, reserved: Size) -> Result<Option<String>, Unknown> {
        let Case { pod, current, .. } = self.case;
        let ranges = &self.resizer.ranges;
        let containers = &pod.sizing.containers;
        let mut advice = advise(self.vpa, ranges, containers, &ranges.with_defaults(&self.case.base()));
        keep_earlier_memory(self.vpa, pod, &mut advice);
        let (sizes, count) = (&sizes_of(&advice), 1 + going.len());
        let demand = Demand {
            sizing: &pod.sizing,
            sizes,
            count: count.try_into().unwrap_or(u32::MAX),
            replaces: self.leaves_first.then_some(current),
            reserved,
        };
        if let Some(refusal) =
            ranges.refusal_of_new(containers, sizes).or_else(|| demand.refusal(self.quotas.iter().copied()))
        {
            return Ok(Some(format!("A pod of the new size would be refused, as {refusal}.")));
        }
        let is_resized = advice.iter().zip(current).any(|(new, old)| {
            Resource::ALL
                .into_iter()
                .any(|it| new.target[it].if_set().is_some_and(|target| target != old.requests[it]))
        });
        if !is_resized {
            return Ok(Some("A LimitRange's defaults would leave a new pod with the same requests.".into()));
        }
        // A pod that has no node loses nothing, and an autoscaler may add a node for the new size.
        if pod.node.is_none() {
            return Ok(None);
        }
        // What davit does not model, such as another scheduler, would otherwise keep a pod from its size for ever.
        // A place that hangs on luck or on preemption is not good enough.
        match self.placement(sizes, going) {
            Some(Placement { missing: Some(kind), .. }) => Err(kind),
            Some(Placement { is_likely: false, reason, .. }) => {
                Ok(Some(format!("No node has room for a pod of the new size. {reason}")))
            }
            _ => Ok(None),
        }
    }

    /// The verdict on a pod of these sizes, beside the replacements of the pods that are going.
    fn placement(&self, sizes: &[Size], going: &BTreeSet<&Uid>) -> Option<Placement<'a>> {
        let own = self.case.pod;
        let resized = |pod| Move { pod, is_surged: !self.leaves_first, sizes: Some(sizes.to_vec()) };
        let others = self.resizer.pods.iter().copied().filter(|pod| going.contains(&pod.meta.uid));
        let departure = Departure {
            others: others.map(resized).collect(),
            moves: vec![resized(own)],
            ..Departure::default()
        };
        Placer::new(self.resizer.situation.view).place(&departure).pop()
    }

    /// What the namespace's other evictions will take of its quotas. Of two that have yet to happen, the earlier turn wins.
    pub fn reserved(&self, own: Option<&Turn>) -> Size {
        let (view, now) = (self.resizer.situation.view, self.resizer.situation.now);
        let namespace = &self.vpa.meta.key.namespace;
        let is_ahead = |vpa: &Vpa, turn: &Turn| {
            let is_within = |span| !is_future(turn.at, now) && now < after(turn.at, span);
            let pod = view.pods().last_seen().get(&Key::new(namespace.clone(), turn.pod.clone()));
            match pod.filter(|pod| pod.meta.uid == turn.uid) {
                None => is_within(CREATION_TIME),
                Some(Pod { grace_ends: Some(time), .. }) => now < after(*time, CREATION_TIME),
                Some(_) => {
                    vpa.meta.key != self.vpa.meta.key
                        && is_within(Turn::LIFETIME)
                        && own.is_none_or(|own| (turn.since, &turn.uid) < (own.since, &own.uid))
                }
            }
        };
        let mut sum = Size::default();
        if self.quotas.is_empty() {
            return sum;
        }
        for vpa in view.vpas().last_seen().in_namespace(namespace) {
            for size in
                vpa.note.turns.iter().filter(|turn| is_ahead(vpa, turn)).filter_map(|turn| turn.reserves)
            {
                sum.requests = Amounts::of(|it| sum.requests[it] + size.requests[it]);
                sum.limits = Amounts::of(|it| sum.limits[it] + size.limits[it]);
            }
        }
        sum
    }
}
