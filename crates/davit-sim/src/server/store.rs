//! What etcd is to the real server: current objects, and every change in order.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{Kind, Object};

/// Just short of a power of ten, so that comparing versions as text goes wrong in every run.
const FIRST_REVISION: u64 = 900;
/// The writes to kinds that are not modelled, between a backup and its restore.
const VERSIONS_LOST: u64 = 5_000;

type Objects = [BTreeMap<String, Arc<Object>>; Kind::ALL.len()];

/// One write.
#[derive(Clone, Debug)]
pub struct Change {
    pub at: Timestamp,
    pub before: Option<Arc<Object>>,
    /// For a removal, the last state under the revision of the removal.
    pub object: Arc<Object>,
    pub removed: bool,
}

impl Change {
    /// The object as the write left it, unless it was removed.
    pub fn after(&self) -> Option<&Arc<Object>> {
        if self.removed { None } else { Some(&self.object) }
    }
}

/// A snapshot of etcd.
pub struct Backup {
    objects: Objects,
    version: u64,
}

/// The current objects, and every change.
#[derive(Default)]
pub struct Store {
    objects: Objects,
    /// A restore is among them as the changes that it amounts to, so the checks have the whole run.
    changes: Vec<Change>,
    /// How many of them came before the last restore was over.
    forgotten: usize,
    /// From a revision to its resourceVersion.
    offset: i64,
}

impl Store {
    /// The place of the last change. It never goes back.
    pub fn revision(&self) -> u64 {
        FIRST_REVISION + self.changes.len() as u64
    }

    /// The server's resourceVersion, which a restore takes back.
    pub fn version(&self) -> u64 {
        self.revision().saturating_add_signed(self.offset)
    }

    /// The revision of the last change that a client with this resourceVersion has seen.
    pub fn revision_at(&self, version: u64) -> u64 {
        let seen = self.changes[self.forgotten..].partition_point(|change| change.object.version <= version);
        FIRST_REVISION + (self.forgotten + seen) as u64
    }

    /// The resourceVersion of a client that has seen every change up to this revision.
    pub fn version_at(&self, revision: u64) -> u64 {
        self.changes_after(revision).first().map_or(self.version(), |next| next.object.version - 1)
    }

    /// Takes a snapshot, and skips versions as the writes to other kinds would.
    pub fn back_up(&mut self) -> Backup {
        let backup = Backup { objects: self.objects.clone(), version: self.version() };
        self.offset += VERSIONS_LOST as i64;
        backup
    }

    /// Goes back to the snapshot.
    pub fn restore(&mut self, backup: &Backup, at: Timestamp) {
        for (kind, saved) in Kind::ALL.into_iter().zip(&backup.objects) {
            let is_saved = |it: &Object| saved.get(&it.key).is_some_and(|old| old.version == it.version);
            for object in self.all(kind).filter(|it| !is_saved(it)).cloned().collect::<Vec<_>>() {
                // A pod goes and comes back, so that its kubelet starts over with it.
                if kind == Kind::Pod || !saved.contains_key(&object.key) {
                    self.remove(&object, at);
                }
            }
            for old in saved.values() {
                if self.get(kind, &old.key).is_none_or(|it| it.version != old.version) {
                    self.put_as(kind, &old.key, old.version, old.value.clone(), at);
                }
            }
        }
        (self.forgotten, self.offset) = (self.changes.len(), backup.version as i64 - self.revision() as i64);
    }

    /// The object with this key.
    pub fn get(&self, kind: Kind, key: &str) -> Option<&Arc<Object>> {
        self.objects[kind as usize].get(key)
    }

    /// The objects of a kind, in the order of their keys.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Arc<Object>> {
        self.objects[kind as usize].values()
    }

    /// The pods that are bound to the node.
    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Arc<Object>> {
        self.all(Kind::Pod).filter(move |pod| pod.node_name() == node)
    }

    /// The changes that came after this revision.
    pub fn changes_after(&self, revision: u64) -> &[Change] {
        let seen = revision.saturating_sub(FIRST_REVISION) as usize;
        self.changes.get(seen..).unwrap_or_default()
    }

    /// Every version of a kind that was current at some moment from `since` until now.
    pub fn held_since(&self, kind: Kind, since: Timestamp) -> impl Iterator<Item = &Arc<Object>> {
        let recent = self.changes.iter().rev().take_while(move |change| change.at >= since);
        let replaced = recent.filter_map(|change| change.before.as_ref());
        self.all(kind).chain(replaced.filter(move |object| object.kind == kind))
    }

    /// The first objects after a key as they were at a revision, for the pages of a list.
    pub(super) fn page(
        &self,
        kind: Kind,
        revision: u64,
        after: &str,
        limit: usize,
        is_wanted: impl Fn(&Object) -> bool,
    ) -> Vec<&Arc<Object>> {
        let since = self.changes_after(revision).iter().rev().filter(|change| change.object.kind == kind);
        let mut earlier = BTreeMap::new();
        earlier.extend(since.map(|change| (change.object.key.as_str(), change.before.as_ref())));
        let current = self.objects[kind as usize]
            .range::<str, _>((Excluded(after), Unbounded))
            .map(|(_, object)| object);
        let mut page: Vec<_> = current
            .filter(|it| !earlier.contains_key(it.key.as_str()) && is_wanted(it))
            .take(limit)
            .collect();
        page.extend(earlier.into_values().flatten().filter(|it| it.key.as_str() > after && is_wanted(it)));
        page.sort_by(|one, other| one.key.cmp(&other.key));
        page.truncate(limit);
        page
    }

    pub(super) fn put(&mut self, kind: Kind, key: &str, value: Value, at: Timestamp) -> Arc<Object> {
        self.put_as(kind, key, self.version() + 1, value, at)
    }

    fn put_as(&mut self, kind: Kind, key: &str, version: u64, value: Value, at: Timestamp) -> Arc<Object> {
        let object = Arc::new(Object::new(kind, key.to_owned(), (self.revision() + 1, version), value));
        let before = self.objects[kind as usize].insert(key.to_owned(), object.clone());
        self.changes.push(Change { at, before, object: object.clone(), removed: false });
        object
    }

    pub(super) fn remove(&mut self, last: &Object, at: Timestamp) -> Arc<Object> {
        let before = self.objects[last.kind as usize].remove(&last.key);
        let next = (self.revision() + 1, self.version() + 1);
        let object = Arc::new(Object::new(last.kind, last.key.clone(), next, last.value.clone()));
        self.changes.push(Change { at, before, object: object.clone(), removed: true });
        object
    }
}
