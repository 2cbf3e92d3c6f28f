//! Typed ids, so that the compiler tells a node's name from a UID, an instance or a key that davit has made up.

use std::{borrow::Cow, fmt, ops::Deref};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use super::digest::hash;

/// The name of an API object, a namespace or a kind, or other short text. It is cheap to clone.
pub type Name = std::sync::Arc<str>;

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $id(Name);

        impl From<$id> for Name {
            fn from(id: $id) -> Self {
                id.0
            }
        }

        impl Deref for $id {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $id {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $id {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<Name> for $id {
            fn from(text: Name) -> Self {
                Self(text)
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        impl JsonSchema for $id {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                str::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                str::json_schema(generator)
            }
        }
    )*};
}

ids! {
    /// An object's `metadata.uid`. A later object of the same name has another.
    Uid;
    /// A Node's name. A later machine may be given the same one.
    NodeName;
    /// A machine in its cloud: an EC2 instance id, or else the whole providerID in lower case.
    InstanceId;
    /// A message on the queue, or the finding of a poll.
    MessageId;
    /// What a call is about, in the history and among the locks: another id, or a key that a planner has made up.
    CallId;
}

macro_rules! call_ids {
    ($($id:ident),*) => {$(
        impl From<$id> for CallId {
            fn from(id: $id) -> Self {
                Self(id.0)
            }
        }

        impl PartialEq<CallId> for $id {
            fn eq(&self, call: &CallId) -> bool {
                self.0 == call.0
            }
        }
    )*};
}

call_ids!(Uid, MessageId);

/// A hash of a workload's namespace, kind and name. It is short enough for the ledger, and so not quite unique.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct WorkloadId(u32);

impl WorkloadId {
    /// The id of the workload with this namespace, kind and name. It is stored, so it never changes.
    pub fn of(namespace: &str, kind: &str, name: &str) -> Self {
        let hash = hash(&format!("{namespace}/{kind}/{name}"));
        Self((hash ^ (hash >> 32)) as u32)
    }
}
