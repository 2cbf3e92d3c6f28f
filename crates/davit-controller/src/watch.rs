//! Keeps one kind current, and knows how current.
//!
//! kube's watcher is not used because the view needs what it hides: a list's version, a deadline on every call,
//! and the moment up to which a quiet watch is known to be complete.

use std::{
    any::type_name,
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use davit_api::{
    request::{self, Request},
    wire::{self, Kind, Undecodable, WatchEvent},
};
use davit_core::{
    model::Object,
    time::after,
    view::{Observation, Observed, Stamp, Update},
};
use futures::{FutureExt, future::BoxFuture};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout},
};

use crate::{
    Environment,
    backoff::backoff,
    call::{self, Failure},
};

/// The server ends each watch after this long, and that ending is the proof that the stream was alive.
const ROUND: Duration = Duration::from_secs(10);
const LONG_ROUND: Duration = Duration::from_secs(60);
const ROUND_SLACK: Duration = Duration::from_secs(3);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(3);
/// How soon it is noticed that an optional kind has been installed.
const ABSENT_KIND_PAUSE: Duration = Duration::from_secs(30);
const AWAITED_KIND_PAUSE: Duration = Duration::from_secs(5);
/// Far above the largest object that etcd stores.
const EVENT_BYTES_MAX: usize = 16 << 20;

/// What the control loop tells a running watcher.
#[derive(Default)]
pub struct Signals {
    /// The highest version seen in a reply. A watch that never reaches it is being served from a stalled cache.
    expected_version: AtomicU64,
    relist: Notify,
}

/// The watches that feed the view.
pub struct Watches {
    output: mpsc::Sender<Observation>,
    /// By the name of the kind's type.
    signals: Mutex<BTreeMap<&'static str, Arc<Signals>>>,
}

impl Watches {
    pub fn new(output: mpsc::Sender<Observation>) -> Self {
        Self { output, signals: Mutex::default() }
    }

    fn signals(&self, kind: &'static str) -> Arc<Signals> {
        self.signals.lock().unwrap_or_else(PoisonError::into_inner).entry(kind).or_default().clone()
    }

    pub fn all<'a, T: Kind + Observed + Send + Sync + 'a>(&self, env: &'a Environment) -> BoxFuture<'a, ()> {
        self.some::<T>(env, request::all::<T>())
    }

    /// Keeps the collection current for as long as the future is polled.
    pub fn some<'a, T: Kind + Observed + Send + Sync + 'a>(
        &self,
        env: &'a Environment,
        collection: Request,
    ) -> BoxFuture<'a, ()> {
        let (signals, output) = (self.signals(type_name::<T>()), self.output.clone());
        env.telemetry.health.waiting(T::LABEL, format!("Still listing {}.", T::LABEL));
        async move { Watcher::new(env, collection, &signals, &output, T::observed).run().await }.boxed()
    }

    /// For what is learned in some other way.
    pub async fn add(&self, observation: Observation) {
        // The receiver is gone only once the controller is stopping.
        let _ = self.output.send(observation).await;
    }

    pub fn relist<T>(&self) {
        self.signals(type_name::<T>()).relist.notify_one();
    }

    pub fn expect(&self, observation: &Observation) {
        if let Some(Stamp { kind, fetched: Some(version), .. }) = observation.stamp() {
            self.signals(kind).expected_version.fetch_max(version, Relaxed);
        }
    }
}

enum Break {
    /// The server no longer has the version, or its cache is not moving.
    Expired,
    Stalled,
    Failed(Failure),
}

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        if failure.code == Some(410) { Self::Expired } else { Self::Failed(failure) }
    }
}

pub struct Watcher<'a, T, Out> {
    env: &'a Environment,
    collection: Request,
    signals: &'a Signals,
    output: &'a mpsc::Sender<Out>,
    wrap: fn(Update<T>) -> Out,
    /// Where the next watch resumes. `None` calls for a list.
    version: Option<u64>,
    listing: Option<Listing<T>>,
    has_listed: bool,
}

/// A list that has more pages. One that is refused is asked for again, or a long list might never end under flow control.
struct Listing<T> {
    began_at: Timestamp,
    token: String,
    /// Kept back until more items come, so that a collection of one is always told in one update.
    held: Vec<T>,
}

impl<'a, T: Kind + Object, Out> Watcher<'a, T, Out> {
    const ROUND: Duration = if T::MAY_LAG { LONG_ROUND } else { ROUND };

    pub fn new(
        env: &'a Environment,
        collection: Request,
        signals: &'a Signals,
        output: &'a mpsc::Sender<Out>,
        wrap: fn(Update<T>) -> Out,
    ) -> Self {
        env.telemetry.health.waiting(T::LABEL, format!("Still listing {}.", T::LABEL));
        Self { env, collection, signals, output, wrap, version: None, listing: None, has_listed: false }
    }

    pub async fn run(mut self) {
        let (signals, telemetry) = (self.signals, &self.env.telemetry);
        let mut rng = fastrand::Rng::with_seed(self.env.seed ^ T::LABEL.len() as u64);
        let mut failures = 0;
        loop {
            let resumed_at = self.version;
            let result = tokio::select! {
                biased;
                () = signals.relist.notified() => {
                    self.start_over();
                    continue;
                }
                result = self.advance() => result,
            };
            let Err(interruption) = result else {
                failures = 0;
                if self.version.is_some() {
                    telemetry.health.resolve(T::LABEL);
                }
                continue;
            };
            if let Break::Failed(failure @ Failure { code: Some(403 | 404), .. }) = &interruption
                && T::IS_OPTIONAL
            {
                self.do_without(failure).await;
                continue;
            }
            failures += 1;
            // Drains wait for every first list, and must not wait on another project's broken webhook.
            if T::IS_OPTIONAL && !self.has_listed {
                self.list_nothing().await;
            }
            let (reason, retry_after) = self.note_break(interruption, failures, resumed_at);
            telemetry.metrics.watch_restarted(T::LABEL, reason);
            sleep(backoff(failures, RETRY_PAUSE_MAX, &mut rng).max(retry_after)).await;
        }
    }

    fn start_over(&mut self) {
        (self.version, self.listing) = (None, None);
    }

    /// RBAC answers before the kind is looked up, so a refusal may only mean that the kind is not there either.
    async fn do_without(&mut self, failure: &Failure) {
        let health = &self.env.telemetry.health;
        health.resolve(T::LABEL);
        if failure.code == Some(403) {
            health.advise(
                T::LABEL,
                &format!("davit may not list and watch {}, and acts as if there were none.", T::LABEL),
            );
        } else if let Some(sentence) = T::ABSENCE {
            health.advise(T::LABEL, sentence);
        }
        self.list_nothing().await;
        sleep(if T::ABSENCE.is_some() { AWAITED_KIND_PAUSE } else { ABSENT_KIND_PAUSE }).await;
    }

    async fn list_nothing(&mut self) {
        self.start_over();
        self.emit(Update::Listed { items: Vec::new(), version: 0 }).await;
        self.emit(Update::Current(self.env.clock.now())).await;
    }

    fn note_break(
        &mut self,
        interruption: Break,
        failures: u32,
        resumed_at: Option<u64>,
    ) -> (&'static str, Duration) {
        let health = &self.env.telemetry.health;
        match interruption {
            Break::Expired => {
                self.start_over();
                ("expired", Duration::ZERO)
            }
            Break::Stalled => {
                tracing::warn!(kind = T::LABEL, "The watch has stalled; starting another.");
                // Something on the path may hold back every stream, and lists still get through that.
                if failures >= 2 && self.version == resumed_at {
                    self.start_over();
                }
                ("stalled", Duration::ZERO)
            }
            Break::Failed(failure) => {
                match failure.remedy_for::<T>() {
                    Some(remedy) => health.report(T::LABEL, remedy),
                    None if failures >= 5 => {
                        health.report(T::LABEL, format!("Cannot watch {}: {}.", T::LABEL, failure.message()))
                    }
                    None => tracing::debug!(kind = T::LABEL, error = failure.message(), "The watch failed."),
                }
                // A list is a fresh start, whatever is wrong with the version or the stream.
                if failures.is_multiple_of(8) {
                    self.start_over();
                }
                ("failed", failure.retry_after)
            }
        }
    }

    async fn advance(&mut self) -> Result<(), Break> {
        let (began, began_at) = (Instant::now(), self.env.clock.now());
        let Some(version) = self.version else { return self.list_more().await };
        let expected = self.signals.expected_version.load(Relaxed);
        timeout(Self::ROUND + ROUND_SLACK, self.follow(version)).await.map_err(|_| Break::Stalled)??;
        // An early end, such as a proxy's, vouches for nothing.
        if began.elapsed() < ROUND.mul_f32(0.9) {
            return Err(Break::Failed(Failure::unknown("the watch was closed early")));
        }
        if self.version < Some(expected) {
            tracing::warn!(kind = T::LABEL, "The watch has not delivered davit's own write; listing again.");
            return Err(Break::Expired);
        }
        self.emit(Update::Current(after(
            began_at,
            SignedDuration::try_from(began.elapsed().min(Self::ROUND)).unwrap_or_default(),
        )))
        .await;
        Ok(())
    }

    async fn list_more(&mut self) -> Result<(), Break> {
        let (now, token) =
            (self.env.clock.now(), self.listing.as_ref().map(|listing| listing.token.as_str()));
        if token.is_none() {
            self.signals.expected_version.store(0, Relaxed);
        }
        let page = call::page::<T>(self.env.client_for(T::IS_CLUSTER_API), &self.collection, token).await?;
        let (began_at, mut items) =
            self.listing.take().map_or((now, Vec::new()), |it| (it.began_at, it.held));
        if !page.items.is_empty() && !items.is_empty() {
            self.emit(Update::Page { items: std::mem::take(&mut items), version: page.version }).await;
        }
        items.extend(
            page.items.into_iter().filter_map(|item| item.inspect_err(|error| self.skip(error)).ok()),
        );
        if let Some(token) = page.next {
            self.listing = Some(Listing { began_at, token, held: items });
            return Ok(());
        }
        self.emit(Update::Listed { items, version: page.version }).await;
        self.emit(Update::Current(began_at)).await;
        (self.version, self.has_listed) = (Some(page.version), true);
        Ok(())
    }

    async fn follow(&mut self, version: u64) -> Result<(), Break> {
        let opened = call::open(
            self.env.client_for(T::IS_CLUSTER_API),
            request::watch(&self.collection, version, Self::ROUND),
        )
        .await;
        let (mut body, mut partial) = (opened?, Vec::new());
        while let Some(chunk) = call::next_chunk(&mut body).await? {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &chunk) {
                let event = if partial.is_empty() {
                    wire::decode_event(&chunk[start..end])
                } else {
                    partial.extend_from_slice(&chunk[start..end]);
                    wire::decode_event(&std::mem::take(&mut partial))
                };
                start = end + 1;
                self.handle(event.map_err(call::unreadable)?).await?;
            }
            partial.extend_from_slice(&chunk[start..]);
            if partial.len() > EVENT_BYTES_MAX {
                return Err(Break::Failed(Failure::unknown("a watch event is over 16 MiB")));
            }
        }
        if partial.is_empty() {
            Ok(())
        } else {
            Err(Break::Failed(Failure::unknown("the watch ended inside an event")))
        }
    }

    async fn handle(&mut self, event: WatchEvent<T>) -> Result<(), Break> {
        let (version, update) = match event {
            WatchEvent::Changed(item) => (item.meta().version, Some(Update::Changed(item))),
            WatchEvent::Deleted(meta) => (meta.version, Some(Update::Deleted(meta))),
            WatchEvent::Bookmark(version) => (version, None),
            // Its last readable version may say the opposite of this one, so it goes, as it would from a list.
            WatchEvent::Undecodable(error, meta) => {
                self.skip(&error);
                (meta.version, Some(Update::Deleted(meta)))
            }
            // 504 is how the server says that the version is from its future, as after a restore.
            WatchEvent::Error(410 | 504, _) => return Err(Break::Expired),
            WatchEvent::Error(_, message) => return Err(Break::Failed(Failure::unknown(message))),
        };
        if let Some(update) = update {
            self.emit(update).await;
        }
        self.version = Some(version);
        Ok(())
    }

    fn skip(&self, error: &Undecodable) {
        tracing::warn!(kind = T::LABEL, error = error.to_string(), "Skipping an object that cannot be read.");
        self.env.telemetry.metrics.object_skipped(T::LABEL);
    }

    async fn emit(&self, update: Update<T>) {
        // The receiver is gone only once the controller is stopping.
        let _ = self.output.send((self.wrap)(update)).await;
    }
}
