//! Answers from the cloud and from live reads, kept for a while so that a storm asks each question once.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use crate::{
    model::{Group, Hook, HookLook, Name, OwnerLook, PoolLook, Power, Reference},
    time::{after, seconds},
};

const LIFETIME: SignedDuration = seconds(600);
const OWNER_LIFETIME: SignedDuration = seconds(3600);
/// Tags reach a new instance with a delay, so their absence is soon asked about again.
const UNTAGGED_LIFETIME: SignedDuration = seconds(15);

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// Whether the instance has the managed tag.
    Tagged {
        instance: Name,
        is_tagged: bool,
    },
    Hook {
        hook: Hook,
        look: HookLook,
    },
    /// The time that comes with it is when the cloud was asked.
    Power {
        instance: Name,
        power: Power,
    },
    Group {
        requester: Name,
        look: Arc<GroupLook>,
    },
    /// The time that comes with it is when the cloud was asked.
    Pool {
        instance: Name,
        pool: PoolLook,
    },
    Owner {
        owner: Reference,
        look: Arc<OwnerLook>,
    },
    /// When the webhook's Lease was last renewed, if there is one.
    Admission(Option<Timestamp>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupLook {
    /// `None` if there is no such group.
    pub group: Option<Group>,
    /// The rollout's state when it asked, so that no look from before a change is taken for one after it.
    pub dedup_key: String,
    /// It took in instance refreshes and failed launches.
    pub is_thorough: bool,
    pub asked_at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    tags: Cache<Name, bool>,
    hooks: Cache<(String, String), HookLook>,
    power: Cache<Name, (Power, Timestamp)>,
    groups: Cache<Name, Arc<GroupLook>>,
    pools: Cache<Name, (PoolLook, Timestamp)>,
    owners: Cache<Reference, (Arc<OwnerLook>, Timestamp)>,
    admission: Option<(Option<Timestamp>, Timestamp)>,
}

impl Facts {
    pub fn is_tagged(&self, instance: &Name, now: Timestamp) -> Option<bool> {
        self.tags.get(instance, now)
    }

    pub fn hook(&self, hook: &Hook, now: Timestamp) -> Option<HookLook> {
        self.hooks.get(&(hook.group.clone(), hook.name.clone()), now)
    }

    /// With the time at which it was asked.
    pub fn power(&self, instance: &Name, now: Timestamp) -> Option<(Power, Timestamp)> {
        self.power.get(instance, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    pub fn group(&self, requester: &Name, now: Timestamp) -> Option<Arc<GroupLook>> {
        self.groups.get(requester, now).filter(|look| look.asked_at <= now)
    }

    /// With the time at which it was asked, here and below.
    pub fn pool(&self, instance: &Name, now: Timestamp) -> Option<(PoolLook, Timestamp)> {
        self.pools.get(instance, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    pub fn owner(&self, owner: &Reference, now: Timestamp) -> Option<(Arc<OwnerLook>, Timestamp)> {
        self.owners.get(owner, now).filter(|(_, asked_at)| *asked_at <= now)
    }

    pub fn admission(&self, now: Timestamp) -> Option<(Option<Timestamp>, Timestamp)> {
        self.admission.filter(|(_, asked_at)| *asked_at <= now)
    }

    pub(super) fn learn(&mut self, fact: Fact, now: Timestamp) {
        match fact {
            Fact::Tagged { instance, is_tagged } => {
                self.tags.put(instance, is_tagged, now, if is_tagged { LIFETIME } else { UNTAGGED_LIFETIME });
            }
            Fact::Power { instance, power } => self.power.put(instance, (power, now), now, LIFETIME),
            Fact::Group { requester, look } => self.groups.put(requester, look, now, LIFETIME),
            Fact::Pool { instance, pool } => self.pools.put(instance, (pool, now), now, LIFETIME),
            Fact::Owner { owner, look } => self.owners.put(owner, (look, now), now, OWNER_LIFETIME),
            Fact::Admission(renewed_at) => self.admission = Some((renewed_at, now)),
            Fact::Hook { hook, look } => self.hooks.put((hook.group, hook.name), look, now, LIFETIME),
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

impl<K: Ord, V: Clone> Cache<K, V> {
    fn get(&self, key: &K, now: Timestamp) -> Option<V> {
        self.0.get(key).filter(|(_, expiry)| *expiry > now).map(|(value, _)| value.clone())
    }

    fn put(&mut self, key: K, value: V, now: Timestamp, lifetime: SignedDuration) {
        if self.0.len().is_multiple_of(256) {
            self.0.retain(|_, (_, expiry)| *expiry > now);
        }
        self.0.insert(key, (value, after(now, lifetime)));
    }
}
