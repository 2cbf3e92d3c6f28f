//! Answers from the cloud, kept for a while so that a storm asks each question once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::{
    model::{Hook, Name, Power},
    time::{after, seconds},
};

const LIFETIME: SignedDuration = seconds(600);
/// Tags reach a new instance with a delay, so their absence is soon asked about again.
const UNTAGGED_LIFETIME: SignedDuration = seconds(15);

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// Whether the instance has the managed tag.
    Tagged { instance: Name, is_tagged: bool },
    /// How long the hook holds a machine after each heartbeat.
    HookTimeout { hook: Hook, timeout: SignedDuration },
    /// The time that comes with it is when the cloud was asked.
    Power { instance: Name, power: Power },
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    tags: Cache<Name, bool>,
    timeouts: Cache<(String, String), SignedDuration>,
    power: Cache<Name, (Power, Timestamp)>,
}

impl Facts {
    pub fn is_tagged(&self, instance: &Name, now: Timestamp) -> Option<bool> {
        self.tags.get(instance, now)
    }

    pub fn hook_timeout(&self, hook: &Hook, now: Timestamp) -> Option<SignedDuration> {
        self.timeouts.get(&(hook.group.clone(), hook.name.clone()), now)
    }

    /// With the time at which it was asked.
    pub fn power(&self, instance: &Name, now: Timestamp) -> Option<(Power, Timestamp)> {
        self.power.get(instance, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    pub(super) fn learn(&mut self, fact: Fact, now: Timestamp) {
        match fact {
            Fact::Tagged { instance, is_tagged } => {
                self.tags.put(instance, is_tagged, now, if is_tagged { LIFETIME } else { UNTAGGED_LIFETIME });
            }
            Fact::Power { instance, power } => self.power.put(instance, (power, now), now, LIFETIME),
            Fact::HookTimeout { hook, timeout } => {
                self.timeouts.put((hook.group, hook.name), timeout, now, LIFETIME)
            }
        }
    }
}

#[derive(Clone, Debug)]
struct Cache<K, V>(BTreeMap<K, (V, Timestamp)>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Copy> Cache<K, V> {
    fn get(&self, key: &K, now: Timestamp) -> Option<V> {
        self.0.get(key).filter(|(_, expiry)| *expiry > now).map(|(value, _)| *value)
    }

    fn put(&mut self, key: K, value: V, now: Timestamp, lifetime: SignedDuration) {
        if self.0.len().is_multiple_of(256) {
            self.0.retain(|_, (_, expiry)| *expiry > now);
        }
        self.0.insert(key, (value, after(now, lifetime)));
    }
}
