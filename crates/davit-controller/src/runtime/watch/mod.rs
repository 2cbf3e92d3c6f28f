//! The watches that feed the view, and what the control loop tells them.

mod status;
mod watcher;

use std::{
    any::type_name,
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use davit_api::{
    request::{self, Request},
    wire::{Kind, Lease},
};
use davit_core::{
    jobs::{Observation, Observed},
    kernel::{Key, Stamp, Update},
};
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};
use watcher::Watcher;

use crate::{
    Environment,
    runtime::access::{self, Permission},
};

/// Keeps one kind current for as long as it is polled.
pub(crate) type Watch<'a> = BoxFuture<'a, ()>;

/// What the rest of the controller tells one kind's watcher.
#[derive(Default)]
struct Signals {
    /// The highest version seen in a reply. A watch that never reaches it is being served from a stalled cache.
    expected_version: AtomicU64,
    relist: Notify,
    /// When versions were last found to have gone back, for any kind. It is kept for a watcher that is busy just then.
    restore: watch::Sender<Option<Instant>>,
}

/// Starts the watches, whose updates all go to the control loop through one channel.
pub struct Watches {
    output: mpsc::Sender<Observation>,
    /// The signals of each kind, by the name of the kind's type.
    signals: Mutex<BTreeMap<&'static str, Arc<Signals>>>,
}

impl Watches {
    pub fn new(output: mpsc::Sender<Observation>) -> Self {
        Self { output, signals: Mutex::default() }
    }

    fn signals<T>(&self) -> Arc<Signals> {
        self.signals_of(type_name::<T>())
    }

    fn signals_of(&self, kind: &'static str) -> Arc<Signals> {
        self.signals.lock().unwrap_or_else(PoisonError::into_inner).entry(kind).or_default().clone()
    }

    /// Watches every object of the kind.
    pub fn all<'a, T: Kind + Observed + Send + Sync + 'a>(&self, env: &'a Environment) -> Watch<'a> {
        self.some::<T>(env, request::all::<T>())
    }

    /// Keeps the collection current for as long as the future is polled.
    pub fn some<'a, T: Kind + Observed + Send + Sync + 'a>(
        &self,
        env: &'a Environment,
        collection: Request,
    ) -> Watch<'a> {
        self.watcher::<T>(env, collection).run().boxed()
    }

    /// As [`Self::some`], for work that most installations have no right to do. davit is ready without that right.
    pub fn while_allowed<'a, T: Kind + Observed + Send + Sync + 'a>(
        &self,
        env: &'a Environment,
        collection: Request,
        need: Permission,
    ) -> Watch<'a> {
        let signals = self.signals::<T>();
        let output = self.output.clone();
        let watch = move || {
            Watcher::new(env, collection.clone(), signals.clone(), output.clone(), T::observed)
                .until_forbidden()
                .run()
        };
        access::whenever_allowed(need, watch, env).boxed()
    }

    /// As [`Self::some`], for a kind that davit is ready without. `consequence` ends the warning that it is unknown.
    pub fn dispensable<'a, T: Kind + Observed + Send + Sync + 'a>(
        &self,
        env: &'a Environment,
        collection: Request,
        consequence: &'static str,
    ) -> Watch<'a> {
        self.watcher::<T>(env, collection).dispensable(consequence).run().boxed()
    }

    /// As [`Self::all`], and it asks after each quiet round whether versions have gone back. A watch from a version in
    /// the server's future is silent, and so looks just like a quiet one. The other kinds ask only after their first
    /// round.
    pub fn all_with_version_check<'a, T: Kind + Observed + Send + Sync + 'a>(
        &self,
        env: &'a Environment,
    ) -> Watch<'a> {
        self.watcher::<T>(env, request::all::<T>()).with_version_check().run().boxed()
    }

    fn watcher<'a, T: Kind + Observed>(
        &self,
        env: &'a Environment,
        collection: Request,
    ) -> Watcher<'a, T, Observation> {
        Watcher::new(env, collection, self.signals::<T>(), self.output.clone(), T::observed)
    }

    /// The leader's Lease is no part of the view, so its updates come through a channel of their own.
    pub fn lease<'a>(&self, env: &'a Environment, key: &Key) -> (Watch<'a>, mpsc::Receiver<Update<Lease>>) {
        let (output, updates) = mpsc::channel(16);
        let collection = request::only::<Lease>(key);
        (
            Watcher::new(env, collection, self.signals::<Lease>(), output, |update| update).run().boxed(),
            updates,
        )
    }

    /// Passes to the view something that was learned without a watch.
    pub async fn add(&self, observation: Observation) {
        // The receiver is gone only once the controller is stopping.
        let _ = self.output.send(observation).await;
    }

    /// Has the kind listed again at once.
    pub fn relist<T>(&self) {
        self.signals::<T>().relist.notify_one();
    }

    /// Every watch that has not just done so checks that the server still has the history that it followed.
    pub fn suspect_restore(&self) {
        let signals = self.signals.lock().unwrap_or_else(PoisonError::into_inner);
        for signals in signals.values() {
            signals.restore.send_replace(Some(Instant::now()));
        }
    }

    /// Suspects a restore of etcd if a live read of the Lease is older than what was seen before it.
    pub fn compare_leases(&self, held: Option<&Lease>, live: Option<&Lease>) {
        if held.zip(live).is_some_and(|(held, live)| live.meta.version < held.meta.version) {
            self.suspect_restore();
        }
    }

    /// Notes the version in a reply, which the kind's watch must then reach.
    pub fn expect(&self, observation: &Observation) {
        if let Some(Stamp { kind, fetched: Some(version), .. }) = observation.stamp() {
            self.signals_of(kind).expected_version.fetch_max(version, Relaxed);
        }
    }
}
