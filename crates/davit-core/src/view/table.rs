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

/// What an update says about its watch.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The name of the kind's type.
    pub kind: &'static str,
    /// The watch reports that it is current.
    pub is_heartbeat: bool,
    /// The version in a reply, which the watch must reach too.
    pub fetched: Option<u64>,
}

impl<T: Object> Update<T> {
    pub fn stamp(&self) -> Stamp {
        Stamp {
            kind: std::any::type_name::<T>(),
            is_heartbeat: matches!(self, Self::Current(_)),
            fetched: if let Self::Fetched(item) = self { Some(item.meta().version) } else { None },
        }
    }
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

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.items.values()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (first, namespace) = (Key::new(namespace.clone(), Name::default()), namespace.clone());
        self.items.range(first..).take_while(move |(key, _)| key.namespace == namespace).map(|(_, item)| item)
    }

    /// `None` until the first list is in.
    pub fn current_as_of(&self) -> Option<Timestamp> {
        self.current_as_of
    }

    /// Whether an object that existed at this version would be here, had it not been deleted since.
    pub fn has_seen(&self, version: u64) -> bool {
        version <= self.watched_version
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Node;

    fn node(uid: u64, version: u64) -> Node {
        Node {
            meta: Meta { key: Key::cluster("n"), uid: uid.to_string().into(), version, ..Meta::default() },
            ..Node::default()
        }
    }

    fn held(table: &Table<Node>) -> Option<u64> {
        table.iter().next().map(|node| node.meta.version)
    }

    #[test]
    fn replies_racing_a_lagging_watch_never_take_the_view_back() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // The server's history of one name: its state at each version, from 1.
            let (mut states, mut uid) = (vec![None::<Node>], 0);
            for version in 1..30 {
                let existed = states.last().unwrap().is_some();
                uid += u64::from(!existed);
                states.push((!existed || rng.u8(..4) > 0).then(|| node(uid, version)));
            }
            let (mut table, mut watched, mut newest) = (Table::default(), 0, 0);
            while watched < states.len() - 1 {
                match (rng.u8(..5), &states[rng.usize(..states.len())]) {
                    (0 | 1, Some(reply)) => table.apply(Update::Fetched(reply.clone())),
                    (2, _) => {
                        watched = rng.usize(watched..states.len().min(watched + 4));
                        table.apply(Update::Listed {
                            items: states[watched].iter().cloned().collect(),
                            version: watched as u64,
                        })
                    }
                    _ => {
                        watched += 1;
                        let deleted =
                            || Meta { version: watched as u64, ..states[watched - 1].clone().unwrap().meta };
                        table.apply(
                            states[watched]
                                .clone()
                                .map_or_else(|| Update::Deleted(deleted()), Update::Changed),
                        )
                    }
                };
                let version = held(&table).unwrap_or(watched as u64);
                assert!(version >= newest, "seed {seed}");
                newest = version;
            }
            assert_eq!(table.iter().next(), states[watched].as_ref(), "seed {seed}");
        }
    }

    #[test]
    fn an_object_found_missing_is_not_revived_by_a_lagging_watch() {
        let mut table = Table::default();
        table.apply(Update::Changed(node(1, 1)));
        table.apply(Update::Missing(node(1, 1).meta));
        table.apply(Update::Changed(node(1, 2)));
        assert_eq!(held(&table), None);
    }

    #[test]
    fn a_list_from_a_restored_server_replaces_everything() {
        let mut table = Table::default();
        table.apply(Update::Changed(node(1, 90)));
        table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
        assert_eq!(held(&table), Some(7));
    }
}
