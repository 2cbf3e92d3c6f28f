//! The objects of one kind, merged from a watch and from the replies to davit's own calls.

mod held;
mod relist;
#[cfg(test)]
mod tests;
mod watched;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use held::Held;
use jiff::{SignedDuration, Timestamp};
use relist::Listing;
use watched::Reach;
pub(crate) use watched::{Availability, watched};
pub use watched::{Unknown, Watched};

use super::{
    ids::{Name, Uid},
    key::{Key, Meta, Object},
    time::after,
};

/// Something that a list, a watch or a reply has told davit about one kind.
#[derive(Clone, Debug)]
pub enum Update<T> {
    /// A part of the list at `version`, which has more to come.
    Page {
        /// The objects on this page.
        items: Vec<T>,
        /// The list's resourceVersion, which is the same on every page.
        version: u64,
    },
    /// The last page. With those before it, this is everything that existed at `version`.
    Listed {
        /// The objects on the last page.
        items: Vec<T>,
        /// The list's resourceVersion, from which the watch goes on.
        version: u64,
    },
    /// The watch shows an object added or changed. Watch events come in order.
    Changed(T),
    /// The watch shows an object deleted.
    Deleted(Meta),
    /// The watch has delivered all that happened before this time.
    Current(Timestamp),
    /// A list or the watch failed, for this reason. The kind is unknown until it is current again.
    Failed(Name),
    /// Every object that exists and cannot be read, with the reason. Its last readable version stays.
    Undecodable(BTreeMap<Key, Name>),
    /// The list that follows is older than what was seen before it, as when etcd is restored. It replaces everything.
    Rewound,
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
    /// What the update says about its watch, apart from any object.
    pub fn stamp(&self) -> Stamp {
        Stamp {
            kind: std::any::type_name::<T>(),
            is_heartbeat: matches!(self, Self::Current(_)),
            fetched: if let Self::Fetched(item) = self { Some(item.meta().version) } else { None },
        }
    }
}

/// An object that an update replaced, added or removed.
pub(crate) struct Change<T> {
    pub key: Key,
    pub old: Option<T>,
}

impl<T: Object> Change<T> {
    /// The object before the change and after it, as far as it existed.
    pub fn versions<'a>(&'a self, table: &'a Table<T>) -> impl Iterator<Item = &'a T> + Clone {
        self.old.iter().chain(table.get(&self.key))
    }
}

/// The objects of one kind, by key. Unless the server goes back, an object is only ever replaced by a later version of
/// itself or of its successor.
#[derive(Clone, Debug)]
pub struct Table<T> {
    items: BTreeSet<Held<T>>,
    listing: Listing<T>,
    watched_version: u64,
    /// UIDs known to be gone whose deletion the watch has yet to deliver.
    missing: BTreeMap<Uid, Absence>,
    current_as_of: Option<Timestamp>,
    failure: Option<Name>,
    undecodable: BTreeMap<Key, Name>,
    is_rewound: bool,
    /// Another kind has shown a restore, so `watched_version` may be of a history that the server no longer has.
    is_doubted: bool,
    restores_seen: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Absence {
    /// A list that is on its way may still have the object.
    Recent,
    /// The absence was found before the watch broke, so only a restore can put the object in the next list.
    BeforeBreak,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            items: BTreeSet::new(),
            listing: Listing::at(0),
            watched_version: 0,
            missing: BTreeMap::new(),
            current_as_of: None,
            failure: None,
            undecodable: BTreeMap::new(),
            is_rewound: false,
            is_doubted: false,
            restores_seen: 0,
        }
    }
}

impl<T: Object> Table<T> {
    /// The object with this key, as last seen.
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.held(key).map(Held::get)
    }

    pub(crate) fn held(&self, key: &Key) -> Option<&Held<T>> {
        self.items.get(key)
    }

    /// The object of a cluster-scoped kind that has this name.
    pub fn named(&self, name: &T::Name) -> Option<&T> {
        self.get(&Key::cluster(name.clone()))
    }

    /// Every object, in the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.items.iter().map(Held::get)
    }

    /// How many objects are held.
    pub fn count(&self) -> usize {
        self.items.len()
    }

    /// The objects of one namespace, in the order of their names.
    pub fn in_namespace<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (first, namespace) = (Key::new(namespace.clone(), Name::default()), namespace.clone());
        self.items
            .range::<Key, _>(first..)
            .map(Held::get)
            .take_while(move |item| item.meta().key.namespace == namespace)
    }

    /// When the watch last proved that it was current. `None` until the first list is in.
    pub fn current_as_of(&self) -> Option<Timestamp> {
        self.current_as_of
    }

    /// Why an object may be missing here, or out of date.
    pub fn failure(&self) -> Option<&Name> {
        self.failure.as_ref().or_else(|| self.undecodable.values().next())
    }

    pub(crate) fn is_unknown(&self) -> bool {
        self.current_as_of.is_none() || self.failure().is_some()
    }

    pub(crate) fn restores_seen(&self) -> usize {
        self.restores_seen
    }

    pub(crate) fn suspect_restore(&mut self) {
        self.is_doubted = true;
        self.missing.clear();
    }

    /// Calls the table current, for a view that is listed once and never watched. A kind whose list failed stays
    /// unknown.
    pub(crate) fn assume_current(&mut self, time: Timestamp) {
        if self.failure.is_none() {
            self.current_as_of = Some(time);
        }
    }

    pub(crate) fn shift_time(&mut self, step: SignedDuration) {
        self.current_as_of = self.current_as_of.map(|time| after(time, step));
    }

    pub(crate) fn watched_version(&self) -> u64 {
        self.watched_version
    }

    fn reach(&self) -> Reach {
        Reach(self.watched_version)
    }

    /// Whether an object that existed at this version would be here, had it not been deleted since.
    pub fn has_seen(&self, version: u64) -> bool {
        self.reach().has_seen(version)
    }

    /// As [`Reach::awaits`].
    pub(crate) fn awaits(&self, version: u64, holder: &Meta) -> bool {
        self.reach().awaits(version, holder)
    }

    /// Whether only a reply has shown this object gone, and the watch has yet to.
    pub(crate) fn awaits_deletion(&self, uid: &Uid) -> bool {
        self.missing.contains_key(uid)
    }

    /// Whether what is held may be from a history that a restore of etcd has discarded.
    pub(crate) fn may_be_discarded(&self) -> bool {
        self.is_doubted && self.is_unknown()
    }

    /// Changes an object in place, so that it can carry something over from its last version.
    pub(crate) fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut T)) {
        if let Some(mut item) = self.items.take(key).map(Held::into_inner) {
            edit(&mut item);
            self.items.insert(Held::new(item));
        }
    }

    /// Takes the update in, and returns the objects that it changed.
    pub(crate) fn apply(&mut self, update: Update<T>) -> Vec<Change<T>> {
        let change = match update {
            Update::Page { items, version } => {
                self.stage(items, version);
                // No plan counts on a kind before its first list is whole, so that need not come in one stroke.
                let is_first = self.current_as_of.is_none() && self.watched_version == 0 && !self.is_rewound;
                let changed = if is_first { std::mem::take(&mut self.listing.changed) } else { Vec::new() };
                return changed.into_iter().filter_map(|item| self.put(item)).collect();
            }
            Update::Listed { items, version } => {
                self.stage(items, version);
                return self.finish_list();
            }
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
                self.failure = None;
                self.is_doubted = false;
                None
            }
            Update::Failed(reason) => {
                self.failure = Some(reason);
                // A list goes on after a page has failed, and may be older than the absence.
                if self.listing.version == 0 {
                    self.missing.values_mut().for_each(|absence| *absence = Absence::BeforeBreak);
                }
                None
            }
            Update::Undecodable(objects) => {
                self.undecodable = objects;
                None
            }
            Update::Rewound => {
                self.is_rewound = true;
                self.listing = Listing::at(0);
                self.suspect_restore();
                None
            }
            // What is held may be from the history that was lost, whatever its version.
            Update::Fetched(item) if self.may_be_discarded() => self.overwrite(item),
            // The watch has passed this version, so the object has since been deleted. One that is still here may be
            // older than the reply all the same, if etcd was restored and the watch has yet to notice.
            Update::Fetched(item)
                if item.meta().version <= self.watched_version
                    && !self.is_doubted
                    && self.get(&item.meta().key).is_none_or(|held| held.meta().uid != item.meta().uid) =>
            {
                None
            }
            Update::Fetched(item) => {
                let uid = item.meta().uid.clone();
                let change = self.put(item);
                let replaced = change.iter().flat_map(|change| &change.old).map(|old| &old.meta().uid);
                self.missing
                    .extend(replaced.filter(|old| **old != uid).map(|old| (old.clone(), Absence::Recent)));
                change
            }
            Update::Missing(meta) => {
                let change = self.remove_if(meta.key, |held| held.uid == meta.uid);
                if change.is_some() {
                    self.missing.insert(meta.uid, Absence::Recent);
                }
                change
            }
        };
        change.into_iter().collect()
    }

    fn put(&mut self, item: T) -> Option<Change<T>> {
        let meta = item.meta();
        let is_newer = self.get(&meta.key).is_none_or(|held| held.meta().version < meta.version);
        if is_newer { self.overwrite(item) } else { None }
    }

    fn overwrite(&mut self, item: T) -> Option<Change<T>> {
        let meta = item.meta();
        if self.missing.contains_key(&meta.uid) || self.get(&meta.key).is_some_and(|held| held.meta() == meta)
        {
            return None;
        }
        let key = meta.key.clone();
        Some(Change { old: self.items.replace(Held::new(item)).map(Held::into_inner), key })
    }

    fn remove_if(&mut self, key: Key, is_meant: impl Fn(&Meta) -> bool) -> Option<Change<T>> {
        is_meant(self.get(&key)?.meta())
            .then(|| Change { old: self.items.take(&key).map(Held::into_inner), key })
    }
}
