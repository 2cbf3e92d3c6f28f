use std::collections::{BTreeMap, BTreeSet};

/// An ordered one-to-many map that keeps no empty entry.
#[derive(Clone, Debug)]
pub(super) struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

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

    pub fn shift(&mut self, value: &V, from: Option<&K>, to: Option<K>) {
        if let Some(from) = from.filter(|from| Some(*from) != to.as_ref())
            && let Some(values) = self.0.get_mut(from)
        {
            values.remove(value);
            if values.is_empty() {
                self.0.remove(from);
            }
        }
        if let Some(to) = to {
            self.0.entry(to).or_default().insert(value.clone());
        }
    }
}
