//! Chooses the instances that leave next, so that one whose drain cannot start or cannot finish holds up no other.

use super::{Roller, members::Member, zones::Zones};
use crate::{
    cluster::Placer,
    disruption::{QueueReason, Record, Rules, is_stuck, room},
    kernel::{InstanceId, Timer},
};

/// The most instances that one choice passes over. Past that, the whole pool is likely to lack room.
const PASSED_OVER_MAX: usize = 16;

impl<'a> Roller<'a> {
    /// Takes `count` of the candidates, which are in order of preference. One that is `deferred`, or whose pods
    /// would have no room, is taken only for want of another.
    pub(super) fn choose<'m>(
        &self,
        zones: &mut Zones,
        mut candidates: Vec<&'m Member<'a>>,
        deferred: &[InstanceId],
        count: usize,
    ) -> Vec<&'m Member<'a>> {
        let mut placer = Placer::new(self.situation.view);
        let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
        while chosen.len() < count && passed_over.len() < PASSED_OVER_MAX + deferred.len() {
            let Some(member) = zones.take(&mut candidates) else { break };
            let may_look = placer.work() <= room::WORK_MAX;
            if deferred.contains(&member.id) || (may_look && self.lacks_room(&mut placer, member)) {
                zones.put_back(member);
                passed_over.push(member);
            } else {
                chosen.push(member);
            }
        }
        passed_over.extend(candidates);
        let rest = count - chosen.len();
        chosen.extend(std::iter::from_fn(|| zones.take(&mut passed_over)).take(rest));
        chosen
    }

    /// Whether an outdated instance that is leaving waits for room, by the queue's account and by that of
    /// [`Self::choose`], which would otherwise choose it again.
    pub(super) fn waits_for_room(&self, member: &Member<'a>, record: &Record) -> bool {
        record.status.queue.as_ref().is_some_and(|queue| queue.reason == QueueReason::NoRoom)
            && member.is_outdated
            && self.lacks_room(&mut Placer::new(self.situation.view), member)
    }

    /// Whether the drain of an outdated instance has been stuck for long enough to give way.
    pub(super) fn is_stuck(&self, member: &Member<'a>, timer: &mut Timer) -> bool {
        let situation = self.situation.shared();
        member.is_outdated && member.node.is_some_and(|node| is_stuck(situation, node, timer))
    }

    /// Whether another outdated instance could leave now.
    pub(super) fn has_another(
        &self,
        mut zones: Zones,
        members: &[Member<'a>],
        deferred: &[InstanceId],
    ) -> bool {
        let next = self.choose(&mut zones, in_order(members, true), deferred, 1);
        let mut placer = Placer::new(self.situation.view);
        next.first().is_some_and(|it| !deferred.contains(&it.id) && !self.lacks_room(&mut placer, it))
    }

    fn lacks_room(&self, placer: &mut Placer<'a>, member: &Member<'a>) -> bool {
        let Some(node) = member.node else { return false };
        let rules = Rules::of(self.situation.shared(), Some(node));
        self.situation.shared().heeds_policies()
            && room::is_checked(&rules, node, &[])
            && placer.place(&room::departure(&rules, node, |_| false)).iter().any(room::holds)
    }
}

/// The old or the new instances that may be chosen. The oldest of the outdated go first, and of the rest the newest,
/// which hold the least.
pub(super) fn in_order<'m, 'a>(members: &'m [Member<'a>], is_old: bool) -> Vec<&'m Member<'a>> {
    let is_eligible = |it: &&Member<'_>| !it.is_leaving && it.obstacle.is_none() && it.is_old() == is_old;
    let mut candidates: Vec<_> = members.iter().filter(is_eligible).collect();
    candidates
        .sort_by_key(|it| it.node.map(|node| node.meta.created.as_second() * if is_old { 1 } else { -1 }));
    candidates
}
