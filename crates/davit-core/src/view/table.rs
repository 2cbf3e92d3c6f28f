//! The objects of one kind, merged from a watch and from the replies to davit's own calls.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{Key, Meta, Name, Object};

#[derive(Clone, Debug)]
pub enum Update<T> {
    /// Everything that existed at `version`.
    Listed { items: Vec<T>, version: u64 },
    /// From the watch, in order.
    Changed(T),
    /// From the watch, in order.
    Deleted(Meta),
    /// The watch has delivered all that happened before this time.
    Current(Timestamp),
    /// A reply to a write or a live read, which may be ahead of the watch or behind it.
    Fetched(T),
    /// A live read found this object gone.
    Missing(Meta),
}

/// An object that an update replaced, added or removed.
pub(super) struct Change<T> {
    pub key: Key,
    pub old: Option<T>,
}

/// Never goes back: an object is only ever replaced by a later version of itself or of its successor.
#[derive(Clone, Debug)]
pub struct Table<T> {
    items: BTreeMap<Key, T>,
    watched_version: u64,
    /// UIDs known to be gone whose deletion the watch has yet to deliver.
    missing: BTreeSet<Name>,
    current_as_of: Option<Timestamp>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), watched_version: 0, missing: BTreeSet::new(), current_as_of: None }
    }
}

impl<T: Object> Table<T> {
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.items.get(key)
    }

    pub fn named(&self, name: &Name) -> Option<&T> {
        self.items.get(&Key::cluster(name.clone()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.values()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a Name) -> impl Iterator<Item = &'a T> {
        let first = Key::new(namespace.clone(), Name::default());
        self.items
            .range(first..)
            .take_while(move |(key, _)| key.namespace == *namespace)
            .map(|(_, item)| item)
    }

    /// `None` until the first list is in.
    pub fn current_as_of(&self) -> Option<Timestamp> {
        self.current_as_of
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut T> {
        self.items.get_mut(key)
    }

    pub(super) fn apply(&mut self, update: Update<T>) -> Vec<Change<T>> {
        let change = match update {
            Update::Listed { items, version } => return self.replace(items, version),
            Update::Changed(item) => {
                self.watched_version = self.watched_version.max(item.meta().version);
                self.put(item)
            }
            Update::Deleted(meta) => {
                self.watched_version = self.watched_version.max(meta.version);
                self.missing.remove(&meta.uid);
                self.remove_if(meta.key, |held| held.version <= meta.version)
            }
            Update::Current(time) => {
                self.current_as_of = Some(time);
                None
            }
            // The watch has passed this version, so the object is here already or has since been deleted.
            Update::Fetched(item) if item.meta().version <= self.watched_version => None,
            Update::Fetched(item) => self.put(item),
            Update::Missing(meta) => {
                let change = self.remove_if(meta.key, |held| held.uid == meta.uid);
                if change.is_some() {
                    self.missing.insert(meta.uid);
                }
                change
            }
        };
        change.into_iter().collect()
    }

    fn put(&mut self, item: T) -> Option<Change<T>> {
        let meta = item.meta();
        let is_news = self.items.get(&meta.key).is_none_or(|held| held.meta().version < meta.version);
        if !is_news || self.missing.contains(&meta.uid) {
            return None;
        }
        let key = meta.key.clone();
        Some(Change { old: self.items.insert(key.clone(), item), key })
    }

    fn remove_if(&mut self, key: Key, is_meant: impl Fn(&Meta) -> bool) -> Option<Change<T>> {
        is_meant(self.items.get(&key)?.meta()).then(|| Change { old: self.items.remove(&key), key })
    }

    fn replace(&mut self, items: Vec<T>, version: u64) -> Vec<Change<T>> {
        // Versions go back only when etcd is restored from a backup, and then nothing held can be trusted.
        let was_restored = version < self.watched_version;
        self.watched_version = version;
        let listed: BTreeSet<&Name> = items.iter().map(|item| &item.meta().uid).collect();
        self.missing.retain(|uid| !was_restored && listed.contains(uid));
        let vanished = self.items.extract_if(.., |_, held| {
            let meta = held.meta();
            was_restored || (meta.version <= version && !listed.contains(&meta.uid))
        });
        let mut changes: Vec<_> = vanished.map(|(key, old)| Change { key, old: Some(old) }).collect();
        changes.extend(items.into_iter().filter_map(|item| self.put(item)));
        changes
    }
}
