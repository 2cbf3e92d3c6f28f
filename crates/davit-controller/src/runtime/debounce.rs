//! Holds back the plans that look at many objects, so that no fence waits for one and a storm does not repeat them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use davit_core::kernel::Subject;
use tokio::time::Instant;

/// The wait for each node or pod that a plan reads: 250 ms for the largest cluster, or about 25 times what the plan
/// takes.
const WAIT_EACH: Duration = Duration::from_micros(50);
/// With fewer objects than this, a plan costs less than a timer.
const BREADTH_MIN: usize = 10;

/// One turn of the loop starts no further plan that was held back once those so far look at this many objects.
const TURN_BREADTH_MAX: usize = 2000;
/// The pause after such a turn, in which notices are read and fences go out.
const TURN_PAUSE: Duration = Duration::from_millis(1);

/// When each subject that is held back will be planned.
#[derive(Default)]
pub struct Debounce {
    held: BTreeMap<Subject, Instant>,
    /// The last turn left subjects that were due.
    is_behind: bool,
    paused_until: Option<Instant>,
}

impl Debounce {
    /// The subjects to plan now.
    pub fn due(
        &mut self,
        mut outdated: BTreeSet<Subject>,
        breadth_of: impl Fn(&Subject) -> usize,
        now: Instant,
    ) -> BTreeSet<Subject> {
        for subject in outdated.extract_if(.., |subject| breadth_of(subject) >= BREADTH_MIN) {
            let wait = WAIT_EACH.saturating_mul(breadth_of(&subject).try_into().unwrap_or(u32::MAX));
            self.held.entry(subject).or_insert(now + wait);
        }
        // A node that was held back may have had a notice since.
        for subject in &outdated {
            self.held.remove(subject);
        }
        if self.paused_until.is_some_and(|time| now < time) {
            return outdated;
        }
        let mut due: Vec<_> = self.held.iter().filter(|(_, time)| **time <= now).collect();
        due.sort_by_key(|(_, time)| **time);
        let mut breadth = 0;
        let is_within = |subject: &&Subject| {
            let has_room = breadth < TURN_BREADTH_MAX;
            breadth += breadth_of(subject);
            has_room
        };
        let taken: Vec<_> = due.iter().map(|(subject, _)| *subject).take_while(is_within).cloned().collect();
        self.is_behind = taken.len() < due.len();
        for subject in taken {
            self.held.remove(&subject);
            outdated.insert(subject);
        }
        outdated
    }

    /// Ends a turn, and returns when the next subject is due.
    pub fn end_turn(&mut self, now: Instant) -> Option<Instant> {
        if std::mem::take(&mut self.is_behind) {
            self.paused_until = Some(now + TURN_PAUSE);
        }
        let next = self.held.values().min().copied()?;
        Some(self.paused_until.map_or(next, |time| time.max(next)))
    }

    /// Whether the subject is held back. Its last plan is then out of date, so no more of its actions may be sent.
    pub fn holds(&self, subject: &Subject) -> bool {
        self.held.contains_key(subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_planned_at_once_and_the_queue_once_for_a_stream_of_changes() {
        let (mut debounce, start, node) = (Debounce::default(), Instant::now(), Subject::Node("a".into()));
        let breadth_of = |subject: &Subject| if *subject == node { 0 } else { 5000 };
        let mut turn = |millis| {
            let outdated = [node.clone(), Subject::Queue].into();
            debounce.due(outdated, breadth_of, start + Duration::from_millis(millis)).len()
        };
        assert_eq!([0, 100, 249, 250, 251].map(&mut turn), [1, 1, 1, 2, 1]);
        assert!(debounce.holds(&Subject::Queue));
    }

    #[test]
    fn drains_that_place_pods_are_planned_one_a_turn_and_urgent_work_waits_for_none() {
        let (mut debounce, start) = (Debounce::default(), Instant::now());
        let [a, b, c] = ["a", "b", "c"].map(|name| Subject::Node(name.into()));
        assert!(debounce.due([a.clone(), b.clone(), c.clone()].into(), |_| 5000, start).is_empty());
        let now = debounce.end_turn(start).unwrap();
        assert_eq!(debounce.due([].into(), |_| 5000, now), [a].into());
        let next = debounce.end_turn(now).unwrap();
        assert!(next > now);
        let breadth_of = |subject: &Subject| if *subject == c { 0 } else { 5000 };
        assert_eq!(debounce.due([c.clone()].into(), breadth_of, now), [c.clone()].into());
        assert!(!debounce.holds(&c));
        assert_eq!(debounce.due([].into(), breadth_of, next), [b].into());
    }
}
