//! A kind is known, or unknown with a reason. A list that failed must never pass for an empty one.

use std::fmt;

use jiff::Timestamp;

use super::Table;
use crate::kernel::{
    ids::Name,
    key::{Meta, Object},
};

/// A kind whose objects can be reached only by saying what is done if some are missing.
pub struct Watched<'a, T> {
    pub(crate) table: &'a Table<T>,
    /// In the plural, as a user reads it.
    pub(crate) kind: &'static str,
}

impl<T> Clone for Watched<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Watched<'_, T> {}

impl<'a, T: Object> Watched<'a, T> {
    /// The objects, if none can be missing. This is the only way to conclude that an object does not exist.
    pub fn known(self) -> Result<&'a Table<T>, Unknown> {
        match (self.table.failure(), self.table.current_as_of()) {
            (Some(reason), _) => Err(self.unknown(reason.clone())),
            (None, None) => Err(self.unknown("not listed yet".into())),
            (None, Some(_)) => Ok(self.table),
        }
    }

    /// The objects, of which any may be missing. This is for work that a missing one cannot make harmful, and for
    /// deadlines, which never wait.
    pub fn last_seen(self) -> &'a Table<T> {
        self.table
    }

    /// When the watch last proved that it was current. `None` until the first list is in.
    pub fn current_as_of(self) -> Option<Timestamp> {
        self.table.current_as_of()
    }

    pub(crate) fn availability(self) -> Availability {
        Availability {
            unknown: self.known().err(),
            current_as_of: self.current_as_of(),
            reach: self.table.reach(),
        }
    }

    pub(crate) fn unknown(self, reason: Name) -> Unknown {
        Unknown { kind: self.kind, reason }
    }
}

/// Why davit cannot tell which objects of a kind exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unknown {
    /// The kind in the plural, as a user reads it.
    pub kind: &'static str,
    /// What went wrong with the list, the watch or one of the objects.
    pub reason: Name,
}

impl Unknown {
    const PREFACE: &str = "a current list of ";

    /// The kind that a status message says its work waits for.
    pub fn kind_in(message: &str) -> Option<&str> {
        Some(message.strip_prefix("Waiting for ")?.strip_prefix(Self::PREFACE)?.split_once(" (")?.0)
    }
}

/// The text is written to follow "Waiting for".
impl fmt::Display for Unknown {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{} ({})", Self::PREFACE, self.kind, self.reason.trim_end_matches('.'))
    }
}

/// How far the watch of one kind can be trusted, apart from its objects.
#[derive(Clone, Debug, Default)]
pub(crate) struct Availability {
    /// `None` while no object can be missing.
    pub unknown: Option<Unknown>,
    /// `None` until the first list is in.
    pub current_as_of: Option<Timestamp>,
    pub reach: Reach,
}

/// The latest version that the watch of one kind has delivered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reach(pub(super) u64);

impl Reach {
    /// Whether an object that existed at this version would be in the view, had it not been deleted since.
    pub fn has_seen(self, version: u64) -> bool {
        version <= self.0
    }

    /// Whether the watch has yet to reach a version that is stored in `holder`. An object can only know of versions
    /// before its own, so a later one came with a backup of another cluster, and may never be reached.
    pub fn awaits(self, version: u64, holder: &Meta) -> bool {
        !self.has_seen(version) && version <= holder.version
    }
}

/// Gives a view one method for each of its tables, which returns the kind as [`Watched`].
macro_rules! watched {
    ($($($field:ident).+ as $method:ident: $kind:ty = $plural:literal;)*) => {$(
        #[doc = concat!("The ", $plural, ", and whether they are known.")]
        pub fn $method(&self) -> $crate::kernel::Watched<'_, $kind> {
            $crate::kernel::Watched { table: &self.$($field).+, kind: $plural }
        }
    )*};
}
pub(crate) use watched;
