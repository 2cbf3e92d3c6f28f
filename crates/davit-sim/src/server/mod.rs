//! An API server in memory. It is synchronous and faultless, and `engine::network` adds time and faults.
//!
//! `tests/contract` holds it to a real kube-apiserver. It has no RBAC, admission or CRD validation, and keeps
//! `managedFields` only for counts of replicas and for taints.

mod call;
mod delete;
mod kind;
mod object;
pub mod ownership;
mod patch;
mod read;
mod reply;
mod store;
mod write;

pub use call::{Call, Verb};
use jiff::Timestamp;
pub use kind::Kind;
pub use object::{Object, list, stamp, text, time};
pub use patch::merge;
pub use read::WatchLines;
pub use reply::{Refusal, Reply};
use serde_json::Value;
pub use store::{Backup, Change, Store};

/// The store, behind the API server's rules.
pub struct Server {
    pub store: Store,
    page_max: usize,
}

impl Server {
    /// An empty server, whose lists come in pages of at most `page_max`.
    pub fn new(page_max: usize) -> Self {
        Self { store: Store::default(), page_max }
    }

    /// Carries out one call.
    pub fn answer(&mut self, call: &Call, now: Timestamp) -> Reply {
        let store = &mut self.store;
        let answer = match call.verb {
            Verb::Get => match store.get(call.kind, &call.key) {
                Some(object) => Ok(Reply::object(200, object)),
                None => Err(Refusal::not_found(call.kind, &call.key)),
            },
            Verb::List => read::list(store, call, self.page_max),
            Verb::Watch => Ok(Reply { watch_began: Some(now), ..Reply::new(200, Default::default()) }),
            Verb::Discover => Ok(read::discover(call.kind.shape().api_version)),
            Verb::Create => write::create(store, call, now),
            Verb::MergePatch | Verb::StrategicPatch | Verb::Resize => write::patch(store, call, now),
            Verb::Delete => delete::delete(store, call, now),
            Verb::Evict => delete::evict(store, call, now),
        };
        answer.unwrap_or_else(Reply::from)
    }

    /// Stores a new object as it stands, status and all.
    pub fn insert(&mut self, kind: Kind, key: &str, value: Value, now: Timestamp) {
        if self.store.get(kind, key).is_none() {
            write::insert(&mut self.store, kind, key, value, false, now)
                .expect("the world writes valid objects");
        }
    }

    /// What a careful writer achieves with a read and a conditional write, in one step.
    pub fn edit(&mut self, kind: Kind, key: &str, now: Timestamp, edit: impl FnOnce(&mut Value)) {
        let Some(old) = self.store.get(kind, key).cloned() else { return };
        let mut value = old.value.clone();
        edit(&mut value);
        write::update(&mut self.store, &old, value, false, now).expect("the world writes valid objects");
    }
}
