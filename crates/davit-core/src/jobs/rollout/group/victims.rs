//! Chooses the instances that leave next, so that one whose pods have nowhere to go holds up no other.

use super::{Roller, members::Member, zones::Zones};
use crate::{
    cluster::Placer,
    disruption::{QueueReason, Record, Rules, room},
};

/// The most instances that one choice passes over. Past that, the whole pool is likely to lack room.
const PASSED_OVER_MAX: usize = 16;

impl<'a> Roller<'a> {
    /// Takes `count` of the candidates, which are in order of preference. One whose pods would have no room is taken
    /// only for want of another, and its drain then asks for the room.
    pub(super) fn choose<'m>(
        &self,
        zones: &mut Zones,
        mut candidates: Vec<&'m Member<'a>>,
        count: usize,
    ) -> Vec<&'m Member<'a>> {
        let mut placer = Placer::new(self.situation.view);
        let (mut chosen, mut passed_over) = (Vec::new(), Vec::new());
        while chosen.len() < count && passed_over.len() < PASSED_OVER_MAX {
            let Some(member) = zones.take(&mut candidates) else { break };
            if placer.work() <= room::WORK_MAX && self.lacks_room(&mut placer, member) {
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

    /// Whether a leaving instance waits for room while another outdated one could go in its place.
    pub(super) fn should_yield(
        &self,
        leaving: &Member<'a>,
        record: &Record,
        mut zones: Zones,
        members: &[Member<'a>],
    ) -> bool {
        let mut placer = Placer::new(self.situation.view);
        let waits = record.status.queue.as_ref().is_some_and(|queue| queue.reason == QueueReason::NoRoom);
        // Both are judged as `choose` judges them, or the same instance would be chosen again.
        if !waits || !leaving.is_outdated || !self.lacks_room(&mut placer, leaving) {
            return false;
        }
        let others = in_order(members, true);
        let next = self.choose(&mut zones, others, 1);
        next.first().is_some_and(|it| !self.lacks_room(&mut placer, it))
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
