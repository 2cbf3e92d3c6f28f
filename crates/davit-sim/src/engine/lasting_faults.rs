//! What stays wrong with the cluster for a while. Stories switch these on and off.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicI64},
};

use crate::{
    engine::faults::Fault,
    server::{Call, Kind, Refusal, Reply, Store, Verb},
};

/// The lasting faults that are switched on.
#[derive(Default)]
pub struct LastingFaults {
    /// Any of `PodsNeverStart`, `NoRoom`, `LaunchesNothing` and `MachinesNeverJoin`.
    pub shortages: BTreeSet<Fault>,
    /// The kind that davit cannot list or watch, and the status code that it gets.
    pub unlisted: Option<(Kind, u16)>,
    /// By node, what a webhook does to the evictions of its pods.
    pub webhooks: BTreeMap<String, EvictionWebhook>,
    /// By how many seconds the clock of every davit process has been stepped.
    pub clock_step: Arc<AtomicI64>,
}

/// What an admission webhook does to evictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionWebhook {
    /// It denies them with this status code.
    Denies(u16),
    /// It fails closed.
    IsUnreachable,
    /// It turns the eviction into a dry run.
    Ignores,
}

impl LastingFaults {
    /// Whether this shortage is on.
    pub fn has(&self, shortage: Fault) -> bool {
        self.shortages.contains(&shortage)
    }

    /// The refusal that davit's lists and watches of the kind get, if any.
    pub fn refuses_to_list(&self, kind: Kind) -> Option<Refusal> {
        let (_, code) = self.unlisted.filter(|(unlisted, _)| *unlisted == kind)?;
        Some(match code {
            403 => Refusal::forbidden(kind),
            _ => Refusal::new(code, "InternalError", "the storage is not ready"),
        })
    }

    /// The reply to a call of davit's that goes no further.
    pub fn intercept(&self, store: &Store, call: &Call) -> Option<Reply> {
        match call.verb {
            Verb::List | Verb::Watch => self.refuses_to_list(call.kind).map(Reply::from),
            Verb::Evict => Some(self.webhooks.get(store.get(Kind::Pod, &call.key)?.node_name())?.reply()),
            _ => None,
        }
    }
}

impl EvictionWebhook {
    /// The fault that this counts as.
    pub fn fault(self) -> Fault {
        match self {
            Self::Denies(_) => Fault::EvictionsDenied,
            Self::IsUnreachable => Fault::EvictionWebhookDown,
            Self::Ignores => Fault::EvictionsIgnored,
        }
    }

    fn reply(self) -> Reply {
        let denied = r#"admission webhook "guard.example.com" denied the request: not now"#;
        let unreachable = "Internal error occurred: failed calling webhook \"guard.example.com\": \
                           failed to call webhook: no endpoints available for service \"guard\"";
        match self {
            Self::Denies(code) => Refusal::new(code, "", denied).into(),
            Self::IsUnreachable => Refusal::new(500, "InternalError", unreachable).into(),
            Self::Ignores => Reply::success(201),
        }
    }
}
