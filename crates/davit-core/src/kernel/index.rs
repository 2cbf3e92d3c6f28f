//! An index from one key to many.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
};

/// An ordered one-to-many map that keeps no empty entry.
#[derive(Clone, Debug)]
pub(crate) struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord + Clone> Index<K, V> {
    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, BTreeSet::len)
    }

    /// Moves a value from one key to another. Either may be `None`, for a value that is new or gone.
    pub fn shift(&mut self, value: &V, from: Option<&K>, to: Option<K>) {
        self.replace(value, from, to.map(|to| (to, value.clone())));
    }

    /// As [`Self::shift`], for a value that is found by `old` and may itself have changed.
    pub fn replace<Q: Ord>(&mut self, old: &Q, from: Option<&K>, new: Option<(K, V)>)
    where
        V: Borrow<Q>,
    {
        if let Some(from) = from.filter(|from| new.as_ref().is_none_or(|(to, _)| to != *from))
            && let Some(values) = self.0.get_mut(from)
        {
            values.remove(old);
            if values.is_empty() {
                self.0.remove(from);
            }
        }
        if let Some((to, value)) = new {
            self.0.entry(to).or_default().replace(value);
        }
    }
}
