//! Taking in a list, page by page, and telling from it whether etcd has been restored.

use std::collections::{BTreeMap, BTreeSet};

use super::{Absence, Change, Table};
use crate::kernel::{
    ids::Uid,
    key::{Meta, Object},
};

/// A list that is on its way. It holds only what differs from the table, so a relist needs no second copy of the cluster.
#[derive(Clone, Debug)]
pub(crate) struct Listing<T> {
    pub version: u64,
    uids: Vec<Uid>,
    pub changed: Vec<T>,
    /// The list shows what the history so far rules out. That tells of a restore even if versions have caught up again.
    contradicts: bool,
}

impl<T> Listing<T> {
    pub fn at(version: u64) -> Self {
        Self { version, uids: Vec::new(), changed: Vec::new(), contradicts: false }
    }
}

impl<T: Object> Table<T> {
    /// Versions go back only when etcd is restored from a backup, and then nothing held can be trusted.
    fn has_gone_back(&self) -> bool {
        self.is_rewound || self.listing.version < self.watched_version
    }

    /// Whether a list cannot have this object, given what the watch and the replies have shown.
    fn rules_out(&self, listed: &Meta) -> bool {
        match (self.get(&listed.key).map(T::meta), self.missing.get(&listed.uid)) {
            (_, Some(absence)) => *absence == Absence::BeforeBreak,
            (Some(held), None) => listed.version < held.version && held.version <= self.listing.version,
            // The watch has passed this version, and has shown the object deleted or never shown it.
            (None, None) => self.missing.is_empty() && (1..=self.watched_version).contains(&listed.version),
        }
    }

    /// Takes in one page of the list at `version`.
    pub(crate) fn stage(&mut self, items: Vec<T>, version: u64) {
        if self.listing.version != version {
            // The pages of a first list are in the table already, even if that list was given up.
            self.is_rewound |= version < self.listing.version;
            self.listing = Listing::at(version);
        }
        for item in items {
            self.listing.contradicts |= self.rules_out(item.meta());
            // An unchanged object is noted by the table's own UID, so that no second copy outlives the page.
            let held = self.get(&item.meta().key).map(T::meta);
            match held
                .filter(|held| *held == item.meta() && !self.has_gone_back())
                .map(|held| held.uid.clone())
            {
                Some(uid) => self.listing.uids.push(uid),
                None => {
                    self.listing.uids.push(item.meta().uid.clone());
                    self.listing.changed.push(item);
                }
            }
        }
    }

    /// Makes the table what the whole list says, and returns what that changed.
    pub(crate) fn finish_list(&mut self) -> Vec<Change<T>> {
        let was_restored = self.has_gone_back() || self.listing.contradicts;
        let Listing { version, mut uids, changed, .. } = std::mem::replace(&mut self.listing, Listing::at(0));
        self.watched_version = version;
        self.is_rewound = false;
        // A kind that is no longer installed is listed at version 0.
        self.restores_seen += usize::from(was_restored && version > 0);
        let replaced: BTreeSet<_> = if was_restored {
            changed.iter().map(|item| &item.meta().key).collect()
        } else {
            BTreeSet::new()
        };
        uids.sort_unstable();
        let is_listed = |uid: &Uid| uids.binary_search(uid).is_ok();
        self.missing.retain(|uid, _| !was_restored && is_listed(uid));
        let vanished = self.items.extract_if(.., |held| {
            let meta = held.get().meta();
            if was_restored {
                replaced.contains(&meta.key) || !is_listed(&meta.uid)
            } else {
                meta.version <= version && !is_listed(&meta.uid) && !self.undecodable.contains_key(&meta.key)
            }
        });
        let mut gone: BTreeMap<_, _> =
            vanished.map(|old| (old.get().meta().key.clone(), old.into_inner())).collect();
        // One change for each name, or whoever counts objects would count a successor twice.
        let puts = changed.into_iter().filter_map(|item| self.put(item));
        let mut changes: Vec<_> =
            puts.map(|Change { key, old }| Change { old: old.or(gone.remove(&key)), key }).collect();
        changes.splice(..0, gone.into_iter().map(|(key, old)| Change { key, old: Some(old) }));
        changes
    }
}
