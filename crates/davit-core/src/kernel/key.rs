//! How an API object, and one version of it, is named.

/// A name or UID, cheap to clone.
pub type Name = Arc<str>;

/// Where an object lives. The namespace is empty for a cluster-scoped kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The reverse of its display.
    pub fn parse(text: &str) -> Self {
        text.split_once('/')
            .map_or_else(|| Self::cluster(text), |(namespace, name)| Self::new(namespace, name))
    }

    pub fn cluster(name: impl Into<Name>) -> Self {
        Self { namespace: Name::default(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(out, "{}", self.name)
        } else {
            write!(out, "{}/{}", self.namespace, self.name)
        }
    }
}

/// One version of one object: all that a precondition needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub key: Key,
    pub uid: Name,
    /// The resourceVersion, which is ordered within one kind.
    pub version: u64,
    pub created: Timestamp,
}

impl Meta {
    /// Whether this is an earlier version of the same object. After a restore of etcd, what was held is a later one.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.uid == other.uid && self.version <= other.version
    }
}

pub trait Object: Clone {
    fn meta(&self) -> &Meta;
}

macro_rules! objects {
    ($($kind:ty),*) => {$(
        impl $crate::kernel::Object for $kind {
            fn meta(&self) -> &$crate::kernel::Meta {
                &self.meta
            }
        }
    )*};
}

use std::{fmt, sync::Arc};

use jiff::Timestamp;
pub(crate) use objects;
