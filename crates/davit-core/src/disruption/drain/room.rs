//! A voluntary drain looks for room again before it evicts, since what the queue saw may have been taken meanwhile.

use super::{Drain, staying::Staying, surge::Surge};
use crate::{
    cluster::{Placer, Pod},
    disruption::{budget::room, record::BlockerReason},
    kernel::{Timer, time::after},
};

impl Drain<'_> {
    /// Holds each pod that would otherwise be evicted, and would have nowhere to go.
    pub(super) fn hold_for_room(&self, staying: &mut [Staying<'_>], timer: &mut Timer) {
        let (situation, view) = (self.situation, self.situation.view);

        let could_go = |it: &Staying<'_>| {
            it.pod.is_serving()
                && it.pod.is_replaced_when_lost()
                && !it.is_held()
                && !it.is_refused()
                && matches!(it.surge, Surge::Clear | Surge::Unfit(_))
        };
        let applies = staying.iter().any(could_go)
            && self.evictor.is_none()
            && self.node.fence().is_some()
            && !view.is_partial()
            && room::is_checked(&self.rules, self.node, &self.disruption.records)
            && self.disruption.can_wait(situation, self.node, timer);
        if !applies {
            return;
        }
        let stays = |pod: &Pod| !self.must_leave(pod);
        let placements = Placer::new(view).place(&room::departure(&self.rules, self.node, stays));
        let has_room_soon = !placements.iter().any(room::holds)
            && room::are_in_the_way(situation, &self.disruption.records, timer);
        for placement in placements {
            let is_its = |it: &&mut Staying<'_>| it.pod.meta.uid == placement.pod.meta.uid && could_go(it);
            let Some(staying) = staying.iter_mut().find(is_its) else { continue };
            let why = match &placement.missing {
                _ if room::holds(&placement) => format!("It would have no room: {}", placement.reason),
                _ if has_room_soon => {
                    "There is room now, and the placeholders that held it are being deleted.".into()
                }
                Some(unknown) => format!("Waiting for {unknown}."),
                None => continue,
            };
            timer.set(after(situation.now, room::RECHECK));
            staying.hold = Some((BlockerReason::NoRoom, why));
        }
    }
}
