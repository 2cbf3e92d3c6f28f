//! The objects of one kind, merged from a watch and from the replies to davit's own calls.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::held::Held;
use crate::{
    model::{Key, Meta, Name, Object},
    time::after,
};

#[derive(Clone, Debug)]
pub enum Update<T> {
    /// A part of the list at `version`, which has more to come.
    Page { items: Vec<T>, version: u64 },
    /// With its pages, everything that existed at `version`.
    Listed { items: Vec<T>, version: u64 },
    /// From the watch, in order.
    Changed(T),
    /// From the watch, in order.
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

/// A list that is on its way. It holds only what differs from the table, so a relist needs no second copy of the cluster.
#[derive(Clone, Debug)]
struct Listing<T> {
    version: u64,
    uids: Vec<Name>,
    news: Vec<T>,
    /// It shows what the history so far rules out. That tells of a restore even if versions have caught up again.
    contradicts: bool,
}

impl<T> Listing<T> {
    fn at(version: u64) -> Self {
        Self { version, uids: Vec::new(), news: Vec::new(), contradicts: false }
    }
}

/// Unless the server goes back, an object is only ever replaced by a later version of itself or of its successor.
#[derive(Clone, Debug)]
pub struct Table<T> {
    items: BTreeSet<Held<T>>,
    listing: Listing<T>,
    watched_version: u64,
    /// UIDs known to be gone whose deletion the watch has yet to deliver.
    missing: BTreeMap<Name, Absence>,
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
    /// It was found before the watch broke, so only a restore can put it in the next list.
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
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.held(key).map(Held::get)
    }

    pub(super) fn held(&self, key: &Key) -> Option<&Held<T>> {
        self.items.get(key)
    }

    pub fn named(&self, name: &Name) -> Option<&T> {
        self.get(&Key::cluster(name.clone()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.items.iter().map(Held::get)
    }

    pub fn count(&self) -> usize {
        self.items.len()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let (first, namespace) = (Key::new(namespace.clone(), Name::default()), namespace.clone());
        self.items
            .range::<Key, _>(first..)
            .map(Held::get)
            .take_while(move |item| item.meta().key.namespace == namespace)
    }

    /// `None` until the first list is in.
    pub fn current_as_of(&self) -> Option<Timestamp> {
        self.current_as_of
    }

    /// Why an object may be missing here, or out of date.
    pub fn failure(&self) -> Option<&Name> {
        self.failure.as_ref().or_else(|| self.undecodable.values().next())
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.current_as_of.is_none() || self.failure().is_some()
    }

    pub(super) fn restores_seen(&self) -> usize {
        self.restores_seen
    }

    pub(super) fn suspect_restore(&mut self) {
        self.is_doubted = true;
        self.missing.clear();
    }

    /// For a view that was listed once. A kind whose list failed stays unknown.
    pub(super) fn assume_current(&mut self, time: Timestamp) {
        if self.failure.is_none() {
            self.current_as_of = Some(time);
        }
    }

    pub(super) fn shift_time(&mut self, step: SignedDuration) {
        self.current_as_of = self.current_as_of.map(|time| after(time, step));
    }

    pub(crate) fn watched_version(&self) -> u64 {
        self.watched_version
    }

    /// Whether an object that existed at this version would be here, had it not been deleted since.
    pub fn has_seen(&self, version: u64) -> bool {
        version <= self.watched_version
    }

    /// Whether the watch has yet to reach a version that is stored in `holder`. An object can only know of versions
    /// before its own, so a later one came with a backup of another cluster, and may never be reached.
    pub fn awaits(&self, version: u64, holder: &Meta) -> bool {
        !self.has_seen(version) && version <= holder.version
    }

    /// For what an object carries over from its last version.
    pub(super) fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut T)) {
        if let Some(mut item) = self.items.take(key).map(Held::into_inner) {
            edit(&mut item);
            self.items.insert(Held::new(item));
        }
    }

    pub(super) fn apply(&mut self, update: Update<T>) -> Vec<Change<T>> {
        let change = match update {
            Update::Page { items, version } => {
                self.stage(items, version);
                // No plan counts on a kind before its first list is whole, so that need not come in one stroke.
                let is_first = self.current_as_of.is_none() && self.watched_version == 0;
                let news = if is_first { std::mem::take(&mut self.listing.news) } else { Vec::new() };
                return news.into_iter().filter_map(|item| self.put(item)).collect();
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
                (self.current_as_of, self.failure, self.is_doubted) = (Some(time), None, false);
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
                (self.is_rewound, self.listing) = (true, Listing::at(0));
                self.suspect_restore();
                None
            }
            // The watch has passed this version, so the object has since been deleted. One that is still here may be
            // older than the reply all the same, if etcd was restored and the watch has yet to notice.
            Update::Fetched(item)
                if item.meta().version <= self.watched_version
                    && !self.is_doubted
                    && self.get(&item.meta().key).is_none_or(|held| held.meta().uid != item.meta().uid) =>
            {
                None
            }
            Update::Fetched(item) => self.put(item),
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
        let is_news = self.get(&meta.key).is_none_or(|held| held.meta().version < meta.version);
        if !is_news || self.missing.contains_key(&meta.uid) {
            return None;
        }
        let key = meta.key.clone();
        Some(Change { old: self.items.replace(Held::new(item)).map(Held::into_inner), key })
    }

    fn remove_if(&mut self, key: Key, is_meant: impl Fn(&Meta) -> bool) -> Option<Change<T>> {
        is_meant(self.get(&key)?.meta())
            .then(|| Change { old: self.items.take(&key).map(Held::into_inner), key })
    }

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

    fn stage(&mut self, items: Vec<T>, version: u64) {
        if self.listing.version != version {
            self.listing = Listing::at(version);
        }
        for item in items {
            self.listing.contradicts |= self.rules_out(item.meta());
            // The held UID, and not the item's, so that no second copy outlives the page.
            let held = self.get(&item.meta().key).map(T::meta);
            match held
                .filter(|held| *held == item.meta() && !self.has_gone_back())
                .map(|held| held.uid.clone())
            {
                Some(uid) => self.listing.uids.push(uid),
                None => {
                    self.listing.uids.push(item.meta().uid.clone());
                    self.listing.news.push(item);
                }
            }
        }
    }

    fn finish_list(&mut self) -> Vec<Change<T>> {
        let was_restored = self.has_gone_back() || self.listing.contradicts;
        let Listing { version, mut uids, news, .. } = std::mem::replace(&mut self.listing, Listing::at(0));
        (self.watched_version, self.is_rewound) = (version, false);
        // A kind that is no longer installed is listed at version 0.
        self.restores_seen += usize::from(was_restored && version > 0);
        let replaced: BTreeSet<_> =
            news.iter().filter(|_| was_restored).map(|item| &item.meta().key).collect();
        uids.sort_unstable();
        let is_listed = |uid: &Name| uids.binary_search(uid).is_ok();
        self.missing.retain(|uid, _| !was_restored && is_listed(uid));
        let vanished = self.items.extract_if(.., |held| {
            let meta = held.get().meta();
            match was_restored {
                true => replaced.contains(&meta.key) || !is_listed(&meta.uid),
                false => {
                    meta.version <= version
                        && !is_listed(&meta.uid)
                        && !self.undecodable.contains_key(&meta.key)
                }
            }
        });
        let mut changes: Vec<_> = vanished
            .map(|old| Change { key: old.get().meta().key.clone(), old: Some(old.into_inner()) })
            .collect();
        changes.extend(news.into_iter().filter_map(|item| self.put(item)));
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
    fn a_reply_from_a_restored_server_is_taken_before_the_watch_has_noticed() {
        let mut table = Table::default();
        table.apply(Update::Listed { items: vec![node(1, 10)], version: 5000 });
        table.apply(Update::Fetched(node(1, 20)));
        assert_eq!(held(&table), Some(20));
    }

    #[test]
    fn a_live_read_shows_what_a_restore_has_brought_back() {
        let mut table = Table::default();
        table.apply(Update::Listed { items: Vec::new(), version: 5000 });
        table.suspect_restore();
        table.apply(Update::Fetched(node(1, 20)));
        assert_eq!(held(&table), Some(20));
    }

    #[test]
    fn a_list_that_outlasts_a_failed_page_and_a_deletion_is_no_restore() {
        let mut table = Table::default();
        table.apply(Update::Changed(node(1, 1)));
        table.apply(Update::Page { items: Vec::new(), version: 2 });
        table.apply(Update::Missing(node(1, 1).meta));
        table.apply(Update::Failed("no".into()));
        table.apply(Update::Listed { items: vec![node(1, 1)], version: 2 });
        assert_eq!((held(&table), table.restores_seen()), (None, 0));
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
    fn a_relist_in_pages_shows_only_when_it_is_whole_and_keeps_no_copy_of_what_is_unchanged() {
        let named = |name: &str, version| {
            let meta = Meta { key: Key::cluster(name), uid: name.into(), version, ..Meta::default() };
            Node { meta, ..Node::default() }
        };
        let versions = |table: &Table<Node>| table.iter().map(|it| it.meta.version).collect::<Vec<_>>();
        let mut table = Table::default();
        table.apply(Update::Page { items: vec![named("abandoned", 1)], version: 2 });
        table.apply(Update::Page { items: vec![named("gone", 3), named("moved", 4)], version: 6 });
        table.apply(Update::Listed { items: vec![named("same", 5)], version: 6 });
        assert_eq!(versions(&table), [3, 4, 5]);

        table.apply(Update::Page { items: vec![named("gone", 3)], version: 7 });
        table.apply(Update::Page { items: vec![named("moved", 8), named("same", 5)], version: 10 });
        assert_eq!((versions(&table), table.listing.news.len()), (vec![3, 4, 5], 1));
        let changes = table.apply(Update::Listed { items: vec![named("young", 9)], version: 10 });
        assert_eq!((versions(&table), changes.len()), (vec![8, 5, 9], 3));
    }

    #[test]
    fn a_list_from_a_restored_server_replaces_everything() {
        let mut table = Table::default();
        table.apply(Update::Changed(node(1, 90)));
        table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
        assert_eq!(held(&table), Some(7));
    }

    #[test]
    fn a_restore_is_seen_even_when_versions_have_overtaken_the_old_ones() {
        let futures = [
            Update::Changed(node(1, 90)),
            Update::Changed(node(2, 90)),
            Update::Fetched(node(1, 90)),
            Update::Deleted(node(1, 90).meta),
            Update::Missing(node(1, 7).meta),
        ];
        for lost in futures {
            let mut table = Table::default();
            table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
            table.apply(lost.clone());
            table.apply(Update::Failed("no answer".into()));
            table.apply(Update::Listed { items: vec![node(1, 7)], version: 200 });
            assert_eq!((held(&table), table.restores_seen), (Some(7), 1), "{lost:?}");
        }
    }

    #[test]
    fn a_reply_that_is_ahead_of_a_list_stays_unless_the_server_has_gone_back() {
        let mut table = Table::default();
        table.apply(Update::Fetched(node(1, 90)));
        table.apply(Update::Listed { items: vec![node(1, 7)], version: 8 });
        assert_eq!((held(&table), table.restores_seen), (Some(90), 0));
        table.apply(Update::Rewound);
        table.apply(Update::Listed { items: vec![node(1, 7)], version: 9 });
        assert_eq!((held(&table), table.restores_seen), (Some(7), 1));
    }

    #[test]
    fn an_undecodable_object_keeps_its_last_version_and_its_kind_unknown_until_it_is_readable() {
        let mut table = Table::default();
        table.apply(Update::Changed(node(1, 1)));
        table.apply(Update::Undecodable([(Key::cluster("n"), "n cannot be read".into())].into()));
        table.apply(Update::Listed { items: Vec::new(), version: 5 });
        table.apply(Update::Current(Timestamp::UNIX_EPOCH));
        assert_eq!((held(&table), table.is_unknown()), (Some(1), true));
        table.apply(Update::Undecodable(BTreeMap::new()));
        assert!(!table.is_unknown());
    }
}
