//! Whether the pod that would follow an evicted one gets a new size, is admitted and is placed.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{Resizer, case::Case, fit};
use crate::{
    cluster::{Amounts, Pod, Resource, ResourceQuota, Size},
    disruption::Turn,
    jobs::vpa::{
        model::Vpa,
        sizing::{Demand, advise, sizes_of},
    },
    kernel::{
        Key, Uid,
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

impl Replacement<'_, '_> {
    /// Why there would be no replacement, in a sentence. `going` are the workload's other pods that have a turn, and
    /// `reserved` is what [`Self::reserved`] gives.
    pub fn obstacle(&self, going: &BTreeSet<&Uid>, reserved: Size) -> Option<String> {
        let Case { pod, current, .. } = self.case;
        let ranges = &self.resizer.ranges;
        let containers = &pod.sizing.containers;
        let advice = advise(self.vpa, ranges, containers, &ranges.with_defaults(&self.case.base()));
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
            return Some(format!("A pod of the new size would be refused, as {refusal}."));
        }
        let is_resized = advice.iter().zip(current).any(|(new, old)| {
            Resource::ALL
                .into_iter()
                .any(|it| new.target[it].if_set().is_some_and(|target| target != old.requests[it]))
        });
        if !is_resized {
            return Some("A LimitRange's defaults would leave a new pod with the same requests.".into());
        }
        let leaves =
            |it: &Pod| self.leaves_first && (it.meta.uid == pod.meta.uid || going.contains(&it.meta.uid));
        // A pod that has no node loses nothing, and an autoscaler may add a node for the new size.
        let is_placed =
            pod.node.is_none() || fit::fits(self.resizer.situation.view, pod, sizes, count, leaves);
        (!is_placed).then(|| "No node has room for a pod of the new size.".into())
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
