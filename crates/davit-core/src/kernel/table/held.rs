//! An object as tables and indexes hold it: one pointer, ordered by the object's own key.

use std::{borrow::Borrow, cmp::Ordering, sync::Arc};

use crate::kernel::key::{Key, Object};

/// A shared object that compares by its key, so that a set of them is a map with no second copy of the keys.
#[derive(Clone, Debug)]
pub(crate) struct Held<T>(Arc<T>);

impl<T: Clone> Held<T> {
    pub fn new(object: T) -> Self {
        Self(Arc::new(object))
    }

    pub fn get(&self) -> &T {
        &self.0
    }

    pub fn into_inner(self) -> T {
        Arc::unwrap_or_clone(self.0)
    }
}

impl<T: Object> Borrow<Key> for Held<T> {
    fn borrow(&self) -> &Key {
        &self.0.meta().key
    }
}

impl<T: Object> Ord for Held<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.meta().key.cmp(&other.0.meta().key)
    }
}

impl<T: Object> PartialOrd for Held<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Object> PartialEq for Held<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T: Object> Eq for Held<T> {}
