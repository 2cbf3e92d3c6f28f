//! Answers from the cloud and from live reads, kept for a while so that a storm asks each question once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::time::{after, seconds};

/// How long an answer is kept, unless its kind says otherwise.
pub(crate) const ANSWER_LIFETIME: SignedDuration = seconds(600);

/// A map whose entries expire. Expired ones are swept out now and then, as new ones are put in.
#[derive(Clone, Debug)]
pub(crate) struct Cache<K, V>(BTreeMap<K, (V, Timestamp)>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Clone> Cache<K, V> {
    pub fn get(&self, key: &K, now: Timestamp) -> Option<V> {
        self.0.get(key).filter(|(_, expiry)| *expiry > now).map(|(value, _)| value.clone())
    }

    pub fn put(&mut self, key: K, value: V, now: Timestamp, lifetime: SignedDuration) {
        if self.0.len().is_multiple_of(256) {
            self.0.retain(|_, (_, expiry)| *expiry > now);
        }
        self.0.insert(key, (value, after(now, lifetime)));
    }
}
