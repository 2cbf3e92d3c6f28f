//! How an API object, and one version of it, is named.

use std::fmt;

use jiff::Timestamp;

use super::ids::{Name, NodeName, Uid};

/// Where an object lives. The namespace is empty for a cluster-scoped kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// `metadata.namespace`.
    pub namespace: Name,
    /// `metadata.name`.
    pub name: Name,
}

impl Key {
    /// The key of an object in a namespace.
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Reads `namespace/name` or a bare name, as a key is displayed.
    pub fn parse(text: &str) -> Self {
        text.split_once('/')
            .map_or_else(|| Self::cluster(text), |(namespace, name)| Self::new(namespace, name))
    }

    /// The name, for a key that is a Node's or a node Lease's.
    pub fn node_name(&self) -> NodeName {
        self.name.clone().into()
    }

    /// The key of an object of a cluster-scoped kind.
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
    /// Where the object lives.
    pub key: Key,
    /// Tells the object from any other that has had its name. It is empty for one that is yet to be created.
    pub uid: Uid,
    /// The resourceVersion, which is ordered within one kind.
    pub version: u64,
    /// The `creationTimestamp`, on the API server's clock.
    pub created: Timestamp,
}

impl Meta {
    /// Whether this is an earlier version of the same object. After a restore of etcd, what was held is a later one.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        self.uid == other.uid && self.version <= other.version
    }
}

/// An API object that a [`Table`](super::Table) can hold.
pub trait Object: Clone {
    /// The type that an object of this kind is looked up by.
    type Name: Clone + Into<Name>;
    /// Which object this is, and which version of it.
    fn meta(&self) -> &Meta;
}

/// Implements [`Object`] for types that have a field `meta`.
macro_rules! objects {
    ($($kind:ty),*) => {
        $($crate::kernel::objects!($kind => $crate::kernel::Name);)*
    };
    ($kind:ty => $name:ty) => {
        impl $crate::kernel::Object for $kind {
            type Name = $name;
            fn meta(&self) -> &$crate::kernel::Meta {
                &self.meta
            }
        }
    };
}

pub(crate) use objects;
