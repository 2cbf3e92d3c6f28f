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

/// When each subject that is held back will be planned.
#[derive(Default)]
pub struct Debounce(BTreeMap<Subject, Instant>);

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
            self.0.entry(subject).or_insert(now + wait);
        }
        outdated.extend(self.0.extract_if(.., |_, time| *time <= now).map(|(subject, _)| subject));
        outdated
    }

    /// Whether the subject is held back. Its last plan is then out of date, so no more of its actions may be sent.
    pub fn holds(&self, subject: &Subject) -> bool {
        self.0.contains_key(subject)
    }

    pub fn next_at(&self) -> Option<Instant> {
        self.0.values().min().copied()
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
}
